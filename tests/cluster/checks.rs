//! Checks against a real Prometheus that scrapes real pods.

use crate::modules;
use crate::support::manifests::*;
use crate::support::proxy::Proxy;
use crate::support::{Json, World};
use serde_json::{Value, json};

/// Its pods are Ready whatever they count. Each second adds `errors` to a counter, which they serve.
fn shop(name: &str, replicas: u32, errors: u32) -> String {
    let script = format!(
        "trap exit TERM; httpd -p 8080 -h /tmp; n=0; while :; do n=$((n + {errors})); \
         echo \"errors_total{{pod=\\\"$HOSTNAME\\\"}} $n\" >/tmp/m; mv /tmp/m /tmp/metrics.txt; sleep 1 & wait $!; done"
    );
    workload("StatefulSet", name, replicas, V1, "").replace("trap exit TERM; sleep 9999 & wait", &script)
}

fn start_prometheus(world: &World) {
    let discovery = json!({"names": [format!("all.{}.svc.cluster.local", world.namespace)], "type": "A", "port": 8080, "refresh_interval": "1s"});
    let scrapes = json!([{"job_name": "shop", "metrics_path": "/metrics.txt", "dns_sd_configs": [discovery]}]);
    let settings = json!({"global": {"scrape_interval": "1s"}, "scrape_configs": scrapes});
    let script = format!(
        "echo '{settings}' >/tmp/p.yml; exec prometheus --config.file /tmp/p.yml --storage.tsdb.path /tmp/data"
    );
    let container = json!({"name": "main", "image": "sandbox.local/prometheus:1", "command": ["sh", "-c", script]});
    let service = |name: &str, spec: Value| json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec});
    let items = json!([
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "prometheus", "labels": {"app": "prometheus"}}, "spec": {"terminationGracePeriodSeconds": 0, "containers": [container]}},
        service("prometheus", json!({"selector": {"app": "prometheus"}, "ports": [{"port": 9090}]})),
        service("all", json!({"clusterIP": "None", "selector": {"app.kubernetes.io/instance": "shop"}})),
    ]);
    world.apply(&json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string());
}

fn check(server: Value, query: &str) -> Value {
    let mut check = json!({"name": "errors", "prometheus": server, "max": 0.5, "intervalSeconds": 2, "count": 3});
    check["prometheus"]["query"] = query.into();
    json!([check])
}

