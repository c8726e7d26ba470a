//! What keeps an operation to one run: a claim in the memory that all GitSyncs of a namespace share.

use crate::api::{Fate, Remembered};
use crate::destination::Result;
use crate::model::Key;
use crate::state::Run;
use crate::steps::context::Context;

/// Returns another run's memory of the operation, if that stands in the way.
pub async fn claim(cx: &Context<'_>, key: &Key, run: &Run) -> Result<Option<Remembered>> {
    let Some(commit) = cx.queue().open_commit() else { return Ok(None) };
    let may_replace = |old: &Remembered| old.run == run.id || run.overrules;
    let standing = cx.ledger.memory().note(cx.ledger.memo(key, Fate::Started, commit), may_replace).await?;
    Ok(Some(standing).filter(|standing| standing.run != run.id || standing.state.is_finished()))
}

/// Tells the memory how this GitSync's own run has ended.
pub async fn remember_end(cx: &Context<'_>, key: &Key, state: Fate) -> Result<()> {
    let Some(memo) = cx.queue().open_commit().map(|commit| cx.ledger.memo(key, state, commit)) else { return Ok(()) };
    cx.ledger.memory().note(memo.clone(), |old| old.run == memo.run || state == Fate::Skipped).await.map(drop)
}
