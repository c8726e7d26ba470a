//! Decisions that rest on roles: which pods of a component go next, and when the primary steps down.

use super::{Flow, Scratch, Wait, blame};
use crate::api::{self, OpsDefinitionSpec, OpsRequestSpec, Suspect, Time};
use crate::cluster::{Error, Resource, pod};
use crate::component::{DEFINITION, Event, Members, SWITCHOVER};
use crate::engine::Result;
use crate::engine::worker::Worker;
use crate::json::Json;
use crate::object::{Key, Object, Origin};
use crate::ops::{self, Run};
use crate::plan::Component;
use crate::rollout::{Census, Workload};
use serde_json::Value;
use std::sync::Arc;

/// How long roles may stay unknown, as they are for a moment when a pod has just started, before that is a failure.
const DOUBT_SECONDS: u64 = 10;

impl Worker {
    /// The component that a StatefulSet is, as the open commit has it or else as the cluster does.
    pub async fn component(&self, key: &Key, live: &Value) -> Result<Option<Component>> {
        let wanted = self.active.as_ref().map(|active| &active.desired.objects);
        if let Some((workload, objects)) = wanted.and_then(|objects| Some((objects.get(key)?, objects))) {
            return Ok(Component::of(workload, objects));
        }
        let Some(name) = live.annotation(DEFINITION).filter(|_| key.kind() == "StatefulSet") else { return Ok(None) };
        let definition = self.scope.cluster.get(&Resource::COMPONENT_DEFINITION.at(key.namespace(), name)).await?;
        let definition = definition.and_then(|mut it| serde_json::from_value(it["spec"].take()).ok());
        let workload =
            Arc::new(Object::new(live.clone(), key.namespace(), Origin { file: "".into(), line: 0, blob: None }));
        Ok(definition.map(|definition| Component { workload, definition: Arc::new(definition) }))
    }

    /// Brings a component's role labels up to date, as far as its pods can tell.
    pub async fn label_roles(&self, component: &Component) -> Result<()> {
        if let Some(mut pods) = Members::look(&self.scope.cluster, component.key(), &component.definition).await? {
            pods.relabel().await?;
        }
        Ok(())
    }

    /// Before an operation picks pods by role.
    pub(super) async fn label_roles_for(
        &self,
        key: &Key,
        request: &OpsRequestSpec,
        definition: &OpsDefinitionSpec,
        run: &Run,
    ) -> Result<()> {
        let picks_by_role = |name: &str| {
            let action = definition.actions.iter().find(|action| action.name == name);
            action
                .and_then(|it| definition.extractor(it.extractor_name()?))
                .is_some_and(|it| !it.pod_selector.role.is_empty())
        };
        for (name, _) in run.about_to_start().filter(|(_, action)| picks_by_role(action)) {
            if let Ok((_, Some(component))) = self.find_component(key, request, name).await?
                && let Some(mut pods) =
                    Members::look(&self.scope.cluster, component.key(), &component.definition).await?
            {
                pods.probe_afresh().await?;
            }
        }
        Ok(())
    }

    async fn find_component(
        &self,
        key: &Key,
        request: &OpsRequestSpec,
        name: &str,
    ) -> Result<std::result::Result<(Key, Option<Component>), String>> {
        let found = match ops::Component::find(&self.scope.cluster, key.namespace(), &request.cluster_name, name).await
        {
            Err(error @ Error::Refused(_)) => return Ok(Err(error.to_string())),
            found => found?,
        };
        let (workload, mut live) = (key.sibling("apps", &found.place.resource.kind, &found.place.name), found.workload);
        live.set("apiVersion", "apps/v1");
        live.set("kind", workload.kind());
        Ok(Ok((workload.clone(), self.component(&workload, &live).await?)))
    }

    /// Probes afresh. Returns the wait or the failure, if the roles cannot be known.
    async fn learn_roles(
        &self,
        component: &Component,
        pods: &mut Members<'_>,
        scratch: &mut Scratch,
    ) -> Result<Option<Flow>> {
        let doubt = pods.probe_afresh().await?;
        let is_leaderless = pods.has_roles()
            && pods.primary().is_none()
            && pods.pods.iter().all(pod::is_ready)
            && component.has(SWITCHOVER);
        let Some(doubt) = doubt.or(is_leaderless.then(|| "no pod says that it is the primary".into())) else {
            scratch.first_refusal = None;
            return Ok(None);
        };
        let problems =
            vec![blame(&component.workload, format!("the roles cannot be probed: {doubt}")).suspecting(Suspect::Needs)];
        // A container for the probe's image may take a while to start.
        let patience = if doubt.contains("waiting for image") && !doubt.ends_with("pulled") {
            self.scope.health_timeout()
        } else {
            DOUBT_SECONDS
        };
        Ok(Some(match self.clock.is_over(*scratch.first_refusal.get_or_insert(Time::now()), patience) {
            false => Flow::Wait(Wait { on: problems, ..Wait::briefly(doubt) }),
            true => Flow::failed(problems),
        }))
    }

