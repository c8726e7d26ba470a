//! `restart-on-change`.

use crate::components::{definition, exec};
use crate::support::manifests::*;
use crate::support::{Json, World, until};
use serde_json::json;

/// Its pods read `settings` when they start, and crash if that says "bad".
fn db(replicas: u32, mode: &str) -> String {
    let more = "          envFrom: [{secretRef: {name: login}}]
          volumeMounts: [{name: settings, mountPath: /settings}]
          readinessProbe: {exec: {command: [test, -e, /tmp/read]}, periodSeconds: 1}
      volumes: [{name: settings, configMap: {name: settings}}]
";
    let start = "grep -v bad /settings/value >/tmp/new || exit; mv /tmp/new /tmp/read; trap exit TERM";
    let set = workload("StatefulSet", "db", replicas, V1, more).replace("trap exit TERM", start);
    annotated(&set, &format!("lockstep.dev/restart-on-change: '{mode}', lockstep.dev/component-definition: kind"))
}

fn login(password: &str) -> String {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": {"PASSWORD": password}})
        .to_string()
}

fn start(mode: &str, more: &[(&str, &str)]) -> World {
    let reload = exec("grep -v bad /settings/value >/tmp/new && mv /tmp/new /tmp/read");
    let (kind, db, settings, login) = (
        definition("kind", json!({"lifecycleActions": {"reconfigure": reload}})),
        db(2, mode),
        config("settings", 1),
        login("one"),
    );
    World::with(
        &[&[("db.yaml", &*db), ("settings.yaml", &settings), ("login.json", &login), ("kind.json", &kind)], more]
            .concat(),
    )
}

fn read_by_members(world: &World) -> [String; 2] {
    ["db-0", "db-1"].map(|pod| world.exec(pod, "cat /tmp/read"))
}

#[test]
fn a_change_rolls_out_in_batches_and_a_bad_one_goes_back_with_its_configuration() {
    let rollout = |strategy, more| batches("StatefulSet", "db", strategy, more);
    let world = start("true", &[("rollout.yaml", &rollout("batchCount: 2, needConfirm: true", ""))]);
    world.push("Two", &[("settings.yaml", &config("settings", 2)), ("login.json", &login("hunter2"))]);
    world.plan(&[]).says("roll out StatefulSet").says("secret-digest: (secret, changed)").hides("hunter2");
    world.sync().exits(3).says("batch 1 of 2");
    assert_eq!(read_by_members(&world), ["1", "2"]);
    world.ask("approve", &[]).ok();
    world.sync().ok();
    assert_eq!(
        (read_by_members(&world), world.exec("db-0", "echo $PASSWORD")),
        (["2", "2"].map(String::from), "hunter2".into())
    );

    let (spared, impatient) =
        (world.get("pods", "db-0"), rollout("batchCount: 2", "  onFailure: Rollback\n  progressDeadlineSeconds: 5\n"));
    world.push("Bad", &[("settings.yaml", &config("settings", "bad")), ("rollout.yaml", &impatient)]);
    world.sync().exits(1).says("rolled back");
    assert_eq!((read_by_members(&world), world.value("settings")), (["2", "2"].map(String::from), "2".into()));
    world.ask("skip", &[]).ok();
    world.sync().ok().says("ConfigMap").says("was skipped");
    assert_eq!(
        (world.get("pods", "db-0").at("metadata.uid"), &*world.value("settings")),
        (spared.at("metadata.uid"), "2")
    );
    world.push("Three", &[("settings.yaml", &config("settings", 3)), ("rollout.yaml", "")]);
    world.sync().ok().hides("was skipped");
    assert_eq!(read_by_members(&world), ["3", "3"]);
}

