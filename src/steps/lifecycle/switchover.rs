//! Has a component's primary step down.

use super::fire::{fire, tell_firing};
use super::members::Members;
use super::roles::Doubt;
use crate::destination::{Cluster, Resource, Result};
use crate::model::{DEFINITION, Json, Key, Object, Objects, Origin, SWITCHOVER, Suspect, pod};
use crate::plan::Component;
use crate::queue::{Report, Wait};
use crate::state::{Occasion, Run};
use crate::steps::context::{Context, blame};
use crate::steps::operation::Driver;
use serde_json::Value;
use std::sync::Arc;

/// How long roles may stay unknown, as they are for a moment when a pod has just started, before that is a failure.
const DOUBT_SECONDS: u64 = 10;

/// The component that a StatefulSet is, as the open commit has it or else as the cluster does.
pub async fn component_of(
    cluster: &Cluster,
    wanted: Option<&Objects>,
    key: &Key,
    live: &Value,
) -> Result<Option<Component>> {
    if let Some((workload, objects)) = wanted.and_then(|objects| Some((objects.get(key)?, objects))) {
        return Ok(Component::of(workload, objects));
    }
    let Some(name) = live.annotation(DEFINITION).filter(|_| key.kind() == "StatefulSet") else { return Ok(None) };
    let definition = cluster.get(&Resource::COMPONENT_DEFINITION.at(key.namespace(), name)).await?;
    let definition = definition.and_then(|mut it| serde_json::from_value(it["spec"].take()).ok());
    let workload =
        Arc::new(Object::new(live.clone(), key.namespace(), Origin { file: "".into(), line: 0, blob: None }));
    Ok(definition.map(|definition| Component { workload, definition: Arc::new(definition) }))
}

/// Brings a component's role labels up to date, as far as its pods can tell.
pub async fn label_roles(cluster: &Cluster, component: &Component) -> Result<()> {
    if let Some(mut pods) = Members::look(cluster, component.key(), &component.definition).await? {
        pods.relabel().await?;
    }
    Ok(())
}

/// Before an operation picks pods by role.
pub async fn label_roles_for(driver: &Driver<'_>, wanted: Option<&Objects>, run: &Run) -> Result<()> {
    let Some(definition) = driver.definition else { return Ok(()) };
    let picks_by_role = |name: &str| {
        let action = definition.actions.iter().find(|action| action.name == name);
        action
            .and_then(|it| definition.extractor(it.extractor_name()?))
            .is_some_and(|it| !it.pod_selector.role.is_empty())
    };
    for (name, _) in run.about_to_start().filter(|(_, action)| picks_by_role(action)) {
        let target = match driver.component(name).await {
            // The run finds that out for itself.
            Err(error) if error.is_refusal() => continue,
            target => target?,
        };
        let (key, live) = target.into_workload();
        if let Some(component) = component_of(driver.cluster, wanted, &key, &live).await?
            && let Some(mut pods) = Members::look(driver.cluster, &key, &component.definition).await?
        {
            pods.probe_afresh().await?;
        }
    }
    Ok(())
}

/// Probes afresh. Returns the wait or the failure, if the roles cannot be known.
pub async fn learn_roles(
    cx: &mut Context<'_>,
    component: &Component,
    pods: &mut Members<'_>,
) -> Result<Option<Report>> {
    let doubt = pods.probe_afresh().await?;
    let is_leaderless = pods.has_roles()
        && pods.primary().is_none()
        && pods.pods.iter().all(pod::is_ready)
        && component.has(SWITCHOVER);
    let leaderless = || String::from("no pod says that it is the primary").into();
    let Some(Doubt { why: doubt, awaits_image, .. }) = doubt.or(is_leaderless.then(leaderless)) else {
        cx.scratch.first_refusal = None;
        return Ok(None);
    };
    let problems =
        vec![blame(&component.workload, format!("the roles cannot be probed: {doubt}")).suspecting(Suspect::Needs)];
    let patience = if awaits_image { cx.destination.config.health_timeout() } else { DOUBT_SECONDS };
    Ok(Some(match cx.has_been_wrong_for(patience) {
        false => Report::Wait(Wait { on: problems, ..Wait::briefly(doubt) }),
        true => Report::failed(problems),
    }))
}

/// Goes on with the workload's switchover, if one is stored. `None` once there is none.
pub async fn finish_switchover(
    cx: &mut Context<'_>,
    component: &Component,
    pods: &mut Members<'_>,
    new: Option<Occasion>,
) -> Result<Option<Report>> {
    let stored =
        cx.head().firing.as_ref().filter(|it| it.workload == *component.key() && it.event.action() == SWITCHOVER);
    let Some((event, began)) = stored.map(|it| (it.event.clone(), it.began)).or(new.map(|event| (event, cx.now())))
    else {
        return Ok(None);
    };
    Ok(match fire(cx, component, pods, &event).await? {
        Report::Done { detail, log, .. } => {
            tell_firing(cx, component, &event, began, detail, log);
            None
        }
        report => Some(report),
    })
}

/// Has `leader` hand over to a ready follower that `may_lead`, if it is the primary. `None` once it is not.
pub async fn step_down(
    cx: &mut Context<'_>,
    component: &Component,
    pods: &mut Members<'_>,
    leader: &str,
    may_lead: &(dyn Fn(&Value) -> bool + Sync),
) -> Result<Option<Report>> {
    if let Some(report) = finish_switchover(cx, component, pods, None).await? {
        return Ok(Some(report));
    }
    if let Some(report) = learn_roles(cx, component, pods).await? {
        return Ok(Some(report));
    }
    hand_over(cx, component, pods, leader, may_lead).await
}

pub async fn hand_over(
    cx: &mut Context<'_>,
    component: &Component,
    pods: &mut Members<'_>,
    leader: &str,
    may_lead: &(dyn Fn(&Value) -> bool + Sync),
) -> Result<Option<Report>> {
    if !component.has(SWITCHOVER)
        || !pods.pod(leader).is_some_and(|pod| pods.is_primary(pod))
        || pod::replicas(&pods.workload) < 2
    {
        return Ok(None);
    }
    let is_follower = |pod: &&Value| pod::is_ready(pod) && !pod::role(pod).is_empty() && !pods.is_primary(pod);
    // The lowest ordinal is the last that a scale-in would take.
    let Some(heir) = pods.pods.iter().filter(is_follower).find(|pod| may_lead(pod)) else {
        let problem = blame(&component.workload, format!("no ready follower can take over from {leader}"));
        return Ok(Some(Report::waiting_unless(cx.is_late(), problem.suspecting(Suspect::Nothing))));
    };
    let event = Occasion::Switchover { from: leader.into(), to: heir.name().into() };
    finish_switchover(cx, component, pods, Some(event)).await
}
