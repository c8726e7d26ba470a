//! Fires lifecycle actions, and takes a member out of its StatefulSet once it has left.

use super::{Flow, Scratch, Wait, blame};
use crate::api::{self, Problem, StepState, Suspect, Time};
use crate::cluster::{Resource, pod};
use crate::component::{Event, Firing, Members, Pulse};
use crate::engine::Result;
use crate::engine::worker::Worker;
use crate::json::Json;
use crate::plan::Component;
use serde_json::json;

impl Worker {
    pub(super) async fn lifecycle(
        &mut self,
        component: &Component,
        event: &Event,
        members: Option<u32>,
        scratch: &mut Scratch,
    ) -> Result<Flow> {
        let (key, cluster) = (component.key(), self.scope.cluster.clone());
        let Some(mut pods) = Members::look(&cluster, key, &component.definition).await? else {
            return Ok(Flow::done("nothing runs: the StatefulSet is gone"));
        };
        self.watch(scratch, &Resource::POD, key.namespace(), &pod::selector(&pods.workload));
        let is_kept = *event == Event::PreTerminate
            && super::prune::reason_to_keep(&pods.workload, &self.scope.manager).is_some();
        let flow = match event {
            _ if is_kept || crate::directives::is_freed(&pods.workload) => {
                Flow::done("nothing runs: lockstep leaves the StatefulSet alone")
            }
            Event::PreTerminate if pods.running().next().is_none() => Flow::done("nothing runs: no pod is running"),
            Event::Leave(leaver) => self.leave(component, &mut pods, leaver, members.unwrap_or(0), scratch).await?,
            _ => self.fire(component, &mut pods, event).await?,
        };
        if let Flow::Done { .. } = flow {
            self.ledger.edit(key, |entry| entry.note_firing(event, members));
            self.ledger.save().await?;
        }
        Ok(flow)
    }

    async fn leave(
        &mut self,
        component: &Component,
        pods: &mut Members<'_>,
        leaver: &str,
        remaining: u32,
        scratch: &mut Scratch,
    ) -> Result<Flow> {
        let key = component.key();
        if scratch.finished.is_none() {
            let event = Event::Leave(leaver.into());
            let first = crate::component::first_ordinal(&pods.workload);
            let stays = crate::plan::wanted_members(&component.workload).unwrap_or(remaining).saturating_add(first);
            let is_leaving =
                self.ledger.head.firing.as_ref().is_some_and(|firing| firing.workload == *key && firing.event == event);
            let may_lead = |pod: &serde_json::Value| pod::ordinal(pod).is_some_and(|ordinal| ordinal < stays);
            if !is_leaving
                && pods.pod(leaver).is_some()
                && let Some(flow) = self.step_down(component, pods, leaver, &may_lead, scratch).await?
            {
                return Ok(flow);
            }
            match self.fire(component, pods, &event).await? {
                Flow::Done { detail, log, .. } => scratch.finished = Some((detail, log)),
                other => return Ok(other),
            }
        }
        if pod::replicas(&pods.workload) > remaining {
            // From here on it is no member, even if this process dies before the pod has gone.
            let patch =
                json!({"metadata": {"resourceVersion": pods.workload.version()}, "spec": {"replicas": remaining}});
            self.scope.cluster.merge(&Resource::STATEFUL_SET.of(key), &patch).await?;
            self.ledger.edit(key, |entry| entry.members = Some(remaining));
        }
        if self.scope.cluster.get_metadata(&Resource::POD.at(key.namespace(), leaver)).await?.is_some() {
            let detail = format!("waiting for {leaver} to go");
            let problems = vec![blame(&component.workload, &detail).suspecting(Suspect::Nothing)];
            let is_late = self.is_late(scratch.began);
            return Ok(if is_late {
                Flow::failed(problems)
            } else {
                Flow::Wait(Wait { on: problems, ..Wait::briefly(detail) })
            });
        }
        let (detail, log) = scratch.finished.take().unwrap_or_default();
        Ok(Flow::Done { state: StepState::Done, detail, log })
    }

    /// Goes on with the firing that is stored, or begins this one.
    pub(super) async fn fire(&mut self, component: &Component, pods: &mut Members<'_>, event: &Event) -> Result<Flow> {
        let key = component.key();
        if self.ledger.head.firing.as_ref().is_some_and(|firing| firing.workload != *key || firing.event != *event) {
            self.stop_firing().await?;
        }
        loop {
            let mut firing = self.ledger.head.firing.clone().unwrap_or_else(|| Firing::new(key.clone(), event.clone()));
            let pulse = firing.tick(pods, &mut self.runner, &self.clock).await;
            self.ledger.head.firing = Some(firing.clone()).filter(|_| !matches!(pulse, Ok(Pulse::Done)));
            self.ledger.save().await?;
            let (is_operating, log) = (firing.is_running(), firing.log);
            return Ok(match pulse? {
                Pulse::Changed => continue,
                Pulse::Done => {
                    let detail =
                        if firing.image.is_empty() { String::new() } else { format!("in image {}", firing.image) };
                    Flow::Done { state: StepState::Done, detail, log }
                }
                Pulse::Failed(cause) => {
                    Flow::Failed { problems: vec![self.blame_action(component, event, &cause)], log }
                }
                Pulse::Waiting { detail, stuck, look_again_in } => {
                    let on = vec![self.blame_action(component, event, &detail)];
                    let stuck = if stuck { on.clone() } else { Vec::new() };
                    Flow::Wait(Wait {
                        detail,
                        log,
                        on,
                        stuck,
                        gate: None,
                        is_operating,
                        look_again_in: Some(look_again_in),
                    })
                }
            });
        }
    }

    fn blame_action(&self, component: &Component, event: &Event, cause: &str) -> Problem {
        blame(
            &component.workload,
            if cause.starts_with(event.action()) { cause.into() } else { format!("{}: {cause}", event.action()) },
        )
        .suspecting(Suspect::Needs)
    }

    /// Ends a firing that no step wants any more.
    pub async fn stop_firing(&mut self) -> Result<()> {
        if let Some(firing) = &mut self.ledger.head.firing {
            firing.stop(&self.scope.cluster, &mut self.runner).await?;
        }
        self.ledger.head.firing = None;
        Ok(())
    }

    /// Puts a firing that is part of a larger step on record as a step of its own.
    pub(super) fn tell_firing(
        &mut self,
        component: &Component,
        event: &Event,
        began: Time,
        detail: String,
        log: Vec<String>,
    ) {
        let (title, state) = (event.title(component.key()), StepState::Done);
        let step = api::Step {
            pods: Vec::new(),
            title,
            state,
            detail,
            log,
            started_at: Some(began),
            finished_at: Some(Time::now()),
        };
        self.ledger.head.open.iter_mut().for_each(|open| open.story.add_step(step.clone(), &began.0.to_string()));
    }
}
