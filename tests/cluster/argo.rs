//! What a repository from Argo CD or Flux expects: safe deletion, adoption, shared objects, dependencies and drift settings.

use crate::support::manifests::*;
use crate::support::{Daemon, Json, World, api, until};
use serde_json::json;

#[test]
fn a_dangerous_deletion_waits_for_approval_and_a_revert_ends_the_wait() {
    let confirm = annotated(&config("confirm", 1), "argocd.argoproj.io/sync-options: Prune=confirm");
    let claim = JOURNAL.split("---").next().unwrap();
    let world = World::with(&[
        ("a.yaml", &config("a", 1)),
        ("b.yaml", &config("b", 1)),
        ("claim.yaml", claim),
        ("confirm.yaml", &confirm),
    ]);
    let mistake = world.push("Oops", &[("claim.yaml", ""), ("a.yaml", &config("a", 2))]);
    world.plan(&[]).ok().says("have the deletions approved: it deletes PersistentVolumeClaim");
    world.sync().exits(3).says("lockstep approve");
    assert_eq!(world.value("a"), "1");
    world.repo.revert(&mistake);
    world.push("Confirm", &[("confirm.yaml", "")]);
    world.sync().exits(3).says("it deletes ConfigMap");
    world.ask("approve", &["--reason", "meant"]).ok();
    world.sync().ok();
    world.kubectl(&["get", "pvc", "journal"], "").ok();

    world.patch("gitsyncs", "app", json!({"spec": {"pruneLimit": 1}}));
    world.push("Two", &[("a.yaml", ""), ("b.yaml", "")]);
    world.sync().exits(3).says("it deletes 2 of 3 objects");
    world.patch("gitsyncs", "app", json!({"spec": {"prune": false}}));
    world.sync().ok();
    assert_eq!((world.value("a"), world.value("confirm")), ("1".into(), String::new()));
}

#[test]
fn a_namespace_is_not_pruned_over_an_object_that_is_to_be_kept() {
    let world = World::new();
    let inner = format!("{}-inner", world.namespace);
    let kept = annotated(&config("kept", 1), "kustomize.toolkit.fluxcd.io/prune: disabled")
        .replace("name: kept", &format!("name: kept\n  namespace: {inner}"));
    world.push(
        "Start",
        &[("all.yaml", &format!("apiVersion: v1\nkind: Namespace\nmetadata: {{name: {inner}}}\n---\n{kept}"))],
    );
    world.sync().ok();
    world.push("Drop", &[("all.yaml", ""), (".keep", "\n")]);
    world.sync().exits(1).says("which is to be kept");
    api::send("DELETE", &format!("/api/v1/namespaces/{inner}"), &json!(null));
}

#[test]
fn a_copy_of_an_objects_labels_is_not_pruned_and_fluxs_annotations_hold() {
    let flux = |name: &str, annotation: &str, value| {
        annotated(&config(name, value), &format!("kustomize.toolkit.fluxcd.io/{annotation}"))
    };
    let all = |value| {
        [
            flux("once", "ssa: IfNotPresent", value),
            flux("ignored", "ssa: Ignore", value),
            flux("freed", "reconcile: disabled", value),
        ]
        .join("---\n")
    };
    let world = World::with(&[("parent.yaml", &config("parent", 1)), ("flux.yaml", &all(1))]);
    let parent = world.get("configmaps", "parent")["metadata"].take();
    let child = json!({"metadata": {"name": "child", "labels": parent["labels"], "annotations": parent["annotations"]}, "data": {"value": "1"}});
    api::send("POST", &api::collection(&world.namespace, "configmaps"), &child);
    world.patch("configmaps", "once", json!({"data": {"value": "mine"}}));
    world.push("Next", &[("parent.yaml", ""), ("flux.yaml", &all(2))]);
    world.sync().ok();
    assert_eq!(
        ["parent", "child", "once", "ignored", "freed"].map(|name| world.value(name)),
        ["", "1", "mine", "", ""]
    );
}

