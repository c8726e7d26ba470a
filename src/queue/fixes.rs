//! A later commit moves up into the open one, and failed work runs again.

use super::attempt::{Attempt, Gate, NoFix};
use super::commits;
use super::delta::Later;
use super::fix::{self, Lift, Situation};
use super::machine::Queue;
use super::policy::Provenance;
use super::safeguards::bring_back_batches;
use crate::api::{Move, MoveCause, RequiredFix};
use crate::model::{Commit, CommitId, Key, Objects, Time};
use crate::plan::Step;
use crate::state::{Head, HookState, Operation, Pin, Run, Stage, Timing, Until};
use std::collections::BTreeSet;

static NO_OBJECTS: Objects = Objects::new();

/// What a search of the later commits has come to.
pub enum Fix {
    Found(Promotion),
    /// This commit sets `confirmBatchNum` for the gate that the queue is at.
    Confirms(CommitId),
    None(NoFix),
}

/// A move that policy allows.
pub struct Promotion {
    /// The commits behind the open one, with the one that moves at `index`.
    pub later: Vec<Later>,
    pub index: usize,
    pub lift: Lift,
    pub cause: MoveCause,
    /// The requests that a pinned file brings before their turn.
    pub not_yet_due: Vec<(Key, Pin)>,
    /// The open commit's, if policy had yet to look at it.
    pub provenance: Option<Provenance>,
}

impl Queue {
    pub fn is_at_fault(&self) -> bool {
        self.open().is_some_and(|open| open.failure.is_some() || !open.stuck.is_empty())
    }

    /// Work that is really running is not torn out from under a database.
    pub fn may_take_a_fix(&self) -> bool {
        let is_operating =
            |attempt: &Attempt| attempt.wait.as_ref().map_or(self.head.is_operating(), |wait| wait.is_operating);
        let is_free =
            |attempt: &Attempt| attempt.dependency.is_none() && (self.is_at_fault() || !is_operating(attempt));
        self.attempt().is_some_and(is_free) && !self.later_ids().is_empty()
    }

    pub fn moved_up(&self) -> BTreeSet<String> {
        self.open().iter().flat_map(|open| &open.story.moved_up).map(|moved| moved.commit.clone()).collect()
    }

    /// Those of the later commits that say that they fix the open one, or one that has moved up into it.
    pub fn declared_fixes(&self, open: Commit, later: Vec<Commit>) -> Vec<(usize, MoveCause)> {
        let (moved, mut targets, mut fixes) = (self.moved_up(), vec![open], Vec::new());
        for (index, commit) in later.into_iter().enumerate() {
            if moved.contains(&commit.id.to_string()) {
                targets.push(commit);
            } else {
                fixes.extend(fix::declared_cause(&commit, &targets).map(|cause| (index, cause)));
            }
        }
        fixes
    }

    pub fn situation(&self) -> Option<Situation<'_>> {
        let (open, attempt) = self.open().zip(self.attempt())?;
        let mut operations: Vec<_> = attempt.remaining().iter().filter_map(Step::runs).collect();
        if !attempt.planned.desired.problems.is_empty() {
            // There is no plan, so any request that the inventory lacks may be waiting.
            let is_new = |key: &Key| key.is_request() && self.inventory.get(key).is_none_or(|entry| entry.dirty);
            operations = attempt.wanted().iter().filter(|(key, _)| is_new(key)).map(|(_, it)| it).collect();
        }
        let moved = self.head.folder_move(self.config.settings().path);
        Some(Situation {
            wanted: attempt.wanted(),
            pins: &self.head.pins,
            operations,
            unknown: self.head.unknown_work().collect(),
            applied: self.applied.as_ref().map_or(&NO_OBJECTS, |applied| &applied.objects),
            keys_at_fault: open.failure.as_ref().map_or(&open.stuck, |failure| &failure.keys),
            suspects: open.failure.as_ref().map_or(&open.suspects, |failure| &failure.suspects),
            files_at_fault: open
                .failure
                .iter()
                .flat_map(|failure| &failure.files)
                .flat_map(|file| moved.names_of(file))
                .collect(),
            moved,
            in_checks: open.failure.as_ref().is_some_and(|failure| failure.in_checks),
        })
    }

    pub(super) fn bears_on_fault(&self, later: &Later) -> bool {
        self.situation().is_some_and(|it| !it.correcting_part(&later.delta).is_empty())
    }
}

