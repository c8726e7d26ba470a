//! ModuleDeployments, against a stand-in arklet in real pods. What is installed is read from the pods themselves.

use crate::support::manifests::{JOURNAL, WITH_JOURNAL, config, workload};
use crate::support::proxy::{Fate, Proxy};
use crate::support::{Json, World, api, eventually, read, until};
use serde_json::{Value, json};

pub const BASE: &str = "dynamic-stock-deployment";

pub fn base(replicas: u32) -> String {
    let script = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "arklet"}, "data": {"serve": read("tests/fixtures/arklet")}});
    let mount = WITH_JOURNAL.replace("persistentVolumeClaim: {claimName: journal}", "configMap: {name: arklet}");
    let pods = workload("Deployment", BASE, replicas, "sandbox.local/tools:1", &mount);
    let serve = "socat TCP-LISTEN:1238,fork,reuseaddr \"EXEC:sh /journal/serve\"";
    format!("{script}\n---\n{}", pods.replace("sleep 9999", serve))
}

/// `more` goes into its spec.
pub fn module(name: &str, version: &str, replicas: i32, strategy: &str, more: &str) -> String {
    format!(
        "apiVersion: lockstep.dev/v1alpha1\nkind: ModuleDeployment\nmetadata: {{name: {name}}}\nspec:\n  baseDeploymentName: {BASE}
  template: {{spec: {{module: {{name: {name}, version: {version}, url: 'http://jars.invalid/{version}.jar'}}}}}}
  replicas: {replicas}\n  operationStrategy: {{{strategy}}}\n{more}"
    )
}

fn pods(world: &World) -> Vec<String> {
    let is_base = |pod: &Value| pod.is_ready() && pod.text("metadata.name").starts_with(BASE);
    world.list("pods").into_iter().filter(is_base).map(|pod| pod.text("metadata.name").into()).collect()
}

/// What each base pod answers, in no particular order of pods.
fn ask(world: &World, command: &str) -> Vec<String> {
    let ask = |pod: String| {
        api::try_send("POST", &world.path("pods", &format!("{pod}:1238/proxy/{command}")), &json!({})).ok()
    };
    eventually("the arklets", || pods(world).into_iter().map(ask).collect())
}

/// The active modules of each pod, sorted.
pub fn active(world: &World) -> Vec<String> {
    let describe = |reply: String| {
        let reply: Value = serde_json::from_str(&reply).unwrap();
        let active =
            reply.list("data")[1..].iter().filter(|biz| biz.text("bizState").eq_ignore_ascii_case("activated"));
        active.map(|biz| format!("{}:{}", biz.text("bizName"), biz.text("bizVersion"))).collect::<Vec<_>>().join(" ")
    };
    let mut all: Vec<_> = ask(world, "queryAllBiz").into_iter().map(describe).collect();
    all.sort();
    all
}

/// How many pods were ever told to do this.
fn told(world: &World, command: &str) -> usize {
    ask(world, "history").iter().filter(|history| history.lines().any(|line| line == command)).count()
}

#[test]
fn modules_stop_after_each_batch_and_bad_ones_after_the_first() {
    let app = |version| module("app", version, 5, "batchCount: 3, needConfirm: true", "");
    let world = World::with(&[("base.yaml", &base(5)), ("app.yaml", &module("app", "v1", 5, "", ""))]);
    world.push("v2", &[("app.yaml", &app("v2"))]);
    for (batch, updated) in [(1, 2), (2, 4)] {
        let (modules, daemon) = (world.watch("modules"), world.daemon());
        until("the batch to start", || modules.events().len() > 5);
        drop(daemon);
        world.sync().exits(3).says(&format!("batch {batch} of 3"));
        assert_eq!(active(&world), [vec!["app:v1"; 5 - updated], vec!["app:v2"; updated]].concat());
        assert_eq!(told(&world, "install app:v2"), updated);
        world.ask("approve", &[]).ok();
    }
    world.sync().ok();
    assert_eq!(ask(&world, "history"), ["install app:v1\ninstall app:v2\nswitch app:v2\nuninstall app:v1\n"; 5]);

    let _daemon = world.daemon();
    world.push("Bad", &[("app.yaml", &app("bad"))]);
    world.await_phase("Applying", "FileNotFoundException");
    world.ask("cancel", &[]).ok();
    world.await_phase("Halted", "cancelled");
    assert_eq!((told(&world, "install app:bad"), active(&world)), (2, vec!["app:v2".to_string(); 5]));
    world.push("Corrected", &[("app.yaml", &app("v3"))]);
    world.await_phase("Waiting", "batch 1 of 3");
    assert_eq!(active(&world), [vec!["app:v2"; 3], vec!["app:v3"; 2]].concat());
    assert_eq!(world.list("modules").len(), 5);
}

