//! What a firing of a lifecycle action does next. Pure.

use crate::api::{LifecycleAction, TargetSelector};
use crate::model::{Json, PodPhase, Time, View, pod};
use crate::state::{Firing, Occasion, Stopwatch, Verdict};
use serde_json::Value;
use std::time::Duration;

/// How long an action waits for a pod or an image, and a switchover for the roles to change.
const PATIENCE_SECONDS: u64 = 120;

pub const SOON: Duration = Duration::from_millis(300);

#[derive(Debug, PartialEq)]
pub enum FiringAdvance {
    /// Store it before it goes on.
    Changed,
    Waiting {
        detail: String,
        stuck: bool,
        look_again_in: Duration,
    },
    Done,
    Failed(String),
}

#[derive(Debug, PartialEq)]
pub enum Move {
    Tell(FiringAdvance),
    /// Learn the roles, and start an attempt in the pod that [`aim`] gives.
    Start,
    /// Stop the command. Without a `failure` its outcome is unknown, and the attempt does not count.
    Stop {
        failure: Option<String>,
    },
}

/// A component's pods, just after a probe.
pub struct Pods<'a> {
    pub all: &'a [Value],
    pub primaries: Vec<&'a Value>,
    /// Why a ready one could not tell its role.
    pub doubt: Option<String>,
}

pub(super) fn is_running(pod: &Value) -> bool {
    pod::container_statuses(pod).any(|it| it.as_container().running().is_object())
        && pod.as_pod().phase() == PodPhase::Running
}

pub fn waiting(detail: String, stuck: bool, look_again_in: Duration) -> FiringAdvance {
    FiringAdvance::Waiting { detail, stuck, look_again_in }
}

fn is_through(firing: &Firing) -> bool {
    firing.pods.as_ref().is_some_and(Vec::is_empty)
}

pub fn next(firing: &mut Firing, action: &LifecycleAction, now: Time) -> Move {
    let (name, pod) = (firing.event.action(), firing.task.target_pod.clone());
    let pause = firing.since.left_of(action.retry_policy.retry_interval_seconds, now).filter(|_| firing.failures > 0);
    let left = action.timeout().map(|timeout| firing.since.left_of(timeout, now));
    match (firing.task.verdict.clone(), pause) {
        (_, Some(pause)) if !firing.is_running() => {
            Move::Tell(waiting(format!("waiting to try {name} again"), false, pause))
        }
        _ if is_through(firing) && !matches!(firing.event, Occasion::Switchover { .. }) => {
            Move::Tell(FiringAdvance::Done)
        }
        _ if !firing.is_running() => Move::Start,
        (None, _) if left == Some(None) => {
            let cause = format!("timed out after {} s in {pod}", action.timeout().unwrap_or(0));
            firing.log.push(cause.clone());
            Move::Stop { failure: Some(cause) }
        }
        (None, _) => Move::Tell(waiting(
            format!("{name} runs in {pod}"),
            false,
            left.flatten().unwrap_or(Duration::from_secs(60)),
        )),
        (Some(Verdict::Unknown(cause)), _) => {
            firing.log.push(format!("{cause}, so it runs again"));
            Move::Stop { failure: None }
        }
        (Some(Verdict::Failed(cause)), _) => {
            firing.log.push(cause.clone());
            firing.end_attempt(now);
            Move::Tell(note_stop(firing, action, Some(cause)))
        }
        (Some(Verdict::Succeeded), _) => {
            firing.log.push(format!("succeeded in {pod}"));
            firing.pods.iter_mut().for_each(|pods| pods.retain(|it| *it != pod));
            firing.failures = 0;
            firing.end_attempt(now);
            Move::Tell(FiringAdvance::Changed)
        }
    }
}

pub fn note_stop(firing: &mut Firing, action: &LifecycleAction, failure: Option<String>) -> FiringAdvance {
    firing.failures += u32::from(failure.is_some());
    firing.failure = failure.filter(|_| firing.failures > action.retry_policy.max_retries);
    FiringAdvance::Changed
}

pub fn give_up(firing: &mut Firing, cause: String) -> FiringAdvance {
    firing.failure = Some(cause);
    FiringAdvance::Changed
}

pub fn unless_overdue(
    advance: FiringAdvance,
    firing: &mut Firing,
    action: &LifecycleAction,
    stopwatch: &Stopwatch,
    now: Time,
) -> FiringAdvance {
    match advance {
        FiringAdvance::Waiting { detail, .. } if is_overdue(firing, action, stopwatch, now) => {
            give_up(firing, format!("gave up after {PATIENCE_SECONDS} s of {detail}"))
        }
        advance => advance,
    }
}

