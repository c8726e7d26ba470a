//! A queue takes in what its steps do.

use super::attempt::{Report, Wait};
use super::machine::{Effect, Queue};
use super::{commits, schedules};
use crate::api::{self, Member, OpsRequestSpec, StepState};
use crate::model::{Digest, Key, Object, Problem, Time, text};
use crate::plan::Step;
use crate::state::{Failure, Firing, Held, HookRun, Occasion, Operation, Remake, Rolling};
use std::collections::BTreeMap;

/// What a step has to remember while it is under way. `None` is work that has ended.
pub enum Progress<'a> {
    /// The object was applied, and has this fingerprint.
    Wrote(&'a Object, Option<Digest>),
    /// It is healthy, or there is nothing to wait for.
    Settled(&'a Object),
    /// This earlier content of it is about to be written.
    Reverting(&'a Object),
    /// It has a version that no earlier write can name.
    Fenced(&'a Key),
    /// It is about to be deleted. If it comes back to Git before it is seen to be gone, it is applied again.
    Pruning(&'a Key),
    Pruned(&'a Key),
    /// These deletions wait for a person.
    Unapproved(&'a [Key]),
    Hook(&'a HookRun),
    Operation(&'a Key, Option<&'a Operation>),
    Release(&'a Key, &'a Rolling),
    Hold(&'a Key, Option<&'a Held>),
    Remake(&'a Key, Option<&'a Remake>),
    /// An operation in this namespace succeeded then.
    Succeeded(&'a str, &'a OpsRequestSpec, Time),
    Firing(Option<&'a Firing>),
    /// A lifecycle action has run, and left the component with so many members if it changes that.
    Fired(&'a Key, &'a Occasion, Option<u32>),
    /// A part of the step is on record by itself. The text tells it from others of its title.
    Told(api::Step, &'a str),
}

pub(super) fn note(queue: &mut Queue, progress: Progress, now: Time) {
    fn put<T: Clone>(map: &mut BTreeMap<Key, T>, key: &Key, value: Option<&T>) {
        match value {
            Some(value) => map.insert(key.clone(), value.clone()),
            None => map.remove(key),
        };
    }
    let head = &mut queue.head;
    match progress {
        Progress::Wrote(object, print) => queue
            .edit_entry(&object.key, |entry| (entry.print, entry.api_version) = (print, object.api_version().into())),
        Progress::Settled(object) => {
            queue.edit_entry(&object.key, |entry| entry.settle(object));
            if object.key.is_ours("OpsSchedule") {
                schedules::apply(queue, object, now);
            }
        }
        Progress::Reverting(object) => queue.edit_entry(&object.key, |entry| entry.note_sending(object)),
        Progress::Remake(key, remake) => put(&mut head.remakes, key, remake),
        Progress::Succeeded(namespace, request, at) => head.successes.note(namespace, request, at),
        Progress::Fenced(key) => queue.edit_entry(key, |entry| entry.has_late_write = false),
        Progress::Pruning(key) => queue.edit_entry(key, |entry| (entry.dirty, entry.has_late_write) = (true, true)),
        Progress::Pruned(key) => {
            head.holds.remove(key);
            head.freed.remove(key);
            queue.inventory.get(key).into_iter().for_each(|entry| head.note_pruned(key, &entry.api_version, now));
            queue.set_entry(key, None);
            queue.effects.push(Effect::Suspect(key.clone()));
        }
        Progress::Unapproved(keys) => head.open.iter_mut().for_each(|open| open.unapproved = keys.into()),
        Progress::Hook(run) => head.open.iter_mut().for_each(|open| {
            open.hooks.retain(|old| old.key != run.key || old.phase != run.phase);
            open.hooks.push(run.clone());
        }),
        Progress::Operation(key, operation) => put(&mut head.operations, key, operation),
        Progress::Release(key, rolling) => put(&mut head.releases, key, Some(rolling)),
        Progress::Hold(key, held) => {
            put(&mut head.holds, key, held);
            queue.effects.extend(held.is_none().then(|| Effect::Suspect(key.clone())));
        }
        Progress::Firing(firing) => head.firing = firing.cloned(),
        Progress::Fired(key, occasion, members) => queue.edit_entry(key, |entry| entry.note_firing(occasion, members)),
        Progress::Told(step, identity) => {
            head.open.iter_mut().for_each(|open| open.story.add_step(step.clone(), identity))
        }
    }
}

pub(super) fn report(queue: &mut Queue, report: Report, pods: Vec<Member>, now: Time) {
    let (Some(attempt), Some(open)) = (&mut queue.attempt, &mut queue.head.open) else { return };
    let report = match report {
        Report::Wait(wait) if open.cancelled => Report::Failed { problems: wait.cancelled(), log: wait.log },
        Report::Wait(wait) => {
            open.note_stuck(&wait.stuck);
            return (attempt.wait, attempt.pods) = (Some(wait), pods);
        }
        ended => ended,
    };
    let Some((title, identity)) = attempt.remaining().first().map(|step| (step.title(), step.identity())) else {
        return;
    };
    let told =
        api::Step { title, pods, started_at: Some(attempt.step_began), finished_at: Some(now), ..api::Step::default() };
    let has_waited = attempt.wait.take().is_some();
    match report {
        Report::Done { state, detail, log } => {
            open.story.skipped |= state == StepState::Skipped;
            open.story.add_step(api::Step { state, detail, log, ..told }, &identity);
            (open.stuck, open.cancelled) = Default::default();
            attempt.step += 1;
            if has_waited {
                queue.move_on();
            }
        }
        Report::Failed { problems, log } => {
            let detail = problems.first().map(|problem| problem.message.clone()).unwrap_or_default();
            open.story.add_step(api::Step { state: StepState::Failed, detail, log, ..told }, &identity);
            commits::fail(queue, Failure::new(problems, false), now);
        }
        Report::Wait(_) => {}
    }
    queue.begin_step(now);
}

/// Its outcome changes nothing: the commit has failed either way.
pub(super) fn report_failure_hook(queue: &mut Queue, step: &Step, report: Report) {
    let (Some(attempt), Some(open)) = (&mut queue.attempt, &mut queue.head.open) else { return };
    attempt.wait = None;
    let (detail, log) = match report {
        Report::Wait(wait) if wait.stuck.is_empty() => return attempt.wait = Some(wait),
        Report::Wait(Wait { detail, log, .. }) | Report::Done { detail, log, .. } => (detail, log),
        Report::Failed { problems, log } => {
            (format!("it failed: {}", text::list(problems.iter().map(|it| &it.message))), log)
        }
    };
    if open.story.steps.iter().all(|told| told.title != step.title()) {
        open.story.steps.push(api::Step {
            title: step.title(),
            state: StepState::Done,
            detail,
            log,
            ..api::Step::default()
        });
    }
}

/// A webhook that is down for good must not keep a person out.
pub(super) fn stall(queue: &mut Queue, cause: &str, now: Time) {
    if queue.open().is_some_and(|open| open.cancelled) {
        let problem = Problem::new(format!("cancelled while waiting: {cause}"), "");
        commits::fail(queue, Failure::new(vec![problem], false), now);
    } else if queue.attempt().is_some_and(|attempt| attempt.planned.desired.is_outage) {
        queue.drop_plan();
    }
}
