//! Which commits wait, given where the ledger stands and where the branch is.

#[cfg(test)]
mod tests;

use super::git::{History, Refs, Result};
use super::names::{ambiguity, find_commit, missing_branch, resolve};
use crate::model::{CommitId, Problem};
use crate::queue::{Location, Position, Queue};
use crate::state::{Config, Head};
use std::collections::VecDeque;

/// `start` is where a first sync begins.
pub fn position(history: &History, head: &Head, start: CommitId, tip: CommitId) -> Result<Position> {
    let mut needed: Vec<_> = head.pins.commits().chain(head.applied).collect();
    needed.sort_by_key(|commit| commit.0);
    needed.dedup();
    for commit in needed {
        if !history.contains(tip, commit)? {
            return Ok(Position::Lost(commit));
        }
    }
    let first = match &head.open {
        Some(open) if history.contains(tip, open.commit)? => Some(open.commit),
        _ => (head.applied.is_none() && !head.from_root).then_some(start),
    };
    let rest = history.after(first.or(head.applied), tip)?.unwrap_or_default();
    Ok(Position::Line(first.into_iter().chain(rest).collect()))
}

/// How many commits of the line lie at or before `up_to`. `None` if that is neither on the line nor before it.
fn reach(history: &History, line: &VecDeque<CommitId>, up_to: CommitId, tip: CommitId) -> Result<Option<usize>> {
    if let Some(place) = line.iter().position(|commit| *commit == up_to) {
        return Ok(Some(place + 1));
    }
    let before = match line.front() {
        Some(first) => history.commit(*first)?.parent,
        None => Some(tip),
    };
    Ok(before.map(|before| history.contains(before, up_to)).transpose()?.filter(|is_before| *is_before).map(|_| 0))
}

/// Where the queue stands on the branch. `None` if that is as it was, and a problem if the GitSync names what is not there.
pub fn locate_queue(
    history: &History,
    refs: &Refs,
    config: &Config,
    queue: &Queue,
) -> Result<std::result::Result<Option<Location>, Problem>> {
    let (head, line, named) = (queue.head(), queue.line(), config.spec.up_to.as_deref());
    let Some(tip) = refs.tip(config.spec.branch.as_deref()) else { return Ok(Err(missing_branch(config, refs))) };
    if let Some(problem) = named.and_then(|rev| ambiguity(history, refs, rev)) {
        return Ok(Err(Problem { field: Some("upTo".into()), ..problem }));
    }
    let start = config.start().filter(|it| it.rev != "root" && queue.is_first_sync());
    let start = match start.map(|it| find_commit(history, refs, &it.rev)).transpose() {
        Ok(start) => start,
        Err(objection) => return Ok(Err(Problem::new(objection, "Name another with `lockstep sync --from`."))),
    };
    let up_to = named.and_then(|rev| resolve(history, refs, rev));
    if line.ends == Some((tip, up_to)) {
        return Ok(Ok(None));
    }
    history.commit(tip)?;
    // The usual push only adds to the line, however long the history is.
    let known = line.ends.filter(|_| !queue.is_blocked() && (head.applied.is_some() || head.open.is_some()));
    let added = known.map(|(old, _)| history.after(Some(old), tip)).transpose()?.flatten();
    let is_extended = added.is_some();
    let position = match added {
        Some(added) => Position::Line(line.commits.iter().copied().chain(added).collect()),
        None => {
            let mut starts = start.into_iter().chain(config.since()).chain(up_to).chain(queue.clearance().up_to);
            position(history, head, starts.find(|it| history.contains(tip, *it) == Ok(true)).unwrap_or(tip), tip)?
        }
    };
    let reach = match (&position, up_to) {
        (Position::Line(line), Some(up_to)) => reach(history, line, up_to, tip)?,
        (Position::Line(line), None) => named.is_none().then_some(line.len()),
        (Position::Lost(_), _) => None,
    };
    Ok(Ok(Some(Location { ends: (tip, up_to), position, reach, is_extended })))
}
