//! What may stand in a Git tree, and what kubectl and Helm print.

use crate::support::manifests::*;
use crate::support::{Json, World, api, run, until};
use serde_json::json;
use std::process::Command;

#[test]
fn links_are_followed_and_what_is_not_read_halts_until_it_is_ignored() {
    let world = World::new();
    let link = |target: &str, name: &str| std::os::unix::fs::symlink(target, world.repo.work.join(name)).unwrap();
    world
        .commit("Files", &[("common/a.yaml", &config("a", 1)), ("v1/b.yaml", &config("b", 1)), ("app/README.md", "x")]);
    link("../common", "app/common");
    link("v1", "current");
    link("../current/b.yaml", "app/b.yaml");
    world.push("Start", &[]);
    world.sync_with(&["--path", "app"]).ok();
    world.commit("Typo", &[("common/a.yaml", "a: [")]);
    world.commit("Targets", &[("common/a.yaml", &config("a", 2)), ("v1/b.yaml", &config("b", 2))]);
    world.repo.push();
    world.sync().ok();
    assert_eq!([world.value("a"), world.value("b")], ["2", "2"]);
    world.lockstep(&["validate", "fleet/app"]).ok().says("2 objects");

    link("../../outside", "app/more");
    std::fs::create_dir(world.repo.work.join("app/vendor")).unwrap();
    world.repo.git(&["update-index", "--add", "--cacheinfo", &format!("160000,{},app/vendor", "1".repeat(40))]);
    world.push("Unread", &[("app/main.cue", "{}"), ("app/c.yaml", &config("c", 1))]);
    world.sync().exits(1).says("app/main.cue: not read").says("app/more: not read").says("app/vendor: not read");
    world.plan(&["--path", "app/vendor"]).exits(1).says("a submodule");
    assert_eq!(world.value("c"), "");
    world.push("Ignore", &[("app/.lockstepignore", "*.cue\nvendor/\n/more\n")]);
    world.sync().ok();
    assert_eq!(world.value("c"), "1");
    world.push("Ignore too much", &[("app/.lockstepignore", "*\n")]);
    world.sync().exits(1).says("this held objects");
}

#[test]
fn what_kubectl_exports_applies_elsewhere() {
    let (source, world) = (World::new(), World::new());
    let texts =
        ["12e4567", "0xFFFFFFFFFFFFFFFFFFF", "1e3", "yes", "=", " a\n\tb", &"a b ".repeat(50), &"9".repeat(400)];
    let data: serde_json::Map<_, _> = texts.iter().enumerate().map(|(i, it)| (format!("k{i}"), json!(it))).collect();
    source
        .apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": data}).to_string());
    source.kubectl(&["create", "cronjob", "nightly", "--image", V1, "--schedule", "0 0 30 2 *", "--", "true"], "").ok();
    source.kubectl(&["create", "job", "once", "--from", "cronjob/nightly"], "").ok();
    let export =
        |arguments: &[&str]| source.kubectl(arguments, "").ok().stdout.replace(&source.namespace, &world.namespace);
    let typed = export(&["get", "--raw", &format!("/apis/batch/v1/namespaces/{}/cronjobs", source.namespace)]);
    world.push(
        "Start",
        &[
            ("all.yaml", &export(&["get", "configmap/a", "job/once", "-o", "yaml"])),
            ("lists.json", &(typed + &export(&["get", "secrets", "-o", "json"]))),
        ],
    );
    world.sync().ok();
    assert_eq!(world.get("configmaps", "a")["data"], json!(data));
    assert!(world.get("jobs", "once").list("metadata.ownerReferences").is_empty());
    until("no drift", || world.ask("diff", &[]).code == 0);
}

#[test]
fn a_chart_gives_what_helm_installs() {
    let sloppy = "# Nothing\n---\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n  labels: {a: one}
  labels: {b: two, b: three, c: null}\ndata:\n  text: \"a\"# a comment\n  commit: 12e4567\n---\n# Nothing\n---\nnull\n";
    let (oracle, world) = (World::new(), World::new());
    world.push(
        "Start",
        &[
            ("Chart.yaml", "apiVersion: v2\nname: a\nversion: 1.0.0\n"),
            ("templates/a.yaml", sloppy),
            (".helmignore", ".git\n"),
        ],
    );
    let flags = ["install", "app", ".", "-n", &oracle.namespace, "--kubeconfig", &api::kubeconfig()];
    run(Command::new("helm").args(flags).current_dir(&world.repo.work), "").ok();
    world.sync().ok();
    let [theirs, ours] = [&oracle, &world].map(|it| it.get("configmaps", "a"));
    for field in ["data", "metadata.labels.a", "metadata.labels.b", "metadata.labels.c"] {
        assert_eq!(ours.at(field), theirs.at(field), "{field}");
    }
    world.ask("diff", &[]).ok();
    world.push("Twice", &[("templates/b.yaml", &config("b", 1)), ("templates/c.yaml", &config("b", 2))]);
    world.sync().ok().says("the last counts");
    assert_eq!(world.value("b"), "2");
}
