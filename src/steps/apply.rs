//! Applies a wave's objects, tier by tier.

use super::context::Context;
use crate::destination::{Result, each};
use crate::model::Object;
use crate::plan::tier;
use crate::queue::{Progress, Report, Wait};
use std::sync::Arc;
use std::time::Duration;

/// How long the API server may take to act on a CRD or a role that an object of the same commit needs.
const GRACE_SECONDS: u64 = 5;

pub async fn apply_all(cx: &mut Context<'_>, objects: &[Arc<Object>]) -> Result<Report> {
    let (destination, approved) = (cx.destination, &cx.queue().approved());
    for group in objects.chunk_by(|a, b| tier(&a.key) == tier(&b.key)) {
        let due: Vec<_> = group.iter().filter(|object| !cx.scratch.done.contains(&object.key)).cloned().collect();
        let work: Vec<_> = due.iter().map(|object| (object.clone(), cx.dry_runs.remove(&object.key))).collect();
        let was_deferred = work.iter().any(|(_, examined)| examined.is_none());
        let results =
            each(work, |(object, examined)| async move { destination.apply(&object, examined, approved).await }).await;
        let (mut problems, mut trouble) = (Vec::new(), Ok(()));
        for (object, result) in due.iter().zip(results) {
            match result {
                Ok(Ok(print)) => {
                    cx.note_write(object, print);
                    if !object.is_assessed() {
                        cx.note(Progress::Settled(object));
                    }
                    cx.scratch.done.insert(object.key.clone());
                }
                Ok(Err(refusal)) => problems.extend(refusal.problems(object)),
                Err(error) => trouble = Err(error),
            }
        }
        if due.iter().any(|object| object.key.is_crd()) {
            destination.own.forget_kinds();
        }
        trouble?;
        if problems.is_empty() {
            continue;
        }
        if was_deferred && !cx.has_been_wrong_for(GRACE_SECONDS) {
            let look_again_in = Some(Duration::from_millis(50));
            return Ok(Report::Wait(Wait {
                on: problems,
                look_again_in,
                ..Wait::briefly("waiting for the API server")
            }));
        }
        return Ok(Report::failed(problems));
    }
    Ok(Report::done(""))
}
