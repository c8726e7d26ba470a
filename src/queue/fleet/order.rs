//! The end of a branch, in which a set compares where its members are.

use crate::api::{MoveCause, RequiredFix};
use crate::model::{Commit, CommitId};
use std::collections::HashMap;

/// `None` is before all commits, or not on the branch.
pub type Place = Option<usize>;

#[derive(Default)]
pub struct Order {
    /// From the oldest that matters to the tip.
    commits: Vec<CommitId>,
    places: HashMap<CommitId, usize>,
    /// The newest of them in full.
    pub recent: Vec<Commit>,
    /// The reverts among those, and the fixes that a trailer declares.
    pub declared: Vec<RequiredFix>,
}

fn declared(commits: &[Commit]) -> Vec<RequiredFix> {
    let fixes = commits.iter().enumerate().filter(|(_, it)| !it.reverts.is_empty() || !it.fixes.is_empty());
    let pairs = fixes.flat_map(|(place, fix)| commits.iter().take(place).map(move |bad| (bad, fix)));
    let requirement = |(bad, fix): (&Commit, &Commit)| {
        let cause = bad.is_among(&fix.reverts).then_some(MoveCause::Revert);
        let cause = cause.or(bad.is_among(&fix.fixes).then_some(MoveCause::Trailer))?;
        Some(RequiredFix { first: bad.id, last: bad.id, fix: fix.id, cause })
    };
    pairs.filter_map(requirement).collect()
}

impl Order {
    pub fn new(commits: Vec<CommitId>, recent: Vec<Commit>) -> Self {
        Self { places: commits.iter().copied().zip(0..).collect(), commits, declared: declared(&recent), recent }
    }

    pub fn place(&self, commit: impl Into<Option<CommitId>>) -> Place {
        self.places.get(&commit.into()?).copied()
    }

    pub fn at(&self, place: Place) -> Option<CommitId> {
        self.commits.get(place?).copied()
    }

    pub fn base(&self) -> Option<CommitId> {
        self.commits.first().copied()
    }

    pub fn tip(&self) -> Option<CommitId> {
        self.commits.last().copied()
    }

    /// The commits after one place, up to and with another.
    pub fn between(&self, after: Place, last: Place) -> &[CommitId] {
        let [start, end] = [after, last].map(|it| it.map_or(0, |it| it + 1));
        self.commits.get(start..end).unwrap_or_default()
    }

    /// The last place up to this one that parts no commit from its fix.
    pub fn whole(&self, mut place: Place, required_fixes: &[RequiredFix]) -> Place {
        let parts = |required: &&RequiredFix, place: Place| {
            self.place(required.first) <= place && place < self.place(required.fix)
        };
        while let Some(required) = place.and_then(|_| required_fixes.iter().find(|it| parts(it, place))) {
            place = self.place(required.first).and_then(|first| first.checked_sub(1));
        }
        place
    }

    pub fn commit(&self, id: CommitId) -> Option<&Commit> {
        self.recent.iter().find(|it| it.id == id)
    }
}
