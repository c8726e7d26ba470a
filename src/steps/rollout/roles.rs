//! Puts a component's pods in the order of their roles.

use super::workload::Workload;
use crate::destination::Result;
use crate::model::{Json, pod};
use crate::queue::Report;
use crate::state::Census;
use crate::steps::context::Context;
use crate::steps::lifecycle::{Members, component_of, hand_over, step_down};
use serde_json::Value;

/// Before a component's ready pods are replaced: learns their roles, and has the primary step down if it is next.
pub async fn order_by_role(
    cx: &mut Context<'_>,
    workload: &mut Workload<'_>,
    census: &Census,
    target: u32,
    rests: bool,
) -> Result<Option<Report>> {
    let (cluster, key) = (cx.cluster(), workload.key);
    let Some(component) = component_of(cluster, Some(&cx.wanted()), key, &workload.live).await? else {
        return Ok(None);
    };
    let is_switching = cx.head().firing.as_ref().is_some_and(|firing| firing.workload == *key);
    if !is_switching && !workload.due(census, target).iter().any(|pod| pod::is_ready(pod)) {
        return Ok(None);
    }
    let Some(mut pods) = Members::look(cluster, key, &component.definition).await?.filter(Members::has_roles) else {
        return Ok(None);
    };
    // With no pod named, this only finishes a switchover and learns the roles.
    if let Some(report) = step_down(cx, &component, &mut pods, "", &|_| false).await? {
        return Ok(Some(report));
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
            && let Some(report) = hand_over(cx, &component, &mut pods, passed.name(), &is_below).await?
        {
            return Ok(Some(report));
        }
        workload.primaries = primaries(&pods);
    }
    let due = workload
        .due(census, target)
        .into_iter()
        .map(|pod| pod.name().to_string())
        .find(|name| workload.primaries.contains(name));
    let joined = cx
        .ledger
        .inventory()
        .get(key)
        .and_then(|entry| entry.members)
        .map(|it| it + pod::ordinals(&workload.live).start);
    let may_lead = |pod: &Value| {
        workload.updated.iter().any(|it| it.uid() == pod.uid())
            && joined.is_none_or(|end| end < 2 || pod::ordinal(pod) < Some(end))
    };
    let report = hand_over(cx, &component, &mut pods, &due.unwrap_or_default(), &may_lead).await?;
    workload.primaries = primaries(&pods);
    Ok(report)
}
