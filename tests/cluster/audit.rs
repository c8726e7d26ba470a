//! Notes, `verify`, `log`'s filters, retention, and taking a ledger back.

use crate::remotes::git_daemon;
use crate::support::manifests::*;
use crate::support::{Json, World, until};
use serde_json::{Value, json};
use sha2::Digest;

const NOTES: &str = "refs/notes/lockstep/app";

/// What a backup of these kinds would hold.
pub fn back_up(world: &World, kinds: &str) -> String {
    let mut list = world.kubectl(&["get", kinds, "-o", "json"], "").ok().json();
    for item in list["items"].as_array_mut().unwrap() {
        item["metadata"].as_object_mut().unwrap().retain(|field, _| ["name", "labels"].contains(&&**field));
    }
    list.to_string()
}

pub fn wipe(world: &World, kinds: &str) {
    world.kubectl(&["delete", kinds, "--all"], "").ok();
}

/// A component and a journal that Git does not hold, so that they outlive what happens to lockstep.
fn with_witness() -> World {
    let world = World::new();
    world.apply(&format!("{JOURNAL}---\n{}", db(1)));
    until("the pod", || world.get("pods", "db-0").is_ready());
    world.push("Start", &[("note.yaml", NOTE), ("a.yaml", &config("a", 0))]);
    world.sync_with(&["--notes"]).ok();
    world
}

