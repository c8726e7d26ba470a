//! A member that applies a commit in a few seconds, and reports as a real one does.

use super::super::faults::Fault;
use crate::api::{MemberHealth, MemberStatus, MoveCause, Phase, RequiredFix};
use crate::model::{CommitId, Time};
use crate::queue::Clearance;
use crate::queue::fleet::Sighting;
use crate::state::Trail;
use fastrand::Rng;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub const STAGES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    /// It never becomes healthy, so its fix moves up.
    Fails,
    /// It is healthy for a moment.
    Crashes,
    /// Only a check shows it.
    ReturnsErrors,
}

#[derive(Clone, Copy, Debug)]
pub struct Commit {
    pub touches: [bool; STAGES],
    pub flaw: Option<Flaw>,
    pub fixes: Option<usize>,
}

pub fn id(number: usize) -> CommitId {
    format!("{:07x}{:033}", number + 1, 0).try_into().unwrap()
}

pub fn number(id: CommitId) -> usize {
    id.0.as_bytes()[..4].iter().fold(0, |sum, byte| sum << 8 | usize::from(*byte)) / 16 - 1
}

pub fn time(second: u64) -> Time {
    Time(Time::default().0 + Duration::from_secs(second))
}

pub fn fix_of(commits: &[Commit], bad: usize) -> Option<usize> {
    commits.iter().position(|it| it.fixes == Some(bad))
}

pub enum Deed {
    Begins(usize),
    Ends(usize),
}

#[derive(Default)]
pub struct Member {
    pub stage: usize,
    pub is_made: bool,
    pub edition: usize,
    pub start: Option<usize>,
    /// The last commit that it has applied.
    pub place: Option<usize>,
    /// The commit that it applies, and when that ends.
    open: Option<(usize, u64)>,
    /// The fixes that have moved up.
    pub taken: BTreeSet<usize>,
    pub trail: Trail,
    changed_at: u64,
    troubles: BTreeMap<Fault, u64>,
    /// As its set sees it.
    shown: Sighting,
}

impl Member {
    pub fn new(stage: usize) -> Self {
        Self { stage, ..Self::default() }
    }

    pub fn suffer(&mut self, fault: Fault, until: u64) {
        self.troubles.insert(fault, until);
    }

    fn suffers(&self, fault: Fault, now: u64) -> bool {
        self.troubles.get(&fault).is_some_and(|end| *end > now)
    }

    pub fn lose_status(&mut self) {
        self.shown = Sighting::default();
    }

    pub fn edit(&mut self, edition: usize) {
        (self.edition, self.shown.is_observed) = (edition, false);
    }

    pub fn seen(&self, now: u64) -> Sighting {
        Sighting { is_served: self.shown.is_served && !self.suffers(Fault::Crash, now), ..self.shown.clone() }
    }

    /// The commit with this flaw that it has written without its fix.
    pub fn runs(&self, commits: &[Commit], flaw: Flaw) -> Option<usize> {
        let newest = self.open.map(|(open, _)| open).or(self.place)?;
        let is_fixed = |bad| {
            fix_of(commits, bad).is_some_and(|fix| fix <= self.place.unwrap_or(newest) || self.taken.contains(&fix))
        };
        (0..=newest).find(|it| commits[*it].flaw == Some(flaw) && !is_fixed(*it))
    }

    pub fn work(&mut self, commits: &[Commit], clearance: &Clearance, now: u64, dice: &mut Rng) -> Option<Deed> {
        if self.suffers(Fault::Crash, now) {
            // Its status names the daemon that died until the next has written one.
            self.shown.is_served = false;
            return None;
        }
        let is_away = self.suffers(Fault::ServerOutage, now);
        let first =
            self.place.map(|it| it + 1).or(self.open.map(|it| it.0)).or(self.start).or(clearance.up_to.map(number));
        let line: Vec<_> = (first.unwrap_or(commits.len())..commits.len()).map(id).collect();
        let reach = clearance.reach(line.iter(), self.place.is_some());
        let deed = if is_away { None } else { self.apply(commits, clearance, &line[..reach], now, dice) };
        if !is_away {
            clearance.leave_in(&mut self.trail);
        }
        let has_failed = self.runs(commits, Flaw::Fails).is_some();
        let crashes = self.runs(commits, Flaw::Crashes).is_some() && now > self.changed_at + 2;
        let health = match () {
            () if is_away => MemberHealth::Unreachable,
            () if has_failed => MemberHealth::Halted,
            () if crashes || self.suffers(Fault::MemberUnready, now) => MemberHealth::Unwell,
            () if self.open.is_some() => MemberHealth::Unknown,
            () => MemberHealth::Healthy,
        };
        let old = &self.shown.status;
        let is_held = reach == 0 && clearance.up_to.is_some_and(|it| line.contains(&it));
        let status = MemberStatus {
            reached: if is_away { old.reached } else { self.place.map(id) },
            begun: if is_away { old.begun } else { self.open.filter(|_| self.place.is_none()).map(|it| id(it.0)) },
            changed: if is_away { old.changed } else { self.trail.changed },
            required_fixes: if is_away { old.required_fixes.clone() } else { self.trail.required_fixes.clone() },
            doubt: if is_away { old.doubt } else { self.trail.doubt },
            doubt_base: if is_away { old.doubt_base } else { self.trail.doubt_base },
            rests_at: clearance.up_to.filter(|_| !is_away && !is_held && (reach == 0 || has_failed)),
            healthy_since: match health {
                MemberHealth::Healthy => old.healthy_since.or(Some(time(now))),
                MemberHealth::Unknown => old.healthy_since,
                _ => None,
            },
            health,
            ..MemberStatus::default()
        };
        if !self.suffers(Fault::WatchLags, now) {
            let phase = if has_failed && !is_away { Phase::Halted } else { Phase::Applying };
            self.shown = Sighting { status, phase, is_observed: true, is_served: true, ..Sighting::default() };
        }
        deed
    }

    fn apply(
        &mut self,
        commits: &[Commit],
        clearance: &Clearance,
        cleared: &[CommitId],
        now: u64,
        dice: &mut Rng,
    ) -> Option<Deed> {
        let Some((open, end)) = self.open else {
            let (next, later) = cleared.split_first()?;
            let next = number(*next);
            if self.place.is_some() && !commits[next].touches[self.stage] {
                self.place = Some(next);
                return Some(Deed::Ends(next));
            }
            self.taken.extend(clearance.fixes_required_by(id(next), later).iter().map(|(_, it)| number(it.fix)));
            self.open = Some((next, now + dice.u64(1..4)));
            return Some(Deed::Begins(next));
        };
        if let Some(bad) = self.runs(commits, Flaw::Fails) {
            let fix = fix_of(commits, bad).filter(|it| cleared.contains(&id(*it)))?;
            self.trail.note_required(RequiredFix {
                first: id(open),
                last: id(open),
                fix: id(fix),
                cause: MoveCause::Correction,
            });
            self.taken.insert(fix);
        }
        if now < end {
            return None;
        }
        let is_at_fault = commits[open].flaw.is_some() || self.place.is_none();
        self.changed_at = if is_at_fault { now } else { self.changed_at };
        (self.open, self.place, self.trail.changed) = (None, Some(open), Some(id(open)));
        Some(Deed::Ends(open))
    }
}