pub(super) fn take(queue: &mut Queue, fix: Fix, now: Time) {
    match fix {
        Fix::Found(promotion) => move_up(queue, promotion, now),
        Fix::Confirms(commit) => {
            if let Some(Gate::Batch { owner: Some(owner), batch, .. }) = queue.attempt().and_then(Attempt::gate) {
                note_move(queue, commit, MoveCause::Confirmation, format!("confirmBatchNum {batch} of {owner}"));
                open_gate(queue, &format!("confirmed by {}", commit.short()), now);
            }
        }
        Fix::None(why) => {
            if let Some(attempt) = &mut queue.attempt {
                attempt.no_fix = why;
            }
        }
    }
}

/// Returns whether the queue was at a gate.
pub(super) fn open_gate(queue: &mut Queue, how: &str, now: Time) -> bool {
    let waiting = queue.attempt().and_then(Attempt::gate).cloned();
    let is_meant =
        |key: &Key| waiting.as_ref().is_none_or(|gate| matches!(gate, Gate::Batch { workload, .. } if workload == key));
    let head = &mut queue.head;
    if let Some(open) = head.open.as_mut().filter(|open| !open.unapproved.is_empty()) {
        open.approved.extend(std::mem::take(&mut open.unapproved));
        queue.attempt.iter_mut().for_each(|attempt| attempt.wait = None);
    } else if let Some((_, rolling)) =
        head.releases.iter_mut().find(|(key, it)| is_meant(key) && it.release.stage == Stage::Gate)
    {
        rolling.release.say(how.into());
        rolling.release.open_gate(now);
        queue.attempt.iter_mut().flat_map(|attempt| &mut attempt.wait).for_each(|wait| wait.gate = None);
    } else {
        return false;
    }
    queue.move_on();
    true
}

fn note_move(queue: &mut Queue, commit: CommitId, cause: MoveCause, what: String) {
    let Some(open) = &mut queue.head.open else { return };
    tracing::info!(gitsync = queue.config.name, commit = commit.short(), into = open.commit.short(), what, "moves up");
    let moved = Move { commit: commit.to_string(), into: open.commit.to_string(), cause, what };
    open.story.moved_up.push(moved.clone());
    queue.head.moved.push(moved);
}

pub(super) fn move_up(queue: &mut Queue, promotion: Promotion, now: Time) {
    let Promotion { later, index, lift, cause, not_yet_due, provenance } = promotion;
    let (Some(fix), Some(into)) = (later.get(index), queue.open_commit()) else { return };
    provenance.into_iter().for_each(|provenance| commits::note_provenance(queue, provenance));
    // Being expedited says nothing of the fault, so failed work runs again only if the commit bears on it.
    let bears_on_fault = cause != MoveCause::Expedite || queue.bears_on_fault(fix);
    let (commit, carried) = (fix.commit.id, fix::carried(&later, index, &lift, &queue.head.pins));
    let along = if carried.is_empty() { String::new() } else { format!(", with {}", fix::describe_carried(&carried)) };
    note_move(queue, commit, cause, lift.describe() + &along);

    let head = &mut queue.head;
    // Their own records are to say why they find less to do.
    let passenger = |(id, what): (CommitId, String)| Move {
        commit: id.to_string(),
        into: into.to_string(),
        cause,
        what: format!("{what}, along with {}", commit.short()),
    };
    head.moved.extend(carried.into_iter().map(passenger));
    // A pinned file is the fix's whole word on its objects.
    let is_forward =
        |pin: &Pin| matches!(pin.until, Until::Reached(until) if later[..index].iter().any(|it| it.commit.id == until));
    for object in lift.in_files(&fix.delta) {
        head.pins.objects.retain(|key, pin| *key != object.key || !is_forward(pin));
    }
    if let Some(attempt) = &queue.attempt {
        bring_back_batches(&mut head.pins, &attempt.planned.desired.tree.objects, &lift);
    }
    lift.pin(&mut head.pins, commit);
    head.pins.objects.extend(not_yet_due);
    for (old, new) in &lift.replaced {
        if let Some(operation) = head.operations.remove(old) {
            head.operations.insert(new.clone(), Operation { claimed: None, ..operation });
        }
        if let Some(open) = &mut head.open {
            open.failure.as_mut().map_or(&mut open.stuck, |failure| &mut failure.keys).insert(new.clone());
        }
    }
    if bears_on_fault {
        queue
            .trail()
            .into_iter()
            .for_each(|trail| trail.note_required(RequiredFix { first: into, last: into, fix: commit, cause }));
        try_again(queue, false, now);
    }
    go_on_with(queue, commit, &lift);
}

