//! The controller of StatefulSets whose `podManagementPolicy` is Parallel.

use super::{Actor, Cluster, Kind, is_ready, is_terminating, items, name, number, ownership_by, text};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;

const REVISION: &str = "controller-revision-hash";

pub fn hash(template: &Value) -> String {
    hex::encode(&Sha256::digest(template.to_string())[..3])
}

pub fn roll(cluster: &mut Cluster, set: &Value, templates: &mut BTreeMap<String, Value>) {
    if is_terminating(set) {
        return;
    }
    let (spec, strategy) = (&set["spec"], &set["spec"]["updateStrategy"]);
    let (replicas, partition) = (number(&spec["replicas"]), number(&strategy["rollingUpdate"]["partition"]));
    let (update, is_rolling) = (&hash(&spec["template"]), strategy["type"] == "RollingUpdate");
    templates.entry(update.clone()).or_insert_with(|| spec["template"].clone());
    let current = set["status"]["currentRevision"].as_str().unwrap_or(update);
    let member = |ordinal: i64| format!("{}-{ordinal}", name(set));
    let is_updated = |pod: &Value| text(&pod["metadata"]["labels"][REVISION]) == update;

    for ordinal in 0..replicas {
        for template in items(&spec["volumeClaimTemplates"]) {
            let claim = format!("{}-{}", name(template), member(ordinal));
            if cluster.get(Kind::Claim, &claim).is_none() {
                cluster.spawn(Kind::Claim, &claim, &Value::Null, template.clone());
            }
        }
        if let Some(pod) = cluster.get(Kind::Pod, &member(ordinal)) {
            if pod["metadata"]["ownerReferences"].is_null() && !is_terminating(&pod) {
                cluster.edit(Actor::Controller, Kind::Pod, name(&pod), |it| {
                    it["metadata"]["ownerReferences"] = ownership_by(set)
                });
            }
        } else {
            let revision = if ordinal < partition { current } else { update };
            let mut pod = templates[revision].clone();
            pod["metadata"]["labels"][REVISION] = revision.into();
            cluster.spawn(Kind::Pod, &member(ordinal), set, pod);
        }
    }
    let pods = (partition..replicas).rev().filter_map(|ordinal| cluster.get(Kind::Pod, &member(ordinal)));
    let next = pods.filter(|_| is_rolling).find(|pod| !is_updated(pod) || !is_ready(pod));
    if let Some(pod) = next.filter(|pod| !is_updated(pod)) {
        cluster.delete(Actor::Controller, Kind::Pod, name(&pod));
    }

    let pods = cluster.owned_by(Kind::Pod, set);
    let count = |holds: &dyn Fn(&Value) -> bool| pods.iter().filter(|pod| holds(pod)).count() as i64;
    let (updated, ready) = (count(&|pod| is_updated(pod) && !is_terminating(pod)), count(&is_ready));
    let is_complete = is_rolling && updated >= replicas && ready >= replicas;
    let status = json!({
        "observedGeneration": set["metadata"]["generation"],
        "replicas": pods.len(), "updatedReplicas": updated, "availableReplicas": ready,
        "currentRevision": if is_complete { update } else { current }, "updateRevision": update,
    });
    cluster.report(Kind::StatefulSet, set, status);
}
