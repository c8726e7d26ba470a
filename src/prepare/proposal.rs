//! What merging a pull request would do.

use super::rehearsal::{Preview, Rehearsal};
use crate::destination::Destination;
use crate::ledger::Stored;
use crate::model::CommitId;
use crate::queue::windows;
use crate::source::git::Remotes;
use crate::source::{Result, Source};

pub enum Proposal {
    Unaffected,
    Conflicts(Vec<String>),
    /// As one commit, once those that are ahead of it in the queue have been applied.
    Planned {
        plan: Preview,
        closed: Option<String>,
    },
}

/// `head` must be in the clone.
pub async fn propose(destination: &Destination, remotes: &Remotes, tip: CommitId, head: CommitId) -> Result<Proposal> {
    let source = Source::new(destination, remotes);
    let (merged, base) =
        source.remote.read(|history| Ok((history.merge(tip, head)?, history.merge_base(tip, head)))).await?;
    let (before, after) = merged.as_ref().map_or((base.unwrap_or(tip), head), |merged| (tip, *merged));
    if source.folder(before).await? == source.folder(after).await? {
        return Ok(Proposal::Unaffected);
    }
    let merged = match merged {
        Ok(merged) => merged,
        Err(files) => return Ok(Proposal::Conflicts(files)),
    };
    let stored = Stored::read(&destination.own, &destination.config.namespace, &destination.config.name).await?;
    let mut rehearsal = Rehearsal::new(destination, source, stored).await?;
    // A tip that does not render has no state to build on, and this may be its fix.
    if rehearsal.head.applied != Some(tip)
        && rehearsal.source.tree(tip).await?.problems.is_empty()
        && rehearsal.source.folder(tip).await?.is_some()
    {
        rehearsal.reach_all();
        rehearsal.plan(tip, None).await?;
    }
    rehearsal.reach_all();
    let closed =
        windows::closed(&destination.config.spec.policy, destination.now().0).ok().flatten().map(|closed| closed.why);
    Ok(Proposal::Planned { plan: rehearsal.plan(merged, None).await?, closed })
}
