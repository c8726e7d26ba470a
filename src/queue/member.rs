//! A queue that is a member of a set: how far it may go, which fixes it has to take along, and what it reports.

use super::clearance::Clearance;
use super::delta::Later;
use super::fix::{Lift, Situation};
use super::machine::{Queue, Stand};
use crate::api::{MemberHealth, MemberStatus, MoveCause, RequiredFix};
use crate::model::Time;
use crate::state::Trail;
use std::collections::{BTreeMap, BTreeSet};

pub(super) fn clear(queue: &mut Queue, clearance: Clearance, now: Time) {
    let old = std::mem::replace(&mut queue.clearance, clearance);
    if queue.head.applied.is_none() && queue.open().is_none() && old.up_to != queue.clearance.up_to {
        // A first sync begins at what is cleared.
        queue.line.ends = None;
    }
    if old.suspended.is_some() && queue.suspension().is_none() {
        queue.restart_clocks(now);
    }
    let clearance = queue.clearance.clone();
    queue.trail().into_iter().for_each(|trail| clearance.leave_in(trail));
    hold_back(queue);
}

pub(super) fn hold_back(queue: &mut Queue) {
    let commits = &queue.line.commits;
    let open = usize::from(commits.front().is_some_and(|first| Some(*first) == queue.open_commit()));
    let reach = queue.clearance.reach(commits.iter(), queue.head.applied.is_some()).max(open);
    queue.line.uncleared = if queue.config.is_staged() { commits.len() - reach } else { 0 };
}

impl Queue {
    pub fn clearance(&self) -> &Clearance {
        &self.clearance
    }

    fn has_new_settings(&self) -> bool {
        self.head.applied.and(self.head.settings).is_some() && self.is_stale()
    }

    /// A set that is made again gives all members its newest template at once, before any stage has passed it.
    pub fn holds_new_settings(&self) -> bool {
        self.config.is_staged() && self.clearance.up_to.is_none() && self.has_new_settings()
    }

    /// The fixes that an earlier stage needed for the open commit, and that have not moved up here.
    pub fn due_fixes(&self) -> Vec<(usize, RequiredFix)> {
        let Some(open) = self.open().filter(|it| !it.written && !self.clearance.required_fixes.is_empty()) else {
            return Vec::new();
        };
        let (mut due, moved) = (self.clearance.fixes_required_by(open.commit, &self.later_ids()), self.moved_up());
        due.retain(|(_, it)| !moved.contains(&it.fix.to_string()));
        due
    }

    /// `objects` is how those that are applied are, and `old` what it reported last.
    pub fn member_status(
        &self,
        objects: (MemberHealth, String),
        is_resting: bool,
        old: &MemberStatus,
        now: Time,
    ) -> MemberStatus {
        let (health, cause) = match self.stand() {
            _ if objects.0 == MemberHealth::Unreachable => objects,
            _ if self.is_blocked() => (MemberHealth::Halted, "its queue cannot go on".into()),
            Stand::Suspended(_) | Stand::Restored => (MemberHealth::Unknown, "it is not being watched".into()),
            Stand::Failed => (MemberHealth::Halted, "a commit has failed halfway".into()),
            _ if objects.0 == MemberHealth::Healthy && self.open().is_some_and(|it| it.written) => {
                (MemberHealth::Unknown, "a commit is being applied".into())
            }
            _ => objects,
        };
        let Trail { changed, given_up, required_fixes, doubt, doubt_base } =
            self.head.trail.as_deref().cloned().unwrap_or_default();
        let (up_to, reached) = (self.clearance.up_to, self.line.passed.or(self.head.applied));
        // The set has yet to hear how far back it is.
        let is_held = self.line.commits.iter().any(|it| Some(*it) == up_to) && self.line.first_uncleared().is_some();
        MemberStatus {
            reached,
            begun: self.open_commit().filter(|_| reached.is_none()),
            changed,
            given_up,
            required_fixes,
            doubt,
            doubt_base,
            has_new_settings: self.has_new_settings(),
            rests_at: up_to.filter(|_| is_resting && !is_held && self.clearance.suspended.is_none()),
            healthy_since: match health {
                MemberHealth::Healthy => old.healthy_since.or(Some(now)),
                MemberHealth::Unknown => old.healthy_since,
                _ => None,
            },
            health,
            cause,
        }
    }
}

impl Situation<'_> {
    /// What of a fix goes with the open commit. `own` is that commit and those that have moved up into it, and `broken` their
    /// files that do not build. `None` if it would pass an operation.
    pub fn lift_for(
        &self,
        required: &RequiredFix,
        own: &[Later],
        broken: BTreeSet<String>,
        later: &[Later],
        index: usize,
    ) -> Option<Lift> {
        let whole = self.whole(later, index, required.cause == MoveCause::Expedite);
        let rest = later.iter().position(|it| it.commit.id == required.last).map_or(&[][..], |last| &later[..=last]);
        let is_last = rest.iter().all(|it| it.delta.files.is_empty());
        match required.cause {
            MoveCause::Revert | MoveCause::Trailer | MoveCause::Expedite => return Some(whole),
            // Nothing tells which of its changes put the stage right.
            MoveCause::Stage if is_last && !self.passes_operation(&whole, later, index) => return Some(whole),
            _ => {}
        }
        let (keys, suspects) = (own.iter().flat_map(|it| it.delta.objects.keys().cloned()).collect(), BTreeMap::new());
        let supposed = Situation {
            keys_at_fault: &keys,
            suspects: &suspects,
            files_at_fault: broken.iter().flat_map(|it| self.moved.names_of(it)).collect(),
            in_checks: true,
            ..self.clone()
        };
        let lift = self.without_regress(supposed.correcting_part(&later[index].delta), later, index);
        (lift.is_empty() || !self.passes_operation(&lift, later, index)).then_some(lift)
    }
}
