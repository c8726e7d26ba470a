//! The plan is what happens: for a new path, a merge, an `expedite` and a handover.

use crate::support::manifests::*;
use crate::support::{Json, World, api};
use serde_json::Value;

#[test]
fn a_new_path_takes_effect_at_the_commit_that_brings_its_folder() {
    let world = World::new();
    world.push("Start", &[("old/db.yaml", &db(1)), ("old/journal.yaml", JOURNAL), ("old/note.yaml", NOTE)]);
    world.sync_with(&["--path", "old"]).ok();
    world.commit("A", &[("old/op.yaml", &note("backup", "backup"))]);
    world.push("B", &[("old/db.yaml", &db_at(1, V2))]);
    world.plan(&["--path", "new"]).exits(1).says("no such folder yet");
    world.sync_with(&["--path", "new"]).exits(1).says("no such folder yet");

    world.repo.git(&["mv", "old", "new"]);
    world.push("C", &[]);
    let planned = world.plan(&["-o", "json"]).ok().json();
    world.sync().ok();
    let done = Value::from(world.records().split_off(1));
    let titles = |all: &Value| all.list("").iter().map(|it| it.each("steps", "title").join(", ")).collect::<Vec<_>>();
    assert_eq!((done.each("", "subject"), titles(&done)), (vec!["A", "B", "C"], titles(&planned)));
    assert!(done.text("0.steps.0.title").starts_with("run OpsRequest") && done.list("0.steps").len() == 1, "{done}");
    assert_eq!(done.text("2.steps.0.detail"), r#"path from "old" to "new""#);

    // The other way round: the folder moves first.
    world.repo.git(&["mv", "new", "newer"]);
    world.push("D", &[]);
    world.sync().exits(1).says("no such folder");
    world.sync_with(&["--path", "newer"]).ok();
    assert_eq!(world.story()[3..], ["Rejected D", "Applied D"]);
    assert_eq!(world.journal(), ["backup"]);
}

#[test]
fn a_merge_does_not_put_an_upgrade_before_the_backup_that_was_reviewed() {
    let world = World::with_db(1, &[]);
    world.repo.git(&["checkout", "-q", "-b", "topic"]);
    world.commit("Back up", &[("op.yaml", &note("backup", "backup"))]);
    world.commit("Upgrade", &[("db.yaml", &db_at(1, V2))]);
    world.repo.git(&["push", "-q", world.repo.url(), "topic"]);
    world.repo.git(&["checkout", "-q", "work"]);
    world.push("Main moves on", &[("a.yaml", &config("a", 1))]);
    world.sync().ok();

    let plan = world.plan(&["--rev", "topic", "-o", "json"]).ok().json();
    assert_eq!(plan.each("", "subject"), ["Back up", "Upgrade"]);
    assert!(
        !plan.to_string().contains("Delete") && plan.text("1.warnings.0").contains("a merge commit would be rejected"),
        "{plan}"
    );

    world.repo.git(&["merge", "-q", "--no-ff", "-m", "Merge", "topic"]);
    world.repo.push();
    world.sync().exits(1).says("in one commit it would run after that").says("sync-wave: \"-1\"");
    assert_eq!(world.image("statefulsets", "db"), V1);
    world.push("First", &[("op.yaml", &note("name: backup, annotations: {lockstep.dev/sync-wave: '-1'}", "backup"))]);
    world.sync().ok();
    let merge = world.records().into_iter().rfind(|it| it["subject"] == "Merge").unwrap();
    assert!(merge.text("steps.0.title").starts_with("run OpsRequest"), "{merge}");
}

#[test]
fn an_expedited_commit_takes_no_other_along_in_silence() {
    let both = |a: u32, b: u32| format!("{}  other: '{b}'\n", config("both", a));
    let stuck = annotated(&config("stuck", 1), "lockstep.dev/failed-when: 'true'");
    let world = World::with(&[("both.yaml", &both(0, 0))]);
    world.commit("Stuck", &[("stuck.yaml", &stuck)]);
    let earlier = world.commit("Earlier", &[("both.yaml", &both(0, 1))]);
    let hotfix = world.push("Hotfix", &[("both.yaml", &both(1, 1))]);
    world.sync().exits(1);
    world.ask("diff", &[]).ok();

    let carried = format!("what {} changes in ConfigMap", &earlier[..7]);
    world.plan(&["--expedite", &hotfix]).ok().says(&carried).says("+  other: '1'");
    world.ask("expedite", &[&hotfix]).exits(1).says(&carried);
    let _daemon = world.daemon();
    world.ask("expedite", &[&hotfix]).exits(1).says(&carried);
    world.ask("expedite", &[&hotfix, "--with-earlier"]).ok();
    crate::support::until("the hotfix", || world.value("both") == "1");
    world.await_phase("Halted", "is true");
    world.ask("skip", &[]).ok();
    world.await_synced(&hotfix);
    world.ask("show", &[&earlier]).ok().says(&format!("along with {}", &hotfix[..7]));
}

#[test]
fn both_plans_of_a_handover_say_what_happens() {
    let world = World::new();
    world.push("Start", &[("one/a.yaml", &config("a", 1)), ("one/.keep", "\n")]);
    let ask = |verb, name: &str, flags: &[&str]| {
        world.lockstep(&[&[verb, name, "--repo", world.repo.url(), "--path", name], flags].concat())
    };
    ask("sync", "one", &[]).ok();
    let uid = world.get("configmaps", "a")["metadata"]["uid"].take();
    world.push("Move", &[("one/a.yaml", ""), ("two/a.yaml", &config("a", 1))]);
    ask("plan", "one", &[]).ok().says("one/a.yaml moves to two/a.yaml, which no GitSync applies");

    // It names the branch that the other leaves to the remote.
    ask("plan", "two", &["--branch", "main"]).ok();
    ask("sync", "two", &["--branch", "main"]).ok();
    ask("plan", "one", &[]).ok().says("over to GitSync two").hides("delete").hides("prune");
    ask("sync", "one", &[]).ok();
    assert_eq!(world.get("configmaps", "a").at("metadata.uid"), &uid);
}

#[test]
fn a_plan_counts_on_the_namespaces_that_a_sync_would_make() {
    let mut world = World::new();
    world.push("Start", &[("a.yaml", &config("a", 1))]);
    let [own, target] = ["own", "target"].map(|end| format!("{}-{end}", world.namespace));
    let _made =
        [&world.namespace, &target].map(|name| crate::support::ClusterWide(format!("/api/v1/namespaces/{name}")));
    world.namespace = own;
    world.plan(&[]).ok().says("create ConfigMap");
    world.plan(&["--target-namespace", &target]).exits(1).says("not found");
    world.plan(&["--target-namespace", &target, "--create-namespace"]).ok();
    world.sync_with(&["--target-namespace", &target, "--create-namespace"]).ok();
    assert_eq!(
        api::send("GET", &format!("{}/a", api::collection(&target, "configmaps")), &Value::Null).text("data.value"),
        "1"
    );
}

#[test]
fn an_expedited_operation_that_is_skipped_is_stopped() {
    let world = World::with_db(1, &[]);
    world.commit("Stuck", &[("a.yaml", &annotated(&config("a", 1), "lockstep.dev/failed-when: 'true'"))]);
    let urgent = world.push("Urgent", &[("op.yaml", &note("op", "bad"))]);
    world.sync().exits(1);
    world.ask("expedite", &[&urgent]).ok();
    world.sync().exits(1).says("exited with 3");
    world.ask("skip", &[]).ok();
    world.sync().exits(1).says("is true");
    world.ask("skip", &[]).ok();
    world.sync().ok().says("stop OpsRequest");
}
