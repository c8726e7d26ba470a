//! While a Deployment is held no new pod counts as available, so `maxSurge` and `maxUnavailable` set the split exactly.

use super::workload::Workload;
use crate::destination::{Resource, Result};
use crate::model::{Json, View, pod};
use crate::state::Census;
use serde_json::{Value, json};

pub(super) async fn sort(workload: &mut Workload<'_>, pods: Vec<Value>) -> Result<()> {
    let deployment = &workload.live;
    let selector = pod::selector(deployment);
    let mut sets = workload.cluster.list(&Resource::REPLICA_SET, workload.key.namespace(), &selector).await?;
    sets.retain(|set| pod::is_owned_by(set, deployment));
    let is_latest = |set: &Value| {
        let mut template = set.as_workload().template().clone();
        template.get_mut("metadata").and_then(|metadata| metadata.unset("labels.pod-template-hash"));
        template == *deployment.as_workload().template()
    };
    let (latest, superseded): (Vec<_>, Vec<_>) = sets.into_iter().partition(is_latest);
    let owned_by = |sets: &[Value]| {
        pods.iter().filter(|pod| sets.iter().any(|set| pod::is_owned_by(pod, set))).cloned().collect::<Vec<_>>()
    };
    (workload.updated, workload.old) = (owned_by(&latest), owned_by(&superseded));
    workload.superseded = superseded;
    Ok(())
}

/// New pods surge up to `target`; only once they are ready do old ones go.
fn allowance(replicas: u32, old: u32, target: u32, ready: bool) -> Value {
    let gone = replicas.saturating_sub(old);
    let (unavailable, surge) = if ready { (target.max(gone), 0) } else { (gone, target.saturating_sub(gone)) };
    match replicas {
        _ if unavailable + surge == 0 => json!({"maxUnavailable": 0, "maxSurge": 1}),
        // Percentages keep the split when an autoscaler acts. Kubernetes rounds the first down and the second up.
        1..=100 => json!({
            "maxUnavailable": format!("{}%", (unavailable * 100).div_ceil(replicas)),
            "maxSurge": format!("{}%", surge * 100 / replicas),
        }),
        _ => json!({"maxUnavailable": unavailable, "maxSurge": surge}),
    }
}

pub(super) async fn advance(workload: &Workload<'_>, census: &Census, target: u32) -> Result<()> {
    // Left with the hold's value, a superseded set's healthy pods would count as broken and go first.
    let mut counted = true;
    for set in workload.superseded.iter().filter(|set| pod::replicas(set) > 0) {
        if set.as_workload().min_ready_seconds() == workload.live.as_workload().min_ready_seconds() {
            let patch = json!({"metadata": {"resourceVersion": set.version()}, "spec": {"minReadySeconds": 0}});
            workload.cluster.merge(&Resource::REPLICA_SET.at(workload.key.namespace(), set.name()), &patch).await?;
            counted = false;
        }
        counted &= pod::is_observed(set);
    }
    let old = workload.superseded.iter().map(pod::replicas).sum();
    let wanted = allowance(census.replicas, old, target, census.ready >= target);
    if counted && *workload.live.at("spec.strategy.rollingUpdate") != wanted {
        workload.patch(json!({"spec": {"strategy": {"rollingUpdate": wanted}}})).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentages_round_back_to_the_exact_counts() {
        for replicas in 1..=100 {
            for (done, target) in (1..=replicas).flat_map(|target| [(0, target), (target - 1, target)]) {
                let allowed = allowance(replicas, replicas - done, target, false);
                let share = |field| allowed.text(field).trim_end_matches('%').parse::<u32>().unwrap() * replicas;
                assert_eq!((share("maxUnavailable") / 100, share("maxSurge").div_ceil(100)), (done, target - done));
            }
        }
    }
}
