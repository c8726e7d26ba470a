//! GitSyncSets whose members are all in one cluster. `clusters::` has those that span several.

use crate::support::manifests::*;
use crate::support::{Daemon, Json, World, until, web};
use serde_json::{Value, json};

/// A ConfigMap of each member's name, in its folder.
fn push(world: &World, envs: &[&str], value: impl std::fmt::Display) -> String {
    let files: Vec<_> = envs.iter().map(|env| (format!("{env}/a.yaml"), config(env, &value))).collect();
    world.push(&format!("Set {value}"), &files.iter().map(|(name, text)| (&**name, &**text)).collect::<Vec<_>>())
}

fn await_spec(world: &World) {
    until("the set to see its spec", || {
        let set = world.get("gitsyncsets", "app");
        set.at("status.observedGeneration") == set.at("metadata.generation")
    });
}

fn names(world: &World) -> Vec<String> {
    world.list("gitsyncs").iter().map(|it| it.text("metadata.name").into()).collect()
}

#[test]
fn a_gate_holds_a_batch_and_a_newcomer_joins_where_its_stage_is() {
    let (world, envs) = (World::new(), ["staging", "eu", "us", "zz"]);
    let stages = json!([
        {"name": "staging", "selector": {"matchLabels": {"env": "staging"}}},
        {"name": "prod", "selector": {}, "operationStrategy": {"batches": [1], "needConfirm": true}},
    ]);
    push(&world, &envs, 0);
    world.apply(&set(world.repo.url(), &envs[..3], json!({"stages": stages})));
    let values = || envs.map(|it| world.value(it));
    world.ask("sync", &[]).exits(3).says("Passed").says("stage prod, batch 1 of 2").says("lockstep approve set.app");
    // That name cannot be taken for a GitSync's.
    let namesake = json!({"metadata": {"name": "app"}, "apiVersion": "lockstep.dev/v1alpha1", "kind": "GitSync", "spec": {"repo": world.repo.url()}});
    world.apply(&namesake.to_string());
    world.lockstep(&["approve", "set.app"]).ok();
    world.delete("gitsyncs", "app");
    world.ask("sync", &[]).ok();
    world.commit(
        "An operation",
        &[
            ("zz/db.yaml", &workload("StatefulSet", "db", 0, V1, "")),
            ("zz/note.yaml", NOTE),
            ("zz/op.yaml", &note("op", "op")),
        ],
    );
    world.repo.push();
    world.ask("sync", &[]).ok();

    let (writes, second) = (world.watch("configmaps"), push(&world, &envs, 1));
    world.ask("plan", &[]).ok().says("(in eu)").says("(in staging)");
    world.ask("sync", &[]).exits(3).says("waits for approval to go on");
    assert_eq!(values(), ["1", "1", "0", ""]);
    world.apply(&set(world.repo.url(), &envs, json!({"stages": stages})));
    world.ask("sync", &[]).exits(3);
    assert_eq!(values(), ["1", "1", "0", "0"]);
    world.lockstep(&["log", "zz"]).ok().says("An operation");
    assert!(world.list("jobs").is_empty() && world.get("opsrequests", "op").at("status.phase") != "Succeed");

    world.ask("suspend", &["--reason", "a freeze"]).ok();
    let _daemon = world.set_daemon();
    until("the members to stop", || world.get("gitsyncs", "staging").text("status.message").contains("a freeze"));
    world.lockstep(&["resume", "staging"]).exits(1).says("its set is suspended");
    world.ask("resume", &[]).ok();
    world.await_set("Waiting", "approval");
    world.ask("approve", &[]).ok();
    world.await_set("Synced", &second[..7]);
    assert_eq!(writes.writes_up_to("zz=1")[3..6], ["staging=1", "eu=1", "zz=0"]);
    until("the start to be dropped", || world.get("gitsyncs", "zz").at("spec.member.start").is_null());
}

