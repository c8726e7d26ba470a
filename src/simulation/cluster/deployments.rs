//! The controllers of Deployments and ReplicaSets, for the strategy RollingUpdate.

use super::{Actor, Cluster, Kind, is_ready, is_terminating, name, number, text};
use serde_json::{Value, json};
use std::sync::Arc;

const REVISION: &str = "deployment.kubernetes.io/revision";
const HASH: &str = "pod-template-hash";

fn wanted(set: &Value) -> i64 {
    number(&set["spec"]["replicas"])
}

fn available(set: &Value) -> i64 {
    number(&set["status"]["availableReplicas"])
}

fn revision(set: &Value) -> i64 {
    text(&set["metadata"]["annotations"][REVISION]).parse().unwrap_or(0)
}

pub fn fill(cluster: &mut Cluster, set: &Value) {
    let mut pods = cluster.owned_by(Kind::Pod, set);
    pods.retain(|pod| !is_terminating(pod));
    pods.sort_by_key(|pod| !is_ready(pod));
    for pod in pods.split_off(pods.len().min(wanted(set) as usize)) {
        cluster.delete(Actor::Controller, Kind::Pod, name(&pod));
    }
    for _ in pods.len() as i64..wanted(set) {
        cluster.spawn(Kind::Pod, &format!("{}-{}", name(set), cluster.log.len()), set, set["spec"]["template"].clone());
    }
    // The only `minReadySeconds` here is one that never ends.
    let available = pods.iter().filter(|pod| is_ready(pod) && number(&set["spec"]["minReadySeconds"]) == 0).count();
    let status = json!({"observedGeneration": set["metadata"]["generation"], "replicas": wanted(set), "availableReplicas": available});
    cluster.report(Kind::ReplicaSet, set, status);
}

fn scale(cluster: &mut Cluster, set: &mut Arc<Value>, replicas: i64) {
    if replicas != wanted(set) {
        cluster.edit(Actor::Controller, Kind::ReplicaSet, name(set), |it| it["spec"]["replicas"] = replicas.into());
        Arc::make_mut(set)["spec"]["replicas"] = replicas.into();
    }
}

/// The ReplicaSet of the Deployment's template, and the others from the oldest on.
fn sets(cluster: &mut Cluster, deployment: &Value) -> (Arc<Value>, Vec<Arc<Value>>) {
    let (spec, mut old) = (&deployment["spec"], cluster.owned_by(Kind::ReplicaSet, deployment));
    let hash = super::stateful_sets::hash(&spec["template"]);
    let own = format!("{}-{hash}", name(deployment));
    old.retain(|set| name(set) != own);
    old.sort_by_key(|set| text(&set["metadata"]["creationTimestamp"]).to_string());
    if cluster.get(Kind::ReplicaSet, &own).is_none() {
        let mut template = spec["template"].clone();
        template["metadata"]["labels"][HASH] = hash.into();
        let set = json!({"metadata": {"labels": template["metadata"]["labels"]}, "spec": {"replicas": 0, "template": template}});
        cluster.spawn(Kind::ReplicaSet, &own, deployment, set);
    }
    let new = cluster.get(Kind::ReplicaSet, &own).unwrap();
    let next = old.iter().map(|set| revision(set) + 1).fold(revision(&new).max(1), i64::max);
    if revision(&new) != next
        || revision(deployment) != next
        || new["spec"]["minReadySeconds"] != spec["minReadySeconds"]
    {
        let mark = |it: &mut Value| it["metadata"]["annotations"][REVISION] = next.to_string().into();
        cluster.edit(Actor::Controller, Kind::Deployment, name(deployment), mark);
        cluster.edit(Actor::Controller, Kind::ReplicaSet, &own, |it| {
            it["spec"]["minReadySeconds"] = spec["minReadySeconds"].clone();
            mark(it);
        });
    }
    (cluster.get(Kind::ReplicaSet, &own).unwrap(), old)
}

pub fn roll(cluster: &mut Cluster, deployment: &Value) {
    let (replicas, (mut new, mut old)) = (wanted(deployment), sets(cluster, deployment));
    let allowed = |field: &str, rounding: i64| match &deployment["spec"]["strategy"]["rollingUpdate"][field] {
        Value::String(share) => (share.trim_end_matches('%').parse::<i64>().unwrap() * replicas + rounding) / 100,
        count => number(count),
    };
    let (surge, unavailable) = match (allowed("maxSurge", 99), allowed("maxUnavailable", 0)) {
        (0, 0) => (0, 1),
        allowed => allowed,
    };
    let old_count: i64 = old.iter().map(|set| wanted(set)).sum();
    let grown = (replicas + surge - old_count).max(wanted(&new)).min(replicas);
    scale(cluster, &mut new, grown);

    // Old pods that are not available go first, and the others only while enough stay.
    let least = replicas - unavailable;
    let mut spare = old_count + available(&new) - least;
    let mut surplus = if spare > 0 {
        old.iter().chain([&new]).map(|set| available(set).min(wanted(set))).sum::<i64>() - least
    } else {
        0
    };
    for set in &mut old {
        let fewer = (wanted(set) - available(set)).min(spare).max(0);
        spare -= fewer;
        scale(cluster, set, wanted(set) - fewer);
    }
    for set in &mut old {
        let fewer = wanted(set).min(surplus).max(0);
        surplus -= fewer;
        scale(cluster, set, wanted(set) - fewer);
    }
    let sum = |field: &str| old.iter().chain([&new]).map(|set| number(&set["status"][field])).sum::<i64>();
    let status = json!({
        "observedGeneration": deployment["metadata"]["generation"], "updatedReplicas": number(&new["status"]["replicas"]),
        "replicas": sum("replicas"), "availableReplicas": sum("availableReplicas"),
    });
    cluster.report(Kind::Deployment, deployment, status);
}
