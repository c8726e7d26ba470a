//! Fires lifecycle actions, and takes a member out of its StatefulSet once it has left.

use super::fire::fire;
use super::members::Members;
use super::switchover::step_down;
use crate::api::StepState;
use crate::destination::{Resource, Result};
use crate::model::{Json, Suspect, directives, ownership, pod, wanted_members};
use crate::plan::Component;
use crate::queue::{Progress, Report};
use crate::state::Occasion;
use crate::steps::context::{Context, blame};
use serde_json::json;

pub async fn run_lifecycle(
    cx: &mut Context<'_>,
    component: &Component,
    event: &Occasion,
    members: Option<u32>,
) -> Result<Report> {
    let (key, cluster) = (component.key(), cx.cluster());
    let Some(mut pods) = Members::look(cluster, key, &component.definition).await? else {
        return Ok(Report::done("nothing runs: the StatefulSet is gone"));
    };
    cx.watch(&Resource::POD, key.namespace(), &pod::selector(&pods.workload));
    let is_kept = *event == Occasion::PreTerminate
        && ownership::reason_to_keep(&pods.workload, &cx.destination.manager).is_some();
    let report = match event {
        _ if is_kept || directives::is_freed(&pods.workload) => {
            Report::done("nothing runs: lockstep leaves the StatefulSet alone")
        }
        Occasion::PreTerminate if pods.running().next().is_none() => Report::done("nothing runs: no pod is running"),
        Occasion::Reconfigure(_) if pods.pods.is_empty() => Report::done("nothing runs: it has no pods"),
        Occasion::Leave(leaver) => leave(cx, component, &mut pods, leaver, members.unwrap_or(0)).await?,
        _ => fire(cx, component, &mut pods, event).await?,
    };
    if let Report::Done { .. } = report {
        cx.store(Progress::Fired(key, event, members)).await?;
    }
    Ok(report)
}

async fn leave(
    cx: &mut Context<'_>,
    component: &Component,
    pods: &mut Members<'_>,
    leaver: &str,
    remaining: u32,
) -> Result<Report> {
    let key = component.key();
    if cx.scratch.finished.is_none() {
        let event = Occasion::Leave(leaver.into());
        let first = pod::ordinals(&pods.workload).start;
        let stays = wanted_members(&component.workload).unwrap_or(remaining).saturating_add(first);
        let is_leaving =
            cx.head().firing.as_ref().is_some_and(|firing| firing.workload == *key && firing.event == event);
        let may_lead = |pod: &serde_json::Value| pod::ordinal(pod).is_some_and(|ordinal| ordinal < stays);
        if !is_leaving
            && pods.pod(leaver).is_some()
            && let Some(report) = step_down(cx, component, pods, leaver, &may_lead).await?
        {
            return Ok(report);
        }
        match fire(cx, component, pods, &event).await? {
            Report::Done { detail, log, .. } => cx.scratch.finished = Some((detail, log)),
            other => return Ok(other),
        }
    }
    if pod::replicas(&pods.workload) > remaining {
        // From here on it is no member, even if this process dies before the pod has gone.
        let patch = json!({"metadata": {"resourceVersion": pods.workload.version()}, "spec": {"replicas": remaining}});
        cx.cluster().merge(&Resource::STATEFUL_SET.of(key), &patch).await?;
        cx.note(Progress::Fired(key, &Occasion::Leave(leaver.into()), Some(remaining)));
    }
    if cx.cluster().get_metadata(&Resource::POD.at(key.namespace(), leaver)).await?.is_some() {
        let problem = blame(&component.workload, format!("waiting for {leaver} to go")).suspecting(Suspect::Nothing);
        return Ok(Report::waiting_unless(cx.is_late(), problem));
    }
    let (detail, log) = cx.scratch.finished.take().unwrap_or_default();
    Ok(Report::Done { state: StepState::Done, detail, log })
}
