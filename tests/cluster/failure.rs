//! When a commit goes wrong: halts, fixes that move up, and what people can ask for.

use crate::support::manifests::*;
use crate::support::{Json, World};

/// A goes wrong, B is unrelated, and `fix` makes C.
fn a_b_c(a: &str, phase: &str, cause: &str, fix: impl Fn(&World, &str) -> String) -> World {
    // A's timeout is far longer than the test waits.
    let world = World::with(&[("web.yaml", &web(V1))]);
    let _daemon = world.daemon();
    let a = world.commit("A", &[("web.yaml", a)]);
    let b = world.push("B", &[("b.yaml", &config("b", 1))]);
    let status = world.await_phase(phase, cause);
    assert_eq!(status.each("queue", "commit"), [&a, &b]);
    world
        .ask("status", &[])
        .ok()
        .says(cause)
        .says("Behind it:")
        .says(&format!("{}  B", &b[..7]))
        .says("Lockstep-Fixes");
    assert_eq!(world.value("b"), "");

    let c = fix(&world, &a);
    world.repo.push();
    world.await_synced(&c);
    let applied: Vec<_> = world.records().into_iter().skip(1).filter(|it| it["outcome"] == "Applied").collect();
    assert_eq!(applied.iter().map(|it| it.text("commit")).collect::<Vec<_>>(), [&a, &b, &c]);
    for record in [&applied[0], &applied[2]] {
        assert_eq!((record.text("movedUp.0.commit"), record.text("movedUp.0.into")), (&*c, &*a));
    }
    assert!(world.status().list("pins").is_empty());
    world
}

#[test]
fn a_corrected_image_moves_up_alone() {
    let world = a_b_c(&web(BAD), "Applying", "cannot pull image", |world, _| {
        world.commit("C", &[("web.yaml", &web(V2)), ("c.yaml", &config("c", 1))])
    });
    assert_eq!(world.records()[3].each("changes", "file"), ["c.yaml"]);
    assert_eq!(world.image("deployments", "web"), V2);
}

#[test]
fn a_corrected_typo_moves_up() {
    let typo = web(V2).replace("replicas: 1", "replicas: [1");
    let world = a_b_c(&typo, "Halted", "web.yaml:", |world, _| world.commit("C", &[("web.yaml", &web(V2))]));
    assert_eq!(world.story(), ["Rejected A", "Applied A", "Applied B", "Applied C"]);
}

#[test]
fn a_change_of_its_config_map_is_no_correction_of_a_refused_field() {
    let mounts = WITH_JOURNAL.replace("persistentVolumeClaim: {claimName: journal}", "configMap: {name: page}");
    let web = workload("Deployment", "web", 0, V1, &mounts);
    let world = World::with(&[("web.yaml", &web), ("page.yaml", &config("page", 1))]);
    world.commit("A", &[("web.yaml", &web.replace("replicas:", "replica:"))]);
    world.push("B", &[("page.yaml", &config("page", 2))]);
    world.sync().exits(1).says("spec.replica: unknown field").hides("moved up").hides("expedite");
    world.push("C", &[("web.yaml", &web)]);
    world.sync().ok();
    assert_eq!(world.records()[3].each("changes", "file"), ["page.yaml"]);
}

#[test]
fn a_missing_config_map_moves_up() {
    let needy = workload(
        "Deployment",
        "web",
        1,
        V2,
        &WITH_JOURNAL.replace("persistentVolumeClaim: {claimName: journal}", "configMap: {name: settings}"),
    );
    a_b_c(&needy, "Applying", "there is no ConfigMap settings", |world, _| {
        world.commit("C", &[("s.yaml", &config("settings", 1))])
    });
}

#[test]
fn a_merged_trailer_moves_up_whole_but_its_new_operation_waits() {
    let world = World::with_db(1, &[]);
    let _daemon = world.daemon();
    let never_ready = workload("Deployment", "web", 1, V1, "          readinessProbe: {exec: {command: ['false']}}\n");
    let a = world.commit("A", &[("web.yaml", &never_ready)]);
    world.push("B", &[("b.yaml", &note("b", "b"))]);
    world.await_phase("Applying", "0 of 1");
    world.repo.git(&["checkout", "-q", "-b", "topic"]);
    let files = [("web.yaml", &*web(V1)), ("c.yaml", &note("c", "c")), ("extra.yaml", &config("extra", 1))];
    world.commit(&format!("Fix\n\nLockstep-Fixes: {}", &a[..9]), &files);
    world.repo.git(&["checkout", "-q", "work"]);
    world.repo.git(&["merge", "-q", "--no-ff", "-m", "C", "topic"]);
    world.repo.push();
    world.await_synced(&world.repo.head());
    assert_eq!(world.journal(), ["b", "c"]);
    assert!(world.records()[1].each("changes", "file").contains(&"extra.yaml"));
}

