//! Waits until what a wave changed is healthy.

mod look;
mod next;

pub use look::{health_of, health_of_live, output_of, restore_time_to_live};

use super::context::Context;
use super::lifecycle::label_roles;
use crate::destination::{Novelty, Resource, Result, each};
use crate::model::{Key, Object, ROLE_PROBE, ownership};
use crate::plan::health::Health;
use crate::queue::{Progress, Report};
pub use next::judge;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// How long a new custom resource with no status counts as not yet seen by its operator.
const FIRST_STATUS_SECONDS: u64 = 5;
/// How often to look for what shows in no watch, such as a node that is down or a volume's missing Secret.
const UNWATCHED: Duration = Duration::from_secs(10);
/// How many failed Jobs and Pods have their output kept in a record.
const OUTPUTS: usize = 3;

pub fn is_early(cx: &Context) -> bool {
    !cx.is_late() && !cx.has_lasted(cx.began(), FIRST_STATUS_SECONDS)
}

fn is_young(cx: &Context) -> bool {
    cx.queue().attempt().is_some_and(|attempt| attempt.is_young(cx.now()))
}

/// Whether a workload was just created, and the watch will say when its controller has seen it. Should the watch
/// be wrong, the step only takes longer.
fn is_too_new(cx: &Context, key: &Key) -> bool {
    match cx.feeds.of(key).and_then(|feed| feed.novelty(key)) {
        Some(Novelty::Unseen) => cx.scratch.last_sweep.is_none(),
        Some(Novelty::Unobserved) => is_young(cx),
        None => false,
    }
}

pub async fn await_health(cx: &mut Context<'_>, objects: &[Arc<Object>]) -> Result<Report> {
    cx.watch_inventory().await;
    // The watch on an object does not tell of trouble in its pods. Any news of those has all looked at, at most this often.
    let period = Duration::from_millis(500 + 20 * cx.scratch.unwell.len() as u64);
    let (destination, is_late, is_early) = (cx.destination, cx.is_late(), is_early(cx));
    let is_sweep = is_late || cx.scratch.last_sweep.is_none_or(|last| last.elapsed() >= period);
    let is_due =
        |it: &&Arc<Object>| !cx.scratch.done.contains(&it.key) && (is_sweep || cx.scratch.touched.contains(&it.key));
    let (too_new, due): (Vec<_>, Vec<_>) =
        objects.iter().filter(is_due).cloned().partition(|it| !is_late && is_too_new(cx, &it.key));
    cx.scratch.unwell.extend(too_new.iter().map(|object| (object.key.clone(), Health::unobserved())));
    let results = each(due.clone(), |object| async move { health_of(destination, &object, is_early).await }).await;
    for (object, result) in due.iter().zip(results) {
        match result
            .or_else(|error| if error.is_refusal() { Ok(Health::Failed(error.to_string())) } else { Err(error) })?
        {
            Health::Healthy => settle(cx, object).await?,
            health => drop(cx.scratch.unwell.insert(object.key.clone(), health)),
        }
    }
    cx.scratch.touched.clear();
    if is_sweep {
        cx.scratch.last_sweep = Some(Instant::now());
    }
    // Most waits are over before a watch on the pods would have paid for itself.
    let is_young = is_young(cx);
    for key in objects.iter().map(|it| &it.key).filter(|key| !is_young && (key.is_workload() || key.is("batch", "Job")))
    {
        cx.watch(&Resource::POD, key.namespace(), "");
    }
    let (timeout, pause) =
        (destination.config.health_timeout(), if is_sweep && !is_young { period.max(UNWATCHED) } else { period });
    let left = cx.stopwatch.left_of(cx.began(), timeout, cx.now());
    let mut report = judge(objects, &cx.scratch.unwell, timeout, left.map(|left| left.min(pause)));
    if let Report::Failed { log, .. } = &mut report {
        let failed = objects.iter().filter(|it| it.runs_once() && cx.scratch.unwell.contains_key(&it.key));
        for object in failed.take(OUTPUTS) {
            // The failure stands even if its output cannot be read.
            log.extend(output_of_failed(cx, &object.key).await.unwrap_or_default());
        }
    }
    Ok(report)
}

async fn output_of_failed(cx: &Context<'_>, key: &Key) -> Result<Vec<String>> {
    let resource = if key.is("batch", "Job") { Resource::JOB } else { Resource::POD };
    match cx.cluster().get(&resource.of(key)).await? {
        Some(live) => output_of(cx.cluster(), key, live).await,
        None => Ok(Vec::new()),
    }
}

async fn settle(cx: &mut Context<'_>, object: &Arc<Object>) -> Result<()> {
    if let Some(component) = crate::plan::Component::of(object, &cx.wanted()).filter(|it| it.has(ROLE_PROBE)) {
        Box::pin(label_roles(cx.cluster(), &component)).await?;
    }
    cx.scratch.unwell.remove(&object.key);
    cx.note(Progress::Settled(object));
    if object.key.is("batch", "Job") {
        cx.ledger.save().await?;
        if let Some(live) = restore_time_to_live(cx.destination, &object.key).await? {
            cx.note_write(object, ownership::fingerprint(&live, &cx.destination.manager));
        }
    }
    cx.scratch.done.insert(object.key.clone());
    Ok(())
}
