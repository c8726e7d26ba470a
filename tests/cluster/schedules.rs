//! OpsSchedules, and `beforeRollout`.

use crate::support::manifests::*;
use crate::support::{Daemon, Json, World, eventually, until, web};
use serde_json::{Value, json};
use std::sync::{Arc, Mutex};

/// Each minute, `definition` writes `text` to the journal.
fn schedule(name: &str, definition: &str, text: &str) -> String {
    format!(
        "apiVersion: lockstep.dev/v1alpha1
kind: OpsSchedule
metadata: {{name: {name}}}
spec:
  schedule: '* * * * *'
  timeZone: Europe/Berlin
  request:
    clusterName: shop
    custom:
      opsDefinitionName: {definition}
      components: [{{componentName: db, parameters: [{{name: text, value: {text}}}]}}]
"
    )
}

fn runs(world: &World, name: &str) -> Value {
    world.get("opsschedules", name).at("status.runs").clone()
}

#[test]
fn a_slot_runs_once_across_a_failover_at_a_gate_and_without_git_and_holds_the_next_batch() {
    let rollout = batches("StatefulSet", "db", "batchCount: 2, needConfirm: true", "");
    let world = World::with_db(2, &[("rollout.yaml", &rollout)]);
    world.flag("hold", true);
    world.commit("Schedule", &[("schedule.yaml", &schedule("backup", "note", "backup"))]);
    let upgrade = world.push("Upgrade", &[("db.yaml", &db_at(2, V2))]);
    world.plan(&[]).says("backup runs note on shop/db text=\"backup\" at \"* * * * *\" Europe/Berlin");
    let (first, _second) = (world.daemon(), Daemon::start(&mut world.daemon_command()));
    // If the slot has come before the first batch, that waits for it.
    let status = world.await_status("the gate or a run", |it| {
        it["phase"] == "Waiting" || it.text("message").contains("waiting for the run")
    });
    let earlier = usize::from(status["phase"] != "Waiting");
    if earlier > 0 {
        world.flag("hold", false);
        world.await_phase("Waiting", "batch 1 of 2");
        world.flag("hold", true);
    }
    world.shell("mv fleet.git away");
    until("the run", || world.journal().len() > earlier);
    world.shell("mv away fleet.git");
    drop(first);
    world.ask("approve", &[]).ok();
    world.await_phase("Applying", "waiting for the run of OpsSchedule");
    world.ask("status", &[]).says("is under way").says("stops the scheduled run");
    assert_eq!((world.image("pods", "db-0"), world.journal().len()), (V1.into(), earlier + 1));
    world.flag("hold", false);
    world.await_synced(&upgrade);
    let (runs, journal) = eventually("a pause between runs", || {
        let (status, journal) = (world.get("opsschedules", "backup")["status"].take(), world.journal());
        (status["running"].is_null() && status == world.get("opsschedules", "backup")["status"])
            .then_some((status["runs"].clone(), journal))
    });
    assert_eq!(runs.each("", "phase"), vec!["Succeed"; journal.len()]);
    assert_eq!(world.story(), ["Applied Schedule", "Applied Upgrade"]);
}