fn go_on_with(queue: &mut Queue, fix: CommitId, lift: &Lift) {
    let Head { open: Some(open), cleared, .. } = &mut queue.head else { return };
    // Policy has let the move happen, so it clears a refusal. What it brings must wait for a window like any other.
    if let Some(refusal) = open.story.refusal.take() {
        open.story.warnings.push(format!("policy refused it ({refusal}), and {} cleared that", fix.short()));
        open.admitted = Some(queue.config.spec.policy.rules());
        cleared.push((open.commit, fix));
        cleared.drain(..cleared.len().saturating_sub(100));
    }
    if open.timing == Timing::Begun {
        open.timing = Timing::Unchecked;
    }
    // A step that has failed for good fails again in the new plan.
    (open.failure, open.stuck) = Default::default();
    // Urgent work takes in its own fixes. With a file, there is no telling them from the rest.
    if !open.urgent.is_empty() {
        open.urgent.extend(lift.objects.keys().cloned());
        open.urgent.retain(|_| lift.files.is_empty());
    }
    queue.drop_plan();
}

/// Clears the failure, and has the work at fault start again. Only a person repeats work whose outcome is unknown.
pub(super) fn try_again(queue: &mut Queue, by_person: bool, now: Time) {
    let Head { open: Some(open), firing, operations, holds, releases, .. } = &mut queue.head else { return };
    let failure = open.failure.take().filter(|failure| !failure.in_checks);
    let was_failure = failure.is_some();
    let at_fault: BTreeSet<Key> =
        failure.into_iter().flat_map(|it| it.keys).chain(std::mem::take(&mut open.stuck)).collect();
    // A hook that is only late goes on; one that failed or cannot start is made anew.
    open.hooks.retain(|run| {
        !at_fault.contains(&run.key) || run.state == HookState::Done || (run.state == HookState::Created && was_failure)
    });
    open.unapproved.clear();
    open.recreate.extend(at_fault.iter().filter(|key| key.is("batch", "Job") || key.is("", "Pod")).cloned());
    firing.take_if(|firing| firing.failure.is_some() && !firing.is_running());

    let (may_repeat, mut restarts) = (|run: &Run| run.ending.is_some() && (by_person || !run.is_unknown()), Vec::new());
    for (key, operation) in operations.iter_mut().filter(|(key, it)| at_fault.contains(key) && may_repeat(&it.run)) {
        operation.run.again = true;
        restarts.extend(holds.iter().filter(|(_, it)| it.restarted_by.as_ref() == Some(key)).map(|(key, _)| key));
    }
    releases.retain(|key, rolling| {
        let check_may_repeat = rolling.check.as_ref().is_none_or(|run| run.ending.is_none() || may_repeat(run));
        if !(at_fault.contains(key) || restarts.contains(&key)) || !rolling.release.is_stopped() || !check_may_repeat {
            return true;
        }
        (rolling.check, rolling.tallies) = (None, None);
        rolling.release.enter(Stage::Updating, now);
        // After a rollback it starts from the first batch.
        rolling.release.abandoned.is_none()
    });
    queue.move_on();
}
