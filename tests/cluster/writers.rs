//! One writer at a time, whatever happens to it or to its connection.

use crate::support::manifests::*;
use crate::support::proxy::{Fate, Proxy};
use crate::support::{Daemon, Json, World, until};
use serde_json::{Value, json};

#[test]
fn sigterm_hands_over_without_waiting_for_the_lease_and_a_kill_after_it() {
    let world = World::with(&[("a.yaml", &config("a", 1))]);
    // This Lease outlasts the test's patience, so only a handover can end it.
    let first = world.start(&mut world.command(&["run", "app", "--lease-seconds", "3600"]));
    let second = Daemon::start(&mut world.command(&["run", "app", "--no-dashboard"]));
    until("two Leases", || world.list("leases").len() == 2);
    world.await_synced(&world.push("Two", &[("a.yaml", &config("a", 2))]));
    assert!(world.is_writer(&first));
    first.stop();
    until("the handover", || world.is_writer(&second));
    assert_eq!(world.list("leases")[0].at("spec.leaseDurationSeconds"), 10);
    drop(second);
    world.push("Three", &[("a.yaml", &config("a", 3))]);
    world.sync().ok();
    assert_eq!((world.value("a"), world.list("leases").len()), ("3".into(), 0));
}

/// Has a writer's first request that `is_it` picks arrive only after a successor has synced the commits of `then`.
/// Returns the successor.
fn with_a_late_write(world: &World, first: &[(&str, &str)], is_it: fn(&str) -> bool, then: &[(&str, &str)]) -> Daemon {
    let proxy = Proxy::start(world);
    let old = world.start(&mut proxy.daemon(world));
    world.ask("sync", &[]).ok();
    proxy.rule(move |request| if is_it(request) { Fate::Delay } else { Fate::Pass });
    world.push("First", first);
    until("the write", || proxy.delayed() > 0);
    old.signal("STOP");
    let last = world.push("Then", then);
    let new = world.daemon();
    world.await_synced(&last);
    let records = world.records();
    old.signal("CONT");
    proxy.release();
    until("the old writer to step aside", || old.log().contains("lost the Lease") || old.log().contains("taken over"));
    world.ask("sync", &[]).ok();
    assert!(world.is_writer(&new));
    let (now, is_repair) = (world.records(), |record: &Value| record["outcome"] == "Repaired");
    assert!(now.starts_with(&records) && now[records.len()..].iter().all(is_repair), "{now:?}");
    world.ask("verify", &[]).ok();
    new
}

fn is_apply(request: &str) -> bool {
    request.starts_with("PATCH /api/v1/") && !request.contains("dryRun")
}

#[test]
fn a_late_write_brings_back_no_pruned_object() {
    let world = World::with(&[("a.yaml", &config("a", 1)), ("keep.yaml", &config("keep", 1))]);
    with_a_late_write(&world, &[("a.yaml", &config("a", 2))], is_apply, &[("a.yaml", "")]);
    assert_eq!(world.value("a"), "");
    let _successor = with_a_late_write(&world, &[("b.yaml", &config("b", 1))], is_apply, &[("b.yaml", "")]);
    until("what was created late to be pruned", || world.value("b").is_empty());
    until("its record", || world.records().iter().any(|it| it.text("subject").ends_with("again, after a late write")));
}

#[test]
fn a_crash_adopts_a_job_and_halts_on_an_exec_or_a_vanished_job() {
    let world = World::with_db(1, &[]);
    let crash_during = |name: &str, request: String| {
        world.flag("hold", true);
        let daemon = world.daemon();
        world.push(name, &[("op.yaml", &request)]);
        until("the work to start", || world.journal().contains(&name.into()));
        drop(daemon);
    };
    crash_during("job", note_in_job("job", "job"));
    world.flag("hold", false);
    world.sync().ok();

    crash_during("exec", note("exec", "exec"));
    world.sync().exits(1).says("may or may not have taken effect");
    world.push("A fix does not repeat it", &[("op.yaml", &note("exec", "corrected"))]);
    world.sync().exits(1).says("may or may not have taken effect");
    world.ask("skip", &[]).ok();
    world.sync().ok();
    world.exec("db-0", "! ps | grep '[j]ournal/hold'");

    crash_during("gone", note_in_job("gone", "gone"));
    world.kubectl(&["delete", "jobs", "--all"], "").ok();
    world.sync().exits(1).says("vanished");
    assert_eq!(world.journal(), ["job", "exec", "gone"]);
}

#[test]
fn a_job_that_was_seen_to_finish_is_not_made_again_after_a_crash() {
    let job = format!(
        "apiVersion: batch/v1\nkind: Job\nmetadata: {{name: once}}
spec: {{template: {{spec: {{restartPolicy: Never, containers: [{{name: a, image: '{V1}', command: ['true']}}]}}}}}}\n"
    );
    let gate = annotated(&config("gate", 1), "lockstep.dev/healthy-when: '{{ eq .data.open \"yes\" }}'");
    let world = World::with(&[("a.yaml", &config("a", 1))]);
    let daemon = world.daemon();
    world.push("Run", &[("job.yaml", &job), ("gate.yaml", &gate)]);
    world.await_phase("Applying", "1 object left; ConfigMap");
    drop(daemon);
    world.delete("jobs", "once");
    world.patch("configmaps", "gate", json!({"data": {"open": "yes"}}));
    world.sync().ok();
    assert!(world.list("jobs").is_empty());
}

#[test]
fn a_conflict_that_does_not_pass_is_shown_and_can_be_cancelled() {
    let world = World::with(&[("a.yaml", &config("a", 0))]);
    let proxy = Proxy::start(&world);
    let is_prune = |request: &str| request.starts_with("DELETE") && request.contains("/configmaps/");
    proxy.rule(move |request| if is_prune(request) { Fate::Refuse(409) } else { Fate::Pass });
    let _daemon = world.start(&mut proxy.daemon(&world));
    let last = world.push("Drop", &[("a.yaml", ""), ("b.yaml", &config("b", 0))]);
    world.await_phase("Applying", "turned away; trying again");
    world.ask("cancel", &[]).ok();
    world.await_phase("Halted", "cancelled while waiting: request");
    proxy.rule(|_| Fate::Pass);
    world.ask("retry", &[]).ok();
    world.await_synced(&last);
}

#[test]
fn a_pruned_object_that_a_person_restores_stays() {
    let world = World::with(&[("a.yaml", &config("a", 1)), ("b.yaml", &config("b", 1))]);
    let mut backup = world.get("configmaps", "a");
    world.push("Drop", &[("a.yaml", "")]);
    world.sync().ok();
    (backup["metadata"]["uid"], backup["metadata"]["resourceVersion"]) = Default::default();
    backup["metadata"]["managedFields"][0]["time"] = "2020-01-01T00:00:00Z".into();
    crate::support::api::send("POST", world.path("configmaps", "").trim_end_matches('/'), &backup);
    world.sync().ok();
    assert_eq!(world.value("a"), "1");
}

#[test]
fn the_sync_that_refuses_a_waiting_request_says_so() {
    let world = World::with(&[("a.yaml", &config("a", 1))]);
    let open = world.push("Typo", &[("a.yaml", "kind: [")]);
    world.sync().exits(1);
    world.ask("expedite", &[&open, "--with-earlier"]).ok().says("noted");
    world.sync().exits(1).says("cannot expedite");
}
