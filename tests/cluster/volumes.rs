//! Raising a size in `volumeClaimTemplates`.

use crate::support::manifests::*;
use crate::support::proxy::{Fate, Proxy};
use crate::support::resizer::Resizer;
use crate::support::{Daemon, Json, World, eventually, until};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

fn set(replicas: u32, size: &str) -> String {
    let claims = format!(
        "          volumeMounts: [{{name: data, mountPath: /data}}]
  persistentVolumeClaimRetentionPolicy: {{whenDeleted: Delete}}
  volumeClaimTemplates:
    - metadata: {{name: data}}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {{requests: {{storage: {size}}}}}
"
    );
    workload("StatefulSet", "db", replicas, V1, &claims)
}

fn uids(world: &World) -> Vec<String> {
    let all = ["pods", "persistentvolumeclaims"].into_iter().flat_map(|plural| world.list(plural));
    all.filter(|it| it.at("metadata.deletionTimestamp").is_null()).map(|it| it.text("metadata.uid").into()).collect()
}

fn template_size(world: &World) -> String {
    world.get("statefulsets", "db").text("spec.volumeClaimTemplates.0.spec.resources.requests.storage").into()
}

#[test]
fn no_pod_restarts_and_no_claim_is_lost_wherever_the_daemon_is_killed() {
    let world = World::new();
    let resizer = Resizer::new(&world);
    let with_label = |set: String| resizer.serve(&set).replacen("metadata:", "metadata:\n  labels: {tier: data}", 1);
    world.commit("Start", &[("db.yaml", &with_label(set(2, "1Gi")))]);
    world.push("Scale in", &[("db.yaml", &with_label(set(1, "1Gi")))]);
    world.sync_with(&["--from", "root"]).ok();
    // Git's manifest lacks this stamp, and a StatefulSet made from that would replace its pods.
    world.kubectl(&["rollout", "restart", "statefulset/db"], "").ok();
    world.kubectl(&["rollout", "status", "statefulset/db"], "").ok();
    until("the other member to go", || world.list("pods").len() == 1);
    let (before, proxy) = (uids(&world), Proxy::start(&world));
    let commit = world.push("Grow", &[("db.yaml", &with_label(set(1, "2Gi")))]);
    world.plan(&[]).says("grow the volumes of StatefulSet").says("data from 1Gi to 2Gi");

    // Each write that is new arrives, and is the last thing that its daemon does.
    let (seen, is_cut) = (Arc::new(Mutex::new(BTreeSet::new())), Arc::new(Mutex::new(false)));
    let (writes, cut) = (seen.clone(), is_cut.clone());
    proxy.rule(move |request| {
        let is_growth = ["/persistentvolumeclaims", "/statefulsets", "/secrets"].iter().any(|it| request.contains(it));
        let (mut cut, mut writes) = (cut.lock().unwrap(), writes.lock().unwrap());
        let is_made = writes.iter().any(|(it, _): &(String, bool)| it.starts_with("POST"));
        // A deletion's dry run is told by its body alone.
        let is_tried = request.contains("dryRun")
            || (request.starts_with("DELETE") && !writes.iter().any(|it| it.0.contains("/secrets")));
        match () {
            () if *cut => Fate::Refuse(503),
            () if request.starts_with("GET") || is_tried || !is_growth || !writes.insert((request.into(), is_made)) => {
                Fate::Pass
            }
            () => {
                *cut = true;
                Fate::Unanswered
            }
        }
    });
    let mut kills = 0;
    while world.status()["appliedCommit"] != commit {
        let mut command = world.command(&["run", "app", "--lease-seconds", "3", "--no-dashboard"]);
        let daemon = Daemon::start(command.env("KUBECONFIG", &proxy.kubeconfig));
        until("a write, or the end", || {
            resizer.work();
            *is_cut.lock().unwrap() || world.status()["appliedCommit"] == commit
        });
        drop(daemon);
        kills += usize::from(std::mem::take(&mut *is_cut.lock().unwrap()));
    }
    assert!(kills >= 8, "{:#?}", seen.lock().unwrap());
    let (claims, live) = (Value::from(world.list("persistentvolumeclaims")), world.get("statefulsets", "db"));
    assert_eq!((uids(&world), template_size(&world)), (before, "2Gi".into()));
    assert_eq!(claims.each("", "status.capacity.storage"), ["2Gi", "2Gi"]);
    assert_eq!(world.get("pods", "db-0").at("metadata.ownerReferences.0.uid"), live.at("metadata.uid"));
    assert_eq!(live.text("spec.persistentVolumeClaimRetentionPolicy.whenDeleted"), "Delete");
    assert!(world.list("secrets").is_empty());

    world.push("Drop the label", &[("db.yaml", &resizer.serve(&set(1, "2048Mi")))]);
    world.sync().ok().hides("grow");
    assert!(world.get("statefulsets", "db").at("metadata.labels.tier").is_null(), "Git's fields have another owner");
    world.push("Shrink", &[("db.yaml", &resizer.serve(&set(1, "1Gi")))]);
    world.sync().exits(1).says("is rejected").says("db.yaml:28").says("cannot shrink from 2Gi to 1Gi");
}

#[test]
fn a_class_that_cannot_grow_rejects_the_commit_and_a_size_that_never_comes_is_corrected() {
    let world = World::new();
    let resizer = Resizer::new(&world);
    let fixed = |size| set(1, size).replace("db", "fixed");
    world.push("Start", &[("fixed.yaml", &fixed("1Gi")), ("db.yaml", &resizer.serve(&set(1, "1Gi")))]);
    world.sync().ok();
    let bad = world.push("Grow", &[("fixed.yaml", &fixed("2Gi")), ("a.yaml", &config("a", 1))]);
    world
        .sync()
        .exits(1)
        .says("is rejected")
        .says("fixed.yaml:27")
        .says("data-fixed-0 cannot grow")
        .says("allowVolumeExpansion");
    assert_eq!(world.value("a"), "");

    world.repo.revert(&bad);
    world.configure(json!({"healthTimeoutSeconds": 2}));
    world.push("A typo", &[("db.yaml", &resizer.serve(&set(1, "2Ti")))]);
    world.sync().exits(1).says("data-db-0 has 1Gi of 2Ti");
    world.configure(json!({"healthTimeoutSeconds": null}));
    let (fix, _daemon) = (world.push("Correct it", &[("db.yaml", &resizer.serve(&set(1, "2Gi")))]), world.daemon());
    let request =
        || world.get("persistentvolumeclaims", "data-db-0").text("spec.resources.requests.storage").to_string();
    eventually("the request to be lowered", || (request() == "2Gi").then(|| resizer.work()));
    world.await_synced(&fix);
    assert_eq!(template_size(&world), "2Gi");
}
