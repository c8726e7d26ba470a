//! What the last release left half done, this one carries on. `LOCKSTEP_RELEASED` names that release's binary.
//!
//! With `LOCKSTEP_FREEZE`, each test also writes what was stored into that folder, as `tests/frozen` has it.

use crate::support::manifests::*;
use crate::support::{Daemon, Json, Outcome, World, eventually, run, until};
use serde_json::{Value, json};
use std::process::Command;

fn released(world: &World, arguments: &[&str]) -> Command {
    let current = world.command(arguments);
    let mut command = Command::new(std::env::var_os("LOCKSTEP_RELEASED").expect("LOCKSTEP_RELEASED is not set"));
    command.args(current.get_args()).envs(current.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command
}

fn sync_released(world: &World) -> Outcome {
    run(&mut released(world, &["sync", "app", "--repo", world.repo.url(), "--notes"]), "")
}

fn with_db(replicas: u32, files: &[(&str, &str)]) -> World {
    let (world, db) = (World::new(), db(replicas));
    world.push("Start", &[&[("db.yaml", &*db), ("journal.yaml", JOURNAL), ("note.yaml", NOTE)], files].concat());
    sync_released(&world).ok();
    world
}

fn freeze(world: &World, name: &str) {
    let Some(folder) = std::env::var_os("LOCKSTEP_FREEZE") else { return };
    let git = |arguments: &[&str]| world.repo.git(&[&["--git-dir", world.repo.url()], arguments].concat());
    let files = |rev: &str| -> Value {
        let read = |path: &str| (path.to_string(), git(&["show", &format!("{rev}:{path}")]) + "\n");
        git(&["ls-tree", "-r", "--name-only", rev]).lines().map(read).collect()
    };
    let stored = |plural: &str| -> Value {
        world.list(plural).iter().map(|it| (it.text("metadata.name").to_string(), it["spec"].clone())).collect()
    };
    let frozen = json!({
        "namespace": world.namespace,
        "commits": git(&["rev-list", "main"]).lines().map(|id| (id.to_string(), files(id))).collect::<Value>(),
        "ledgers": stored("ledgers"),
        "records": stored("commitrecords"),
        "notes": files("refs/notes/lockstep/app"),
    });
    std::fs::write(std::path::Path::new(&folder).join(format!("{name}.json")), format!("{frozen:#}\n")).unwrap();
}

#[test]
fn the_last_release_leaves_the_newer_crds_in_place() {
    let world = World::new();
    let generation = || {
        world.kubectl(&["get", "crd", "gitsyncs.lockstep.dev", "-o=jsonpath={.metadata.generation}"], "").ok().stdout
    };
    let before = generation();
    world.push("Start", &[("a.yaml", &config("a", 1))]);
    sync_released(&world).ok();
    assert_eq!((world.value("a"), generation()), ("1".into(), before));
}

#[test]
fn a_rollout_at_its_gate_keeps_its_members_and_goes_on() {
    let world = with_db(3, &[("rollout.yaml", &batches("StatefulSet", "db", "batchCount: 3, needConfirm: true", ""))]);
    world.push("Upgrade", &[("db.yaml", &db_at(3, V2))]);
    sync_released(&world).exits(3).says("batch 1 of 3");
    freeze(&world, "rollout");

    world.sync().exits(3).says("batch 1 of 3");
    let uid = world.get("pods", "db-0")["metadata"]["uid"].take();
    world.delete("pods", "db-0");
    eventually("db-0", || Some(world.get("pods", "db-0")).filter(|it| it.is_ready() && it["metadata"]["uid"] != uid));
    assert_eq!(["db-0", "db-1", "db-2"].map(|pod| world.image("pods", pod)), [V1, V1, V2]);
    for code in [3, 0] {
        world.ask("approve", &[]).ok();
        world.sync().exits(code);
    }
    assert_eq!(["db-0", "db-1", "db-2"].map(|pod| world.image("pods", pod)), [V2; 3]);
    world.ask("verify", &[]).ok();
}

#[test]
fn an_operation_that_runs_is_followed_and_one_that_failed_waits_for_retry() {
    let world = with_db(1, &[]);
    world.push("First", &[("first.yaml", &note("generateName: first-", "first"))]);
    sync_released(&world).ok();
    world.flag("hold", true);
    world.flag("fail", true);
    world.push("Second", &[("second.yaml", &note_in_job("second", "second")), ("a.yaml", &config("a", 1))]);
    let daemon = Daemon::start(&mut released(&world, &["run", "app", "--lease-seconds", "4", "--no-dashboard"]));
    until("the Job to run", || world.journal().len() == 2);
    drop(daemon);
    freeze(&world, "operation");

    world.flag("hold", false);
    world.sync().exits(1).says("exited with 1");
    world.flag("fail", false);
    world.sync().exits(1);
    assert_eq!(world.journal(), ["first", "second"]);
    world.ask("retry", &[]).ok();
    world.sync().ok();
    assert_eq!(world.journal(), ["first", "second", "second"]);
    world.ask("verify", &[]).ok();
}

#[test]
fn a_halted_commit_keeps_its_pins_and_is_not_run_again_unasked() {
    let world = with_db(1, &[]);
    world.flag("fail", true);
    world.commit("Typo", &[("a.yaml", "kind: ["), ("op.yaml", &note_in_job("op", "op"))]);
    world.commit("Between", &[("b.yaml", &config("b", 1))]);
    world.push("Fix", &[("a.yaml", &config("a", 1))]);
    sync_released(&world).exits(1).says("exited with 1");
    freeze(&world, "halt");

    world.flag("fail", false);
    world.sync().exits(1).says("exited with 1");
    assert_eq!((world.journal().len(), world.value("a"), world.value("b")), (1, "1".into(), String::new()));
    world.ask("skip", &[]).ok();
    world.sync().ok();
    assert_eq!((world.journal().len(), world.value("b")), (1, "1".into()));
    world.ask("verify", &[]).ok();
}

#[test]
fn a_chart_counts_as_installed_and_keeps_its_password() {
    let world = World::new();
    let secret =
        "apiVersion: v1\nkind: Secret\nmetadata: {name: db}\nstringData:\n  password: x{{ randAlphaNum 16 }}\n";
    let files = [
        ("Chart.yaml", "apiVersion: v2\nname: app\nversion: 1.0.0\n"),
        ("values.yaml", "version: 1\n"),
        ("templates/secret.yaml", secret),
        ("templates/state.yaml", &config("state", "{{ .Values.version }} {{ .Release.IsUpgrade }}")),
        ("templates/seed.yaml", &annotated(&config("seed", "{{ .Values.version }}"), "helm.sh/hook: post-install")),
    ];
    world.push("Install", &files);
    sync_released(&world).ok();
    let password = world.get("secrets", "db")["data"].take();

    world.sync().ok();
    world.push("Upgrade", &[("values.yaml", "version: 2\n")]);
    world.sync().ok();
    assert_eq!([world.value("state"), world.value("seed")], ["2 true", "1"]);
    assert_eq!(world.get("secrets", "db")["data"], password);
}

#[test]
fn an_installation_in_a_pod_is_upgraded_between_two_batches() {
    let world = World::new();
    let rollout = batches("StatefulSet", "db", "batchCount: 3, needConfirm: true", "");
    let first = world.push("Start", &[("db.yaml", &db(3)), ("journal.yaml", JOURNAL), ("rollout.yaml", &rollout)]);
    let ((_git, repo), selector) = (world.serve_to_pods(), format!("shard={}", world.namespace));
    let old = world.bare_image(&std::env::var("LOCKSTEP_RELEASED").unwrap(), "old");
    // The CRDs and the roles are shared with the other tests, so they stay this release's.
    let printed =
        run(&mut released(&world, &["install", "--print", "--image", &old, "--selector", &selector]), "").ok().stdout;
    let is_own = |it: &&str| it.contains(&format!("namespace: {}", world.namespace));
    let own: Vec<_> = printed.split("\n---\n").filter(is_own).collect();
    world
        .kubectl(&["apply", "--server-side", "--field-manager=lockstep-install", "-f", "-"], &own.join("\n---\n"))
        .ok();
    let metadata = json!({"name": "app", "labels": {"shard": world.namespace}});
    let spec = json!({"repo": repo, "pollSeconds": 1});
    world.apply(
        &json!({"apiVersion": "lockstep.dev/v1alpha1", "kind": "GitSync", "metadata": metadata, "spec": spec})
            .to_string(),
    );
    world.await_synced(&first);
    let upgrade = world.push("Upgrade", &[("db.yaml", &db_at(3, V2))]);
    let holder = world.await_phase("Waiting", "batch 1 of 3")["holder"].take();
    let uids = || ["db-0", "db-1", "db-2"].map(|pod| world.get("pods", pod)["metadata"]["uid"].take());
    let before = uids();

    let new = world.bare_image(&crate::support::program(), "new");
    world.lockstep(&["install", "--image", &new, "--selector", &selector]).ok();
    until("the old pods to go", || world.list("pods").iter().all(|it| it.text("spec.containers.0.image") != old));
    world.await_status("the new writer", |it| it["holder"] != holder && !it["waysOn"][0]["commit"].is_null());
    assert_eq!(uids(), before);
    for batch in 1..=2 {
        world.await_phase("Waiting", &format!("batch {batch} of 3"));
        world.ask("approve", &[]).ok();
    }
    world.await_synced(&upgrade);
    assert_eq!(["db-0", "db-1", "db-2"].map(|pod| world.image("pods", pod)), [V2; 3]);
    assert_eq!(world.story(), ["Applied Upgrade"]);
    world
        .kubectl(&["delete", "deployment/lockstep", &format!("clusterrolebinding/lockstep:{}", world.namespace)], "")
        .ok();
}
