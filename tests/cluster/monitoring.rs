//! Metrics, probes, logs and the outgoing webhook.

use crate::support::alerts::assert_firing;
use crate::support::manifests::*;
use crate::support::{Json, World, eventually, project, run, until, web};
use serde_json::{Value, json};
use std::process::Command;
use std::sync::{Arc, Mutex};

#[test]
fn metrics_follow_the_queue_and_the_alerts_fire_on_them() {
    let world = World::with(&[("a.yaml", &config("a", 0))]);
    let daemon = world.start(world.daemon_command().args(["--listen", "127.0.0.1:0", "--log-format", "json"]));
    let url = daemon.url("metrics and webhooks are at");
    assert_eq!((web::get(&format!("{url}/healthz")).0, web::get(&format!("{url}/readyz")).0), (200, 200));
    let await_metric = |name: &str, more: &str, value: u32| {
        let line =
            format!("lockstep_{name}{{gitsync=\"app\",gitsync_namespace=\"{}\"{more}}} {value}\n", world.namespace);
        eventually(&line, || Some(web::get(&format!("{url}/metrics")).1).filter(|text| text.contains(&line)))
    };
    world.await_synced(&world.push("Change", &[("a.yaml", &config("a", 1))]));
    await_metric("commit_to_applied_seconds_count", "", 1);
    world.delete("configmaps", "a");
    assert_firing(&await_metric("drift_repairs_total", "", 1), &[]);
    world.configure(json!({"pruneLimit": 0, "selfHeal": false}));
    world.await_status("the setting", |status| status["observedGeneration"] == 2);
    world.patch("configmaps", "a", json!({"data": {"value": "by hand"}}));
    assert_firing(&await_metric("drifted_objects", "", 1), &["DriftStays"]);
    world.configure(json!({"selfHeal": true}));
    await_metric("drifted_objects", "", 0);
    world.commit("Delete", &[("a.yaml", ""), (".keep", "\n")]);
    world.push("A typo", &[("b.yaml", "b: [")]);
    await_metric("at_gate", "", 1);
    assert_firing(&await_metric("queue_depth", "", 2), &["WaitsForApproval"]);
    world.ask("approve", &[]).ok();
    await_metric("commits_total", ",outcome=\"Rejected\"", 1);
    world.shell("mv fleet.git away");
    world.patch("gitsyncs", "app", json!({"metadata": {"annotations": {"lockstep.dev/refresh": "now"}}}));
    let counts_an_error =
        |line: &str| line.starts_with("lockstep_") && line.contains("fleet.git\"} ") && !line.ends_with(" 0");
    until("a fetch error", || web::get(&format!("{url}/metrics")).1.lines().any(counts_an_error));
    let text = await_metric("phase", ",phase=\"Halted\"", 1);

    assert_firing(&text, &["Halted", "CannotFetch"]);

    run(Command::new("promtool").args(["check", "metrics"]), &text).ok();
    let rules = project("examples/alerts.yaml");
    run(Command::new("promtool").args(["check", "rules"]).arg(&rules), "").ok().says("11 rules");
    let rules = std::fs::read_to_string(rules).unwrap();
    for name in rules.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| word.starts_with("lockstep_")) {
        assert!(text.contains(&format!("\n{name}{{")), "{name} is not in {text}");
    }
    let logs: Vec<Value> = daemon.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(logs.iter().any(|line| line["message"] == "halted" && line["gitsync"] == "app"));
}

#[test]
fn each_halt_gate_and_completion_is_told_once() {
    let world = World::with(&[("a.yaml", &config("a", 0)), ("b.yaml", &config("b", 0))]);
    let (heard, is_down) = (Arc::new(Mutex::new(Vec::<Value>::new())), Arc::new(Mutex::new(true)));
    let (inbox, outage) = (heard.clone(), is_down.clone());
    let url = web::serve(move |_, body| match *outage.lock().unwrap() {
        true => http::StatusCode::BAD_GATEWAY,
        false => {
            inbox.lock().unwrap().push(body);
            http::StatusCode::OK
        }
    });
    world.secret("chat", json!({"url": format!("{url}/hunter2")}));
    world.configure(json!({"notify": {"secretRef": {"name": "chat"}}, "pruneLimit": 0}));
    let daemon = world.daemon();
    world.await_synced(&world.push("Tell <!channel>", &[("a.yaml", &config("a", 1))]));
    until("the warning", || world.ask("status", &[]).hides("hunter2").text.contains("502"));
    *is_down.lock().unwrap() = false;
    world.push("Delete", &[("b.yaml", "")]);
    world.await_status("the gate to be told", |status| status.text("reports.notify.standing").starts_with("Waiting"));
    assert!(!daemon.log().contains("hunter2"));
    daemon.stop();
    let _daemon = world.daemon();
    world.push("A typo", &[("a.yaml", "a: [")]);
    world.await_phase("Waiting", "");
    world.ask("approve", &[]).ok();
    let heard = eventually("the halt", || {
        Some(Value::from(heard.lock().unwrap().clone())).filter(|all| all.each("", "event").contains(&"Halt"))
    });
    assert_eq!(heard.each("", "event"), ["Completion", "Gate", "Completion", "Halt"]);
    assert!(
        heard.text("0.text").ends_with("`Tell &lt;!channel&gt;`")
            && heard.text("1.text").contains("`lockstep approve app -n"),
        "{heard}"
    );
}
