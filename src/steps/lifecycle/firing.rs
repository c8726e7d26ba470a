//! One firing of a lifecycle action. Actions must bear repeating, so one whose outcome a crash hid is run again.

use super::members::Members;
use crate::api::{LifecycleAction, TargetSelector};
use crate::destination::{Error, Result};
use crate::model::{Json, Time, pod};
use crate::plan::action_image;
use crate::state::{Firing, Occasion, Stopwatch, Task, Verdict};
use crate::steps::action::{Runner, Work};
use serde_json::Value;
use std::time::Duration;

/// How long an action waits for a pod or an image, and a switchover for the roles to change.
const PATIENCE_SECONDS: u64 = 120;

pub enum FiringAdvance {
    /// Store it before the next tick.
    Changed,
    Waiting {
        detail: String,
        stuck: bool,
        look_again_in: Duration,
    },
    Done,
    Failed(String),
}

fn waiting(detail: String, look_again_in: Duration) -> FiringAdvance {
    FiringAdvance::Waiting { stuck: detail.ends_with("cannot be pulled"), detail, look_again_in }
}

/// Stops the command, if one may be running.
pub async fn stop_command(
    firing: &mut Firing,
    cluster: &crate::destination::Cluster,
    runner: &mut Runner,
) -> Result<()> {
    runner.stop(cluster, firing.workload.namespace(), &mut firing.task).await?;
    firing.end_attempt(cluster.now());
    Ok(())
}

pub async fn advance_firing(
    firing: &mut Firing,
    members: &mut Members<'_>,
    runner: &mut Runner,
    stopwatch: &Stopwatch,
) -> Result<FiringAdvance> {
    if let Some(failure) = firing.failure.clone() {
        return stop_command(firing, members.cluster, runner).await.map(|()| FiringAdvance::Failed(failure));
    }
    let (name, definition) = (firing.event.action(), members.definition);
    let Some(action) = definition.lifecycle_actions.get(name) else {
        return stop_command(firing, members.cluster, runner).await.map(|()| FiringAdvance::Done);
    };
    let advance = if firing.is_running() {
        follow(firing, action, members, runner).await
    } else {
        start(firing, action, members, runner).await
    };
    match advance {
        Err(error @ Error::Refused(_)) if !error.is_conflict() && !firing.is_running() => {
            firing.failure = Some(error.to_string())
        }
        Ok(FiringAdvance::Waiting { detail, .. }) if is_overdue(firing, action, stopwatch, members.cluster.now()) => {
            firing.failure = Some(format!("gave up after {PATIENCE_SECONDS} s of {detail}"));
        }
        other => return other,
    }
    Ok(FiringAdvance::Changed)
}

/// Whether it has waited too long to start an attempt. The pause before a retry does not count.
fn is_overdue(firing: &Firing, action: &LifecycleAction, stopwatch: &Stopwatch, now: Time) -> bool {
    let pause = if firing.failures > 0 { action.retry_policy.retry_interval_seconds } else { 0 };
    !firing.is_running() && stopwatch.is_over(firing.since, pause.saturating_add(PATIENCE_SECONDS), now)
}

async fn start(
    firing: &mut Firing,
    action: &LifecycleAction,
    members: &mut Members<'_>,
    runner: &mut Runner,
) -> Result<FiringAdvance> {
    let (name, soon) = (firing.event.action(), Duration::from_millis(300));
    if let Some(left) = firing
        .since
        .left_of(action.retry_policy.retry_interval_seconds, members.cluster.now())
        .filter(|_| firing.failures > 0)
    {
        return Ok(waiting(format!("waiting to try {name} again"), left));
    }
    let is_through = firing.pods.as_ref().is_some_and(Vec::is_empty);
    if is_through && !matches!(firing.event, Occasion::Switchover { .. }) {
        return Ok(FiringAdvance::Done);
    }
    let doubt = members.probe_afresh().await?;
    if let Occasion::Switchover { from, to } = &firing.event {
        // Also before each attempt: a run whose end nobody saw may have done it.
        match members.primary().map(Json::name) {
            Some(primary) if primary != from && members.pod(from).is_none_or(|old| !members.is_primary(old)) => {
                firing.log.push(format!("the primary is {primary}"));
                return Ok(FiringAdvance::Done);
            }
            _ if is_through => return Ok(waiting(format!("waiting for {to} to be the primary"), soon)),
            _ => {}
        }
    }
    if firing.pods.is_none() {
        match choose(action, &firing.event, members, doubt) {
            Ok(pods) => firing.pods = Some(pods),
            Err(lack) => return Ok(waiting(format!("waiting for {lack}"), Duration::from_secs(1))),
        }
    }
    let target = firing.pods.iter().flatten().next().cloned().unwrap_or_default();
    let Some(pod) = members.pod(&target) else {
        return Ok(waiting(format!("waiting for pod {target}"), Duration::from_secs(1)));
    };
    let exec = match members.command(name, action, Some(&firing.event), pod).await? {
        Ok(exec) => exec,
        Err(wait) => return Ok(waiting(wait, soon)),
    };
    let own = pod::container(pod, &exec.container).map(|container| container.text("image").to_string());
    firing.image = own.unwrap_or_else(|| action_image(pod, name, action));
    firing.task = Task {
        name: format!("{name}-{:08x}", members.cluster.ambient.random() >> 32),
        target_pod: target,
        ..Task::default()
    };
    runner.step(members.cluster, firing.workload.namespace(), &mut firing.task, Some(Work::Exec(exec)), 0).await?;
    firing.since = members.cluster.now();
    Ok(FiringAdvance::Changed)
}

