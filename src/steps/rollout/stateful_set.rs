//! A StatefulSet is held with a `partition`, and moves as its pods are evicted.

use super::line::{first_updated, revision};
use super::workload::Workload;
use crate::destination::{Cluster, Resource, Result};
use crate::model::{Json, Key, PodPhase, Strategy, View, pod};
use crate::state::Census;
use serde_json::{Value, json};

pub(super) fn sort(workload: &mut Workload, mut pods: Vec<Value>) {
    let set = &workload.live;
    pods.retain(|pod| {
        pod::is_owned_by(pod, set) && pod::ordinal(pod).is_some_and(|it| pod::ordinals(set).contains(&it))
    });
    pods.sort_by_key(pod::ordinal);
    workload.leaving = pods.extract_if(.., |pod| !super::workload::is_running_on(pod)).collect();
    (workload.updated, workload.old) =
        pods.into_iter().partition(|pod| revision(pod) == set.as_workload().update_revision());
}

/// Returns whether it had another. A change of the status alone is no reason to give up.
pub(super) async fn set_strategy(workload: &mut Workload<'_>, strategy: Value) -> Result<bool> {
    let has = |path| workload.live.at("spec.updateStrategy").at(path) == strategy.at(path);
    if has("type") && has("rollingUpdate.partition") {
        return Ok(false);
    }
    loop {
        let conflict = match workload.patch(json!({"spec": {"updateStrategy": strategy}})).await {
            Err(error) if error.is_conflict() => error,
            patched => return patched.map(|live| workload.live = live).map(|()| true),
        };
        let is_same = |now: &Value| {
            now["spec"] == workload.live["spec"]
                && now.uid() == workload.live.uid()
                && now.version() != workload.live.version()
        };
        workload.live = workload.cluster.get(&workload.place).await?.filter(is_same).ok_or(conflict)?;
    }
}

pub(super) async fn advance(workload: &mut Workload<'_>, census: &Census, target: u32) -> Result<Option<String>> {
    let (cluster, namespace) = (workload.cluster, workload.key.namespace());
    for pod in workload.due(census, target).into_iter().cloned().collect::<Vec<_>>() {
        let (place, ordinal) = (Resource::POD.at(namespace, pod.name()), pod::ordinal(&pod));
        if pod::is_ready(&pod) {
            sort(workload, cluster.list(&Resource::POD, namespace, &pod::selector(&workload.live)).await?);
            if workload.line().down(&[]).is_some() || workload.old.iter().all(|it| it.uid() != pod.uid()) {
                break;
            }
        }
        let strategy = workload.line().strategy(ordinal);
        if !pod::is_ready(&pod) {
            // A disruption budget may refuse to evict it for ever.
            set_strategy(workload, strategy.clone()).await?;
            if !cluster.delete_as_seen(&place, &pod).await? {
                break;
            }
        } else {
            if strategy["type"] == "OnDelete" {
                if let Some(refusal) = cluster.dry_run_eviction(&place).await? {
                    return Ok(Some(refusal));
                }
                set_strategy(workload, strategy.clone()).await?;
            }
            // The partition comes down afterwards, or Kubernetes would delete the pod, past any budget.
            if let Some(refusal) = cluster.evict(&place, pod.uid()).await? {
                return Ok(Some(refusal));
            }
        }
        workload.old.retain(|it| it.uid() != pod.uid());
        workload.moves.all.extend(ordinal);
        workload.moves.of_batch.extend(ordinal);
        set_strategy(workload, strategy).await?;
    }
    let line = workload.line();
    Ok(line.down(&[]).filter(|_| line.room(target) > 0).map(|member| format!("waiting for {member} to be ready")))
}

/// A StatefulSet that rolls by itself waits for ever for a broken pod, even once its template is corrected.
pub async fn delete_broken_pods(cluster: &Cluster, key: &Key) -> Result<()> {
    let Some(workload) = Workload::look(cluster, key).await? else { return Ok(()) };
    let set = &workload.live;
    if !pod::is_observed(set) || set.as_workload().update_strategy() == Strategy::OnDelete {
        return Ok(());
    }
    let is_broken = |pod: &&Value| {
        let never_worked =
            revision(pod) != set.as_workload().current_revision() || pod.as_pod().phase() == PodPhase::Pending;
        !pod::is_ready(pod)
            && (never_worked || pod::trouble(pod).is_some())
            && pod::ordinal(pod) >= Some(first_updated(set))
    };
    for pod in workload.old.iter().filter(is_broken) {
        cluster.delete_as_seen(&Resource::POD.at(key.namespace(), pod.name()), pod).await?;
    }
    Ok(())
}
