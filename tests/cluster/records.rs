//! No record is lost, and a ledger from a backup repeats nothing.

use crate::audit::{back_up, wipe};
use crate::components;
use crate::support::manifests::*;
use crate::support::{Json, World, until};
use serde_json::json;

#[test]
fn old_records_are_packed_and_read_like_the_others() {
    let world = World::with(&[("a.yaml", &config("a", 0))]);
    let first = world.repo.head();
    world.configure(json!({"keepRecords": 2}));
    for round in 0..2 {
        (1..=4).for_each(|i| drop(world.commit("Next", &[("a.yaml", &config("a", 4 * round + i))])));
        world.repo.push();
        world.patch("configmaps", "a", json!({"data": {"value": "edited"}}));
        world.sync().ok();
    }
    let count = world.records().len();
    assert_eq!((world.list("commitrecords").len(), world.story().len()), (2, 8));
    world.ask("show", &[&first]).ok().says("Start").says("create ConfigMap");
    world.ask("verify", &[]).ok().says(&format!("{count} records is whole"));

    let pack =
        world.list("ledgers").into_iter().find(|it| it.text("metadata.name").starts_with("records.app.1-")).unwrap();
    let saved = back_up(&world, "ledgers");
    world.delete("ledgers", pack.text("metadata.name"));
    world.ask("verify", &[]).exits(1).says("record 1 was removed");
    world.kubectl(&["create", "-f", "-"], &saved).says(pack.text("metadata.name"));

    // Notes that begin now get them all.
    world.configure(json!({"keepRecords": null}));
    world.sync_with(&["--notes"]).ok();
    world.ask("verify", &[]).ok().says("the notes have all of them");
}

#[test]
fn a_ledger_from_an_old_backup_asks_before_an_operation_could_run_again() {
    let world = World::with_db(1, &[("a.yaml", &config("a", 0))]);
    let mut journal = Vec::new();
    for (name, kinds, verb) in [
        ("records-stay", "ledgers", "create"),
        ("all-goes", "ledgers,commitrecords", "create"),
        ("in-place", "ledgers", "replace"),
    ] {
        let backup = back_up(&world, kinds);
        let ran = world.push(name, &[("op.yaml", &note(name, name)), ("a.yaml", &config("a", name))]);
        world.sync().ok();
        journal.push(name);

        match verb {
            "create" => wipe(&world, &format!("{kinds},gitsyncs")),
            _ => drop(world.kubectl(&["delete", "ledgers", "-l", "!lockstep.dev/gitsync"], "").ok()),
        }

        let mut backup: serde_json::Value = serde_json::from_str(&backup).unwrap();
        for item in backup["items"].as_array_mut().unwrap() {
            let is_there = world.get("ledgers", item.text("metadata.name")).is_object();
            world.kubectl(&[if is_there { verb } else { "create" }, "-f", "-"], &item.to_string()).ok();
        }
        let values = world.watch("configmaps");
        world.push("Later", &[("b.yaml", &config("b", name))]);
        world.plan(&[]).exits(1).says("restored from a backup");
        world.sync().exits(1).says(&format!("operations may have run since: {name}")).says("--skip-ops");
        world.ask("resume", &["--at", &ran, "--skip-ops"]).ok();
        world.sync().ok();
        let writes = values.writes_up_to(&format!("b={name}"));
        assert!(writes.iter().all(|it| it.starts_with('b') || it.ends_with(name)), "{writes:?}");
        assert_eq!(world.journal(), journal);
        world.ask("verify", &[]).ok();
    }
}

#[test]
fn steps_that_read_alike_are_each_on_record() {
    let pair = |wave: u32| {
        let ready = format!("lockstep.dev/sync-wave: '{wave}', lockstep.dev/healthy-when: 'true'");
        ["a", "b"].map(|name| annotated(&config(&format!("{name}{wave}"), 1), &ready)).join("---\n")
    };
    let world = World::with(&[("all.yaml", &[pair(0), pair(1)].join("---\n"))]);
    let titles = ["apply 2 objects", "wait for 2 objects", "apply 2 objects in wave 1", "wait for 2 objects in wave 1"];
    assert_eq!(world.records()[0].each("steps", "title"), titles);
}

fn restore(world: &World, backup: &str) {
    wipe(world, "ledgers,gitsyncs");
    world.kubectl(&["create", "-f", "-"], backup).ok();
}

#[test]
fn a_restored_ledger_undoes_a_commit_that_a_force_push_removed_since() {
    let world = World::with(&[("a.yaml", &config("a", 1))]);
    let (base, backup) = (world.repo.head(), back_up(&world, "ledgers"));
    world.push("Removed later", &[("a.yaml", &config("a", 2))]);
    world.sync().ok();
    restore(&world, &backup);
    world.repo.git(&["reset", "-q", "--hard", &base]);
    world.push("In its place", &[("b.yaml", &config("b", 1))]);
    world.sync().ok();
    let _daemon = world.daemon();
    until("Git's value", || world.value("a") == "1");
}

#[test]
fn an_operation_that_was_expedited_since_a_backup_is_not_repeated_unasked() {
    let world = World::with_db(1, &[]);
    let backup = back_up(&world, "ledgers");
    let stuck = world.commit("Stuck", &[("a.yaml", &annotated(&config("a", 1), "lockstep.dev/failed-when: 'true'"))]);
    let urgent = world.push("Urgent", &[("op.yaml", &note("op", "op"))]);
    world.sync().exits(1);
    world.ask("expedite", &[&urgent]).ok();
    world.sync().exits(1);
    assert_eq!(world.journal(), ["op"]);

    restore(&world, &backup);
    world.sync().exits(1).says("operations may have run since: op");
    world.ask("resume", &["--at", &stuck, "--skip-ops"]).ok();
    world.sync().exits(1).says("is true");
    world.ask("skip", &[]).ok();
    world.sync().exits(1).says("runs again only by retry");
    assert_eq!(world.journal(), ["op"]);
}

#[test]
fn a_restored_ledger_takes_no_second_backup_of_a_half_upgraded_workload() {
    let rollout = with_backup("batchCount: 2, needConfirm: true", "backup");
    let world = World::with_db(2, &[("rollout.yaml", &rollout)]);
    let (ledgers, upgrade) = (back_up(&world, "ledgers"), world.push("Upgrade", &[("db.yaml", &db_at(2, V2))]));
    world.sync().exits(3).says("batch 1 of 2");
    restore(&world, &ledgers);
    world.sync().exits(1).says("an operation or an action for StatefulSet");
    world.ask("resume", &["--at", &upgrade, "--skip-ops"]).ok();
    world.sync().exits(3).says("batch 1 of 2");
    assert_eq!(["db-0", "db-1"].map(|pod| world.image("pods", pod)), [V1, V2]);
    world.ask("approve", &[]).ok();
    world.sync().ok();
    assert_eq!((world.image("pods", "db-0"), world.journal()), (V2.into(), vec!["backup".into()]));
}

#[test]
fn a_restored_ledger_asks_before_a_member_could_leave_again() {
    let world = components::start(2, json!({"lifecycleActions": {"memberLeave": components::exec("true")}}), &[]);
    let ledgers = back_up(&world, "ledgers");
    world.push("Scale in", &[("db.yaml", &components::member_set(1, ""))]);
    world.sync().ok();
    wipe(&world, "ledgers");
    world.kubectl(&["create", "-f", "-"], &ledgers).ok();
    world.sync().exits(1).says("an operation or an action for StatefulSet").hides("Applied");
}
