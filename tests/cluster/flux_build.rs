//! `render --layout Flux` against `flux build kustomization`, on generated trees. These tests need no cluster.

use crate::support::charts::write;
use crate::support::{Json, program, run};
use fastrand::Rng;
use serde::Deserialize;
use serde_json::{Value, json};
use std::process::Command;

const TEXTS: [&str; 14] = [
    "plain",
    "${size}",
    "${unset:=7}",
    "x-${name}-y",
    "$name $$ $${name}",
    "${name^^} ${#name}",
    "${name:1:3}",
    "${name//./-}",
    "${name%.*} ${name##*.}",
    "a\\nb ${name}\nsecond line\n",
    "${flag}",
    "${unset:-${name}}",
    "\"${size}\"",
    "yes",
];

fn manifest(rng: &mut Rng, name: &str) -> Value {
    let mut object = match rng.bool() {
        true => {
            json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"a": rng.choice(TEXTS), "b": rng.choice(TEXTS)}})
        }
        false => {
            let container = json!({"name": "a", "image": rng.choice(["web:1", "db@sha256:0a", "web"]), "envFrom": [{"configMapRef": {"name": "made"}}]});
            let template = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}});
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "spec": {"replicas": rng.choice([json!(1), json!("${size}")]), "template": template}})
        }
    };
    object["metadata"] = json!({"name": name, "namespace": "own"});
    if rng.u8(..5) == 0 {
        object["metadata"]["annotations"] = json!({"kustomize.toolkit.fluxcd.io/substitute": "disabled"});
    }
    object
}

/// Each of these fields, or none, by chance.
fn some_of(rng: &mut Rng, fields: Value) -> Value {
    fields.as_object().unwrap().clone().into_iter().filter(|_| rng.bool()).collect()
}

fn tree(rng: &mut Rng) -> Vec<(String, String)> {
    let mut files = Vec::new();
    for (index, name) in [
        "app/a.yaml",
        "app/deep/er/b.yml",
        "app/c.json",
        "app/sub/d.yaml",
        "app/sub/unlisted.yaml",
        "base/e.yaml",
        "loose.yaml",
        "app/.hidden/f.yaml",
    ]
    .iter()
    .enumerate()
    {
        files.push((name.to_string(), serde_yaml::to_string(&manifest(rng, &format!("o{index}"))).unwrap()));
    }
    let mut add = |name: &str, content: Value| files.push((name.into(), content.to_string()));
    let generator = json!([{"name": "made", "namespace": "own", "literals": ["a=${name}"]}]);
    let mut own = |rng: &mut Rng, name, resources: Value, prefix| {
        let images = json!([{"name": "web", "newName": "mirror/web", "digest": "sha256:0b"}]);
        let mut kustomization = some_of(
            rng,
            json!({"namespace": "inner", "namePrefix": prefix, "images": images, "configMapGenerator": generator}),
        );
        kustomization["resources"] = resources;
        if name != "base/kustomization.yaml" {
            kustomization.as_object_mut().unwrap().remove("configMapGenerator");
        }
        add(name, kustomization);
    };
    own(rng, "base/kustomization.yaml", json!(["e.yaml"]), "base-");
    own(rng, "app/sub/kustomization.yaml", json!(["d.yaml", "../../base", "../../loose.yaml"]), "sub-");
    if rng.bool() {
        own(rng, "app/kustomization.yaml", json!(["a.yaml", "sub", "c.json"]), "app-");
    }
    add(
        "part/kustomization.yaml",
        json!({"apiVersion": "kustomize.config.k8s.io/v1alpha1", "kind": "Component", "commonAnnotations": {"part": "in"}}),
    );
    // Flux 2.8 drops the new name of an entry that is overridden without one. Later versions keep it, as lockstep does.
    let image = rng.choice([
        json!({"name": "web", "newName": "other/web", "newTag": "2"}),
        json!({"name": "db", "newName": "other", "digest": "sha256:0c"}),
    ]);
    let patches = json!([{"target": {"kind": "Deployment"}, "patch": "- {op: add, path: /spec/paused, value: true}"}]);
    let mut spec = some_of(
        rng,
        json!({
            "targetNamespace": "target", "namePrefix": "p-", "nameSuffix": "-s", "images": [image], "patches": patches, "components": ["../part"],
            "commonMetadata": {"labels": {"team": "a"}, "annotations": {"note": "b"}},
            "postBuild": {"substitute": {"size": "3", "name": "ab.cd.ef", "flag": "true"}},
        }),
    );
    json_patch::merge(
        &mut spec,
        &json!({"interval": "1m", "prune": true, "path": "./app", "sourceRef": {"kind": "GitRepository", "name": "flux-system"}}),
    );
    let metadata = json!({"name": "app", "namespace": "flux-system"});
    add(
        "cluster/app.yaml",
        json!({"apiVersion": "kustomize.toolkit.fluxcd.io/v1", "kind": "Kustomization", "metadata": metadata, "spec": spec}),
    );
    files
}

fn sorted(mut objects: Vec<Value>) -> Vec<Value> {
    objects.sort_by_key(|it| it.text("metadata.name").to_string());
    objects
}

#[test]
fn generated_trees_render_as_flux_builds_them() {
    for seed in 0..std::env::var("LOCKSTEP_FLUX_TREES").map_or(25, |it| it.parse().unwrap()) {
        let (folder, files) = (tempfile::tempdir().unwrap(), tree(&mut Rng::with_seed(seed)));
        write(folder.path(), &files);
        let command = |program: &str, arguments: &str| {
            run(Command::new(program).args(arguments.split(' ')).current_dir(&folder).env("KUBECONFIG", "/nowhere"), "")
                .ok()
        };
        command("git", "init -q");
        let ours = command(&program(), "render cluster --layout Flux -o json").json();
        let theirs =
            command("flux", "build kustomization app --path ./app --kustomization-file cluster/app.yaml --dry-run")
                .stdout;
        let without_owner = |document| {
            let mut object = Value::deserialize(document).unwrap();
            let Some(labels) = object["metadata"].get_mut("labels").and_then(Value::as_object_mut) else {
                return object;
            };
            labels.retain(|key, _| !key.starts_with("kustomize.toolkit.fluxcd.io/"));
            if labels.is_empty() {
                object["metadata"].as_object_mut().unwrap().remove("labels");
            }
            object
        };
        let (ours, theirs) = (
            sorted(ours.list("").to_vec()),
            sorted(
                serde_yaml::Deserializer::from_str(&theirs)
                    .map(without_owner)
                    .filter(|it| it["kind"].is_string())
                    .collect(),
            ),
        );
        assert!(ours.len() == theirs.len() && ours.len() >= 5, "seed {seed}: {} against {}", ours.len(), theirs.len());
        ours.iter()
            .zip(&theirs)
            .for_each(|(ours, theirs)| assert_eq!(ours.to_string(), theirs.to_string(), "seed {seed}"));
    }
}