#[test]
fn a_command_that_is_lost_on_the_way_skips_no_version() {
    let app = |version| module("app", version, 1, "", "");
    let world = World::with(&[("base.yaml", &base(1)), ("app.yaml", &app("v1"))]);
    let proxy = Proxy::start(&world);
    let mut installs = 0;
    proxy.rule(move |request| {
        installs += usize::from(request.contains("/installBiz"));
        if request.contains("/installBiz") && installs == 1 { Fate::Refuse(503) } else { Fate::Pass }
    });
    world.commit("v2", &[("app.yaml", &app("v2"))]);
    let last = world.push("v3", &[("app.yaml", &app("v3"))]);
    let _daemon = world.start(&mut proxy.daemon(&world));
    world.await_synced(&last);
    assert_eq!((told(&world, "switch app:v2"), active(&world)), (1, vec!["app:v3".to_string()]));
}

#[test]
fn the_other_policies_make_room_first_or_use_a_spare_pod() {
    let app = |version, policy| {
        module("app", version, 2, &format!("upgradePolicy: {policy}, maxUnavailable: 1"), "  revisionHistoryLimit: 1\n")
    };
    let world = World::with(&[("base.yaml", &base(2)), ("app.yaml", &app("v1", "uninstall_then_install"))]);
    let modules = world.watch("modules");
    world.push("v2", &[("app.yaml", &app("v2", "uninstall_then_install"))]);
    world.sync().ok();
    assert_eq!(ask(&world, "history"), ["install app:v1\nuninstall app:v1\ninstall app:v2\n"; 2]);
    let available =
        |modules: &Vec<Value>| modules.iter().filter(|module| module.text("status.status") == "Available").count();
    assert_eq!(modules.states()[1..].iter().map(available).min(), Some(1));

    // With no spare pod it goes in place.
    world.push("v3", &[("app.yaml", &app("v3", "scaleup_then_scaledown"))]);
    world.sync().ok();
    assert_eq!(told(&world, "switch app:v3"), 2);
    world.commit("A spare pod", &[("base.yaml", &base(3))]);
    world.push("v4", &[("app.yaml", &app("v4", "scaleup_then_scaledown"))]);
    world.sync().ok();
    until("the old pods to be replaced", || active(&world) == ["", "app:v4", "app:v4"]);
    assert_eq!(told(&world, "install app:v3"), 0);
    assert_eq!(
        Value::from(world.list("modulereplicasets")).each("", "metadata.name"),
        ["app-replicas-3", "app-replicas-4"]
    );
}

#[test]
fn modules_are_scattered_or_stacked_up_to_a_pods_capacity() {
    let roomy = base(2).replace(
        "labels: {app.kubernetes.io/instance",
        "labels: {serverless.alipay.com/max-module-count: '2', app.kubernetes.io/instance",
    );
    let one =
        |name, policy| module(name, "v1", 1, "", &format!("  schedulingStrategy: {{schedulingPolicy: {policy}}}\n"));
    let world = World::with(&[("base.yaml", &roomy), ("a.yaml", &one("a", "scatter"))]);
    world.commit("Stack", &[("b.yaml", &one("b", "stacking"))]);
    world.push("Stack past the capacity", &[("c.yaml", &one("c", "stacking"))]);
    world.sync().ok();
    assert_eq!(active(&world), ["a:v1 b:v1", "c:v1"]);
    world.commit("Drop", &[("b.yaml", ""), ("c.yaml", "")]);
    world.push("Scatter", &[("d.yaml", &one("d", "scatter"))]);
    world.sync().ok();
    assert_eq!(active(&world), ["a:v1", "d:v1"]);
    let _daemon = world.daemon();
    world.push("Too many", &[("e.yaml", &module("e", "v1", 3, "", ""))]);
    world.await_phase("Applying", "no base pod has room for 1 module");
    world.ask("cancel", &[]).ok();
    world.await_phase("Halted", "cancelled");
    world.await_synced(&world.push("Fewer", &[("e.yaml", &module("e", "v1", 1, "", ""))]));
    assert_eq!(active(&world).concat().matches("e:v1").count(), 1);
}