/// Whether it has waited too long to start an attempt. The pause before a retry does not count.
fn is_overdue(firing: &Firing, action: &LifecycleAction, stopwatch: &Stopwatch, now: Time) -> bool {
    let pause = if firing.failures > 0 { action.retry_policy.retry_interval_seconds } else { 0 };
    !firing.is_running() && stopwatch.is_over(firing.since, pause.saturating_add(PATIENCE_SECONDS), now)
}

/// The pod for the next attempt, or why there is to be none now.
pub fn aim<'a>(firing: &mut Firing, action: &LifecycleAction, pods: &Pods<'a>) -> Result<&'a Value, FiringAdvance> {
    let lacking = |what: String| waiting(format!("waiting for {what}"), false, Duration::from_secs(1));
    if let Occasion::Switchover { from, to } = &firing.event {
        // Also before each attempt: a run whose end nobody saw may have done it.
        if let Some(primary) = pods.primaries.first().filter(|_| pods.primaries.iter().all(|pod| pod.name() != from)) {
            firing.log.push(format!("the primary is {}", primary.name()));
            return Err(FiringAdvance::Done);
        }
        if is_through(firing) {
            return Err(waiting(format!("waiting for {to} to be the primary"), false, SOON));
        }
    }
    if firing.pods.is_none() {
        firing.pods = Some(choose(action, &firing.event, pods).map_err(lacking)?);
    }
    let target = firing.pods.iter().flatten().next().map_or("", String::as_str);
    pods.all.iter().find(|pod| pod.name() == target).ok_or_else(|| lacking(format!("pod {target}")))
}

/// The pods to run in, or what is lacking.
fn choose(action: &LifecycleAction, event: &Occasion, pods: &Pods) -> Result<Vec<String>, String> {
    let mut running: Vec<&Value> = pods.all.iter().filter(|pod| is_running(pod)).collect();
    let key = &action.matching_key;
    let (count, lack) = match action.target_pod_selector {
        // One whose container is down may start again with the old files.
        None if matches!(event, Occasion::Reconfigure(_)) => {
            running = pods.all.iter().filter(|pod| pod.as_pod().phase() == PodPhase::Running).collect();
            running.sort_by_key(|pod| pods.primaries.contains(pod));
            (usize::MAX, "a running pod".into())
        }
        None => {
            running.sort_by_key(|pod| {
                (Some(pod.name()) != event.pod(), !pods.primaries.contains(pod), !pod::is_ready(pod))
            });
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
                format!(
                    "a pod with the role {key}{}",
                    pods.doubt.as_ref().map(|why| format!(" ({why})")).unwrap_or_default()
                ),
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

    #[test]
    fn an_unknown_outcome_is_repeated_and_a_failure_only_as_often_as_the_policy_says() {
        let action = serde_json::from_value(serde_json::json!({"retryPolicy": {"maxRetries": 1}})).unwrap();
        let key = crate::model::Key::new("apps", "StatefulSet", "a", "db");
        let mut firing = Firing::new(key, Occasion::PostProvision, Time::default());
        let mut end = |verdict| {
            firing.task.armed = Some(crate::state::Armed::Shell { container: "a".into(), pid: 1 });
            firing.task.verdict = Some(verdict);
            (next(&mut firing, &action, Time::default()), firing.failure.clone())
        };
        assert_eq!(end(Verdict::Unknown("lost".into())), (Move::Stop { failure: None }, None));
        assert_eq!(end(Verdict::Failed("one".into())).1, None);
        assert_eq!(end(Verdict::Failed("two".into())).1, Some("two".into()));
    }

    #[test]
    fn a_switchover_that_has_happened_unseen_is_not_run_again() {
        let all = ["db-0", "db-1"].map(|name| serde_json::json!({"metadata": {"name": name}}));
        let (key, event) = (
            crate::model::Key::new("apps", "StatefulSet", "a", "db"),
            Occasion::Switchover { from: "db-0".into(), to: "db-1".into() },
        );
        let mut firing = Firing { pods: Some(vec!["db-0".into()]), ..Firing::new(key, event, Time::default()) };
        let mut aim_with = |primary| {
            aim(&mut firing, &Default::default(), &Pods { all: &all, primaries: vec![&all[primary]], doubt: None })
        };
        assert_eq!([0, 1].map(&mut aim_with), [Ok(&all[0]), Err(FiringAdvance::Done)]);
    }
}