#[test]
fn two_git_syncs_cannot_share_an_object_but_it_can_move_between_them() {
    let world = World::new();
    world.push("Start", &[("one/a.yaml", &config("a", 1)), ("one/.keep", "\n"), ("two/.keep", "\n")]);
    let sync = |name: &str| world.lockstep(&["sync", name, "--repo", world.repo.url(), "--path", name]);
    ["one", "two"].into_iter().for_each(|name| drop(sync(name).ok()));
    let uid = world.get("configmaps", "a")["metadata"]["uid"].take();
    for (value, from, to, order) in [(2, "one", "two", ["one", "two"]), (3, "two", "one", ["one", "two"])] {
        world.push("Move", &[(&format!("{from}/a.yaml"), ""), (&format!("{to}/a.yaml"), &config("a", value))]);
        order.into_iter().for_each(|name| drop(sync(name).ok()));
        assert_eq!((world.get("configmaps", "a").at("metadata.uid"), world.value("a")), (&uid, value.to_string()));
    }
    world.push("Claim", &[("two/a.yaml", &config("a", 4))]);
    sync("two").exits(1).says("two/a.yaml:1").says(&format!("GitSync {}/one applies it too", world.namespace));
    world.delete("gitsyncs", "one");
    world.push("Drop", &[("two/a.yaml", "")]);
    sync("two").ok();
}

#[test]
fn only_an_object_that_asks_for_it_is_replaced_and_never_for_a_typo() {
    let world = World::with(&[("web.yaml", &web(V1))]);
    let (start, uid) = (world.repo.head(), || world.get("deployments", "web")["metadata"]["uid"].take());
    let (before, reselected) = (uid(), web(V1).replace("component: web", "component: other"));
    let forced = annotated(&reselected, "kustomize.toolkit.fluxcd.io/force: enabled");
    for (manifest, cause) in [(reselected, "Replace=true"), (forced.replace("name: main", "name: Main"), "RFC 1123")] {
        world.push("Refused", &[("web.yaml", &manifest)]);
        world.sync().exits(1).says(cause);
        world.repo.git(&["reset", "-q", "--hard", &start]);
    }
    assert_eq!(uid(), before);
    world.push("Replaced", &[("web.yaml", &forced)]);
    world.sync().ok();
    assert_ne!(uid(), before);
}

#[test]
fn what_other_tools_applied_is_adopted_without_a_restart() {
    let world = World::new();
    let app = |name: &str| workload("Deployment", name, 1, V1, "          env: [{name: OLD, value: a}]\n");
    let tools = [
        ("a", vec![]),
        ("b", vec!["--field-manager=argocd-controller"]),
        ("c", vec!["--server-side", "--field-manager=kustomize-controller"]),
    ];
    for (name, flags) in &tools {
        world.kubectl(&[&["apply", "-f", "-"], &flags[..]].concat(), &app(name)).ok();
    }
    let all = ["a", "b", "c"].map(app).join("---\n");
    world.push("Adopt", &[("all.yaml", &all)]);
    world.sync().ok();
    assert_eq!(world.list("replicasets").len(), 3);
    world.push("Remove a field", &[("all.yaml", &all.replace("          env: [{name: OLD, value: a}]\n", ""))]);
    world.sync().ok();
    assert!(world.list("deployments").iter().all(|it| it.at("spec.template.spec.containers.0.env").is_null()));
}

