//! Each way in which data could go, and the one gate that they pass.

use crate::support::manifests::*;
use crate::support::{Json, World, api, until};
use serde_json::{Value, json};

fn claim(name: &str, metadata: Value) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    let mut claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec});
    claim["metadata"]["name"] = name.into();
    claim
}

fn owned_by(owner: &Value) -> Value {
    let (name, uid) = (owner.at("metadata.name"), owner.at("metadata.uid"));
    json!({"ownerReferences": [{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid}]})
}

fn has_claim(world: &World, name: &str) -> bool {
    let claim = world.get("persistentvolumeclaims", name);
    claim.is_object() && claim.at("metadata.deletionTimestamp").is_null()
}

#[test]
fn an_operators_resource_waits_if_a_claim_goes_with_it_or_may() {
    let world = World::new();
    let _kind = world.define_databases();
    let names = ["empty", "direct", "deep", "finalized", "late"];
    names.iter().for_each(|name| drop(world.commit("Add", &[(&format!("{name}.yaml"), &world.database(name, 1))])));
    world.push("Start", &[("a.yaml", &config("a", 1))]);
    world.sync().ok();
    let live = |name: &str| api::send("GET", &world.database_path(name), &Value::Null);
    let mut between = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": owned_by(&live("deep"))});
    between["metadata"]["name"] = "between".into();
    world.apply(&between.to_string());
    world.apply(&claim("deep-data", owned_by(&world.get("configmaps", "between"))).to_string());
    world.apply(&claim("direct-data", owned_by(&live("direct"))).to_string());
    api::send("PATCH", &world.database_path("finalized"), &json!({"metadata": {"finalizers": ["example.com/drop"]}}));

    let good = world.push("Nothing goes with it", &[("empty.yaml", "")]);
    world.sync().ok();
    for (name, words) in [
        ("direct", format!("(with PersistentVolumeClaim {}/direct-data)", world.namespace)),
        ("deep", format!("(with PersistentVolumeClaim {}/deep-data)", world.namespace)),
        ("finalized", "its finalizer example.com/drop may delete data".into()),
    ] {
        world.push("Drop", &[(&format!("{name}.yaml"), "")]);
        world.plan(&[]).ok().says(&words);
        world.sync().exits(3).says(&words);
        assert!(live(name).at("metadata.deletionTimestamp").is_null() && live(name).is_object());
        world.repo.git(&["reset", "-q", "--hard", &good]);
    }
    api::send("PATCH", &world.database_path("finalized"), &json!({"metadata": {"finalizers": null}}));

    // The claim comes only after the commit's checks.
    let slow = annotated(&config("a", 2), "lockstep.dev/healthy-when: '{{ eq .data.go \"yes\" }}'");
    let last = world.push("Drop later", &[("late.yaml", ""), ("a.yaml", &slow)]);
    let _daemon = world.daemon();
    world.await_phase("Applying", "is not true yet");
    world.apply(&claim("late-data", owned_by(&live("late"))).to_string());
    world.patch("configmaps", "a", json!({"data": {"go": "yes"}}));
    world.await_phase("Waiting", "late-data");
    world.ask("approve", &[]).ok();
    world.await_synced(&last);
    assert!(live("late").is_null() && has_claim(&world, "direct-data") && has_claim(&world, "deep-data"));
}

#[test]
fn a_stateful_set_keeps_its_claims_through_a_new_path_a_replacement_a_scale_in_and_a_repair() {
    let set = |replicas| {
        let templates = json!([claim("data", json!({}))]);
        let more = format!(
            "  volumeClaimTemplates: {templates}\n  persistentVolumeClaimRetentionPolicy: {{whenDeleted: Delete, whenScaled: Delete}}\n"
        );
        annotated(&workload("StatefulSet", "db", replicas, V1, &more), "lockstep.dev/sync-options: Replace=true")
    };
    let world = World::new();
    let good = world.push("Start", &[("one/db.yaml", &set(2)), ("two/a.yaml", &config("a", 1))]);
    world.sync_with(&["--path", "one"]).ok();
    let claims = format!("PersistentVolumeClaim {0}/data-db-0, PersistentVolumeClaim {0}/data-db-1", world.namespace);

    world.plan(&["--path", "two"]).ok().says(&claims);
    world.sync_with(&["--path", "two"]).exits(3).says(&claims);
    world.sync_with(&["--path", "one"]).ok();

    world.push("Replace", &[("one/db.yaml", &set(2).replace("serviceName: db", "serviceName: other"))]);
    world.plan(&[]).ok().says("to make it anew").says("delete StatefulSet").says("delete PersistentVolumeClaim");
    world.sync().exits(3).says(&claims);
    world.repo.git(&["reset", "-q", "--hard", &good]);

    world.push("Scale in", &[("one/db.yaml", &set(1))]);
    world.sync().exits(3).says("data-db-1 as StatefulSet");
    assert!(has_claim(&world, "data-db-0") && has_claim(&world, "data-db-1"));
    world.ask("approve", &[]).ok();
    world.sync().ok();
    until("the claim to go", || world.get("persistentvolumeclaims", "data-db-1").is_null());

    world.patch("statefulsets", "db", json!({"spec": {"replicas": 2}}));
    world.sync().ok().says("shrinks, which nobody has approved");
    assert_eq!(world.get("statefulsets", "db").at("spec.replicas"), 2);
}

#[test]
fn a_hook_that_is_a_claim_is_not_cleaned_up_or_pruned_unasked() {
    let hook = |policy: &str| {
        let annotations = json!({"lockstep.dev/hook": "PreSync", "lockstep.dev/hook-delete-policy": policy});
        claim("scratch", json!({"annotations": annotations})).to_string()
    };
    let world = World::with(&[("hook.json", &hook("BeforeHookCreation")), ("a.yaml", &config("a", 1))]);
    let good = world.repo.head();
    for content in [hook("HookSucceeded"), String::new()] {
        world.repo.git(&["reset", "-q", "--hard", &good]);
        world.push("Lose it", &[("hook.json", &content)]);
        world.plan(&[]).ok().says("delete PersistentVolumeClaim");
        world.sync().exits(3).says("it deletes PersistentVolumeClaim");
        assert!(has_claim(&world, "scratch"));
    }
}

#[test]
fn a_prune_limit_means_what_it_says_or_is_refused() {
    let world = World::with(&[("a.yaml", &config("a", 1)), ("b.yaml", &config("b", 1))]);
    let set = |limit: &str| {
        world.kubectl(
            &["patch", "gitsync/app", "--type=merge", "-p", &format!(r#"{{"spec": {{"pruneLimit": {limit}}}}}"#)],
            "",
        )
    };
    for limit in ["-1", r#""many""#, r#""200%""#] {
        set(limit).exits(1).says("spec.pruneLimit");
    }
    set(r#""0""#).ok();
    world.push("Drop", &[("b.yaml", "")]);
    world.sync().exits(3).says("it deletes 1 of 2 objects");
}
