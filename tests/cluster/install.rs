//! `manifests/`, and lockstep in a pod.

use crate::support::installation::sandbox;
use crate::support::manifests::*;
use crate::support::{Json, World, api, eventually, project, read, run, until};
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
    assert!(
        lockstep(&["schema", "--markdown"]) == read("docs/fields.md"),
        "run: lockstep schema --markdown >docs/fields.md"
    );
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
fn the_image_syncs_in_a_pod_hands_over_and_is_narrowed_to_namespaces() {
    let world = World::new();
    let (own, archive) = (&world.namespace, world.folder.path().join("image.tar").display().to_string());
    let (image, selector) = (format!("sandbox.local/lockstep:{own}"), format!("shard={own}"));
    let mut build = Command::new(project("packaging/image"));
    build.env("IMAGE_BASE", concat!(env!("CARGO_TARGET_TMPDIR"), "/debian.tar"));
    let built =
        build.arg(&archive).env("IMAGE_NAME", &image).env("IMAGE_BINARY", crate::support::program()).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    run(&mut sandbox(&["load", &archive]), "").ok();
    let (_git, repo) = world.serve_to_pods();

    world.kubectl(&["label", "namespace", own, "pod-security.kubernetes.io/enforce=restricted"], "").ok();
    let install = ["install", "--image", &image, "--selector", &selector];
    world.lockstep(&install).ok();
    let chart = "apiVersion: v2\nname: app\nversion: 1.0.0\n";
    let (a, kustomization) = (config("a", 1), "resources: [a.yaml]\n");
    let first = world.push(
        "Start",
        &[
            ("app/a.yaml", &a),
            ("app/kustomization.yaml", kustomization),
            ("chart/Chart.yaml", chart),
            ("chart/templates/c.yaml", &config("c", "{{ .Chart.Version }}")),
        ],
    );
    let declare = |name: &str, namespace: &str, shard: &str, path: &str| {
        let metadata = json!({"name": name, "namespace": namespace, "labels": {"shard": shard}});
        let spec = json!({"repo": repo, "path": path, "pollSeconds": 1});
        let object =
            json!({"apiVersion": "lockstep.dev/v1alpha1", "kind": "GitSync", "metadata": metadata, "spec": spec});
        world.kubectl(&["apply", "-n", namespace, "-f", "-"], &object.to_string()).ok();
    };
    [("app", &**own, "app"), ("chart", own, "chart"), ("other", "another", "app")]
        .into_iter()
        .for_each(|(name, shard, path)| declare(name, own, shard, path));
    world.await_synced(&first);
    until("the chart", || world.value("c") == "1.0.0");
    until("both replicas", || world.list("pods").iter().filter(|pod| pod.is_ready()).count() == 2);
    let writer = || {
        let lease = world.get("leases", world.status().text("holder").rsplit('/').next().unwrap());
        lease.text("spec.holderIdentity").split(':').next().unwrap().to_string()
    };
    let old = writer();
    let probe = "id -u; touch /var/tmp/a 2>&1; sops --version --disable-version-check; gpg --version >/dev/null; command -v ssh-keygen";
    let found = world.exec(&old, probe);
    assert!(found.starts_with("65532\n") && found.contains("Read-only") && found.contains("sops 3."), "{found}");
    world.delete("pods", &old);
    let new = eventually("another writer", || Some(writer()).filter(|new| !new.is_empty() && *new != old));
    world.await_synced(&world.push("Next", &[("app/a.yaml", &config("a", 2))]));
    assert_eq!((world.value("a"), world.story()), ("2".into(), vec!["Applied Next".into()]));
    let from_pod =
        |port: &str, path| api::try_send("GET", &world.path("pods", &format!("{port}/proxy/{path}")), &Value::Null);
    assert!(from_pod(&format!("{new}:8080"), "metrics").unwrap().contains("lockstep_phase{gitsync=\"app\""));
    assert!(from_pod(&format!("https:{new}:8443"), "style.css").unwrap().contains("color-scheme"));
    assert!(world.get("gitsyncs", "other")["status"].is_null());
    assert_eq!(world.get("secrets", "lockstep-dashboard")["type"], "kubernetes.io/tls");

    world
        .lockstep(&[&install[..], &["--namespaces", "nowhere"]].concat())
        .exits(1)
        .says("no namespace nowhere")
        .hides("installed");
    let team = World::new();
    let narrowed = [&install[..], &["--namespaces", &team.namespace, "--allow-host", "10.244.0.1"]].concat();
    world.lockstep(&narrowed).ok().says("removed ClusterRoleBinding");
    world.lockstep(&install).exits(2).says("limited to some namespaces");
    world.kubectl(&["rollout", "status", "deployment/lockstep"], "").ok();
    declare("app", &team.namespace, own, "app");
    team.await_phase("Halted", r#"add to its Role the rule {apiGroups: [""], resources: [configmaps], verbs: ["#);
    team.ask("status", &[]).says("needs get, list, watch, create, patch and delete");
    team.kubectl(
        &[
            "create",
            "rolebinding",
            "deployer",
            "--clusterrole=edit",
            &format!("--serviceaccount={}:default", team.namespace),
        ],
        "",
    )
    .ok();
    let last = world.push("Narrowed", &[("app/a.yaml", &config("a", 3))]);
    for world in [&world, &team] {
        world.await_synced(&last);
        world.delete("configmaps", "a");
        until("the repair", || world.value("a") == "3");
        assert_eq!(world.status()["warnings"], json!([]));
    }
    let daemon = format!("--as=system:serviceaccount:{own}:lockstep");
    world.kubectl(&["auth", "can-i", "list", "secrets", "--all-namespaces", &daemon], "").says("no");
    world.kubectl(&["delete", "deployment", "lockstep"], "").ok();
}

#[test]
fn the_owner_of_a_namespace_installs_with_no_cluster_wide_rights() {
    let world = World::new();
    let token = world.person("owner", json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]));
    world.shell(&format!("sed 's/token: .*}}}}/token: {token}}}}}/' {} >kubeconfig", api::kubeconfig()));
    let install = |flags: &[&str]| world.lockstep(&[&["install", "--kubeconfig", "kubeconfig"], flags].concat());
    install(&[]).exits(1).says("add to its ClusterRole the rule").says("customresourcedefinitions");
    install(&["--namespaces", &world.namespace])
        .ok()
        .says("left out ClusterRole lockstep-viewer")
        .says("installed Deployment");
    world.kubectl(&["delete", "deployment", "lockstep"], "").ok();
}