#[test]
fn a_stateful_set_does_not_keep_its_broken_pod() {
    let ordered = |image| workload("StatefulSet", "db", 2, image, "").replace("Parallel", "OrderedReady");
    let world = World::with(&[("db.yaml", &ordered(V1))]);
    world.commit("Bad", &[("db.yaml", &ordered(BAD))]);
    world.push("Good", &[("db.yaml", &ordered(V2))]);
    world.sync().ok();
    assert!(world.list("pods").iter().all(|pod| pod.text("spec.containers.0.image") == V2));
}

#[test]
fn a_failed_backup_holds_the_upgrade_until_retry() {
    let world = World::with_db(1, &[]);
    world.flag("fail", true);
    world.commit("Backup", &[("backup.yaml", &note_in_job("backup", "backup"))]);
    world.push("Upgrade", &[("db.yaml", &db_at(1, V2))]);
    let retry = format!("lockstep retry app -n {}", world.namespace);
    world
        .sync()
        .exits(1)
        .says("backup.yaml:1")
        .says("exited with 1")
        .says(&retry)
        .says("lockstep skip")
        .says("Upgrade");
    world.flag("fail", false);
    world.sync().exits(1);
    assert_eq!((world.image("statefulsets", "db"), world.journal().len()), (V1.into(), 1));
    world.ask("approve", &[]).exits(1).says("not at a gate");
    world.ask("retry", &["--reason", "disk was full"]).ok().says("the next `lockstep sync");
    world.ask("retry", &[]).ok();
    world.sync().ok();
    assert_eq!((world.image("statefulsets", "db"), world.journal().len()), (V2.into(), 2));
    assert_eq!(world.story(), ["Failed Backup", "Applied Backup", "Applied Upgrade"]);
    let interventions = world.records()[2]["interventions"].clone();
    assert_eq!((interventions.each("", "reason"), interventions.text("0.action")), (vec!["disk was full"], "retry"));
    assert_eq!(
        interventions.text("0.by"),
        world.kubectl(&["auth", "whoami", "-o", "json"], "").json().text("status.userInfo.username")
    );
}

#[test]
fn a_corrected_backup_runs_before_the_upgrade() {
    let world = World::with_db(1, &[]);
    for metadata in ["name: backup", "generateName: backup-"] {
        world.commit("Backup", &[("backup.yaml", &note(metadata, "bad"))]);
        world.push("Upgrade", &[("upgrade.yaml", &note(&format!("{}upgrade", metadata), "upgrade"))]);
        world.sync().exits(1).says("no good: bad");
        world.push("Correct", &[("backup.yaml", &note(metadata, "good"))]);
        world.sync().ok();
    }
    assert_eq!(world.journal(), ["bad", "good", "upgrade"].repeat(2));
}

#[test]
fn what_is_skipped_stays_skipped_until_git_changes_it() {
    let world = World::with_db(1, &[("web.yaml", &web(V1))]);
    world.commit("Bad", &[("web.yaml", &web(BAD)), ("a.yaml", &config("a", 1)), ("op.yaml", &note("op", "bad"))]);
    world.push("Next", &[("b.yaml", &config("b", 1))]);
    world.sync_with(&["--health-timeout", "1s"]).exits(1).says("not healthy after 1 s");
    world.ask("skip", &[]).ok().says("Next:").says("run OpsRequest").says("  Next");
    world.sync_with(&["--health-timeout", "10m"]).exits(1).says("no good");
    world.ask("skip", &[]).ok();
    world.sync().ok().says("was skipped, and is taken from");
    assert_eq!(world.story(), ["Failed Bad", "Failed Bad", "Skipped Bad", "Applied Next"]);
    assert_eq!(world.get("opsrequests", "op").text("status.phase"), "Skipped");
    world.push("Later", &[("b.yaml", &config("b", 2)), ("op.yaml", &note("op", "good"))]);
    world.sync().ok();
    assert_eq!(
        (world.image("deployments", "web"), world.value("a"), world.journal()),
        (V1.into(), "1".into(), vec!["bad".into()])
    );
    world.push("Changed", &[("web.yaml", &web(V2))]);
    world.sync().ok().hides("Pinned");
    assert_eq!(world.image("deployments", "web"), V2);
}

