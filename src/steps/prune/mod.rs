//! Deletes what Git has dropped, group by group.

mod next;
mod one;

pub use next::is_due_for_pruning;
use one::prune_one;

use super::context::Context;
use crate::destination::{Result, each};
use crate::model::{Key, Problem, Suspect};
use crate::plan::{Deletion, Means};
use crate::queue::{Progress, Report};
use next::{Pruned, report};
use std::sync::Arc;

pub async fn prune_all(cx: &mut Context<'_>, groups: &[Vec<Key>]) -> Result<Report> {
    for group in groups {
        if let Some(report) = prune_group(cx, group).await? {
            return Ok(report);
        }
    }
    Ok(Report::done_with(std::mem::take(&mut cx.scratch.log)))
}

/// `None` once all of it is gone or given up.
async fn prune_group(cx: &mut Context<'_>, group: &[Key]) -> Result<Option<Report>> {
    let (destination, previous, queue) = (cx.destination, &cx.previous(), cx.queue());
    let with_entry = |key: &Key| {
        let reason = queue.attempt().and_then(|attempt| attempt.planned.facts.reason_to_keep(key));
        Some((key.clone(), queue.inventory().get(key)?.api_version.clone(), reason))
    };
    let due: Vec<_> = group.iter().filter_map(with_entry).collect();
    let doomed: Vec<_> = due
        .iter()
        .filter(|(.., reason)| reason.is_none())
        .map(|(key, version, _)| Deletion::new(key, version, Means::Prune))
        .collect();
    // The commit may have waited long since its checks, and an operator may have made a claim meanwhile.
    let clearance = &match destination.clear(&doomed, &queue.approved()).await? {
        Ok(clearance) => clearance,
        Err(objection) => return Ok(Some(cx.await_approval(&objection))),
    };
    due.iter().for_each(|(key, ..)| cx.note(Progress::Pruning(key)));
    cx.ledger.save().await?;
    let results = each(due.clone(), |(key, version, reason)| async move {
        prune_one(destination, clearance, &key, &version, reason, previous.get(&key).map(Arc::as_ref)).await
    })
    .await;
    let (mut going, mut refused, mut trouble) = (Vec::new(), Vec::new(), Ok(()));
    for ((key, ..), result) in due.iter().zip(results) {
        match result {
            Ok(Pruned::Going(why)) => going.push(Problem::new(why, "").about(key).suspecting(Suspect::Nothing)),
            Ok(Pruned::Gone) => cx.note(Progress::Pruned(key)),
            Ok(Pruned::Kept(why)) => {
                cx.scratch.log.push(format!("kept {key}: {why}"));
                cx.note(Progress::Pruned(key));
            }
            Err(error) if error.is_verdict() => refused.push(Problem::new(error.to_string(), "").about(key)),
            Err(error) => trouble = Err(error),
        }
    }
    if group.iter().any(Key::is_crd) {
        destination.own.forget_kinds();
    }
    trouble?;
    if !going.is_empty() {
        cx.watch_inventory().await;
    }
    Ok(report(going, refused, cx.is_late()))
}
