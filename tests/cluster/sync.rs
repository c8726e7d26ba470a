//! The main job: commits reach the cluster in order, checked first, and on record.

use crate::support::manifests::*;
use crate::support::{Daemon, Json, World, api, run, until};
use serde_json::{Value, json};
use std::process::Command;

#[test]
fn twenty_commits_arrive_in_order() {
    let world = World::with(&[("a.yaml", &config("a", 0))]);
    let watcher = world.watch("configmaps");
    let commits: Vec<_> = (1..=20).map(|i| world.commit(&format!("Set {i}"), &[("a.yaml", &config("a", i))])).collect();
    world.repo.push();
    world.sync().ok().says("Set 20").says("is Synced");
    assert_eq!(watcher.writes_up_to("a=20"), (0..=20).map(|i| format!("a={i}")).collect::<Vec<_>>());
    let records = world.records();
    assert_eq!(records[1..].iter().map(|it| it.text("commit")).collect::<Vec<_>>(), commits);
    assert!(records.windows(2).all(|pair| pair[1]["previous"] == pair[0]["hash"] && pair[1]["outcome"] == "Applied"));
    assert_eq!(world.status()["appliedCommit"], commits[19]);
    world.ask("verify", &[]).ok().says("21 records");
    world.ask("show", &[&commits[4][..7]]).ok().says("-  value: '4'").says("+  value: '5'");
    world.patch("commitrecords", "app-000003", json!({"spec": {"author": "someone else"}}));
    world.ask("verify", &[]).exits(1).says("record 3 was altered");
}

#[test]
fn one_bad_object_writes_nothing() {
    let world = World::with(&[("a.yaml", &config("a", 1)), ("old.yaml", &config("old", 1))]);
    let service = "apiVersion: v1\nkind: Service\nmetadata:\n  name: web\nspec:\n  ports:\n    - port: 99999\n";
    let bad = world.push("Bad", &[("a.yaml", &config("a", 2)), ("old.yaml", ""), ("web/service.yaml", service)]);
    world.sync().exits(1).says(&bad[..7]).says("web/service.yaml:7").says("must be between 1 and 65535");
    assert_eq!((world.value("a"), world.value("old")), ("1".into(), "1".into()));
    world.sync().exits(1);
    assert_eq!(world.story(), ["Rejected Bad"]);
    until("the Event", || world.list("events").iter().any(|event| event["reason"] == "Halted"));

    for (content, place, cause) in [
        (web(V1).replace("replicas:", "replicaz:"), "web/service.yaml:6", "unknown field"),
        (web(V1).replace("replicas: 1", "replicas: many"), "web/service.yaml:6", "expected numeric"),
        (config("b", 1).replace("\"1\"", "1"), "web/service.yaml:6", "put the value in quotes"),
        (config("b", 1).replace("ConfigMap", "ConfigMop"), "web/service.yaml:2", "serves no ConfigMop"),
        (config("b", 1).replace("name: b", "name: b\n  namespace: nowhere"), "web/service.yaml:1", "not found"),
        (config("b", 1).replace("data:", "data: ["), "web/service.yaml:", "Correct the syntax"),
    ] {
        world.repo.git(&["reset", "-q", "--hard", &bad]);
        std::fs::write(world.repo.work.join("web/service.yaml"), content).unwrap();
        world.repo.git(&["commit", "-q", "--amend", "-am", "Bad"]);
        world.repo.push();
        world.sync().exits(1).says(place).says(cause);
    }
    assert_eq!(world.value("a"), "1");
}

#[test]
fn a_merge_is_one_entry_and_an_idle_commit_leaves_no_record() {
    let world = World::new();
    world.commit("Elsewhere", &[("README.md", "Hello")]);
    world.commit("Early", &[("app/a.yaml", &config("a", "early"))]);
    world.push("Start", &[("app/a.yaml", &config("a", 0))]);
    let watcher = world.watch("configmaps");
    world.sync_with(&["--path", "./app/"]).ok();
    world.repo.git(&["checkout", "-q", "-b", "topic"]);
    world.commit("Draft", &[("app/a.yaml", &config("a", "draft"))]);
    world.commit("Final", &[("app/a.yaml", &config("a", "final"))]);
    world.repo.git(&["checkout", "-q", "work"]);
    world.commit("Comment", &[("app/notes.txt", "Not a manifest")]);
    world.repo.git(&["merge", "-q", "--no-ff", "-m", "Merge topic", "topic"]);
    let last = world.push("Outside", &[("README.md", "Goodbye")]);
    world.sync().ok();
    assert_eq!(watcher.writes_up_to("a=final"), ["a=0", "a=final"]);
    assert_eq!(world.story(), ["Applied Merge topic"]);
    assert_eq!(world.status()["appliedCommit"], last);
}

