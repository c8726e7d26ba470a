//! How far a set lets one member go.

use crate::api::{FleetStatus, Intervention, MoveCause, RequiredFix};
use crate::model::CommitId;
use crate::state::Trail;
use std::sync::Arc;

/// What a set's status says to one member. The default lets it do nothing new.
#[derive(Clone, Default, PartialEq)]
pub struct Clearance {
    pub up_to: Option<CommitId>,
    /// The fixes of all commits after `base`.
    pub required_fixes: Arc<[RequiredFix]>,
    pub base: Option<CommitId>,
    /// Whether its own batch has ever let a commit go on, and what that is in doubt of.
    pub has_passed: bool,
    pub doubt: Option<CommitId>,
    pub suspended: Option<Intervention>,
}

impl Clearance {
    /// Each member with its own.
    pub fn all(status: &FleetStatus) -> impl Iterator<Item = (&String, Self)> {
        let (required_fixes, base): (Arc<[RequiredFix]>, _) = (status.required_fixes.as_slice().into(), status.base);
        status.batches.iter().flat_map(move |batch| {
            let (up_to, has_passed, doubt) = (batch.cleared, batch.passed.is_some(), batch.doubt);
            let own = Self {
                up_to,
                required_fixes: required_fixes.clone(),
                base,
                has_passed,
                doubt,
                suspended: status.suspended.clone(),
            };
            batch.members.iter().map(move |name| (name, own.clone()))
        })
    }

    /// Has a member remember what only the set's own ledger has, since that is lost with its cluster.
    pub fn leave_in(&self, trail: &mut Trail) {
        self.required_fixes.iter().filter(|it| it.cause == MoveCause::Stage).for_each(|it| trail.note_required(*it));
        // A set that has passed nothing may be a new one, which has yet to hear of it.
        if self.doubt.is_some() || self.has_passed {
            (trail.doubt, trail.doubt_base) = (self.doubt, self.doubt.and(self.base));
        }
    }

    /// How many commits of a member's line it may take. `has_applied` is false in a first sync.
    pub fn reach<'a>(&self, line: impl Iterator<Item = &'a CommitId> + Clone, has_applied: bool) -> usize {
        // The set has yet to learn how far back this member is, so it may lack fixes that it needs.
        let is_forgotten = line.clone().skip(usize::from(!has_applied)).any(|it| Some(*it) == self.base);
        line.into_iter().position(|it| Some(*it) == self.up_to).filter(|_| !is_forgotten).map_or(0, |last| last + 1)
    }

    /// The fixes that a commit has to take, each with its place among the `later` commits, in their order.
    pub fn fixes_required_by(&self, open: CommitId, later: &[CommitId]) -> Vec<(usize, RequiredFix)> {
        // A stage's suspects may change nothing here, and the culprit may be among the commits after them.
        let reaches = |it: &RequiredFix| it.cause == MoveCause::Stage || it.last == open || later.contains(&it.last);
        let covers = |it: &&RequiredFix| !later.contains(&it.first) && reaches(it);
        let placed = |required: &RequiredFix| Some((later.iter().position(|it| *it == required.fix)?, *required));
        let mut due: Vec<_> = self.required_fixes.iter().filter(covers).filter_map(placed).collect();
        due.sort_by_key(|(place, _)| *place);
        due
    }
}