#[test]
fn the_daemon_keeps_modules_installed_and_the_service_follows_them() {
    let strategy = "serviceStrategy: {enableModuleService: true, port: 80, targetPort: 1238}";
    let app = module("app", "v1", -1, strategy, "  minReadySeconds: 1\n");
    let world = World::with(&[
        ("base.yaml", &base(2).replace("  replicas: 2\n", "")),
        ("app.yaml", &app),
        ("journal.yaml", JOURNAL),
    ]);
    let _daemon = world.daemon();
    let call = "wget -qO- --post-data {} http://app-service/queryAllBiz";
    until("the Service", || world.try_exec("journal", call).stdout.contains("\"app\""));

    world.patch("deployments", &format!("{BASE}/scale"), json!({"spec": {"replicas": 2}}));
    until("the added pod's module", || active(&world) == ["app:v1"; 2]);
    let [replaced, restarted] = <[String; 2]>::try_from(pods(&world)).unwrap();
    world.delete("pods", &replaced);
    // The shell may die with its container, so its exit code says nothing.
    world.try_exec(&restarted, "kill 1");
    until("the restart", || world.get("pods", &restarted).at("status.containerStatuses.0.restartCount") == 1);
    until("the modules to be back", || !pods(&world).contains(&replaced) && active(&world) == ["app:v1"; 2]);
    world.exec(&restarted, "rm /tmp/biz/app:v1");
    world.delete("moduledeployments", "app");
    until("the module to be back", || active(&world) == ["app:v1"; 2]);

    world.await_synced(&world.push("Prune", &[("app.yaml", "")]));
    assert_eq!(active(&world), ["", ""]);
    until("what it owned to go", || {
        ["services", "modules", "modulereplicasets"].iter().all(|plural| world.list(plural).is_empty())
    });
    assert!(!Value::from(world.list("pods")).to_string().contains("\"module.serverless.alipay.com/app\":\"true\""));
}

/// Deletes the ModuleDeployment by hand, so that its modules run on with no Modules, and then commits `app`.
fn lose_and_push(world: &World, app: &str) {
    world.ask("suspend", &[]).ok();
    world.await_phase("Suspended", "");
    world.delete("moduledeployments", "app");
    until("the Modules to go", || world.list("modules").is_empty());
    let commit = world.push("Change", &[("app.yaml", app)]);
    world.ask("resume", &[]).ok();
    world.await_synced(&commit);
}

#[test]
fn modules_whose_objects_were_deleted_by_hand_are_still_uninstalled() {
    let app =
        |name, replicas| module("app", "v1", replicas, "", "").replace("app, version", &format!("{name}, version"));
    let world = World::with(&[("base.yaml", &base(2)), ("app.yaml", &app("a", 2))]);
    let _daemon = world.daemon();
    lose_and_push(&world, "");
    assert_eq!(active(&world), ["", ""]);

    // Now nothing makes the ModuleDeployment again before the commit.
    world.configure(json!({"selfHeal": false}));
    world.await_synced(&world.push("Again", &[("app.yaml", &app("b", 2))]));
    lose_and_push(&world, &app("c", 1));
    until("the old module to go", || active(&world) == ["", "c:v1"]);

    let module = world.list("modules").remove(0);
    let spare = pods(&world).into_iter().find(|pod| module["metadata"]["annotations"]["lockstep.dev/pod"] != **pod);
    // What someone else installed is not lockstep's to prune.
    world.exec(&spare.unwrap(), "echo activated >/tmp/biz/c:v1");
    lose_and_push(&world, "");
    assert_eq!((active(&world), told(&world, "uninstall c:v1")), (vec![String::new(), "c:v1".into()], 1));
    assert!(!Value::from(world.list("pods")).to_string().contains("\"module."), "a mark or a label is left");
}

#[test]
fn what_a_deleted_module_deployment_orphaned_does_not_block_the_queue() {
    let world = World::with(&[("base.yaml", &base(1)), ("app.yaml", &module("app", "v1", 1, "", ""))]);
    world.kubectl(&["delete", "moduledeployments.lockstep.dev", "app", "--cascade=orphan"], "").ok();
    let _daemon = world.daemon();
    world.await_synced(&world.push("v2", &[("app.yaml", &module("app", "v2", 1, "", ""))]));
    assert_eq!(active(&world), ["app:v2"]);

    let set = world
        .list("modulereplicasets")
        .into_iter()
        .find(|set| set.text("spec.template.spec.module.version") == "v2")
        .unwrap();
    let modules = world.list("modules");
    world
        .kubectl(&["delete", "modulereplicasets.lockstep.dev", set.text("metadata.name"), "--cascade=orphan"], "")
        .ok();
    let orphan = modules.iter().find(|module| module.text("spec.module.version") == "v2").unwrap();
    until("the orphan to be replaced", || {
        let is_new = |it: &Value| {
            it.text("status.status") == "Available"
                && modules.iter().all(|old| old.at("metadata.uid") != it.at("metadata.uid"))
        };
        let now = world.list("modules");
        now.iter().any(is_new) && now.iter().all(|it| it.at("metadata.uid") != orphan.at("metadata.uid"))
    });
    assert_eq!((active(&world), told(&world, "uninstall app:v2")), (vec!["app:v2".to_string()], 0));
}

