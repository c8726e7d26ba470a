//! The commits that wait, and what stops them other than the open one.

use crate::model::{CommitId, Problem};
use std::collections::VecDeque;

#[derive(Clone, PartialEq)]
pub enum Block {
    /// The GitSync names something that the repository lacks.
    Setting(Problem),
    /// A force-push removed this commit.
    Lost(CommitId),
    /// The first sync would start at a commit that holds these operations.
    FirstSync(CommitId, String),
    /// The ledger is an old one, and the commits that wait may have been applied.
    Restored(Problem),
}

/// Where a head stands on a branch.
#[derive(Debug, PartialEq)]
pub enum Position {
    /// The commits up to the tip, oldest first. The open commit leads, unless a force-push removed it.
    Line(VecDeque<CommitId>),
    /// A force-push removed this commit, which was applied or is pinned.
    Lost(CommitId),
}

/// The branch's tip, and the commit that `upTo` names.
pub type Ends = (CommitId, Option<CommitId>);

pub struct Location {
    pub ends: Ends,
    pub position: Position,
    /// How many commits of the line lie at or before `upTo`. `None` if that is not on the branch.
    pub reach: Option<usize>,
    /// The line is the last one, with more at its end.
    pub is_extended: bool,
}

#[derive(Default)]
pub struct Line {
    /// What it was made for. `None` while it has to be made again.
    pub ends: Option<Ends>,
    /// The commits up to the tip, the open one first.
    pub commits: VecDeque<CommitId>,
    /// How many at its end lie past `upTo`.
    pub(super) held_back: usize,
    /// How many at its end its set has not cleared.
    pub(super) uncleared: usize,
    /// The last commit that was passed because it is outside the folder. That costs no write, so it is not stored.
    pub(super) passed: Option<CommitId>,
}

impl Line {
    pub fn is_located(&self) -> bool {
        self.ends.is_some()
    }

    /// The commits that wait, the open one first.
    pub fn waiting(&self) -> impl ExactSizeIterator<Item = CommitId> + use<'_> {
        self.commits.iter().copied().take(self.commits.len().saturating_sub(self.held_back.max(self.uncleared)))
    }

    /// The next commit, if only its set holds it.
    pub(super) fn first_uncleared(&self) -> Option<CommitId> {
        self.commits
            .front()
            .copied()
            .filter(|_| self.uncleared >= self.commits.len() && self.held_back < self.commits.len())
    }

    /// Whether a first sync has passed commits that lack its folder.
    pub fn has_passed_any(&self) -> bool {
        self.passed.is_some()
    }
}