#[test]
fn a_refused_object_can_be_skipped_and_a_wait_cancelled() {
    let world = World::with(&[("a.yaml", &config("a", 1))]);
    let _daemon = world.daemon();
    let rejected = world
        .push("Rejected", &[("a.yaml", &config("a", 2).replace("value", "not a key")), ("b.yaml", &config("b", 1))]);
    world.await_phase("Halted", "a.yaml");
    world.ask("skip", &[]).ok().says("planned again without ConfigMap ").says("/a, so");
    world.await_synced(&rejected);
    assert_eq!((world.value("a"), world.value("b")), ("1".into(), "1".into()));

    world.ask("cancel", &[]).exits(1).says("no step is running");
    world.push(
        "Slow",
        &[(
            "web.yaml",
            &workload("Deployment", "web", 1, V1, "          readinessProbe: {exec: {command: ['false']}}\n"),
        )],
    );
    world.await_phase("Applying", "0 of 1");
    world.ask("cancel", &[]).ok();
    world.await_phase("Halted", "cancelled while waiting");
    world.await_synced(&world.push("Corrected", &[("web.yaml", &web(V1))]));
}

#[test]
fn a_failed_job_runs_again_on_retry_and_when_it_is_corrected() {
    let job = |name: &str, image: &str| {
        let container = format!(
            "        - name: main\n          image: {image}\n          command: [sh, -c, 'echo job | tee -a /journal/log; [ ! -e /journal/fail ]']\n"
        );
        let spec = "spec:\n  backoffLimit: 0\n  template:\n    spec:\n      restartPolicy: Never\n      containers:\n";
        format!("apiVersion: batch/v1\nkind: Job\nmetadata: {{name: {name}}}\n{spec}{container}{WITH_JOURNAL}")
    };
    let world = World::with_db(0, &[]);
    world.flag("fail", true);
    let commit = world.push("Job", &[("job.yaml", &job("one", V1))]);
    world.sync().exits(1).says("backoff limit");
    world.ask("show", &[&commit]).ok().says("one | job");
    world.flag("fail", false);
    world.ask("retry", &[]).ok();
    world.commit("Bad image", &[("job.yaml", &job("two", BAD))]);
    world.push("Corrected", &[("job.yaml", &job("two", V1))]);
    world.sync().ok();
    assert_eq!(world.journal(), ["job"; 3]);
}

#[test]
fn a_finished_request_never_runs_again() {
    let requests = [note("named", "named"), note("generateName: made-", "made")].join("---\n");
    let world = World::new();
    world
        .push("Start", &[("a/db.yaml", &db(1)), ("a/journal.yaml", JOURNAL), ("a/note.yaml", NOTE), ("b/.keep", "\n")]);
    world.sync_with(&["--path", "a"]).ok();
    world.commit("Run", &[("a/ops.yaml", &requests)]);
    let edited =
        requests.replace("metadata: {", "metadata: {labels: {team: x}, ").replace("value: named", "value: edited");
    world.commit(
        "Edit in bulk",
        &[("a/ops.yaml", &edited.replace("  clusterName", "  timeoutSeconds: 9\n  clusterName"))],
    );
    let deleted = world.commit("Delete", &[("a/ops.yaml", "")]);
    world.repo.revert(&deleted);
    world.repo.push();
    world.plan(&[]).ok().says("nothing runs").says("give it a new name");
    world.sync().ok();
    assert!(world.list("opsrequests").iter().all(|request| request.text("status.phase") == "Succeed"));

    world.lockstep(&["sync", "other", "--repo", world.repo.url(), "--path", "b"]).ok();
    world.push("Move to another GitSync", &[("a/ops.yaml", ""), ("b/ops.yaml", &requests)]);
    world.lockstep(&["sync", "other"]).ok().says("nothing runs");
    world.sync().ok();
    assert_eq!((world.journal(), world.list("opsrequests").len()), (vec!["named".into(), "made".into()], 2));
}

#[test]
fn removing_an_unknown_field_is_a_correction_and_ends_a_skip() {
    let rollout = |more| batches("StatefulSet", "db", "batchCount: 1", more);
    let world = World::with_db(1, &[]);
    world.push("Typo", &[("rollout.yaml", &rollout("  bogus: 1\n"))]);
    world.sync().exits(1).says("unknown field");
    world.push("Correct it", &[("rollout.yaml", &rollout(""))]);
    world.sync().ok();

    world.push("Another", &[("rollout.yaml", &rollout("  bogus: 2\n"))]);
    world.sync().exits(1).says("unknown field");
    world.ask("skip", &[]).ok();
    world.sync().ok().says("Pinned");
    world.push("Correct that", &[("rollout.yaml", &rollout(""))]);
    world.sync().ok().hides("Pinned");
}