#[test]
fn a_first_version_that_fails_and_is_reverted_leaves_the_one_installed_by_hand() {
    let world = World::with(&[("base.yaml", &base(1))]);
    world.exec(&pods(&world)[0], "mkdir -p /tmp/biz && echo activated >/tmp/biz/app:v0");
    let _daemon = world.daemon();
    let bad = world.push("Bad", &[("app.yaml", &module("app", "bad", 1, "", ""))]);
    world.await_phase("Applying", "FileNotFoundException");
    world.repo.revert(&bad);
    world.await_synced(&world.push("Go on", &[("a.yaml", &config("a", 1))]));
    assert_eq!((active(&world), world.list("moduledeployments").len()), (vec!["app:v0".to_string()], 0));
}

#[test]
fn a_broken_module_is_rolled_back_and_a_lost_pod_gets_no_unapproved_version() {
    let app = |version, policy| {
        module("app", version, 2, &format!("batchCount: 2, needConfirm: true, upgradePolicy: {policy}"), "")
    };
    let world = World::with(&[("base.yaml", &base(2)), ("app.yaml", &module("app", "v1", 2, "", ""))]);
    let _daemon = world.daemon();
    let broken = world.push(
        "Broken",
        &[(
            "app.yaml",
            &(app("broken", "uninstall_then_install") + "  progressDeadlineSeconds: 4\n  onFailure: Rollback\n"),
        )],
    );
    // On a machine that stalls, the deadline may pass before the install is sent.
    until("a try that gets as far as the install", || {
        world.ask("sync", &[]).exits(1).says("rolled back");
        let was_sent = told(&world, "install app:broken") > 0;
        if !was_sent {
            world.ask("retry", &[]).ok();
        }
        was_sent
    });
    assert_eq!((active(&world), told(&world, "install app:broken")), (vec!["app:v1".to_string(); 2], 1));
    world.repo.revert(&broken);
    world.push("v2", &[("app.yaml", &app("v2", "install_then_uninstall"))]);
    world.await_phase("Waiting", "batch 1 of 2");
    let old = world.list("modules").into_iter().find(|module| module.text("spec.module.version") == "v1").unwrap();
    let lost = old["metadata"]["annotations"]["lockstep.dev/pod"].as_str().unwrap();
    world.delete("pods", lost);
    until("the old version to be back", || {
        !pods(&world).contains(&lost.into()) && active(&world) == ["app:v1", "app:v2"]
    });
    let confirmed =
        world.push("Confirm", &[("app.yaml", &(app("v2", "install_then_uninstall") + "  confirmBatchNum: 1\n"))]);
    world.await_synced(&confirmed);
    assert_eq!(active(&world), ["app:v2"; 2]);
    assert_eq!(
        world.get("moduledeployments", "app").each("status.conditions", "type"),
        ["Progressing", "Progressing", "Available"]
    );
}

#[test]
fn a_shared_context_path_a_slow_install_and_a_wrong_jar_each_get_their_due() {
    let app = |version: &str| module("app", version, 1, "", "");
    let world = World::with(&[("base.yaml", &base(1)), ("app.yaml", &app("v1"))]);
    let _daemon = world.daemon();
    world.push("An old jar", &[("app.yaml", &app("web2").replace("web2.jar", "as-v1.jar"))]);
    world.await_phase("Applying", "the jar at its url is app v1, not app web2");
    assert_eq!(active(&world), ["app:v1"]);
    world.await_synced(&world.push("The right one", &[("app.yaml", &app("web2"))]));
    assert_eq!(ask(&world, "history"), ["install app:v1\ninstall app:web2\nuninstall app:v1\ninstall app:web2\n"]);

    // Taken for a failure, it would be passed over for the next.
    world.commit("Slow", &[("app.yaml", &app("slow3"))]);
    let last = world.push("Next", &[("app.yaml", &app("v4"))]);
    world.await_phase("Applying", "exist unfinished command");
    world.exec(&pods(&world)[0], "touch /tmp/go");
    world.await_synced(&last);
    assert_eq!((told(&world, "switch app:slow3"), active(&world)), (1, vec!["app:v4".to_string()]));

    world.push("Another name", &[("other.yaml", &module("other", "as-v1", 1, "", ""))]);
    world.await_phase("Applying", "is other v1, not other as-v1");
    assert_eq!(active(&world), ["app:v4"]);
}

#[test]
fn modules_go_with_a_reverted_commit_whose_object_was_deleted_by_hand() {
    let world = World::with(&[("base.yaml", &base(2))]);
    let commit = world.push("Add", &[("app.yaml", &module("app", "v1", 2, "batchCount: 2, needConfirm: true", ""))]);
    world.sync().exits(3);
    assert_eq!(active(&world), ["", "app:v1"]);
    world.delete("moduledeployments", "app");
    world.repo.revert(&commit);
    world.repo.push();
    world.sync().ok();
    assert_eq!(active(&world), ["", ""]);
}
