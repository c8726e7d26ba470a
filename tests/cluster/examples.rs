//! The examples, as they are shipped.

use crate::support::{Json, World, api, project, read, run};
use serde_json::{Value, json};
use std::process::Command;

#[test]
fn the_demo_moves_the_primary_and_keeps_the_data() {
    let world = World::new();
    let namespace = format!("{}-demo", world.namespace);
    let mut demo = Command::new(project("examples/demo"));
    demo.args(["--kubeconfig", &api::kubeconfig()]).env("LOCKSTEP", crate::support::program());
    let outcome = run(demo.env("DEMO_NAMESPACE", &namespace).env("TMPDIR", world.folder.path()), "");
    api::send("DELETE", &format!("/api/v1/namespaces/{namespace}"), &Value::Null);
    outcome.ok().says("batch 3 of 3").says("redis-2: master, 1000 keys, redis:7.4");
}

#[test]
fn three_operators_in_one_operation_and_a_backup_before_an_upgrade() {
    let redis = read("examples/redis/redis.yaml").replace("replicas: 3", "replicas: 2").replace(" redis-2\"", "\"");
    let world = World::with(&[("redis.yaml", &redis), ("component.yaml", &read("examples/redis/component.yaml"))]);
    world.commit("Seed", &[("seed.yaml", &read("examples/redis/seed.yaml"))]);
    world.commit("Maintain", &[("maintenance.yaml", &read("examples/orchestration/maintenance.yaml"))]);
    let backup = read("examples/backup-then-upgrade/backup.yaml");
    let upgrade =
        world.push("Upgrade", &[("backup.yaml", &backup), ("redis.yaml", &redis.replace("\"7.2\"", "\"7.4\""))]);
    world.sync().ok();

    let status = world.get("opsrequests", "maintenance-1")["status"].clone();
    let actions = "components.redis.progressDetails";
    assert_eq!(status.each(actions, "status"), ["Succeed", "Failed", "Succeed", "Succeed"]);
    assert_eq!(status.each(&format!("{actions}.0.actionTasks"), "targetPodName"), ["redis-0", "redis-1"]);
    assert_eq!((status.text("phase"), &status["extras"]), ("Succeed", &json!([{"keys": "1000"}])));
    assert_eq!(world.get("configmaps", "maintenance").text("data.lastTicket"), "OPS-1");
    world
        .kubectl(&["get", "opsrequest.lockstep.dev"], "")
        .ok()
        .says("4/4")
        .says("redis: save=Succeed drop-index=Failed");
    world.ask("show", &[&upgrade]).ok().says("backed up redis:7.2");
    assert_eq!(world.exec("redis-0", "head -c 5 /data/before-7.4.rdb"), "REDIS");
    assert!(world.list("jobs").is_empty());
}

#[test]
fn the_pull_request_example_plans_reports_and_notes() {
    let world = World::new();
    let mut example = Command::new(project("examples/pull-request"));
    example.args(["--kubeconfig", &api::kubeconfig()]).env("LOCKSTEP", crate::support::program());
    example.env("DEMO_NAMESPACE", format!("{}-demo", world.namespace)).env("LOCKSTEP_CACHE_DIR", world.folder.path());
    let outcome = run(example.env("DEMO_PORT", crate::support::web::free_port().to_string()), "").ok();
    outcome
        .says("1 to update, 1 to delete")
        .says("is applied")
        .says("Approved-By: reviewer")
        .says("2 records is whole");
}

/// Without what differs from run to run: times, durations, commit ids and the names of pods.
fn gist(line: &str) -> String {
    let varying = r"\d{4}-\d\d-\d\dT[\d:]+Z|\b[\d.]+ (ms|s)\b|\bweb-\w+-\w+|\b[0-9a-f]{7}\b|\s";
    regex::Regex::new(varying).unwrap().replace_all(line, "").into()
}

#[test]
fn the_tutorial_does_what_it_shows() {
    let world = World::new();
    let (text, home) = (read("docs/tutorial.md").replace("tutorial", &world.namespace), world.folder.path());
    let folder = std::path::Path::new(&crate::support::program()).parent().unwrap().display().to_string();
    std::fs::write(home.join(".gitconfig"), "[user]\nname = Test\nemail = test@example.com\n").unwrap();
    let shell = |script: &str| {
        let mut bash = Command::new("bash");
        bash.args(["-ec", &format!("[[ ! -d shop ]] || cd shop\n{script}")]).current_dir(home);
        bash.env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()));
        run(bash.env("HOME", home).env("KUBECONFIG", crate::support::api::kubeconfig()), "")
    };
    let mut shown = 0;
    for (kind, block) in text.split("```").skip(1).step_by(2).map(|it| it.split_once('\n').unwrap()) {
        if kind == "sh" {
            shell(block).ok();
            continue;
        }
        for (command, expected) in format!("\n{block}").split("\n$ ").skip(1).map(|it| it.split_once('\n').unwrap()) {
            let printed = shell(command).text;
            let mut lines = printed.lines().map(gist);
            for line in expected.lines().filter(|it| !["", "…"].contains(it)) {
                assert!(lines.any(|it| it == gist(line)), "{command} does not print {line}:\n{printed}");
                shown += 1;
            }
        }
    }
    assert!(shown > 50);
}