#[test]
fn a_wave_waits_for_the_health_of_the_one_before() {
    let world = World::with_db(0, &[]);
    let _daemon = world.daemon();
    let probe = "          readinessProbe: {exec: {command: [cat, /journal/go]}, periodSeconds: 1}\n";
    let slow = workload("Deployment", "web", 1, V1, &format!("{probe}{WITH_JOURNAL}"));
    let late = config("late", 1).replace("metadata:", "metadata:\n  annotations: {argocd.argoproj.io/sync-wave: '1'}");
    world.commit("Waves", &[("a.yaml", &late), ("web.yaml", &slow)]);
    let next = world.push("Next", &[("next.yaml", &config("next", 1))]);
    world.await_phase("Applying", "0 of 1 pods available");
    assert_eq!((world.value("late"), world.value("next")), (String::new(), String::new()));
    world.flag("go", true);
    world.await_synced(&next);
    assert_eq!(world.value("late"), "1");
}

#[test]
fn a_namespace_a_crd_and_a_role_serve_objects_of_their_own_commit() {
    let world = World::with(&[("a.yaml", &config("a", 1))]);
    let (group, inner) = (format!("{}.example.com", world.namespace), format!("{}-inner", world.namespace));
    let all = format!(
        "apiVersion: {group}/v1\nkind: Widget\nmetadata: {{name: w, namespace: {inner}}}\nspec: {{size: 1}}\n---
apiVersion: rbac.authorization.k8s.io/v1\nkind: RoleBinding\nmetadata: {{name: r, namespace: {inner}}}
roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: Role, name: r}}\n---
apiVersion: rbac.authorization.k8s.io/v1\nkind: Role\nmetadata: {{name: r, namespace: {inner}}}\n---
apiVersion: v1\nkind: Namespace\nmetadata: {{name: {inner}, annotations: {{lockstep.dev/sync-wave: '5'}}}}\n---
apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata: {{name: widgets.{group}}}
spec:\n  group: {group}\n  scope: Namespaced\n  names: {{kind: Widget, plural: widgets}}
  versions: [{{name: v1, served: true, storage: true, subresources: {{status: {{}}}},
    schema: {{openAPIV3Schema: {{type: object, x-kubernetes-preserve-unknown-fields: true}}}}}}]\n"
    );
    world.push("All at once", &[("all.yaml", &all)]);
    world.plan(&[]).ok().says("apply 5 objects");
    world.sync().ok();

    // Its controller has not seen the change, then stalls on it, then is ready.
    let status = format!("/apis/{group}/v1/namespaces/{inner}/widgets/w/status");
    api::send("PATCH", &status, &json!({"status": {"observedGeneration": 1}}));
    let _daemon = world.daemon();
    let grow = world.push("Grow", &[("all.yaml", &all.replace("size: 1", "size: 2"))]);
    world.await_phase("Applying", "waiting for its controller");
    let report = |kind| json!({"status": {"observedGeneration": 2, "conditions": [{"type": kind, "status": "True", "message": "too big"}]}});
    api::send("PATCH", &status, &report("Stalled"));
    world.await_phase("Halted", "too big");
    api::send("PATCH", &status, &report("Ready"));
    world.ask("retry", &[]).ok();
    world.await_synced(&grow);

    world.push(
        "Drop the CRD alone",
        &[("all.yaml", all.rsplit_once("---").unwrap().0.replace("size: 1", "size: 2").as_str())],
    );
    world.await_phase("Halted", "which Git still holds");
    world.repo.git(&["reset", "-q", "--hard", &grow]);
    let dropped = world.push("Drop all", &[("all.yaml", "")]);
    world.await_phase("Waiting", &format!("it deletes Namespace {inner}, CustomResourceDefinition"));
    world.ask("approve", &[]).ok();
    world.await_synced(&dropped);
    assert_eq!(api::send("GET", &format!("/api/v1/namespaces/{inner}"), &Value::Null), Value::Null);
}

