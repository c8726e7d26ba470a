//! What the queue waits for, and what it does not take for a fault.

use crate::hooks::{job, noting};
use crate::support::manifests::*;
use crate::support::proxy::{Fate, Proxy};
use crate::support::{World, api, until};
use serde_json::json;

#[test]
fn a_ready_condition_of_an_earlier_generation_holds_the_next_commit() {
    let world = World::new();
    let _kind = world.define_databases();
    world.push("Start", &[("db.yaml", &world.database("db", 1))]);
    world.sync().ok();
    let report = |generation: u32| {
        let ready = json!({"type": "Ready", "status": "True", "observedGeneration": generation});
        api::send("PATCH", &world.database_path("db/status"), &json!({"status": {"conditions": [ready]}}));
    };
    report(1);
    let _daemon = world.daemon();
    world.commit("Upgrade", &[("db.yaml", &world.database("db", 2))]);
    let next = world.push("Next", &[("a.yaml", &config("a", 1))]);
    world.await_phase("Applying", "waiting for its controller");
    assert_eq!(world.value("a"), "");
    report(2);
    world.await_synced(&next);
}

#[test]
fn a_jobs_outcome_outlasts_its_time_to_live_and_a_pod_need_only_be_ready() {
    let brief = |job: String| job.replace("  backoffLimit: 0\n", "  backoffLimit: 0\n  ttlSecondsAfterFinished: 0\n");
    let pod = format!(
        "apiVersion: v1\nkind: Pod\nmetadata: {{name: a}}\nspec: {{restartPolicy: Never, terminationGracePeriodSeconds: 0, containers: [{{name: a, image: '{V1}', command: [sleep, '9999']}}]}}\n"
    );
    let world = World::with_db(0, &[("pod.yaml", &pod)]);
    let jobs = [noting("name: hook", "lockstep.dev/hook: PreSync", "hook"), noting("name: plain", "", "plain")];
    world.commit("Jobs", &[("jobs.yaml", &jobs.map(brief).join("---\n"))]);
    for name in ["hook", "plain"] {
        // Each ends while nobody looks.
        world.flag("hold", true);
        let daemon = world.daemon();
        world.repo.push();
        until("the Job", || world.journal().contains(&name.into()));
        drop(daemon);
        world.flag("hold", false);
        until("its end", || {
            Some(world.get("jobs", name)).is_some_and(|it| it.is_null() || it["status"]["completionTime"].is_string())
        });
    }
    world.sync().ok();
    assert_eq!(world.journal(), ["hook", "plain"]);
    until("Kubernetes to clean up", || world.list("jobs").is_empty());

    world.push("Fails", &[("jobs.yaml", &brief(job("name: bad", "", "exit 1")))]);
    world.sync().exits(1).says("backoff limit");
}

#[test]
fn a_node_that_is_down_does_not_halt_a_daemon_set() {
    let world = World::new();
    let taint = json!({"key": world.namespace, "effect": "NoSchedule"});
    let node = world
        .cluster_wide("/api/v1/nodes", &json!({"metadata": {"name": world.namespace}, "spec": {"taints": [taint]}}));
    api::send(
        "PATCH",
        &format!("{}/status", node.0),
        &json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}),
    );
    let set = workload("DaemonSet", "agent", 1, V1, "      tolerations: [{operator: Exists}]\n")
        .replace("  replicas: 1\n", "");
    world.push("Start", &[("agent.yaml", &set)]);
    world.sync().ok();
    let status = world.get("daemonsets", "agent")["status"].take();
    assert!(status["desiredNumberScheduled"].as_u64() > Some(1) && status["numberReady"] == 1, "{status}");
}

#[test]
fn a_refusal_whose_words_vary_leaves_one_record_and_unknown_autoscalers_are_not_none() {
    let world = World::with(&[("web.yaml", &workload("Deployment", "web", 0, V1, ""))]);
    let proxy = Proxy::start(&world);
    let _daemon = world.start(&mut proxy.daemon(&world));
    proxy.rule(|request| if request.contains("horizontalpodautoscalers") { Fate::Refuse(403) } else { Fate::Pass });
    let last = world.push("Upgrade", &[("web.yaml", &workload("Deployment", "web", 0, V2, ""))]);
    world.await_phase("Halted", "turned away");
    assert_eq!(world.image("deployments", "web"), V1);
    for _ in 0..2 {
        let before = world.status()["message"].take();
        world.ask("sync", &[]).exits(1);
        assert_ne!(world.status()["message"], before);
    }
    proxy.rule(|_| Fate::Pass);
    world.ask("sync", &[]).ok();
    world.await_synced(&last);
    assert_eq!(world.story(), ["Rejected Upgrade", "Applied Upgrade"]);
}
