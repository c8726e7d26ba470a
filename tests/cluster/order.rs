//! Order and "once" where fixes, jumps and mistakes meet.

use crate::support::manifests::*;
use crate::support::{Json, World, until};
use serde_json::json;

#[test]
fn a_first_sync_does_not_guess_about_operations_that_come_to_light_later() {
    let base = [("app/db.yaml", &*db(1)), ("app/journal.yaml", JOURNAL), ("app/note.yaml", NOTE)];
    let world = World::new();
    world.push("Old", &[&base[..], &[("app/op.yaml", &note("old", "old"))]].concat());
    world.sync_with(&["--path", "ap"]).exits(1).says("no such folder");
    world.sync_with(&["--path", "app"]).exits(1).says("may have run before: old").says("--from root");

    let world = World::new();
    let broken = world.push("Old", &[&base[..], &[("app/op.yaml", &(note("old", "old") + "["))]].concat());
    world.sync().exits(1).says("app/op.yaml");
    world.push("Corrected", &[("app/op.yaml", &note("old", "old"))]);
    world.sync().exits(1).says("may have run before: old");
    world.sync_with(&["--from", &broken]).ok();
    assert!(world.journal().is_empty());
}

#[test]
fn one_commit_corrects_two_faults_and_its_own_request_waits() {
    let world = World::with_db(1, &[]);
    let made = |text| note("generateName: note-", text);
    world.commit("A", &[("ops.yaml", &(made("first") + "[")), ("x.yaml", &config("x", 1).replace("data", "dta"))]);
    world.commit("B", &[("second.yaml", &note("second", "second"))]);
    world.push("C", &[("ops.yaml", &[made("first"), made("third")].join("---\n")), ("x.yaml", &config("x", 1))]);
    world.sync().ok();
    assert_eq!(world.journal(), ["first", "second", "third"]);
}

#[test]
fn neither_a_deletion_nor_a_renamed_backup_changes_the_order() {
    let world = World::with_db(1, &[("old.yaml", &config("old", 1))]);
    let start = world.repo.head();
    world.commit("Break", &[("old.yaml", "a: [")]);
    world.commit("Last backup", &[("backup.yaml", &note("last", "last"))]);
    world.push("Delete", &[("old.yaml", "")]);
    world.sync().exits(1).says("lockstep expedite");
    assert_eq!(world.value("old"), "1");

    world.repo.git(&["reset", "-q", "--hard", &start]);
    world.commit("Backup", &[("backup.yaml", &note("backup", "bad"))]);
    world.commit("Upgrade", &[("old.yaml", &config("old", 2))]);
    world.push("Rename", &[("backup.yaml", &note("backup-2", "good"))]);
    world.sync().exits(1).says("lockstep expedite");
    assert_eq!(world.value("old"), "1");

    world.repo.git(&["reset", "-q", "--hard", &start]);
    let upgrade = annotated(&config("old", 2), "lockstep.dev/sync-wave: '1'");
    world.commit("Backup, then upgrade", &[("backup.yaml", &note("backup-3", "bad")), ("old.yaml", &upgrade)]);
    world.push("Rename", &[("backup.yaml", &note("backup-4", "good"))]);
    world.sync().exits(1).says("lockstep expedite");
    assert_eq!(world.value("old"), "1");

    world.repo.git(&["reset", "-q", "--hard", &start]);
    world.commit("Backup alone", &[("backup.yaml", &note("backup-5", "bad"))]);
    world.push("Rename", &[("backup.yaml", &note("backup-6", "good"))]);
    world.sync().ok();
    assert_eq!(world.journal(), ["bad", "bad", "bad", "good"]);
}

#[test]
fn no_commit_that_happens_to_follow_ends_the_halt_for_an_unknown_outcome() {
    let check = "  afterBatch: {opsDefinitionName: note-exec, parameters: [{name: text, value: check}]}\n";
    let world = World::with_db(1, &[("rollout.yaml", &batches("StatefulSet", "db", "batchCount: 1", check))]);
    let made = |text| note("generateName: note-", text);
    let cases = [
        ("op.yaml", note("removed", "removed"), String::new(), "removed"),
        ("op.yaml", made("replaced"), made("next"), "replaced"),
        ("db.yaml", db_at(1, V2), db_at(1, V3), "check"),
    ];
    for (file, first, then, mark) in cases {
        world.flag("hold", true);
        let daemon = world.daemon();
        world.commit("First", &[(file, &first)]);
        world.push("Then", &[(file, &then)]);
        until("the work to start", || world.journal().contains(&mark.into()));
        drop(daemon);
        world.sync().exits(1).says("stopped while the command ran").says("lockstep expedite");
        world.flag("hold", false);
        world.ask(if mark == "check" { "retry" } else { "skip" }, &[]).ok();
        world.sync().ok();
    }
    assert_eq!(world.journal(), ["removed", "replaced", "next", "check", "check", "check"]);
}