#[test]
fn a_clone_tells_the_story_and_any_tampering_shows() {
    let world = World::new();
    let (url, _) = git_daemon(&world);
    world.push("Start", &[("a.yaml", &config("a", 0))]);
    world.ask("sync", &["--repo", &url, "--notes"]).ok();
    let second = world.commit("Second", &[("a.yaml", &config("a", 1))]);
    let third = world.push("Third", &[("a.yaml", &config("a", 2))]);
    world.ask("sync", &[]).ok();
    world.ask("verify", &[]).ok().says("3 records is whole, and the notes have all of them");
    world.shell("git clone -q fleet.git clone; git -C clone fetch -q origin 'refs/notes/*:refs/notes/*'");
    let log = world.shell("git -C clone log --notes=lockstep/app");
    assert_eq!((log.matches("Applied at").count(), log.matches("Update: ConfigMap").count()), (3, 2), "{log}");
    let offline =
        |verb| crate::support::run(world.command(&[verb, "app", "--repo", "clone"]).env("KUBECONFIG", "/nowhere"), "");
    offline("verify").ok();
    offline("log").ok().says("Third");

    let state = back_up(&world, "commitrecords,ledgers");
    let put_back = || {
        wipe(&world, "commitrecords,ledgers");
        world.kubectl(&["create", "-f", "-"], &state).ok();
    };
    for sequence in 1..=3 {
        let name = format!("app-00000{sequence}");
        let mut spec = world.get("commitrecords", &name)["spec"].take();
        world.patch("commitrecords", &name, json!({"spec": {"outcome": "Skipped"}}));
        world.ask("verify", &[]).exits(1).says(&format!("record {sequence} was altered"));
        spec["outcome"] = "Skipped".into();
        spec.as_object_mut().unwrap().remove("hash");
        world.patch(
            "commitrecords",
            &name,
            json!({"spec": {"hash": hex::encode(sha2::Sha256::digest(spec.to_string()))}}),
        );
        world.ask("verify", &[]).exits(1).says(&format!("record {sequence} was replaced"));
        // Even with the head and the status gone, the notes are a witness.
        if sequence == 3 {
            wipe(&world, "ledgers");
            world.ask("verify", &[]).exits(1).says("record 3 was replaced: the cluster and the notes differ");
        }
        world.delete("commitrecords", &name);
        world.ask("verify", &[]).exits(1).says(&format!("record {sequence} was removed"));
        put_back();
    }

    let (tip, git) = (
        world.shell(&format!("git -C fleet.git rev-parse {NOTES}")),
        "git -C fleet.git -c user.name=A -c user.email=a@example.com",
    );
    for (tamper, fault) in [
        (format!("notes --ref {NOTES} add -f -m Rejected {third}"), "the note of record 3 was altered"),
        (format!("notes --ref {NOTES} append -m 'Approved-By: nobody' {third}"), "was inserted"),
        (format!("notes --ref {NOTES} remove {second}"), "the note of record 2 was removed"),
        (format!("update-ref {NOTES} {NOTES}^"), "was removed from the notes"),
        (format!("update-ref -d {NOTES}"), "record 1 was removed from the notes"),
        (format!("update-ref refs/heads/main {second}"), "record 3 names"),
    ] {
        world.shell(&format!("{git} {tamper}"));
        world.ask("verify", &[]).exits(1).says(fault);
        world.shell(&format!("{git} update-ref {NOTES} {tip}"));
    }
    world.shell(&format!("git -C clone checkout -q {tip}"));
    let forge = |edit: &str| {
        let git = git.replace("fleet.git", "clone");
        world.shell(&format!(
            "sed -i '{edit}' clone/state.json; {git} commit -qam Edit; {git} push -qf origin HEAD:{NOTES}"
        ));
        world.ask("verify", &[]).exits(1).says("state.json was altered");
    };
    forge(&format!("s/{third}/{second}/"));
    forge(r#"/^  "hash"/d"#);
}

#[test]
fn a_remote_that_refuses_notes_holds_up_nothing() {
    let world = World::new();
    let (url, _) = git_daemon(&world);
    world.push("Start", &[("a.yaml", &config("a", 0))]);
    world.shell(
        "mkdir fleet.git/hooks; printf '#!/bin/sh\\n[ $1 = refs/heads/main ]' >fleet.git/hooks/update; chmod +x fleet.git/hooks/update",
    );
    world.ask("sync", &["--repo", &url, "--notes"]).ok().says("cannot push the notes");
    world.configure(json!({"keepRecords": 1}));
    (1..5).for_each(|i| drop(world.push("Next", &[("a.yaml", &config("a", i))])));
    world.ask("sync", &[]).ok();
    assert_eq!((world.records().len(), world.value("a")), (5, "4".into()));
    world.shell("rm fleet.git/hooks/update");
    world.ask("sync", &[]).ok().hides("warning");
    assert_eq!(world.records().len(), 1);
    world.ask("verify", &[]).ok().says("5 records is whole, and the notes have all of them");
}

#[test]
fn log_filters_and_old_records_leave_without_harm() {
    let world = with_witness();
    world.commit("Back up", &[("op.yaml", &note("backup-1", "once"))]);
    world.commit("Change b", &[("b.yaml", &config("b", 1))]);
    world.repo.git(&["commit", "-q", "--amend", "--no-edit", "--author", "Other <other@example.com>"]);
    world.repo.push();
    world.sync().ok();
    world
        .kubectl(&["patch", "configmap", "b", "--field-manager", "a-person", "-p", r#"{"data": {"value": "x"}}"#], "")
        .ok();
    world.sync().ok().says("Repaired");
    let found = |flags: &[&str]| {
        world
            .ask("log", &[&["-o", "json"], flags].concat())
            .ok()
            .json()
            .list("")
            .iter()
            .map(|it| it["sequence"].clone())
            .collect::<Value>()
    };
    assert_eq!(found(&["--object", "configmap/b"]), json!([3, 4]));
    assert_eq!(found(&["--author", "OTHER@"]), json!([3]));
    assert_eq!((found(&["--operation", "backup"]), found(&["--operation", "note-exec"])), (json!([2]), json!([2])));
    let records = world.records();
    assert_eq!(
        found(&["--since", records[1].text("finishedAt"), "--until", records[2].text("finishedAt")]),
        json!([2, 3])
    );
    assert_eq!((found(&["--since", "1h"]), found(&["--until", "2020-01-01"])), (json!([1, 2, 3, 4]), json!([])));
    assert_eq!(records[3].text("changes.0.by"), "a-person");

    world.configure(json!({"keepRecords": 2}));
    world.push("Drop it", &[("op.yaml", "")]);
    world.push("Add it again", &[("op.yaml", &note("backup-1", "once"))]);
    world.sync().ok();
    assert_eq!((found(&[]), found(&["--repo", world.repo.url()])), (json!([5, 6]), json!([1, 2, 3, 4, 5, 6])));
    assert_eq!(world.journal(), ["once"]);
    world.ask("verify", &[]).ok().says("6 records is whole");
    world.delete("commitrecords", "app-000005");
    world.ask("verify", &[]).exits(1).says("record 5 was removed");
}

#[test]
fn an_empty_cluster_takes_its_ledger_back_and_repeats_nothing() {
    let world = with_witness();
    let late = config("late", 1).replace("metadata:", "metadata:\n  annotations: {lockstep.dev/sync-wave: '1'}");
    world.commit("First", &[("first.yaml", &note("first", "first")), ("late.yaml", &late)]);
    world
        .push("Second", &[("first.yaml", ""), ("second.yaml", &note("second", "second")), ("a.yaml", &config("a", 1))]);
    world.sync().ok();
    let (url, _) = git_daemon(&world);
    let sync = |flags: &[&str]| world.ask("sync", &[&["--repo", &url], flags].concat());
    let lose_all = || {
        world.shell("rm -rf cache");
        wipe(&world, "gitsyncs,commitrecords,ledgers,opsrequests.lockstep.dev,opsdefinitions.lockstep.dev");
        world.kubectl(&["delete", "configmaps", "-l", "lockstep.dev/managed"], "").ok();
    };
    for (flag, name, journal) in
        [("--skip-ops", "third", &["first", "second"][..]), ("--run-ops", "fourth", &["first", "second", "fourth"])]
    {
        lose_all();
        world.push("After the last note", &[("first.yaml", &note("first", "first")), ("next.yaml", &note(name, name))]);
        sync(&["--notes"]).exits(1).says("--from notes");
        sync(&["--from", "notes"]).exits(1).says(&format!("({name}); add --run-ops or --skip-ops"));
        assert_eq!(world.value("a"), "");
        let watcher = world.watch("configmaps");
        sync(&["--from", "notes", flag]).ok();
        assert_eq!(watcher.writes_up_to("late=1"), ["a=1", "late=1"]);
        assert_eq!(world.journal(), journal);
        world.ask("verify", &[]).ok().says("the notes have all of them");
    }
    assert_eq!(world.story()[..2], ["Applied First", "Applied Second"]);
    world.sync_with(&["--from", "notes"]).ok().hides("Applied");
}

#[test]
fn a_cluster_from_an_old_backup_halts_and_does_not_replay() {
    let world = with_witness();
    let backup = back_up(&world, "commitrecords,ledgers");
    world.push("Migrate", &[("op.yaml", &note("migrate", "once")), ("a.yaml", &config("a", 1))]);
    world.sync().ok();
    wipe(&world, "commitrecords,ledgers,opsrequests.lockstep.dev");
    world.kubectl(&["create", "-f", "-"], &backup).ok();
    world.patch("configmaps", "a", json!({"data": {"value": "0"}}));
    let last = world.push("Later", &[("b.yaml", &config("b", 1))]);

    let _daemon = world.daemon();
    world.await_phase("Halted", "the notes have 2 records, and the ledger 1");
    world.ask("resume", &["--at", &last, "--run-ops"]).exits(1).says("behind its notes");
    world.ask("verify", &[]).exits(1).says("record 2 was removed");
    assert_eq!((world.value("a"), world.value("b")), ("0".into(), String::new()));
    world.sync_with(&["--from", "notes"]).ok();
    assert_eq!((world.value("a"), world.value("b"), world.journal()), ("1".into(), "1".into(), vec!["once".into()]));
    world.ask("verify", &[]).ok();
}
