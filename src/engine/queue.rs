//! Which commits wait, given where the ledger stands and where the branch is.

use crate::git::{CommitId, History, Result};
use crate::ledger::Head;
use std::collections::VecDeque;

#[derive(Debug, PartialEq)]
pub enum Position {
    /// The commits up to the tip, oldest first. The open commit leads, unless a force-push removed it.
    Line(VecDeque<CommitId>),
    /// A force-push removed this commit, which was applied or is pinned.
    Lost(CommitId),
}

/// `start` is where a first sync begins.
pub fn locate(history: &History, head: &Head, start: CommitId, tip: CommitId) -> Result<Position> {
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
pub fn reach(history: &History, line: &VecDeque<CommitId>, up_to: CommitId, tip: CommitId) -> Result<Option<usize>> {
    if let Some(place) = line.iter().position(|commit| *commit == up_to) {
        return Ok(Some(place + 1));
    }
    let before = match line.front() {
        Some(first) => history.commit(*first)?.parent,
        None => Some(tip),
    };
    Ok(before.map(|before| history.contains(before, up_to)).transpose()?.filter(|is_before| *is_before).map(|_| 0))
}
