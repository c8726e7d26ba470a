//! Between commits, what is changed by hand is put back.

use crate::support::manifests::*;
use crate::support::proxy::{Fate, Proxy};
use crate::support::{Json, World, api, run, until};
use serde_json::json;

#[test]
fn sync_puts_back_edits_and_deletions_but_not_other_fields_or_a_finished_job() {
    let job = "apiVersion: batch/v1\nkind: Job\nmetadata: {name: once}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: 'busybox:1.36', command: ['true']}]}}}\n";
    let world = World::with(&[("a.yaml", &config("a", 1)), ("b.yaml", &config("b", 1)), ("job.yaml", job)]);
    world.patch("configmaps", "a", json!({"data": {"value": "edited", "other": "mine"}}));
    world.delete("configmaps", "b");
    world.delete("jobs", "once");
    world.sync().ok();
    assert_eq!(world.get("configmaps", "a")["data"], json!({"value": "1", "other": "mine"}));
    assert_eq!((world.value("b"), world.list("jobs").len()), ("1".into(), 0));
}

#[test]
fn the_daemon_repairs_during_a_halt_but_not_when_suspended_or_disabled() {
    let world = World::with(
        &["a", "b", "c"].map(|name| (format!("{name}.yaml"), config(name, 1))).each_ref().map(|(a, b)| (&**a, &**b)),
    );
    let proxy = Proxy::start(&world);
    let _daemon = world.start(&mut proxy.daemon(&world));
    let edit = |name| world.patch("configmaps", name, json!({"data": {"value": "edited"}}));
    world.ask("sync", &[]).ok();
    assert!(
        !proxy.requests().iter().any(|request| request.starts_with("PATCH /api/v1/")),
        "it wrote with nothing to repair"
    );

    world.push("Bad", &[("c.yaml", &config("c", 2)), ("d.yaml", &config("Not A Name", 1))]);
    world.await_phase("Halted", "d.yaml");
    world.patch("configmaps", "b", json!({"metadata": {"annotations": {"lockstep.dev/reconcile": "disabled"}}}));
    ["c", "b", "a"].into_iter().for_each(edit);
    until("the repair", || world.value("a") == "1");
    world.await_status("the report", |status| status.text("drift.0").contains("reconcile is disabled"));
    assert_eq!((world.value("b"), world.value("c")), ("edited".into(), "edited".into()));

    world.ask("suspend", &["--reason", "incident"]).ok();
    world.await_phase("Suspended", "");
    edit("a");
    world.ask("sync", &[]).exits(3).says("suspended by").says("incident");
    assert_eq!(world.value("a"), "edited");
    world.ask("resume", &[]).ok();
    until("the repair", || world.value("a") == "1");
    let freed = format!("Suspended the reconcile of ConfigMap {}/b is disabled", world.namespace);
    assert_eq!(world.story(), ["Rejected Bad", &freed, "Suspended incident", "Resumed "]);
}

#[test]
fn commits_pass_over_what_a_person_has_disabled_whatever_git_says() {
    let all = |value: u32| {
        let [map, set] = [config("map", value), workload("StatefulSet", "set", 0, &format!("app:{value}"), "")];
        let plain = workload("Deployment", "plain", 0, &format!("app:{value}"), "");
        [map, set].map(|it| annotated(&it, "lockstep.dev/reconcile: enabled")).join("---\n") + "---\n" + &plain
    };
    let world = World::with(&[("all.yaml", &all(1))]);
    let objects = [("configmaps", "map"), ("statefulsets", "set"), ("deployments", "plain")];
    for (plural, name) in objects {
        world.patch(plural, name, json!({"metadata": {"annotations": {"lockstep.dev/reconcile": "disabled"}}}));
    }
    world.push("Next", &[("all.yaml", &all(2))]);
    world.sync().ok();
    let image = |(plural, name)| world.get(plural, name).text("spec.template.spec.containers.0.image").to_string();
    assert_eq!([world.value("map"), image(objects[1]), image(objects[2])], ["1", "app:1", "app:1"]);
}

#[test]
fn replicas_are_left_to_an_autoscaler() {
    let autoscaler = "apiVersion: autoscaling/v2\nkind: HorizontalPodAutoscaler\nmetadata: {name: web}
spec: {minReplicas: 1, maxReplicas: 5, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}\n";
    let world = World::with(&[("web.yaml", &workload("Deployment", "web", 2, V1, "")), ("hpa.yaml", autoscaler)]);
    let replicas = || world.get("deployments", "web").at("spec.replicas").clone();
    world.push("Leave replicas out", &[("web.yaml", &web(V1).replace("  replicas: 1\n", ""))]);
    world.sync().ok();
    assert_eq!(replicas(), 2);
    world.patch("deployments", "web/scale", json!({"spec": {"replicas": 3}}));
    world.push("Name them again", &[("web.yaml", &web(V1))]);
    world.sync().ok();
    assert_eq!(replicas(), 3);
}

#[test]
fn what_a_controller_writes_during_a_comparison_is_no_difference() {
    let world = World::with(&[("a.yaml", &config("a", 1))]);
    let proxy = Proxy::start(&world);
    let mut path = Some(world.path("configmaps", "a"));
    proxy.rule(move |request| {
        if let Some(path) = path.take_if(|path| request.starts_with(&format!("GET {path}"))) {
            api::send("PATCH", &path, &json!({"metadata": {"annotations": {"example.com/seen": "yes"}}}));
        }
        Fate::Pass
    });
    run(world.command(&["diff", "app"]).env("KUBECONFIG", &proxy.kubeconfig), "").ok().says("as Git has it");
    assert_eq!(world.get("configmaps", "a")["metadata"]["annotations"]["example.com/seen"], "yes");
}

#[test]
fn what_was_done_with_the_glass_broken_shows_and_is_on_record() {
    let world = World::with(&[("web.yaml", &workload("Deployment", "web", 0, V1, ""))]);
    let _daemon = world.daemon();
    let by_hand = |arguments: &[&str]| world.kubectl(arguments, "").ok();
    by_hand(&["annotate", "deployment/web", "lockstep.dev/reconcile=disabled"]);
    by_hand(&["set", "image", "deployment/web", &format!("main={V3}")]);
    by_hand(&["set", "env", "deployment/web", "DEBUG=1"]);
    world.await_status("the report", |status| status.text("drift.0").contains("reconcile is disabled"));
    world.ask("diff", &[]).exits(1).says("reconcile is disabled").says(&format!("image: {V3}")).says("DEBUG");

    by_hand(&["annotate", "deployment/web", "lockstep.dev/reconcile-"]);
    let added = "kubectl-set added spec.template.spec.containers[main].env";
    world.await_status("the report", |status| status.text("drift.0").ends_with(added));
    assert_eq!(world.image("deployments", "web"), V1);
    world.ask("diff", &[]).exits(1).says("DEBUG").hides(V3);
    world.ask("log", &[]).ok().says("is disabled (changed by kubectl-annotate)").says("is enabled again");

    by_hand(&["set", "env", "deployment/web", "DEBUG-"]);
    world.await_status("the report to end", |status| status.list("drift").is_empty());
    world.ask("diff", &[]).ok();
}