    /// Goes on with the workload's switchover, if one is stored. `None` once there is none.
    async fn finish_switchover(
        &mut self,
        component: &Component,
        pods: &mut Members<'_>,
        new: Option<Event>,
    ) -> Result<Option<Flow>> {
        let stored = self
            .ledger
            .head
            .firing
            .as_ref()
            .filter(|it| it.workload == *component.key() && it.event.action() == SWITCHOVER);
        let Some((event, began)) =
            stored.map(|it| (it.event.clone(), it.began)).or(new.map(|event| (event, Time::now())))
        else {
            return Ok(None);
        };
        Ok(match self.fire(component, pods, &event).await? {
            Flow::Done { detail, log, .. } => {
                self.tell_firing(component, &event, began, detail, log);
                None
            }
            flow => Some(flow),
        })
    }

    /// Has `leader` hand over to a ready follower that `may_lead`, if it is the primary. `None` once it is not.
    pub(super) async fn step_down(
        &mut self,
        component: &Component,
        pods: &mut Members<'_>,
        leader: &str,
        may_lead: &(dyn Fn(&Value) -> bool + Sync),
        scratch: &mut Scratch,
    ) -> Result<Option<Flow>> {
        if let Some(flow) = self.finish_switchover(component, pods, None).await? {
            return Ok(Some(flow));
        }
        if let Some(flow) = self.learn_roles(component, pods, scratch).await? {
            return Ok(Some(flow));
        }
        self.hand_over(component, pods, leader, may_lead, scratch).await
    }

    async fn hand_over(
        &mut self,
        component: &Component,
        pods: &mut Members<'_>,
        leader: &str,
        may_lead: &(dyn Fn(&Value) -> bool + Sync),
        scratch: &Scratch,
    ) -> Result<Option<Flow>> {
        if !component.has(SWITCHOVER)
            || !pods.pod(leader).is_some_and(|pod| pods.is_primary(pod))
            || pod::replicas(&pods.workload) < 2
        {
            return Ok(None);
        }
        let is_follower = |pod: &&Value| pod::is_ready(pod) && !pod::role(pod).is_empty() && !pods.is_primary(pod);
        // The lowest ordinal is the last that a scale-in would take.
        let Some(heir) = pods.pods.iter().filter(is_follower).find(|pod| may_lead(pod)) else {
            let problems = vec![
                blame(&component.workload, format!("no ready follower can take over from {leader}"))
                    .suspecting(Suspect::Nothing),
            ];
            let is_late = self.is_late(scratch.began);
            return Ok(Some(if is_late {
                Flow::failed(problems)
            } else {
                Flow::Wait(Wait { on: problems.clone(), ..Wait::briefly(&problems[0].message) })
            }));
        };
        let event = Event::Switchover { from: leader.into(), to: heir.name().into() };
        self.finish_switchover(component, pods, Some(event)).await
    }