#[test]
fn a_corrected_typo_and_a_changed_template_reach_production_after_staging() {
    let (world, envs) = (World::new(), ["staging", "prod"]);
    world.push("No start", &[("staging/a.yaml", "b: ["), ("prod/a.yaml", "b: [")]);
    world.apply(&set(world.repo.url(), &envs, json!({})));
    let daemon = world.set_daemon();
    world.await_set("Halted", "staging/a.yaml:1");
    push(&world, &envs, 0);
    world.await_set("Synced", "");
    let typo = world.push("Typo", &[("staging/a.yaml", "a: ["), ("prod/a.yaml", "a: [")]);
    world.await_set("Halted", "staging/a.yaml:1");
    world.ask("skip", &[]).exits(2).says("--reason");
    world.apply(&set(world.repo.url(), &envs, json!({"template": {"spec": {"pollSeconds": 99}}})));
    until("staging's new spec", || world.get("gitsyncs", "staging")["spec"]["pollSeconds"] == 99);
    world.await_set("Synced", &push(&world, &envs, 1)[..7]);
    let records = world.lockstep(&["log", "prod", "-o", "json"]).json();
    assert_eq!((records.each("", "outcome"), records.text("1.commit")), (vec!["Applied"; 3], &*typo));

    // A template that breaks staging stays there.
    world.apply(&set(world.repo.url(), &envs, json!({"template": {"spec": {"path": "{{.env}}/none"}}})));
    world.await_set("Halted", "no such folder");
    assert_eq!(world.get("gitsyncs", "prod").text("spec.path"), "prod");
    // Nor does it reach production in a member that is new, or made again.
    drop(daemon);
    world.delete("gitsyncs", "prod");
    let broken = json!({"template": {"spec": {"path": "{{.env}}/none"}}});
    world.apply(&set(world.repo.url(), &["staging", "prod", "us"], broken));
    world.ask("sync", &[]).exits(1).says("no such folder");
    assert_eq!(names(&world), ["staging"]);
    world.apply(&set(world.repo.url(), &envs, json!({})));
    world.ask("sync", &[]).ok().says("in 2 members");
}

#[test]
fn a_commit_that_is_reverted_while_it_soaks_never_reaches_production() {
    let (world, envs) = (World::new(), ["staging", "prod"]);
    let declare = |soak: u64| {
        let staging = json!({"name": "staging", "selector": {"matchLabels": {"env": "staging"}}, "soakSeconds": soak});
        world.apply(&set(world.repo.url(), &envs, json!({"stages": [staging, {"name": "prod", "selector": {}}]})));
    };
    push(&world, &envs, 0);
    declare(0);
    let _daemon = world.set_daemon();
    world.await_set("Synced", "in 2 members");
    declare(3600);
    await_spec(&world);
    let (writes, bad) = (world.watch("configmaps"), push(&world, &envs, "bad"));
    world.await_set("Applying", &format!("{} soaks until", &bad[..7]));
    world.repo.git(&["revert", "--no-edit", "HEAD"]);
    world.repo.push();
    until("the revert in staging", || world.value("staging") == "0");
    declare(0);
    world.await_set("Synced", &push(&world, &envs, 1)[..7]);
    assert_eq!(writes.writes_up_to("prod=1")[2..], ["staging=bad", "staging=0", "staging=1", "prod=1"]);
}