#[test]
fn a_version_that_is_ready_but_returns_errors_is_rolled_back_and_no_data_never_passes() {
    let world = World::new();
    start_prometheus(&world);
    let service = json!({"service": {"namespace": world.namespace, "name": "prometheus", "port": 9090}});
    let rollout = |metric: &str, deadline: u32| {
        let checks = check(service.clone(), &format!(r#"irate({metric}{{pod=~"{{{{ .updatedPods }}}}"}}[3s])"#));
        batches(
            "StatefulSet",
            "db",
            "batchCount: 2",
            &format!("  onFailure: Rollback\n  progressDeadlineSeconds: {deadline}\n  checks: {checks}\n"),
        )
    };
    world.push("Start", &[("db.yaml", &shop("db", 2, 0)), ("rollout.yaml", &rollout("errors_total", 600))]);
    world.sync().ok();
    let (first, pods) = (world.get("pods", "db-0"), world.watch("pods"));
    let bad = world.push("Errors", &[("db.yaml", &shop("db", 2, 7))]);
    world.sync().exits(1).says("rolled back").says("after batch 1, check errors failed").says("is above 0.5");
    let record = world.records().pop().unwrap();
    assert!(
        record.to_string().contains("check errors after batch 1: ") && record.to_string().contains(r#"pod=\"db-1\""#),
        "{record}"
    );
    assert_eq!(world.get("pods", "db-0").at("metadata.uid"), first.at("metadata.uid"));
    assert!(
        pods.events().iter().any(|it| it.to_string().contains("n + 7"))
            && !world.get("pods", "db-1").to_string().contains("n + 7")
    );

    let good = shop("db", 2, 0).replace(V1, V2);
    world.push(
        &format!("Good\n\nLockstep-Fixes: {bad}"),
        &[("db.yaml", &good), ("rollout.yaml", &rollout("misspelt", 600))],
    );
    let daemon = world.daemon();
    world.await_phase("Applying", "check errors: 0 of 3, last no data");
    world.push(&format!("Less patience\n\nLockstep-Fixes: {bad}"), &[("rollout.yaml", &rollout("misspelt", 1))]);
    world.await_phase("Halted", "check errors has had no value for 1 s: no data");
    assert_eq!([world.image("pods", "db-0"), world.image("pods", "db-1")], [V1, V2], "it neither goes on nor back");
    drop(daemon);
    world.push(&format!("Spell it right\n\nLockstep-Fixes: {bad}"), &[("rollout.yaml", &rollout("errors_total", 600))]);
    world.sync().ok().says("check errors after batch 2: 0");

    world.push("Typo", &[("rollout.yaml", &rollout("errors_total", 600).replace("updatedPods", "pods"))]);
    world.sync().exits(1).says("rollout.yaml:").says("there is no value for .pods").says(".updatedPods");

    let app = |version, query: &str| {
        let more = format!(
            "  onFailure: Rollback\n  checks: {}\n",
            check(service.clone(), query).to_string().replace("\"count\":3", "\"count\":1")
        );
        modules::module("app", version, 1, "", &more)
    };
    world.repo.revert(&world.repo.head());
    world.commit("A module", &[("base.yaml", &modules::base(1)), ("app.yaml", &app("v1", "vector(0)"))]);
    world.push("A worse one", &[("app.yaml", &app("v2", "vector({{ .batch }})"))]);
    world.sync().exits(1).says("rolled back").says("after batch 1, check errors failed");
    assert_eq!(modules::active(&world), ["app:v1"]);
}

#[test]
fn a_stage_whose_check_fails_lets_the_commit_go_on_only_with_its_fix() {
    let (world, envs) = (World::new(), ["staging", "prod"]);
    start_prometheus(&world);
    let door = Proxy::start(&world);
    let url = format!("{}{}", door.url, world.path("services", "prometheus:9090/proxy"));
    let checks = check(json!({"url": url}), r#"irate(errors_total{pod=~"({{ .members }})-0"}[3s])"#);
    let stages = json!([{"name": "staging", "selector": {"matchLabels": {"env": "staging"}}, "checks": checks}, {"name": "prod", "selector": {}}]);
    let push = |message, image: &str, errors| {
        let files = envs.map(|env| (format!("{env}/db.yaml"), shop(env, 1, errors).replace(V1, image)));
        world.push(message, &files.each_ref().map(|(name, text)| (&**name, &**text)))
    };
    push("Start", V1, 0);
    world.apply(&set(world.repo.url(), &envs, json!({"stages": stages})));
    let _daemon = world.set_daemon();
    world.await_set("Synced", "");
    let (sets, bad) = (world.watch("statefulsets"), push("Errors", V1, 7));
    world.await_set("Halted", "check errors failed");
    world.ask("show", &[&bad]).ok().says("Failed").says("1 outside");
    // Until the old pod's last samples are out of the query's range, the check may fail once more.
    let fix = push("Fix", V2, 0);
    crate::support::until("the fix to reach production", || {
        let status = world.get("gitsyncsets", "app")["status"].take();
        if status["phase"] == "Halted" && status.text("message").contains(&fix[..7]) {
            world.ask("retry", &[]);
        }
        status["phase"] == "Synced" && status["appliedCommit"] == fix
    });
    let of_prod = sets.events().into_iter().filter(|it| it.text("object.metadata.name") == "prod");
    assert!(of_prod.into_iter().all(|it| !it.to_string().contains("n + 7")) && world.image("pods", "prod-0") == V2);
}