#[test]
fn only_what_lockstep_applied_and_git_dropped_is_pruned() {
    let kept = config("kept", 1)
        .replace("metadata:", "metadata:\n  annotations: {argocd.argoproj.io/sync-options: Prune=false}");
    let others = [config("gone", 1), config("replaced", 1), kept].join("---\n");
    let world = World::new();
    world.push("Start", &[("app/others.yaml", &others), ("app/a.yaml", &config("a", 1))]);
    world.sync_with(&["--path", "app"]).ok();
    world.delete("configmaps", "replaced");
    let copy =
        config("replaced", "by hand").replace("metadata:", "metadata:\n  labels: {lockstep.dev/managed: 'true'}");
    world.ask("suspend", &[]).ok();
    world.kubectl(&["create", "-f", "-"], &copy).ok();
    world.patch("configmaps", "replaced", json!({"metadata": {"annotations": {"lockstep.dev/reconcile": "disabled"}}}));
    world.ask("resume", &[]).ok();
    let good = world.push("Drop", &[("app/others.yaml", "")]);
    world.sync().ok();
    assert_eq!(["gone", "replaced", "kept"].map(|name| world.value(name)), ["", "by hand", "1"]);

    for (files, cause) in [
        (&[("app/a.yaml", "just: text\n"), ("app/b.yaml", &config("b", 1))][..], "no longer a manifest"),
        (&[("app/a.yaml", "just: text\n")], "this is no manifest"),
        (&[("app/a.yaml", "a: [")], "app/a.yaml:1"),
        (&[("app/a.yaml", "\n")], "it is empty"),
        (&[("app/a.yaml", "")], "no such folder"),
    ] {
        world.repo.git(&["reset", "-q", "--hard", &good]);
        world.push("Unreadable", files);
        world.sync().exits(1).says(cause);
        world.ask("skip", &[]).exits(1).says("cannot be skipped");
        assert_eq!(world.value("a"), "1");
    }
    world.repo.git(&["reset", "-q", "--hard", &good]);
    world.repo.git(&["mv", "app", "shared"]);
    std::os::unix::fs::symlink("shared", world.repo.work.join("app")).unwrap();
    world.push("A link", &[("shared/a.yaml", &config("a", 2))]);
    world.sync().ok();
    world.delete("gitsyncs", "app");
    assert_eq!(world.value("a"), "2");
}

#[test]
fn secret_values_are_shown_nowhere() {
    let secret = |value: &str| {
        format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: s}}\nstringData: {{password: {value}, user: me}}\n")
    };
    let world = World::with(&[("s.yaml", &secret("hunter-one"))]);
    let changed = world.push("Rotate", &[("s.yaml", &secret("hunter-two").replace(", user: me", ""))]);
    world.plan(&[]).ok().says("password: (secret, changed)").hides("hunter");
    world.sync().ok();
    assert_eq!(world.get("secrets", "s")["data"], json!({"password": "aHVudGVyLXR3bw=="}));
    for bad in [
        secret("[hunter-three]"),
        secret("hunter-four!").replace("stringData", "data"),
        secret("hunter-five").replace("stringData", "dta"),
        secret("hunter-six").replace("Secret", "secret"),
        secret("hunter-seven").replace("s}\nstringData", "s, stringData") + "}",
    ] {
        world.repo.git(&["reset", "-q", "--hard", &changed]);
        world.push("Bad", &[("s.yaml", &bad)]);
        world.plan(&["-o", "json"]).exits(1).hides("hunter");
        world.sync().exits(1).says("s.yaml:").hides("hunter");
    }
    world.kubectl(&["get", "gitsyncs,commitrecords,events", "-o", "json"], "").ok().hides("hunter").hides("aHVudGVy");
}

#[test]
fn a_plan_shows_each_commit_and_writes_nothing() {
    let world = World::new();
    world.push("Start", &[("a.yaml", &config("a", 1)), ("b.yaml", &config("b", 1))]);
    world.plan(&[]).ok().says("create ConfigMap");
    assert!(world.list("gitsyncs").is_empty() && world.list("ledgers").is_empty() && world.value("a").is_empty());
    world.sync().ok();
    world.plan(&[]).ok().says("Nothing to do");
    let first = world.commit("Change `a` <b>", &[("a.yaml", &config("a", 2))]);
    let second = world.push("Drop b", &[("b.yaml", "")]);
    let plan = world.plan(&["-o", "json"]).ok().json();
    assert_eq!(plan.each("", "commit"), [&first, &second]);
    assert_eq!((plan.text("0.changes.0.action"), plan.text("1.changes.0.action")), ("Update", "Delete"));
    world
        .ask("plan", &["--rev", &first[..8], "-o", "markdown"])
        .ok()
        .says("`` Change `a` <b> ``")
        .says("```diff")
        .hides("Drop b");
    world.repo.git(&["checkout", "-q", "-b", "topic"]);
    world.commit("Proposed", &[("c.yaml", &config("c", 1))]);
    world.repo.git(&["push", "-q", world.repo.url(), "topic"]);
    world.plan(&["--rev", "topic"]).ok().says("Proposed");
    assert_eq!((world.value("a"), world.records().len()), ("1".into(), 1));
}