async fn follow(
    firing: &mut Firing,
    action: &LifecycleAction,
    members: &Members<'_>,
    runner: &mut Runner,
) -> Result<FiringAdvance> {
    let (name, pod) = (firing.event.action(), firing.task.target_pod.clone());
    if firing.task.verdict.is_none() {
        runner.step(members.cluster, firing.workload.namespace(), &mut firing.task, None, 0).await?;
    }
    let left = action.timeout().map(|timeout| firing.since.left_of(timeout, members.cluster.now()));
    let cause = match (firing.task.verdict.clone(), left) {
        (None, Some(None)) => format!("timed out after {} s in {pod}", action.timeout().unwrap_or(0)),
        (None, left) => {
            return Ok(waiting(format!("{name} runs in {pod}"), left.flatten().unwrap_or(Duration::from_secs(60))));
        }
        (Some(Verdict::Failed(cause)), _) => cause,
        (Some(Verdict::Succeeded), _) => {
            firing.log.push(format!("succeeded in {pod}"));
            firing.pods.iter_mut().for_each(|pods| pods.retain(|it| *it != pod));
            firing.failures = 0;
            firing.end_attempt(members.cluster.now());
            return Ok(FiringAdvance::Changed);
        }
        (Some(Verdict::Unknown(cause)), _) => {
            firing.log.push(format!("{cause}, so it runs again"));
            return stop_command(firing, members.cluster, runner).await.map(|()| FiringAdvance::Changed);
        }
    };
    firing.log.push(cause.clone());
    if firing.task.verdict.is_none() {
        stop_command(firing, members.cluster, runner).await?
    } else {
        firing.end_attempt(members.cluster.now())
    }
    firing.failures += 1;
    firing.failure = (firing.failures > action.retry_policy.max_retries).then_some(cause);
    Ok(FiringAdvance::Changed)
}

/// The pods to run in, or what is lacking.
fn choose(
    action: &LifecycleAction,
    event: &Occasion,
    members: &Members,
    doubt: Option<String>,
) -> std::result::Result<Vec<String>, String> {
    let mut running: Vec<&Value> = members.running().collect();
    let key = &action.matching_key;
    let (count, lack) = match action.target_pod_selector {
        None => {
            running.sort_by_key(|pod| (Some(pod.name()) != event.pod(), !members.is_primary(pod), !pod::is_ready(pod)));
            (1, "a running pod".into())
        }
        Some(TargetSelector::Any) => {
            running.sort_by_key(|pod| !pod::is_ready(pod));
            (1, "a running pod".into())
        }
        Some(TargetSelector::All) => (usize::MAX, "a running pod".into()),
        Some(TargetSelector::Role) => {
            running.retain(|pod| pod::role(pod) == key);
            (
                usize::MAX,
                format!("a pod with the role {key}{}", doubt.map(|why| format!(" ({why})")).unwrap_or_default()),
            )
        }
        Some(TargetSelector::Ordinal) => {
            running.retain(|pod| pod::ordinal(pod) == key.parse().ok());
            (1, format!("the pod with the ordinal {key}"))
        }
    };
    if running.is_empty() { Err(lack) } else { Ok(running.iter().take(count).map(|pod| pod.name().into()).collect()) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_retry_waits_no_longer_for_its_pod_than_a_first_attempt() {
        let action =
            serde_json::from_value(json!({"retryPolicy": {"maxRetries": 3, "retryIntervalSeconds": 600}})).unwrap();
        let ago = |seconds| Time(Time::default().0 - Duration::from_secs(seconds));
        let overdue = |(failures, seconds)| {
            let fresh =
                Firing::new(crate::model::Key::new("apps", "StatefulSet", "ns", "db"), Occasion::PostProvision, ago(0));
            is_overdue(
                &Firing { failures, since: ago(seconds), ..fresh },
                &action,
                &Stopwatch::starting_at(ago(9999)),
                ago(0),
            )
        };
        assert_eq!([(0, 0), (0, 130), (1, 130), (1, 730)].map(overdue), [false, true, false, true]);
    }
}
