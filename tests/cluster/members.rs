//! Only a batch changes a member, and never while another is down.

use crate::support::manifests::*;
use crate::support::{Json, World, api, eventually, until};
use serde_json::json;

/// Three members, of which one is updated, at the gate.
fn at_gate(more: &str) -> World {
    let app = |image| workload("StatefulSet", "app", 3, image, more);
    let world = World::with(&[
        ("app.yaml", &app(V1)),
        ("rollout.yaml", &batches("StatefulSet", "app", "batchCount: 3, needConfirm: true", "")),
    ]);
    world.push("Upgrade", &[("app.yaml", &app(V2))]);
    world.sync().exits(3).says("batch 1 of 3");
    world
}

/// As a node's drain would. Returns the image that it comes back with.
fn replace(world: &World, pod: &str) -> String {
    let uid = world.get("pods", pod)["metadata"]["uid"].take();
    world.delete("pods", pod);
    let back = eventually("the pod to come back", || {
        Some(world.get("pods", pod)).filter(|it| it.is_ready() && it["metadata"]["uid"] != uid)
    });
    back.text("spec.containers.0.image").into()
}

fn images(world: &World) -> Vec<String> {
    let mut images: Vec<_> = world
        .list("pods")
        .iter()
        .filter(|it| it.is_ready())
        .map(|it| it.text("spec.containers.0.image").to_string())
        .collect();
    images.sort();
    images
}

#[test]
fn a_primary_with_the_highest_ordinal_goes_last_and_its_followers_keep_their_versions() {
    let app = |image| workload("StatefulSet", "app", 3, image, "");
    let rollout = batches("StatefulSet", "app", "batchCount: 3, needConfirm: true", "");
    let world = World::with(&[("app.yaml", &app(V1)), ("rollout.yaml", &rollout)]);
    world.patch("pods", "app-2", json!({"metadata": {"labels": {"kubeblocks.io/role": "primary"}}}));
    let _daemon = world.daemon();
    world.push("Upgrade", &[("app.yaml", &app(V2))]);
    world.await_phase("Waiting", "batch 1 of 3");
    assert_eq!(["app-0", "app-1", "app-2"].map(|pod| world.image("pods", pod)), [V1, V2, V1]);
    assert_eq!([replace(&world, "app-0"), replace(&world, "app-2")], [V1, V1]);
    assert_eq!(replace(&world, "app-1"), V2);
}

#[test]
fn a_pod_under_two_budgets_is_named_and_a_broken_one_below_the_partition_is_left() {
    let budgets = ["a", "b"].map(|name| format!("apiVersion: policy/v1\nkind: PodDisruptionBudget\nmetadata: {{name: {name}}}\nspec: {{maxUnavailable: 1, selector: {{}}}}\n"));
    let app = |image| workload("StatefulSet", "app", 1, image, "");
    let rollout = batches("StatefulSet", "app", "batchCount: 1", "");
    let world =
        World::with(&[("app.yaml", &app(V1)), ("rollout.yaml", &rollout), ("budgets.yaml", &budgets.join("---\n"))]);
    world.push("Upgrade", &[("app.yaml", &app(V2))]);
    let daemon = world.daemon();
    world.await_phase("Applying", "app-0 is under two disruption budgets");
    drop(daemon);

    // The user's own partition keeps member 5 back, and 6 not.
    let more = "  ordinals: {start: 5}\n  updateStrategy: {rollingUpdate: {partition: 1}}\n";
    let world = World::new();
    world.push("Broken", &[("app.yaml", &workload("StatefulSet", "app", 2, BAD, more))]);
    let _daemon = world.daemon();
    world.await_phase("Applying", "cannot pull image");
    let kept = eventually("the pod", || world.get("pods", "app-5")["metadata"]["uid"].as_str().map(String::from));
    world.push("Corrected", &[("app.yaml", &workload("StatefulSet", "app", 2, V1, more))]);
    until("the upper member", || world.get("pods", "app-6").is_ready());
    assert_eq!(world.get("pods", "app-5").text("metadata.uid"), kept);
}

#[test]
fn a_stateful_set_that_is_deleted_without_its_pods_keeps_its_gate() {
    let world = at_gate("");
    world.kubectl(&["delete", "statefulset", "app", "--cascade=orphan"], "").ok();
    world.sync().exits(3).says("batch 1 of 3");
    assert_eq!(["app-0", "app-1", "app-2"].map(|pod| world.image("pods", pod)), [V1, V1, V2]);
    assert_eq!(replace(&world, "app-0"), V1);
    for code in [3, 0] {
        world.ask("approve", &[]).ok();
        world.sync().exits(code);
    }
    assert_eq!(world.get("statefulsets", "app")["spec"]["updateStrategy"]["type"], "RollingUpdate");
}

#[test]
fn a_member_on_a_lost_node_is_never_forced_out_and_none_goes_until_it_is_back() {
    let placement = "      tolerations: [{operator: Exists}]
      affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 100, preference: {matchExpressions: [{key: lost, operator: Exists}]}}]}}\n";
    let world = at_gate(placement);
    let spec = json!({"taints": [{"key": world.namespace, "effect": "NoSchedule"}]});
    let status = json!({"allocatable": {"pods": "9", "cpu": "9", "memory": "9Gi"}, "conditions": [{"type": "Ready", "status": "Unknown"}]});
    let metadata = json!({"name": world.namespace, "labels": {"lost": ""}});
    let node = world.cluster_wide("/api/v1/nodes", &json!({"metadata": metadata, "spec": spec, "status": status}));
    let node_of_first = || world.get("pods", "app-0").text("spec.nodeName").to_string();
    // With no kubelet, the pod neither starts nor ends.
    until("the member to be on that node", || {
        let pod = world.get("pods", "app-0");
        let node = pod.text("spec.nodeName");
        if !node.is_empty() {
            let options = json!({"preconditions": {"uid": pod["metadata"]["uid"]}});
            drop(api::try_send("DELETE", &world.path("pods", "app-0"), &options));
        }
        node == world.namespace
    });

    world.ask("approve", &[]).ok();
    let _daemon = world.daemon();
    world.await_phase("Applying", "waiting for app-0 to be ready");
    assert_eq!(images(&world), [V1, V2]);
    assert_eq!(node_of_first(), world.namespace);

    drop(node);
    until("the member to be elsewhere", || {
        if node_of_first() == world.namespace {
            world.kubectl(&["delete", "pod", "app-0", "--force"], "");
        }
        world.get("pods", "app-0").is_ready()
    });
    world.await_phase("Waiting", "batch 2 of 3");
    assert_eq!(["app-0", "app-1", "app-2"].map(|pod| world.image("pods", pod)), [V1, V2, V2]);
}