#[test]
fn generators_follow_git_and_secrets_and_one_that_fails_changes_no_member() {
    let world = World::new();
    let files = [
        ("apps/a/a.yaml", &*config("a", 1)),
        ("apps/b/a.yaml", &config("b", 1)),
        ("apps/old/a.yaml", "a: ["),
        ("teams.yaml", "\u{feff}- team: x\r\n"),
    ];
    world.push("Start", &files);
    let folders = json!({"git": {"repoURL": world.repo.url(), "directories": [{"path": "apps/*"}, {"path": "apps/old", "exclude": true}]}});
    let teams =
        json!({"git": {"repoURL": world.repo.url(), "pathParamPrefix": "file", "files": [{"path": "teams.yaml"}]}});
    let declare = |more: Value| {
        let template = json!({"metadata": {"name": "{{.team}}-{{.path.basename}}", "labels": null}, "spec": {"path": "{{.path.path}}"}});
        let mut spec =
            json!({"generators": [{"matrix": {"generators": [teams, folders]}}], "template": template, "stages": null});
        if let Some((path, value)) = more.as_object().and_then(|it| it.iter().next()) {
            *spec.pointer_mut(path).unwrap() = value.clone();
        }
        world.apply(&set(world.repo.url(), &[], spec));
    };
    declare(Value::Null);
    world.ask("sync", &[]).ok().says("in 2 members");
    let _daemon = world.set_daemon();
    world.push("Another", &[("apps/c/a.yaml", &config("c", 1)), ("apps/a/a.yaml", "")]);
    until("the members to follow", || names(&world) == ["x-b", "x-c"] && world.value("c") == "1");
    assert_eq!(world.value("a"), "1", "a member that goes leaves its objects");

    let before: Vec<_> = world.list("gitsyncs").iter().map(|it| it.at("metadata.generation").clone()).collect();
    for (more, words) in [
        (json!({"/template/metadata/name": "{{.tema}}"}), "spec.template.metadata.name: there is no value for .tema"),
        (json!({"/template/metadata/name": "{{.team}}"}), "two members are named x"),
        (json!({"/template/spec": {"pth": "a", "path": "a"}}), "spec.template.spec.pth: a member has no such field"),
        (
            json!({"/generators/0/matrix/generators/1/git/repoURL": "/nowhere"}),
            "generators[1].git: cannot read /nowhere",
        ),
        (json!({"/stages": [{"name": "a", "selector": {"matchLabels": {"a": "b"}}}]}), "stage a has no member"),
    ] {
        declare(more);
        world.await_set("Halted", words);
    }
    declare(Value::Null);
    world.await_set("Synced", "");
    world.push("Break", &[("teams.yaml", "- team: x\n- [")]);
    world.await_set("Halted", "teams.yaml:2");
    assert_eq!(
        world.list("gitsyncs").iter().map(|it| it.at("metadata.generation").clone()).collect::<Vec<_>>(),
        before
    );

    let template = json!({"metadata": {"name": "{{.name}}", "labels": null}, "spec": {"path": "apps/b", "cluster": {"secretRef": {"name": "{{.secretName}}"}}}});
    world.apply(&set(
        world.repo.url(),
        &[],
        json!({"generators": [{"clusters": {}}], "template": template, "stages": null}),
    ));
    world.secret("eu", json!({"kubeconfig": "token: [hunter2"}));
    world.patch("secrets", "eu", json!({"metadata": {"labels": {"lockstep.dev/cluster": ""}}}));
    world.await_set("Halted", "cannot use the cluster of Secret eu: its key kubeconfig holds no kubeconfig");
    world.ask("status", &[]).ok().hides("hunter2");
}

#[test]
fn the_children_of_a_member_keep_to_its_stage() {
    let (world, envs) = (World::new(), ["staging", "prod"]);
    let child = |env: &str| {
        let source = json!({"kind": "GitRepository", "name": "flux-system", "namespace": "flux-system"});
        let spec = json!({"path": format!("{env}-app"), "prune": true, "sourceRef": source});
        json!({"apiVersion": "kustomize.toolkit.fluxcd.io/v1", "kind": "Kustomization", "metadata": {"name": format!("{env}-app")}, "spec": spec}).to_string()
    };
    world.commit("Children", &[("staging/a.yaml", &child("staging")), ("prod/a.yaml", &child("prod"))]);
    push(&world, &["staging-app", "prod-app"], 0);
    world.apply(&set(world.repo.url(), &envs, json!({"template": {"spec": {"layout": "Flux"}}})));
    world.ask("sync", &[]).ok().says("in 4 members");
    world.push("Bad", &[("staging-app/a.yaml", "a: ["), ("prod-app/a.yaml", &config("prod-app", "bad"))]);
    world.ask("sync", &[]).exits(1).says("staging-app is Halted");
    let writes = world.watch("configmaps");
    push(&world, &["staging-app", "prod-app"], 1);
    world.ask("sync", &[]).ok();
    assert_eq!(writes.writes_up_to("prod-app=1")[2..], ["staging-app=1", "prod-app=1"]);
}

