//! One firing of a lifecycle action. Actions must bear repeating, so one whose outcome a crash hid is run again.

use super::{Event, Members, action_image};
use crate::action::{Runner, Task, Verdict, Work};
use crate::api::{LifecycleAction, TargetSelector, Time};
use crate::clock::Clock;
use crate::cluster::{Error, Result, pod};
use crate::json::Json;
use crate::object::Key;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::time::Duration;

/// How long an action waits for a pod or an image, and a switchover for the roles to change.
const PATIENCE_SECONDS: u64 = 120;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Firing {
    pub workload: Key,
    pub event: Event,
    pub began: Time,
    /// The pods that it has yet to run in. `None` until they are chosen.
    pods: Option<Vec<String>>,
    task: Task,
    /// When the attempt, or the wait before or after it, began.
    since: Time,
    failures: u32,
    pub image: String,
    pub log: Vec<String>,
    pub failure: Option<String>,
}

pub enum Pulse {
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

fn waiting(detail: String, look_again_in: Duration) -> Pulse {
    Pulse::Waiting { stuck: detail.ends_with("cannot be pulled"), detail, look_again_in }
}

impl Firing {
    pub fn new(workload: Key, event: Event) -> Self {
        let (now, task) = (Time::now(), Task::default());
        Self {
            workload,
            event,
            began: now,
            pods: None,
            task,
            since: now,
            failures: 0,
            image: String::new(),
            log: Vec::new(),
            failure: None,
        }
    }

    pub fn is_running(&self) -> bool {
        self.task.armed.is_some()
    }

    /// Stops the command, if one may be running.
    pub async fn stop(&mut self, cluster: &crate::cluster::Cluster, runner: &mut Runner) -> Result<()> {
        runner.stop(cluster, self.workload.namespace(), &mut self.task).await?;
        self.end_attempt();
        Ok(())
    }

    fn end_attempt(&mut self) {
        self.log.extend(std::mem::take(&mut self.task).output.lines().map(|line| format!("  | {line}")));
        self.log.drain(..self.log.len().saturating_sub(200));
        self.since = Time::now();
    }

    pub async fn tick(&mut self, members: &mut Members<'_>, runner: &mut Runner, clock: &Clock) -> Result<Pulse> {
        if let Some(failure) = self.failure.clone() {
            return self.stop(members.cluster, runner).await.map(|()| Pulse::Failed(failure));
        }
        let (name, definition) = (self.event.action(), members.definition);
        let Some(action) = definition.lifecycle_actions.get(name) else {
            return self.stop(members.cluster, runner).await.map(|()| Pulse::Done);
        };
        let pulse = if self.is_running() {
            self.follow(action, members, runner).await
        } else {
            self.start(action, members, runner).await
        };
        match pulse {
            Err(error @ Error::Refused(_)) if !error.is_conflict() && !self.is_running() => {
                self.failure = Some(error.to_string())
            }
            Ok(Pulse::Waiting { detail, .. }) if self.is_overdue(action, clock) => {
                self.failure = Some(format!("gave up after {PATIENCE_SECONDS} s of {detail}"));
            }
            other => return other,
        }
        Ok(Pulse::Changed)
    }

    /// Whether it has waited too long to start an attempt. The pause before a retry does not count.
    fn is_overdue(&self, action: &LifecycleAction, clock: &Clock) -> bool {
        let pause = if self.failures > 0 { action.retry_policy.retry_interval_seconds } else { 0 };
        !self.is_running() && clock.is_over(self.since, pause.saturating_add(PATIENCE_SECONDS))
    }

