//! Grows the claims of a StatefulSet, and then its templates for them.

mod next;
mod remake;

pub use remake::{place_of_copy, successor_of};

use super::context::{Context, blame};
use super::lifecycle::{Members, step_down};
use crate::destination::{Cluster, Resource, Result};
use crate::model::volume::{self, REQUEST};
use crate::model::{Json, Key, Object, Problem, Suspect, View, pod};
use crate::plan::{Component, Growth};
use crate::queue::{Progress, Report, Wait};
use crate::state::Remake;
use next::{Need, Turn};
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Duration;

/// The claims of the templates that grow, those that a scale-in has left included, each with its member's name.
pub async fn claims_of<'a>(
    cluster: &Cluster,
    set: &Key,
    growths: &'a [Growth],
) -> Result<Vec<(Value, String, &'a Growth)>> {
    let claims = cluster.list(&Resource::CLAIM, set.namespace(), "").await?;
    let with_growth = |claim: Value| {
        let (member, growth) =
            growths.iter().find_map(|it| Some((volume::member_of(&claim, &it.template, set.name())?.into(), it)))?;
        Some((claim, member, growth))
    };
    Ok(claims.into_iter().filter(|it| !it.is_terminating()).filter_map(with_growth).collect())
}

pub fn remake_of(live: &Value, growths: &[Growth]) -> Remake {
    Remake {
        uid: live.uid().into(),
        sizes: growths.iter().map(|it| (it.template.clone(), it.to.clone())).collect(),
        owns_claims: live.as_workload().claims_when_deleted() == "Delete",
    }
}

/// A StatefulSet must not stay deleted for a suspension, an outage of Git or a halt. Returns whether one still is.
pub async fn finish_remakes(cx: &mut Context<'_>) -> Result<bool> {
    for key in cx.head().remakes.keys().cloned().collect::<Vec<_>>() {
        match remake::carry_on(cx, &key).await {
            // The step tells of it.
            Err(error) if error.is_refusal() => {}
            other => drop(other?),
        }
    }
    Ok(!cx.head().remakes.is_empty())
}

pub async fn grow(cx: &mut Context<'_>, workload: &Arc<Object>, growths: &[Growth]) -> Result<Report> {
    cx.dry_runs.remove(&workload.key);
    match advance(cx, workload, growths).await {
        Err(error) if error.is_verdict() => {
            Ok(Report::failed(vec![about_size(workload, growths.first(), error.to_string())]))
        }
        report => report,
    }
}

fn about_size(workload: &Object, growth: Option<&Growth>, message: String) -> Problem {
    let field = growth.map(|it| it.field.clone());
    Problem { field: field.clone(), ..blame(workload, message) }
        .suspecting(field.map_or(Suspect::Nothing, Suspect::Field))
}

async fn advance(cx: &mut Context<'_>, workload: &Arc<Object>, growths: &[Growth]) -> Result<Report> {
    let key = &workload.key;
    loop {
        if let Some(why) = remake::carry_on(cx, key).await? {
            return Ok(Report::Wait(Wait { look_again_in: Some(Duration::from_millis(200)), ..Wait::briefly(why) }));
        }
        let Some(live) = cx.cluster().get(&Resource::STATEFUL_SET.of(key)).await? else { break };
        if let Some(report) = grow_claims(cx, workload, &live, growths).await? {
            return Ok(report);
        }
        let sizes = volume::sizes(&live);
        if !growths.iter().any(|it| sizes.get(&it.template).is_some_and(|size| volume::is_larger(&it.to, size))) {
            break;
        }
        cx.store(Progress::Remake(key, Some(&remake_of(&live, growths)))).await?;
    }
    Ok(Report::done(crate::plan::Step::Grow { workload: workload.clone(), growths: growths.into() }.detail()))
}

/// `None` once each has its size, or gets it when its member is next started.
async fn grow_claims(
    cx: &mut Context<'_>,
    workload: &Arc<Object>,
    live: &Value,
    growths: &[Growth],
) -> Result<Option<Report>> {
    let (cluster, key) = (cx.cluster(), &workload.key);
    cx.watch(&Resource::CLAIM, key.namespace(), "");
    let pods = cluster.list(&Resource::POD, key.namespace(), &pod::selector(live)).await?;
    let (mut waits, mut remounts) = (Vec::new(), Vec::new());
    for (claim, member, growth) in claims_of(cluster, key, growths).await? {
        let pod = pods.iter().find(|pod| pod.name() == member);
        let wait = match next::need(&claim, &growth.to, pod, cx.now()) {
            Need::Nothing => continue,
            Need::Request => {
                let mut patch = json!({"metadata": {"resourceVersion": claim.version()}});
                patch.set(REQUEST, &*growth.to);
                cluster.merge(&Resource::CLAIM.at(key.namespace(), claim.name()), &patch).await?;
                format!("{} is asked to grow", claim.name())
            }
            Need::Patience(why) => why,
            Need::Remount => {
                remounts.extend(pod);
                let down = pods.iter().find(|it| it.name() != member && !pod::is_ready(it));
                let after: String =
                    down.iter().map(|it| format!(", which waits for {} to be ready", it.name())).collect();
                format!("{} grows only when {member} restarts{after}", claim.name())
            }
        };
        waits.push(about_size(workload, Some(growth), wait));
    }
    let turn = next::turn(&remounts, &pods, live, &workload.body);
    if waits.is_empty() || (turn == Turn::InTheRollout && waits.len() == remounts.len()) {
        return Ok(None);
    }
    if cx.is_late() && (remounts.is_empty() || cx.has_been_wrong_for(cx.destination.config.health_timeout())) {
        return Ok(Some(Report::failed(waits)));
    }
    let obstacle = if let Turn::Of(pod) = turn { remount(cx, workload, pod).await? } else { None };
    let detail = waits[0].message.clone();
    Ok(obstacle.or(Some(Report::Wait(Wait { on: waits, ..Wait::briefly(detail) }))))
}

/// Returns what stands in the way.
async fn remount(cx: &mut Context<'_>, workload: &Arc<Object>, pod: &Value) -> Result<Option<Report>> {
    let (cluster, key) = (cx.cluster(), &workload.key);
    let place = Resource::POD.at(key.namespace(), pod.name());
    if !pod::is_ready(pod) {
        return cluster.delete_as_seen(&place, pod).await.map(|_| None);
    }
    if let Some(component) = Component::of(workload, &cx.wanted())
        && let Some(mut members) = Members::look(cluster, key, &component.definition).await?
    {
        if let Some(report) = step_down(cx, &component, &mut members, pod.name(), &|_| true).await? {
            return Ok(Some(report));
        }
        let members = Members::look(cluster, key, &component.definition).await?;
        if !members.is_some_and(|it| {
            it.pods.iter().filter(|it| pod::is_ready(it)).count() >= pod::replicas(&it.workload) as usize
        }) {
            return Ok(None);
        }
    }
    Ok(cluster.evict(&place, pod.uid()).await?.map(|refusal| Report::Wait(Wait::briefly(refusal))))
}
