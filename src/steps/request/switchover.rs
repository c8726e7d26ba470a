//! The native request type Switchover.

use crate::api::{self, OpsRequestSpec};
use crate::destination::{Error, Result};
use crate::model::{Json, Key, Object, SWITCHOVER, pod};
use crate::plan::Component;
use crate::queue::{Report, Wait};
use crate::steps::context::{Context, blame};
use crate::steps::lifecycle::{Members, component_of, finish_switchover, hand_over, learn_roles};
use crate::steps::operation;
use serde_json::Value;

async fn find_component(
    cx: &Context<'_>,
    key: &Key,
    request: &OpsRequestSpec,
    name: &str,
) -> Result<std::result::Result<(Key, Option<Component>), String>> {
    let found = match operation::Component::find(cx.cluster(), key.namespace(), &request.cluster_name, name).await {
        Err(error @ Error::Refused(_)) => return Ok(Err(error.to_string())),
        found => found?,
    };
    let (workload, live) = found.into_workload();
    Ok(Ok((workload.clone(), component_of(cx.cluster(), Some(&cx.wanted()), &workload, &live).await?)))
}

/// The native request type Switchover.
pub async fn switch_over(
    cx: &mut Context<'_>,
    request: &Object,
    spec: &OpsRequestSpec,
    index: usize,
) -> Result<Report> {
    let fail = |message: String| Ok(Report::failed(vec![blame(request, message)]));
    let Some(api::Switchover { component_name, instance_name, candidate_name }) = spec.switchover.get(index) else {
        return Ok(Report::done(""));
    };
    let component = match find_component(cx, &request.key, spec, component_name).await? {
        Ok((_, Some(component))) if component.has(SWITCHOVER) => component,
        Ok((key, _)) => return fail(format!("{key} has no ComponentDefinition with a switchover action")),
        Err(message) => return fail(message),
    };
    let cluster = cx.cluster();
    let Some(mut pods) = Members::look(cluster, component.key(), &component.definition).await? else {
        return fail("it is gone".into());
    };
    let report = if cx.head().firing.as_ref().is_some_and(|firing| firing.workload == *component.key()) {
        finish_switchover(cx, &component, &mut pods, None).await?
    } else if let Some(report) = learn_roles(cx, &component, &mut pods).await? {
        Some(report)
    } else {
        let primary = pods.primary().map(|pod| pod.name().to_string()).unwrap_or_default();
        let may_lead = |pod: &Value| candidate_name.is_empty() || pod.name() == candidate_name;
        match () {
            () if primary == *candidate_name => {
                return Ok(Report::Done {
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
            () => hand_over(cx, &component, &mut pods, &primary, &may_lead).await?,
        }
    };
    let primary = pods.primary().map_or("", Json::name);
    Ok(match report {
        Some(Report::Wait(wait)) => Report::Wait(Wait { is_operating: true, stuck: Vec::new(), ..wait }),
        Some(report) => report,
        None if !candidate_name.is_empty() && primary != candidate_name => {
            return fail(format!("the primary is now {primary}, not {candidate_name}"));
        }
        None => Report::Done {
            state: api::StepState::Done,
            detail: String::new(),
            log: vec![format!("the primary is {primary}")],
        },
    })
}