#[test]
fn sync_runs_what_is_due_and_a_failure_or_a_miss_is_told_and_halts_nothing() {
    let late = schedule("late", "note-exec", "late").replace("  timeZone", "  startingDeadlineSeconds: 1\n  timeZone");
    let world = World::with_db(1, &[]);
    let heard = Arc::new(Mutex::new(Vec::<Value>::new()));
    let inbox = heard.clone();
    world.secret("chat", json!({"url": web::serve(move |_, body| inbox.lock().unwrap().push(body))}));
    world.configure(json!({"notify": {"secretRef": {"name": "chat"}, "events": ["ScheduleFailure"]}}));
    world.push("Schedule", &[("failing.yaml", &schedule("failing", "note-exec", "bad")), ("late.yaml", &late)]);
    world.sync().ok().says("Schedules:").says("next at");
    let next = world
        .status()
        .each("schedules", "nextScheduleTime")
        .iter()
        .map(|it| it.parse::<jiff::Timestamp>().unwrap())
        .max();
    until("both slots to pass with nobody there", || {
        jiff::Timestamp::now() > next.unwrap() + std::time::Duration::from_secs(2)
    });
    world.push("Change", &[("a.yaml", &config("a", 1))]);
    world.sync().ok().says("failed: component db, action write").says("no good: bad").says("was missed");
    assert_eq!(world.value("a"), "1");
    assert_eq!(world.journal().iter().filter(|it| *it == "bad").count(), runs(&world, "failing").list("").len());
    let conditions = world.status()["conditions"].take();
    assert!(
        conditions.list("").iter().any(|it| it["type"] == "ScheduleFailed" && it["status"] == "True"),
        "{conditions}"
    );
    let daemon = world.start(world.daemon_command().args(["--listen", "127.0.0.1:0"]));
    let scraped = web::get(&format!("{}/metrics", daemon.url("webhooks are at"))).1;
    crate::support::alerts::assert_firing(&scraped, &["ScheduleFailed"]);
    until("both to be told", || {
        ["failed", "was missed"]
            .iter()
            .all(|words| heard.lock().unwrap().iter().any(|it| it.text("text").contains(words)))
    });

    for (good, bad, line) in
        [("* * * * *", "0 25 * * *", 5), ("Europe/Berlin", "Europe/Berlim", 6), ("note-exec", "nte", 10)]
    {
        let commit =
            world.push("A typo", &[("failing.yaml", &schedule("failing", "note-exec", "bad").replace(good, bad))]);
        world.await_phase("Halted", &format!("{} is rejected: failing.yaml:{line}: ", &commit[..7]));
        world.repo.revert(&commit);
    }
    let commit = world.push("Drop the definitions", &[("note.yaml", "")]);
    world.await_phase("Halted", "there is no OpsDefinition note-exec");
    let last = world
        .push(&format!("And the schedules\n\nLockstep-Fixes: {commit}"), &[("failing.yaml", ""), ("late.yaml", "")]);
    world.await_status("no schedules", |it| it["appliedCommit"] == last && it.list("schedules").is_empty());
}

#[test]
fn no_member_moves_without_a_fresh_backup() {
    let rollout = |text: &str, seconds: u32| {
        let before = format!(
            "  beforeRollout: {{opsDefinitionName: note-exec, parameters: [{{name: text, value: {text}}}], unlessWithinSeconds: {seconds}}}\n"
        );
        batches("StatefulSet", "db", "batchCount: 1", &before)
    };
    let world = World::with_db(1, &[("rollout.yaml", &rollout("bad", 3600))]);
    let before = world.get("statefulsets", "db");
    world.push("Upgrade", &[("db.yaml", &db_at(1, V2))]);
    world.plan(&[]).says("note-exec first unless one succeeded within 3600 s");
    for _ in 0..2 {
        world.sync().exits(1).says("note-exec failed before the first batch");
    }
    assert_eq!((&world.get("statefulsets", "db")["spec"], world.journal()), (&before["spec"], vec!["bad".into()]));
    world.push("Correct the backup", &[("rollout.yaml", &rollout("backup", 3600))]);
    world.sync().ok().says("run note-exec before the rollout");
    world.push("Again", &[("db.yaml", &db_at(1, V3))]);
    world.sync().ok().says("so it does not run again");
    assert_eq!(world.journal(), ["bad", "backup"]);
    world.push("Always", &[("db.yaml", &db_at(1, V1)), ("rollout.yaml", &rollout("always", 0))]);
    world.push("A typo", &[("rollout.yaml", &rollout("always", 0).replace("note-exec", "note-exe"))]);
    world.sync().exits(1).says("rollout.yaml:8").says("Did you mean note-exec?");
    assert_eq!((world.journal().pop().unwrap(), world.image("pods", "db-0")), ("always".into(), V1.into()));
}

#[test]
fn skipping_a_failed_backup_gives_up_the_upgrade_on_record() {
    let world = World::with_db(1, &[("rollout.yaml", &with_backup("batchCount: 1", "bad"))]);
    let commit = world.push("Upgrade", &[("db.yaml", &db_at(1, V2))]);
    world.sync().exits(1).says("note-exec failed before the first batch");
    world.ask("skip", &["--reason", "made by hand"]).ok();
    world.sync().ok();
    world.ask("show", &[&commit]).ok().says("↷").says("made by hand");
    assert_eq!((world.journal(), world.image("pods", "db-0")), (vec!["bad".into()], V1.into()));
}
