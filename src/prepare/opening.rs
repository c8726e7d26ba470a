//! Finds the next commit that has a turn, and plans it.

use super::ground::{Ground, Wanted};
use super::jump::requests_on;
use super::neighbours::Neighbours;
use super::reading::Reader;
use crate::model::CommitId;
use crate::plan::Desired;
use crate::queue::{Opening, Planned};
use crate::source::Result;
use std::sync::Arc;

/// A record has room for about this many.
const RECORDED_DIFFS: usize = 200;

pub async fn find_opening(reader: &mut Reader<'_>, is_watched: bool) -> Result<Opening> {
    let Reader { destination, source, queue, .. } = reader;
    let (applied, count) = (queue.head().applied, queue.line().waiting().len());
    let folder = match applied {
        Some(applied) if count > 0 => source.folder(applied).await?,
        _ => None,
    };
    let mut opening = Opening { is_watched, ..Opening::default() };
    let mut next = applied.filter(|_| queue.is_stale() && !queue.holds_new_settings());
    for commit in queue.line().waiting().collect::<Vec<_>>() {
        // A path that leads nowhere must be told, so the last commit has its turn.
        let is_last = opening.outside.len() + 1 == count;
        // A later stage's member may be made before the commit that brings its folder is cleared for it.
        let may_come =
            applied.is_none() && destination.config.is_staged() && queue.line().commits.back() != Some(&commit);
        if may_come && source.folder(commit).await?.is_none() {
            opening.outside.push(commit);
            continue;
        }
        if !queue.may_pass_over(commit) || source.folder(commit).await? != folder || (folder.is_none() && is_last) {
            next = Some(commit);
            break;
        }
        opening.outside.push(commit);
    }
    let Some(next) = next else { return Ok(opening) };
    let has_new_settings = queue.is_stale() && queue.head().settings.is_some();
    if let Some(doubted) = if queue.is_first_sync() { Some(next) } else { applied.filter(|_| has_new_settings) } {
        opening.unfinished =
            requests_on(destination, source, &[doubted]).await?.into_iter().map(|(key, _)| key).collect();
    }
    Ok(Opening { next: Some(source.commit(next).await?), ..opening })
}

pub async fn plan_commit(reader: &mut Reader<'_>, commit: CommitId, previous: Arc<Desired>) -> Result<Planned> {
    let Reader { destination, source, queue, .. } = reader;
    let ground = Ground { head: queue.head(), inventory: queue.inventory(), previous: &previous };
    let wanted = ground.render(destination, source, commit).await?;
    let neighbours = Neighbours { destination, remote: source.remote.clone(), commit };
    let (facts, plan) = ground.plan(&neighbours, source, &wanted, RECORDED_DIFFS, |_| {}).await?;
    let (Wanted { desired, rendering, pins, .. }, is_revert) =
        (wanted, !source.commit(commit).await?.reverts.is_empty());
    Ok(Planned { desired: Arc::new(desired), previous, rendering, pins, facts, plan, is_revert })
}
