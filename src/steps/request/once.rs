//! What keeps an operation to one run: a claim in the memory that all GitSyncs of a namespace share.

use crate::api::{Fate, OpsPhase, Remembered};
use crate::destination::Result;
use crate::model::{Key, Time, text};
use crate::state::{Operation, Run};
use crate::steps::context::Context;

/// Whether this attempt is about to do work, and the memory does not know of it yet.
pub fn needs_claim(operation: &Operation) -> bool {
    let run = &operation.run;
    run.started.is_some() && run.ending.is_none() && operation.claimed != Some(run.attempt)
}

/// Returns another run's memory of the operation, if that stands in the way.
pub async fn claim(cx: &Context<'_>, key: &Key, run: &Run) -> Result<Option<Remembered>> {
    let Some(commit) = cx.queue().open_commit() else { return Ok(None) };
    let may_replace = |old: &Remembered| old.run == run.id || run.overrules;
    let standing = cx.ledger.memory().note(cx.ledger.memo(key, Fate::Started, commit), may_replace).await?;
    Ok(Some(standing).filter(|standing| standing.run != run.id || standing.state.is_finished()))
}

/// Ends a run that another has come before, without having finished.
pub fn yield_to(run: &mut Run, other: &Remembered, now: Time) {
    let (fate, commit) =
        (if other.state == Fate::Failed { "failed" } else { "was started" }, text::short(&other.commit));
    run.contested = true;
    run.end(
        OpsPhase::Failed,
        format!("it {fate} in {commit} of GitSync {}, and runs again only by retry", other.git_sync),
        now,
    );
}

/// Tells the memory how this GitSync's own run has ended.
pub async fn remember_end(cx: &Context<'_>, key: &Key, state: Fate) -> Result<()> {
    let Some(memo) = cx.queue().open_commit().map(|commit| cx.ledger.memo(key, state, commit)) else { return Ok(()) };
    cx.ledger.memory().note(memo.clone(), |old| old.run == memo.run || state == Fate::Skipped).await.map(drop)
}