    async fn start(
        &mut self,
        action: &LifecycleAction,
        members: &mut Members<'_>,
        runner: &mut Runner,
    ) -> Result<Pulse> {
        let (name, soon) = (self.event.action(), Duration::from_millis(300));
        if let Some(left) =
            self.since.left_of(action.retry_policy.retry_interval_seconds, Time::now()).filter(|_| self.failures > 0)
        {
            return Ok(waiting(format!("waiting to try {name} again"), left));
        }
        let is_through = self.pods.as_ref().is_some_and(Vec::is_empty);
        if is_through && !matches!(self.event, Event::Switchover { .. }) {
            return Ok(Pulse::Done);
        }
        let doubt = members.probe_afresh().await?;
        if let Event::Switchover { from, to } = &self.event {
            // Also before each attempt: a run whose end nobody saw may have done it.
            match members.primary().map(Json::name) {
                Some(primary) if primary != from && members.pod(from).is_none_or(|old| !members.is_primary(old)) => {
                    self.log.push(format!("the primary is {primary}"));
                    return Ok(Pulse::Done);
                }
                _ if is_through => return Ok(waiting(format!("waiting for {to} to be the primary"), soon)),
                _ => {}
            }
        }
        if self.pods.is_none() {
            match choose(action, &self.event, members, doubt) {
                Ok(pods) => self.pods = Some(pods),
                Err(lack) => return Ok(waiting(format!("waiting for {lack}"), Duration::from_secs(1))),
            }
        }
        let target = self.pods.iter().flatten().next().cloned().unwrap_or_default();
        let Some(pod) = members.pod(&target) else {
            return Ok(waiting(format!("waiting for pod {target}"), Duration::from_secs(1)));
        };
        let exec = match members.command(name, action, Some(&self.event), pod).await? {
            Ok(exec) => exec,
            Err(wait) => return Ok(waiting(wait, soon)),
        };
        let own = pod::container(pod, &exec.container).map(|container| container.text("image").to_string());
        self.image = own.unwrap_or_else(|| action_image(pod, name, action));
        self.task = Task { name: format!("{name}-{:08x}", fastrand::u32(..)), target_pod: target, ..Task::default() };
        runner.step(members.cluster, self.workload.namespace(), &mut self.task, Some(Work::Exec(exec)), 0).await?;
        self.since = Time::now();
        Ok(Pulse::Changed)
    }

    async fn follow(&mut self, action: &LifecycleAction, members: &Members<'_>, runner: &mut Runner) -> Result<Pulse> {
        let (name, pod) = (self.event.action(), self.task.target_pod.clone());
        if self.task.verdict.is_none() {
            runner.step(members.cluster, self.workload.namespace(), &mut self.task, None, 0).await?;
        }
        let left = action.timeout().map(|timeout| self.since.left_of(timeout, Time::now()));
        let cause = match (self.task.verdict.clone(), left) {
            (None, Some(None)) => format!("timed out after {} s in {pod}", action.timeout().unwrap_or(0)),
            (None, left) => {
                return Ok(waiting(format!("{name} runs in {pod}"), left.flatten().unwrap_or(Duration::from_secs(60))));
            }
            (Some(Verdict::Failed(cause)), _) => cause,
            (Some(Verdict::Succeeded), _) => {
                self.log.push(format!("succeeded in {pod}"));
                self.pods.iter_mut().for_each(|pods| pods.retain(|it| *it != pod));
                self.failures = 0;
                self.end_attempt();
                return Ok(Pulse::Changed);
            }
            (Some(Verdict::Unknown(cause)), _) => {
                self.log.push(format!("{cause}, so it runs again"));
                return self.stop(members.cluster, runner).await.map(|()| Pulse::Changed);
            }
        };
        self.log.push(cause.clone());
        if self.task.verdict.is_none() {
            self.stop(members.cluster, runner).await?
        } else {
            self.end_attempt()
        }
        self.failures += 1;
        self.failure = (self.failures > action.retry_policy.max_retries).then_some(cause);
        Ok(Pulse::Changed)
    }
}

/// The pods to run in, or what is lacking.
fn choose(
    action: &LifecycleAction,
    event: &Event,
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
        let ago = |seconds| Time(Time::now().0 - Duration::from_secs(seconds));
        let is_overdue = |(failures, seconds)| {
            let fresh = Firing::new(Key::new("apps", "StatefulSet", "ns", "db"), Event::PostProvision);
            Firing { failures, since: ago(seconds), ..fresh }.is_overdue(&action, &Clock::starting_at(ago(9999)))
        };
        assert_eq!([(0, 0), (0, 130), (1, 130), (1, 730)].map(is_overdue), [false, true, false, true]);
    }
}
