//! Reads how healthy an applied object is.

use crate::api::WorkloadType;
use crate::destination::{Cluster, Destination, Error, Resource, Result};
use crate::model::{Json, Key, Object, PodPhase, Strategy, View, directives, pod, text};
use crate::plan::health::{self, Health};
use crate::plan::manifest::TIME_TO_LIVE;
use crate::state::Task;
use crate::steps::action;
use crate::steps::rollout::delete_broken_pods;
use serde_json::{Value, json};
use std::collections::BTreeSet;

/// While `is_early`, a new custom resource is given time for its first status.
pub async fn health_of(destination: &Destination, object: &Object, is_early: bool) -> Result<Health> {
    let place = destination.own.place_of(&object.key, object.api_version()).await?;
    let live = match &place {
        Some(place) => destination.cluster.get(place).await?,
        None => None,
    };
    let Some(live) = live else {
        return Ok(Health::Failed("it was deleted before it was seen to be healthy".into()));
    };
    let awaits_status = is_early && place.is_some_and(|it| it.resource.has_status);
    let health = health_of_live(destination, object, &live, awaits_status).await?;
    let is_stated = || health::stated(&destination.config.spec.health_checks, object, &live).is_some();
    if health != Health::Healthy && object.key.is("apps", "StatefulSet") && !is_stated() {
        delete_broken_pods(&destination.cluster, &object.key).await?;
    }
    Ok(health)
}

/// It changes nothing.
pub async fn health_of_live(
    destination: &Destination,
    object: &Object,
    live: &Value,
    awaits_status: bool,
) -> Result<Health> {
    if directives::is_freed(live) {
        return Ok(Health::Healthy);
    }
    if let Some(stated) = health::stated(&destination.config.spec.health_checks, object, live) {
        return Ok(stated);
    }
    if awaits_status && health::lacks_first_status(&object.key, live) {
        return Ok(Health::unobserved());
    }
    let health = destination.cluster.health(&object.key, live).await?;
    let is_unfinished = match object.key.kind() {
        // A queueing controller may have suspended it.
        "Job" => live.as_job().is_suspended() && (object.body.at("spec.suspend") != true || !object.hook.is_empty()),
        _ => !object.hook.is_empty() && live.as_pod().phase() != PodPhase::Succeeded,
    };
    Ok(match health {
        Health::Healthy if object.runs_once() && is_unfinished => Health::Progressing("not finished yet".into()),
        Health::Progressing(_) | Health::Stuck(..) if object.key.is("apps", "DaemonSet") => {
            if is_up_on_ready_nodes(destination, &object.key, live).await? { Health::Healthy } else { health }
        }
        health => health,
    })
}

/// A DaemonSet counts the nodes that are down too, and no commit can bring those back.
async fn is_up_on_ready_nodes(destination: &Destination, key: &Key, live: &Value) -> Result<bool> {
    if !pod::is_observed(live) {
        return Ok(false);
    }
    let pods = destination.cluster.list(&Resource::POD, key.namespace(), &pod::selector(live)).await?;
    let mut down = BTreeSet::new();
    for pod in pods.iter().filter(|pod| pod::is_owned_by(pod, live) && !pod::is_ready(pod)) {
        let node = match destination.own.get(&Resource::NODE.at("", pod::node_of(pod))).await {
            Err(Error::Refused(_)) => None,
            node => node?,
        };
        down.extend(node.filter(|node| node.condition("Ready", "True").is_none()).map(|node| node.name().to_string()));
    }
    if down.is_empty() {
        return Ok(false);
    }
    let is_on_delete = live.as_workload().update_strategy() == Strategy::OnDelete;
    let current = if is_on_delete { pods } else { destination.cluster.current_pods(key, live).await? };
    let seconds = live.as_workload().min_ready_seconds().unwrap_or(0).unsigned_abs();
    let available = current.iter().filter(|pod| pod::is_available(pod, seconds, destination.now())).count();
    Ok(available > 0 && Some((available + down.len()) as i64) >= live.as_workload().desired_on_nodes())
}

/// The last lines that a Job or a Pod wrote, each after its name.
pub async fn output_of(cluster: &Cluster, key: &Key, live: Value) -> Result<Vec<String>> {
    let kind = match (key.group(), key.kind()) {
        ("batch", "Job") => WorkloadType::Job,
        ("", "Pod") => WorkloadType::Pod,
        _ => return Ok(Vec::new()),
    };
    let pods = action::pods_of(cluster, key.namespace(), kind, &live).await?;
    let Some(last) = pods.last() else { return Ok(Vec::new()) };
    let mut task = Task::default();
    action::collect(cluster, key.namespace(), &mut task, last).await?;
    Ok(text::tail(&task.output, 2048).lines().map(|line| format!("{} | {line}", key.name())).collect())
}

/// Lets Kubernetes clean a Job up as it was asked to. Call it only once the Job's outcome is stored.
pub async fn restore_time_to_live(destination: &Destination, job: &Key) -> Result<Option<Value>> {
    let place = Resource::JOB.of(job);
    let live = destination.cluster.get_metadata(&place).await?.unwrap_or_default();
    let Some(seconds) = live.annotation(TIME_TO_LIVE).and_then(|it| it.parse::<i64>().ok()) else {
        return Ok(None);
    };
    let patch = json!({"metadata": {"uid": live.uid()}, "spec": {"ttlSecondsAfterFinished": seconds}});
    match destination.cluster.merge(&place, &patch).await {
        Err(Error::Refused(_)) => Ok(None),
        patched => patched.map(Some),
    }
}