#[test]
fn only_what_bears_on_a_failed_operation_has_it_run_again() {
    let world = World::with_db(1, &[]);
    let late =
        |value| config("late", value).replace("metadata:", "metadata:\n  annotations: {lockstep.dev/sync-wave: '1'}");
    let namespace = format!("apiVersion: v1\nkind: Namespace\nmetadata: {{name: {}}}\n", world.namespace);
    world.commit("Fails", &[("op.yaml", &note("op", "bad")), ("late.yaml", &late(1))]);
    world.commit("The namespace", &[("namespace.yaml", &namespace)]);
    let overlapping = world.push("Overlaps", &[("late.yaml", &late(2))]);
    world.sync().exits(1);
    world.ask("expedite", &[&overlapping]).ok();
    world.sync().exits(1);
    assert_eq!(world.journal(), ["bad"]);

    world.ask("skip", &[]).ok();
    world.push("Drop the namespace", &[("namespace.yaml", "")]);
    world.sync().ok();
    world.ask("show", &["HEAD"]).ok().says("it holds the ledger");
}

#[test]
fn an_expedited_commit_spares_a_running_operation_and_takes_its_own_fix() {
    let world = World::with_db(1, &[]);
    let _daemon = world.daemon();
    world.flag("hold", true);
    world.flag("fail", true);
    world.push("Backup", &[("op.yaml", &note("op", "op"))]);
    until("the operation", || !world.journal().is_empty());
    let needy = workload(
        "Deployment",
        "web",
        1,
        V1,
        &WITH_JOURNAL.replace("persistentVolumeClaim: {claimName: journal}", "configMap: {name: need}"),
    );
    let hotfix = world.push("Hotfix", &[("web.yaml", &needy)]);
    world.ask("expedite", &[&hotfix]).exits(1).says("an operation is running");
    world.flag("hold", false);
    world.await_phase("Halted", "exited with 1");
    world.ask("expedite", &[&hotfix]).ok();
    world.await_phase("Applying", "no ConfigMap need");
    world.push("What it needs", &[("need.yaml", &config("need", 1))]);
    world.await_phase("Halted", "exited with 1");
    assert_eq!((world.get("deployments", "web").at("status.readyReplicas"), world.journal().len()), (&json!(1), 1));
}

#[test]
fn a_webhook_that_is_down_keeps_neither_a_revert_nor_a_person_out() {
    let world = World::with(&[("a.yaml", &config("a", 1))]);
    let webhook = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": world.namespace},
        "webhooks": [{
            "name": "down.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"],
            "clientConfig": {"service": {"namespace": world.namespace, "name": "none"}},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": world.namespace}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["configmaps"]}],
        }],
    });
    world.kubectl(&["create", "-f", "-"], &webhook.to_string()).ok();
    until("the webhook", || world.kubectl(&["annotate", "--dry-run=server", "configmap/a", "a=b"], "").code != 0);
    let _daemon = world.daemon();
    let stuck = world.push("Change", &[("a.yaml", &config("a", 2))]);
    world.await_phase("Applying", "failed calling webhook");
    world.repo.revert(&stuck);
    world.repo.push();
    world.await_synced(&world.repo.head());
    world.push("Again", &[("a.yaml", &config("a", 3))]);
    world.await_phase("Applying", "failed calling webhook");
    world.ask("cancel", &[]).ok();
    world.await_phase("Halted", "cancelled");
    world.kubectl(&["delete", "validatingwebhookconfiguration", &world.namespace], "").ok();
}

#[test]
fn a_jump_stays_on_the_first_parents_and_keeps_the_order_of_commits() {
    let world = World::with_db(1, &[]);
    world.repo.git(&["checkout", "-q", "-b", "topic"]);
    let side = world.commit("Side", &[("a.yaml", &config("a", 1))]);
    world.repo.git(&["checkout", "-q", "work"]);
    world.commit("One", &[("one.yaml", &note("one", "one"))]);
    world.commit("Two", &[("two.yaml", &note("name: two, annotations: {lockstep.dev/sync-wave: '-1'}", "two"))]);
    world.repo.git(&["merge", "-q", "--no-ff", "-m", "Merge", "topic"]);
    world.repo.push();
    world.ask("resume", &["--at", &side]).exits(1).says("first-parent history");
    world.ask("resume", &["--at", "main", "--run-ops"]).ok();
    world.sync().ok();
    assert_eq!(world.journal(), ["one", "two"]);
}

#[test]
fn a_fix_and_a_skip_reach_across_a_move_of_the_folder() {
    let world = World::new();
    world.push("Start", &[("old/a.yaml", &config("a", 1)), ("old/b.yaml", &config("b", 1))]);
    world.sync_with(&["--path", "old"]).ok();
    world.push("Refused", &[("old/b.yaml", &config("b", 2).replace("value:", "bad key:"))]);
    world.sync().exits(1);
    world.ask("skip", &[]).ok();
    world.sync().ok();
    world.commit("Typo", &[("old/a.yaml", "kind: [")]);
    world.repo.git(&["mv", "old", "new"]);
    world.commit("Move", &[]);
    world.push("Fix", &[("new/a.yaml", &config("a", 2))]);
    world.sync_with(&["--path", "new"]).ok();
    assert_eq!([world.value("a"), world.value("b")], ["2", "1"]);
}