#[test]
fn drift_is_only_what_git_sets_and_can_be_reported_or_ignored() {
    let respelt = workload(
        "Deployment",
        "web",
        0,
        V1,
        "          resources: {limits: {cpu: 0.5, memory: 1024Mi}}\n          env: []\n          args: null\n",
    );
    let secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData: {k: hunter1}\n";
    // More than fits in the annotation of a client-side apply.
    let large = config("large", "x".repeat(300_000));
    let world =
        World::with(&[("web.yaml", &respelt), ("a.yaml", &config("a", 1)), ("s.yaml", secret), ("large.yaml", &large)]);
    world.ask("diff", &[]).ok().says("as Git has it");
    let ignored =
        json!([{"group": "apps", "kind": "Deployment", "jsonPointers": ["/spec/template/spec/containers/0/image"]}]);
    world.patch("gitsyncs", "app", json!({"spec": {"selfHeal": false, "ignoreDifferences": ignored}}));
    let _daemon = world.daemon();
    world.kubectl(&["set", "image", "deployment/web", &format!("main={V3}")], "").ok();
    world.patch("secrets", "s", json!({"stringData": {"k": "hunter2"}}));
    world.patch("configmaps", "a", json!({"data": {"value": "edited"}}));
    world.await_status("the report", |status| {
        status.list("drift").len() == 2 && status.text("drift.0").contains("ConfigMap")
    });
    world
        .ask("diff", &[])
        .exits(1)
        .says("-  value: edited")
        .says("(secret, changed)")
        .hides("Deployment")
        .hides("aHVudGVy");

    world.patch("gitsyncs", "app", json!({"spec": {"selfHeal": true}}));
    until("the repair", || world.value("a") == "1");
    world.await_synced(&world.push("More", &[("web.yaml", &respelt.replace("0.5", "1"))]));
    assert_eq!(world.get("deployments", "web").text("spec.template.spec.containers.0.image"), V3);
    world.ask("diff", &[]).ok();
}

#[test]
fn a_dependency_goes_first_and_a_phase_can_be_health() {
    let world = World::new();
    let group = format!("{}.example.com", world.namespace);
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("backups.{group}")},
        "spec": {"group": group, "scope": "Namespaced", "names": {"kind": "Backup", "plural": "backups"}, "versions": [{"name": "v1",
            "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]},
    });
    let backup = format!(
        "apiVersion: {group}/v1\nkind: Backup\nmetadata: {{name: b, annotations: {{lockstep.dev/failed-when: '{{{{ eq .status.phase \"Failed\" }}}}'}}}}\n"
    );
    let commit = world.push("Start", &[("infra/crd.json", &crd.to_string()), ("app/backup.yaml", &backup)]);
    let git_sync = |name: &str, needs: &str| {
        let checks = json!([{"kind": "Backup", "healthyWhen": "eq .status.phase \"Completed\""}]);
        let spec =
            json!({"repo": world.repo.url(), "path": name, "dependsOn": [{"name": needs}], "healthChecks": checks});
        let object = json!({"apiVersion": "lockstep.dev/v1alpha1", "kind": "GitSync", "metadata": {"name": name, "labels": {"test": world.namespace}}, "spec": spec});
        api::send("POST", &api::collection(&world.namespace, "gitsyncs"), &object);
    };
    git_sync("app", "infra");
    world.ask("sync", &[]).exits(3).says("infra, which does not exist");
    git_sync("infra", "app");
    world.ask("sync", &[]).exits(1).says("app → infra → app");
    world.patch("gitsyncs", "infra", json!({"spec": {"dependsOn": null}}));
    let _daemon = Daemon::start(&mut world.command(&["run", "--selector", &format!("test={}", world.namespace)]));
    world.await_phase("Applying", "is not true yet");
    let report = |phase| {
        api::send(
            "PATCH",
            &format!("/apis/{group}/v1/namespaces/{}/backups/b", world.namespace),
            &json!({"status": {"phase": phase}}),
        )
    };
    report("Failed");
    world.await_phase("Halted", "is true");
    report("Completed");
    world.ask("retry", &[]).ok();
    world.await_synced(&commit);
    assert!(world.records().iter().all(|record| record["outcome"] != "Rejected"));
    api::send(
        "DELETE",
        &format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/backups.{group}"),
        &json!(null),
    );
}