#[test]
fn a_first_sync_does_not_guess_about_operations() {
    for (from, ran) in [("root", vec!["old", "new"]), ("the operation", vec!["new"])] {
        let world = World::new();
        world.commit("Start", &[("db.yaml", &db(1)), ("journal.yaml", JOURNAL), ("note.yaml", NOTE)]);
        let old = world.commit("Old", &[("old.yaml", &note("old", "old"))]);
        world.push("New", &[("new.yaml", &note("new", "new"))]);
        world.sync().exits(1).says("--from root").says("new, old");
        assert!(world.list("statefulsets").is_empty());
        world.sync_with(&["--from", "nonsense"]).exits(1).says("no commit nonsense");
        world.sync_with(&["--from", if from == "root" { from } else { &old }]).ok();
        world.sync_with(&["--from", "root"]).ok();
        assert_eq!(world.journal(), ran);
        assert!(!world.get("gitsyncs", "app").to_string().contains("lockstep.dev/start"));
    }
}

#[test]
fn an_inventory_larger_than_the_head_is_read_back_whole() {
    let many =
        |range: std::ops::Range<u32>| range.map(|i| config(&format!("c{i}"), i)).collect::<Vec<_>>().join("---\n");
    let world = World::with(&[("many.yaml", &many(0..400))]);
    assert_eq!(world.list("ledgers").len(), 2);
    world.push("Fewer", &[("many.yaml", &many(395..405))]);
    world.sync().exits(3).says("it deletes 395 of 400 objects");
    world.ask("approve", &[]).ok();
    world.sync().ok();
    assert_eq!(world.list("configmaps").iter().filter(|it| !it.at("data.value").is_null()).count(), 10);

    let page = world.list("ledgers").into_iter().find(|it| it.text("metadata.name").starts_with("page.")).unwrap();
    world.delete("ledgers", page.text("metadata.name"));
    world.sync().exits(1).says("it is missing");
}

#[test]
fn one_daemon_serves_many_and_a_halt_holds_up_no_other() {
    let world = World::new();
    world.push("Start", &[("good/a.yaml", &config("a", 1)), ("bad/b.yaml", "a: [")]);
    let git_sync = |name: &str| {
        let metadata = json!({"name": name, "labels": {"test": world.namespace}});
        let spec = json!({"repo": world.repo.url(), "path": if name == "app" { "good" } else { "bad" }});
        let object =
            json!({"apiVersion": "lockstep.dev/v1alpha1", "kind": "GitSync", "metadata": metadata, "spec": spec});
        api::send("POST", &api::collection(&world.namespace, "gitsyncs"), &object);
    };
    git_sync("broken");
    let daemon = Daemon::start(&mut world.command(&["run", "--selector", &format!("test={}", world.namespace)]));
    until("the halt", || world.get("gitsyncs", "broken").text("status.phase") == "Halted");
    git_sync("app");
    world.await_synced(&world.push("More", &[("good/a.yaml", &config("a", 2))]));
    world.push("Followed", &[("good/a.yaml", &config("a", 3))]);
    world.ask("sync", &[]).ok();
    assert!(world.is_writer(&daemon) && world.value("a") == "3");
    world.lockstep(&["status"]).ok().says("broken  Halted").says("app     Synced");
    world.lockstep(&["status", "ap"]).exits(1).says("Did you mean app?");
    world.lockstep(&["sync", "other"]).exits(2).says("--repo");
}

#[test]
fn a_terminal_gets_live_progress_and_no_escape_from_git() {
    let world = World::new();
    world.push("Start \u{1b}]0;owned\u{7}", &[("web.yaml", &web(V1))]);
    let sync = world.command(&["sync", "app", "--repo", world.repo.url()]);
    let words: Vec<_> =
        [sync.get_program()].into_iter().chain(sync.get_args()).map(|it| it.to_str().unwrap()).collect();
    let mut terminal = Command::new("script");
    terminal
        .args(["-qec", &words.join(" "), "/dev/null"])
        .envs(sync.get_envs().map(|(name, value)| (name, value.unwrap())));
    run(terminal.env("TERM", "xterm").env_remove("NO_COLOR"), "")
        .ok()
        .says("\u{1b}[2K")
        .says("\u{1b}[32m")
        .hides("\u{1b}]0;");
    world.ask("log", &[]).ok().hides("\u{1b}");
}