#[test]
fn no_workload_changes_without_the_batches_or_the_actions_that_were_skipped() {
    let rollout = |field| with_backup("batchCount: 1", "backup").replace("beforeRollout", field);
    let world = World::with_db(1, &[]);
    let skip = |words: &str| {
        world.sync().exits(1).says("unknown field");
        world.ask("skip", &[]).ok();
        world.sync().exits(1).says(&format!("was skipped, so this change would be made without its {words}"));
    };
    world.push("Upgrade", &[("db.yaml", &db_at(1, V2)), ("rollout.yaml", &rollout("beforeRolout"))]);
    skip("batches");
    assert_eq!(world.image("statefulsets", "db"), V1);
    world.push("Do without", &[("rollout.yaml", "")]);
    world.sync().ok();
    assert_eq!((world.image("pods", "db-0"), world.journal().len()), (V2.into(), 0));

    world.push("Again", &[("db.yaml", &db_at(1, V3)), ("rollout.yaml", &rollout("beforeRolout"))]);
    skip("batches");
    world.push("Correct it", &[("rollout.yaml", &rollout("beforeRollout"))]);
    world.sync().ok();
    assert_eq!((world.image("pods", "db-0"), world.journal()), (V3.into(), vec!["backup".into()]));

    let definition =
        "{apiVersion: lockstep.dev/v1alpha1, kind: ComponentDefinition, metadata: {name: kv}, spec: {bogus: 1}}";
    let db = annotated(&db_at(2, V3), "lockstep.dev/component-definition: kv");
    world.push("A component", &[("db.yaml", &db), ("kv.yaml", definition)]);
    skip("lifecycle actions");
    world.ask("skip", &[]).ok();
    world.sync().ok();
    assert_eq!(world.get("statefulsets", "db")["spec"]["replicas"], 1);
}

#[test]
fn a_workload_that_moves_up_takes_the_batches_that_it_has_been_given_since() {
    let world = World::with_db(2, &[]);
    let broken = world.commit("Broken", &[("a.yaml", "kind: [")]);
    world.commit("Batches", &[("rollout.yaml", &batches("StatefulSet", "db", "batchCount: 2, needConfirm: true", ""))]);
    world.push(&format!("Fix\n\nLockstep-Fixes: {broken}"), &[("a.yaml", ""), ("db.yaml", &db_at(2, V2))]);
    world.sync().exits(3).says("batch 1 of 2");
    assert_eq!(["db-0", "db-1"].map(|pod| world.image("pods", pod)), [V1, V2]);
}

#[test]
fn a_workload_that_moves_up_takes_the_backup_that_it_has_been_given_since() {
    let world = World::with_db(1, &[("rollout.yaml", &batches("StatefulSet", "db", "batchCount: 1", ""))]);
    let broken = world.commit("Broken", &[("a.yaml", "kind: [")]);
    world.commit(
        "Backup",
        &[
            ("rollout.yaml", &with_backup("batchCount: 1", "backup")),
            ("note.yaml", &NOTE.replace("echo ", "echo new ")),
        ],
    );
    world.push(&format!("Fix\n\nLockstep-Fixes: {broken}"), &[("a.yaml", ""), ("db.yaml", &db_at(1, V2))]);
    world.sync().ok();
    assert_eq!((world.image("pods", "db-0"), world.journal()), (V2.into(), vec!["new backup".into()]));
}

#[test]
fn no_later_backup_keeps_the_fix_of_a_broken_pod_out() {
    let world = World::with_db(1, &[]);
    world.commit("Broken", &[("db.yaml", &db_at(1, BAD))]);
    world.commit("Backup", &[("rollout.yaml", &with_backup("batchCount: 1", "backup"))]);
    world.push("Fix", &[("db.yaml", &db_at(1, V2))]);
    world.sync().ok();
    assert_eq!((world.image("pods", "db-0"), world.journal().len()), (V2.into(), 0));
}

#[test]
fn a_new_workload_needs_no_batches_even_if_they_were_skipped() {
    let world = World::with(&[("a.yaml", &config("a", 1))]);
    let rollout = batches("Deployment", "web", "batchCount: 1", "  bogus: 1\n");
    world.push("New", &[("web.yaml", &web(V1)), ("rollout.yaml", &rollout)]);
    world.sync().exits(1).says("unknown field");
    world.ask("skip", &[]).ok();
    world.sync().ok();
    world.push("Upgrade", &[("web.yaml", &web(V2))]);
    world.sync().exits(1).says("without its batches");
    assert_eq!(world.image("deployments", "web"), V1);
}