#[test]
fn a_reload_reaches_each_member_once_it_has_the_file_and_so_does_its_revert() {
    let world = start("reload", &[]);
    let pods = world.watch("pods");
    world.push("Two", &[("settings.yaml", &config("settings", 2))]);
    world.plan(&[]).says("reconfigure of StatefulSet").hides("roll out");
    world.sync().ok();
    assert_eq!(read_by_members(&world), ["2", "2"]);

    let bad = world.push("Bad", &[("settings.yaml", &config("settings", "bad"))]);
    world.sync().exits(1).says("reconfigure: the command in db-0 exited with 1");
    world.exec("db-1", "echo half >/tmp/read");
    world.repo.revert(&bad);
    world.repo.push();
    world.sync().ok();
    assert_eq!(read_by_members(&world), ["2", "2"]);
    let jump = world.push("Three", &[("settings.yaml", &config("settings", 3))]);
    world.ask("resume", &["--at", &jump, "--skip-ops"]).ok();
    world.sync().ok();
    assert_eq!(read_by_members(&world), ["3", "3"]);
    assert!(pods.events().iter().all(|event| event["type"] != "DELETED"));

    // No running process sees a variable change.
    world.push("Password", &[("login.json", &login("two"))]);
    world.sync().ok().says("roll out");
    until("the new pods", || world.exec("db-0", "echo $PASSWORD") == "two");
    world.push("A typo", &[("db.yaml", &db(2, "yes"))]);
    world.sync().exits(1).says("db.yaml:4").says("\"yes\" means nothing here");
}

#[test]
fn no_member_keeps_another_configuration_through_skips_hand_edits_and_a_changing_annotation() {
    let action = "[ ! -e /tmp/fail ]; cat /settings/value >/tmp/read || true; echo >>/tmp/reloads";
    let kind = definition("kind", json!({"lifecycleActions": {"reconfigure": exec(action)}}));
    let db = |mode: &str| {
        let volume = WITH_JOURNAL
            .replace("/journal", "/settings")
            .replace("persistentVolumeClaim: {claimName: journal}", "configMap: {name: settings, optional: true}");
        let annotations = format!("lockstep.dev/restart-on-change: '{mode}', lockstep.dev/component-definition: kind");
        annotated(&workload("StatefulSet", "db", 2, V1, &volume), &annotations)
    };
    let world =
        World::with(&[("db.yaml", &db("false")), ("kind.json", &kind), ("settings.yaml", &config("settings", 1))]);
    let set = |value: u32| world.push("Set", &[("settings.yaml", &config("settings", value))]);
    let turn =
        |mode, value: u32| world.push("Turn", &[("db.yaml", &db(mode)), ("settings.yaml", &config("settings", value))]);
    let break_action = |is_broken| world.exec("db-1", if is_broken { "touch /tmp/fail" } else { "rm /tmp/fail" });
    let members_read = |value: &str| {
        world.sync().ok();
        assert_eq!(read_by_members(&world), [value; 2]);
    };

    // The revert takes the annotation away, and one member has the new content by then.
    break_action(true);
    let half_done = turn("reload", 2);
    world.sync().exits(1);
    break_action(false);
    world.repo.revert(&half_done);
    world.repo.push();
    members_read("1");

    set(3);
    turn("reload", 3);
    members_read("3");

    break_action(true);
    set(4);
    world.sync().exits(1);
    break_action(false);
    world.patch("configmaps", "settings", json!({"data": {"value": "by hand"}}));
    world.ask("retry", &[]).ok();
    members_read("4");

    break_action(true);
    set(5);
    for _ in 0..2 {
        world.sync().exits(1);
        world.ask("skip", &[]).ok();
    }
    world.sync().ok();
    break_action(false);
    set(6);
    members_read("6");

    turn("false", 6);
    world.sync().ok();
    world.exec("db-0", "echo what it started with >/tmp/read");
    turn("reload", 6);
    members_read("6");

    world.push("Drop", &[("settings.yaml", "")]);
    members_read("");

    // Each `sync` plans the open commit anew.
    let gate = annotated(&config("gate", 1), "lockstep.dev/sync-wave: '1', lockstep.dev/healthy-when: 'false'");
    world.push("Back", &[("settings.yaml", &config("settings", 6)), ("gate.yaml", &gate)]);
    world.sync_with(&["--health-timeout", "1s"]).exits(1).says("gate");
    let reloads = world.exec("db-0", "wc -l </tmp/reloads");
    world.ask("skip", &[]).ok();
    members_read("6");
    assert_eq!(world.exec("db-0", "wc -l </tmp/reloads"), reloads);
}