#[test]
fn an_application_set_becomes_a_set_in_both_dialects_and_rolls_in_its_steps() {
    let (world, envs) = (World::new(), ["staging", "prod"]);
    let application_set = |name: &str, tag: &str, more: Value| {
        let source = json!({"repoURL": world.repo.url(), "targetRevision": "HEAD", "path": tag});
        let destination = json!({"server": "https://kubernetes.default.svc", "namespace": world.namespace});
        let spec = json!({"project": "default", "source": source, "destination": destination});
        let mut spec = json!({"template": {"metadata": {"name": tag, "labels": {"env": tag}}, "spec": spec}});
        json_patch::merge(&mut spec, &more);
        json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "ApplicationSet", "metadata": {"name": name}, "spec": spec}).to_string()
    };
    let step =
        |env| json!({"matchExpressions": [{"key": "env", "operator": "In", "values": [env]}], "maxUpdate": "50%"});
    let rolling = json!({
        "goTemplate": true, "generators": [{"list": {"elements": [{"env": "prod"}, {"env": "staging"}]}}],
        "strategy": {"type": "RollingSync", "rollingSync": {"steps": [step("staging"), step("none"), step("prod")]}},
    });
    let flat = json!({
        "generators": [{"git": {"repoURL": world.repo.url(), "revision": "main", "directories": [{"path": "tool*"}]}}],
        "template": {"spec": {"syncPolicy": {"automated": {}}}},
    });
    world.commit(
        "Sets",
        &[
            ("apps/a.yaml", &application_set("rolling", "{{.env}}", rolling)),
            ("apps/b.yaml", &application_set("flat", "{{path.basename}}", flat)),
        ],
    );
    push(&world, &["staging", "prod", "tools"], 0);
    let sync = || world.sync_with(&["--layout", "ArgoCD", "--path", "apps"]);
    sync().ok();
    assert_eq!(names(&world), ["app", "prod", "staging", "tools"]);
    world.push(
        "Bad",
        &[("staging/a.yaml", "a: ["), ("prod/a.yaml", &config("prod", "bad")), ("tools/a.yaml", &config("tools", 1))],
    );
    sync().exits(1).says("stage step-1: staging is Halted");
    assert_eq!((world.value("prod"), world.value("tools")), ("0".into(), "1".into()));
    push(&world, &envs, 1);
    sync().ok();
    assert_eq!(world.value("prod"), "1");

    let plugin = application_set("flat", "a", json!({"generators": [{"plugin": {}}]}));
    let bad = world.push("Plugin", &[("apps/b.yaml", &plugin)]);
    sync().exits(1).says("apps/b.yaml:1").says("lockstep has no generator plugin");
    world.push(&format!("Remove\n\nLockstep-Fixes: {bad}"), &[("apps/b.yaml", "")]);
    sync().ok();
    until("its member to go with it", || names(&world) == ["app", "prod", "staging"]);
    assert_eq!(world.value("tools"), "1");
}

