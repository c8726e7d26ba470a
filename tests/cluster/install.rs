//! `manifests/`, and lockstep in a pod.

use crate::support::manifests::*;
use crate::support::{Daemon, Json, World, api, eventually, project, read, run, until, web};
use serde_json::{Value, json};
use std::process::Command;

fn lockstep(arguments: &[&str]) -> String {
    run(Command::new(crate::support::program()).args(arguments).env("KUBECONFIG", "/nowhere"), "").ok().stdout
}

/// kustomize writes a whole number without its fraction.
fn drop_fractions(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_fractions),
        Value::Object(fields) => fields.values_mut().for_each(drop_fractions),
        _ => value.as_f64().filter(|it| it.fract() == 0.0).into_iter().for_each(|whole| *value = json!(whole as i64)),
    }
}

fn documents(yaml: &str) -> Vec<Value> {
    let mut all: Vec<Value> =
        serde_yaml::Deserializer::from_str(yaml).map(|it| serde::Deserialize::deserialize(it).unwrap()).collect();
    all.iter_mut().for_each(drop_fractions);
    all.sort_by_key(Value::to_string);
    all
}

#[test]
fn the_manifests_are_what_the_types_and_install_give() {
    assert!(
        lockstep(&["install", "--crds", "--print"]) == read("manifests/crds.yaml"),
        "run: lockstep install --crds --print >manifests/crds.yaml"
    );
    assert!(read("manifests/crds.yaml").contains("kind: ValidatingAdmissionPolicyBinding"));
    let built = run(Command::new("kustomize").arg("build").arg(project("manifests")), "").ok().stdout;
    assert!(documents(&built) == documents(&lockstep(&["install", "--print"])));
}

#[test]
fn the_schema_takes_the_examples_and_finds_a_typo() {
    let schema = jsonschema::validator_for(&serde_json::from_str(&lockstep(&["schema"])).unwrap()).unwrap();
    for file in [
        "redis/component.yaml",
        "redis/rollout.yaml",
        "redis/redis.yaml",
        "postgres/postgres.yaml",
        "orchestration/maintenance.yaml",
    ] {
        for document in documents(&read(&format!("examples/{file}"))) {
            assert_eq!(schema.validate(&document).map_err(|error| error.to_string()), Ok(()), "{file}");
        }
    }
    assert!(schema.is_valid(&documents(&batches("Deployment", "web", "batches: [1, 50%]", ""))[0]));
    assert!(!schema.is_valid(&documents(&batches("Deployment", "web", "batchCont: 2", ""))[0]));
}

#[test]
fn bash_completes_a_command() {
    let script = format!(
        "{}\nCOMP_WORDS=(lockstep exp) COMP_CWORD=1; _lockstep lockstep exp lockstep; echo $COMPREPLY",
        lockstep(&["completions", "bash"])
    );
    assert_eq!(run(&mut Command::new("bash"), &script).ok().stdout, "expedite\n");
}

#[test]
fn a_pod_syncs_a_repository_and_hands_over_when_it_is_deleted() {
    let (world, port) = (World::new(), web::free_port());
    let sandbox = |arguments: &[&str]| {
        let mut command = Command::new(project("tests/sandbox"));
        command.args(arguments).env("SANDBOX_DIR", std::path::Path::new(&api::kubeconfig()).parent().unwrap());
        command
    };
    let (image, binary) =
        (format!("sandbox.local/lockstep:{}", world.namespace), &std::path::PathBuf::from(crate::support::program()));
    let path = format!("{}:{}", binary.parent().unwrap().display(), std::env::var("PATH").unwrap());
    run(sandbox(&["image", &image, "lockstep", "kustomize"]).env("PATH", path), "").ok();
    let (program, base) = (
        format!("{}/git-daemon", world.repo.git(&["--exec-path"])),
        format!("--base-path={}", world.folder.path().display()),
    );
    let _git = Daemon::start(&mut sandbox(&[
        "enter",
        &program,
        "--listen=10.244.0.1",
        &format!("--port={port}"),
        "--export-all",
        &base,
    ]));

    world.kubectl(&["label", "namespace", &world.namespace, "pod-security.kubernetes.io/enforce=restricted"], "").ok();
    world.lockstep(&["install", "--image", &image, "--selector", &format!("shard={}", world.namespace)]).ok();
    let first = world.push("Start", &[("a.yaml", &config("a", 1)), ("kustomization.yaml", "resources: [a.yaml]\n")]);
    for (name, shard) in [("app", &*world.namespace), ("other", "another")] {
        let spec = json!({"repo": format!("git://10.244.0.1:{port}/fleet.git"), "pollSeconds": 1});
        world.apply(&json!({"apiVersion": "lockstep.dev/v1alpha1", "kind": "GitSync", "metadata": {"name": name, "labels": {"shard": shard}}, "spec": spec}).to_string());
    }
    world.await_synced(&first);
    until("both replicas", || world.list("pods").iter().filter(|pod| pod.is_ready()).count() == 2);
    let writer = || {
        world
            .get("leases", world.status().text("holder").rsplit('/').next().unwrap())
            .text("spec.holderIdentity")
            .split(':')
            .next()
            .unwrap()
            .to_string()
    };
    let old = writer();
    assert_eq!(world.exec(&old, "id -u"), "65532");
    world.delete("pods", &old);
    let new = eventually("another writer", || Some(writer()).filter(|new| !new.is_empty() && *new != old));
    world.await_synced(&world.push("Next", &[("a.yaml", &config("a", 2))]));
    assert_eq!((world.value("a"), world.story()), ("2".into(), vec!["Applied Next".into()]));
    let metrics =
        api::try_send("GET", &world.path("pods", &format!("{new}:8080/proxy/metrics")), &Value::Null).unwrap();
    assert!(metrics.contains("lockstep_phase{gitsync=\"app\"") && world.get("gitsyncs", "other")["status"].is_null());
    world.kubectl(&["delete", "clusterrolebinding", &format!("lockstep:{}", world.namespace)], "").ok();
}