    /// Before a component's ready pods are replaced: learns their roles, and has the primary step down if it is next.
    pub(super) async fn order_by_role(
        &mut self,
        workload: &mut Workload<'_>,
        census: &Census,
        target: u32,
        rests: bool,
        scratch: &mut Scratch,
    ) -> Result<Option<Flow>> {
        let Some(component) = self.component(workload.key, &workload.live).await? else { return Ok(None) };
        let (cluster, key) = (self.scope.cluster.clone(), workload.key);
        let is_switching = self.ledger.head.firing.as_ref().is_some_and(|firing| firing.workload == *key);
        if !is_switching && !workload.due(census, target).iter().any(|pod| pod::is_ready(pod)) {
            return Ok(None);
        }
        let Some(mut pods) = Members::look(&cluster, key, &component.definition).await?.filter(Members::has_roles)
        else {
            return Ok(None);
        };
        // With no pod named, this only finishes a switchover and learns the roles.
        if let Some(flow) = self.step_down(&component, &mut pods, "", &|_| false, scratch).await? {
            return Ok(Some(flow));
        }
        let primaries = |pods: &Members| {
            pods.pods.iter().filter(|pod| pods.is_primary(pod)).map(|pod| pod.name().to_string()).collect()
        };
        workload.primaries = primaries(&pods);
        // While a rollout rests, only its highest ordinals are sure to stay new. So the primary moves below them.
        let lowest_due = workload.due(census, target).into_iter().filter_map(pod::ordinal).min();
        let is_passed = |pod: &&Value| {
            rests
                && workload.primaries.iter().any(|it| it == pod.name())
                && pod::ordinal(pod) > lowest_due.or(Some(u32::MAX))
        };
        if let Some(passed) = workload.old.iter().find(is_passed) {
            let is_below = |pod: &Value| {
                pod::ordinal(pod) < pod::ordinal(passed) && workload.old.iter().any(|it| it.uid() == pod.uid())
            };
            if workload.old.iter().any(|pod| is_below(pod) && pod::is_ready(pod))
                && let Some(flow) = self.hand_over(&component, &mut pods, passed.name(), &is_below, scratch).await?
            {
                return Ok(Some(flow));
            }
            workload.primaries = primaries(&pods);
        }
        let due = workload
            .due(census, target)
            .into_iter()
            .map(|pod| pod.name().to_string())
            .find(|name| workload.primaries.contains(name));
        let joined = self
            .ledger
            .inventory()
            .get(key)
            .and_then(|entry| entry.members)
            .map(|it| it + crate::component::first_ordinal(&workload.live));
        let may_lead = |pod: &Value| {
            workload.updated.iter().any(|it| it.uid() == pod.uid())
                && joined.is_none_or(|end| end < 2 || pod::ordinal(pod) < Some(end))
        };
        let flow = self.hand_over(&component, &mut pods, &due.unwrap_or_default(), &may_lead, scratch).await?;
        workload.primaries = primaries(&pods);
        Ok(flow)
    }

    /// The native request type Switchover.
    pub(super) async fn switch_over(
        &mut self,
        request: &Object,
        spec: &OpsRequestSpec,
        index: usize,
        scratch: &mut Scratch,
    ) -> Result<Flow> {
        let fail = |message: String| Ok(Flow::failed(vec![blame(request, message)]));
        let Some(api::Switchover { component_name, instance_name, candidate_name }) = spec.switchover.get(index) else {
            return Ok(Flow::done(""));
        };
        let component = match self.find_component(&request.key, spec, component_name).await? {
            Ok((_, Some(component))) if component.has(SWITCHOVER) => component,
            Ok((key, _)) => return fail(format!("{key} has no ComponentDefinition with a switchover action")),
            Err(message) => return fail(message),
        };
        let cluster = self.scope.cluster.clone();
        let Some(mut pods) = Members::look(&cluster, component.key(), &component.definition).await? else {
            return fail("it is gone".into());
        };
        let flow = if self.ledger.head.firing.as_ref().is_some_and(|firing| firing.workload == *component.key()) {
            self.finish_switchover(&component, &mut pods, None).await?
        } else if let Some(flow) = self.learn_roles(&component, &mut pods, scratch).await? {
            Some(flow)
        } else {
            let primary = pods.primary().map(|pod| pod.name().to_string()).unwrap_or_default();
            let may_lead = |pod: &Value| candidate_name.is_empty() || pod.name() == candidate_name;
            match () {
                () if primary == *candidate_name => {
                    return Ok(Flow::Done {
                        state: api::StepState::Done,
                        detail: String::new(),
                        log: vec![format!("{primary} is the primary already")],
                    });
                }
                () if !instance_name.is_empty() && *instance_name != primary => {
                    return fail(format!("the primary is {primary:?}, not {instance_name}"));
                }
                () if !pods.pods.iter().any(|pod| may_lead(pod) && pod::is_ready(pod) && pod.name() != primary)
                    || primary.is_empty() =>
                {
                    return fail(
                        format!("there is no ready follower {candidate_name} to take over from {primary:?}")
                            .replace("  ", " "),
                    );
                }
                () => self.hand_over(&component, &mut pods, &primary, &may_lead, scratch).await?,
            }
        };
        let primary = pods.primary().map_or("", Json::name);
        Ok(match flow {
            Some(Flow::Wait(wait)) => Flow::Wait(Wait { is_operating: true, stuck: Vec::new(), ..wait }),
            Some(flow) => flow,
            None if !candidate_name.is_empty() && primary != candidate_name => {
                return fail(format!("the primary is now {primary}, not {candidate_name}"));
            }
            None => Flow::Done {
                state: api::StepState::Done,
                detail: String::new(),
                log: vec![format!("the primary is {primary}")],
            },
        })
    }
}