#[test]
fn daemons_share_a_set_and_a_soak_outlasts_the_one_that_began_it() {
    let (world, envs) = (World::new(), ["staging", "eu", "us"]);
    let shard = |name: &str| format!("{}-{name}", &world.namespace[..7]);
    let daemon = |name: &str| {
        let selector = format!("shard={}", shard(name));
        Daemon::start(&mut world.command(&[
            "run",
            "-l",
            &selector,
            "--lease-seconds",
            "4",
            "--dashboard",
            "127.0.0.1:0",
        ]))
    };
    let labels = json!({"shard": format!(r#"{{{{ if eq .env "staging" }}}}{}{{{{ else }}}}{}{{{{ end }}}}"#, shard("a"), shard("b"))});
    let declare = |soak: u64| {
        let stages = json!([{"name": "staging", "selector": {"matchLabels": {"env": "staging"}}, "soakSeconds": soak}, {"name": "prod", "selector": {}}]);
        let more = json!({"stages": stages, "template": {"metadata": {"labels": labels}}});
        world.apply(&set(world.repo.url(), &envs, more));
    };
    push(&world, &envs, 0);
    declare(0);
    world.patch("gitsyncsets", "app", json!({"metadata": {"labels": {"shard": shard("a")}}}));
    let (first, _other) = (daemon("a"), daemon("b"));
    world.await_set("Synced", "in 3 members");
    let holder = |name| world.get("gitsyncs", name).text("status.holder").to_string();
    assert!(holder("staging") != holder("eu") && holder("eu") == holder("us"));

    declare(3600);
    await_spec(&world);
    let commit = push(&world, &envs, 1);
    let soaking = world.await_set("Applying", "soaks until");
    let successor = daemon("a");
    drop(first);
    until("the successor", || {
        let now = world.get("gitsyncsets", "app")["status"].take();
        now["holder"] != soaking["holder"] && now["message"] == soaking["message"]
    });
    let token =
        world.person("reader", json!([{"apiGroups": ["lockstep.dev"], "resources": ["*"], "verbs": ["get", "list"]}]));
    let url = format!("{}/gitsyncsets/{}/app", successor.url("dashboard is at"), world.namespace);
    let (_, page) = web::ask("GET", &url, &[("Authorization", &format!("Bearer {token}"))], &json!(null));
    assert!(page.contains("Set 1") && page.matches(">not yet<").count() == 2 && page.contains(">applied<"), "{page}");
    world.ask("approve", &[]).exits(2).says("--reason");
    until("the approval", || world.ask("approve", &["--reason", "urgent"]).code == 0);
    world.await_set("Synced", &commit[..7]);
}

#[test]
fn a_template_that_was_on_its_way_is_still_held_after_the_set_and_its_members_are_lost() {
    let (world, envs) = (World::new(), ["staging", "prod"]);
    let declare = |soak: u64, path: &str| {
        let staging = json!({"name": "staging", "selector": {"matchLabels": {"env": "staging"}}, "soakSeconds": soak});
        let stages = json!([staging, {"name": "prod", "selector": {}}]);
        world.apply(&set(world.repo.url(), &envs, json!({"stages": stages, "template": {"spec": {"path": path}}})));
    };
    world.commit("New", &[("new/staging/a.yaml", &config("staging", 1)), ("new/prod/a.yaml", &config("prod", 1))]);
    push(&world, &envs, 0);
    declare(0, "{{.env}}");
    world.ask("sync", &[]).ok();
    world.delete("gitsyncsets", "app");
    world.kubectl(&["delete", "ledgers,commitrecords", "-l", "lockstep.dev/gitsync=set.app"], "").ok().says("deleted");
    until("the members to go", || names(&world).is_empty());

    declare(3600, "new/{{.env}}");
    let _daemon = world.set_daemon();
    world.await_set("Applying", "soaks until");
    until("production to wait", || world.get("gitsyncs", "prod").text("status.message").contains("the stages before"));
    assert_eq!(envs.map(|it| world.value(it)), ["1", "0"]);
    declare(0, "new/{{.env}}");
    until("production's turn", || world.value("prod") == "1");
}
