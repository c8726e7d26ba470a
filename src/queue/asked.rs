//! What people ask for. Each request is taken up once, and is either recorded or refused with a reason.

use super::fixes::{self, Promotion};
use super::jumps::{self, Jump, Recovery};
use super::machine::Queue;
use super::{commits, fix, schedules};
use crate::api::{self, Intervention, OpsPhase, Outcome, Record, Refusal, Request, StepState, Verb};
use crate::model::{Key, Object, RECONFIGURE, Time, text};
use crate::plan::Desired;
use crate::state::{Content, Head, HookState, Occasion, Pin, Stage, Timing, Until};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

const REMEMBERED_REQUESTS: usize = 50;
const SHOWN_REFUSALS: usize = 5;

/// A request, with all that had to be read for it.
pub enum Act {
    Suspend,
    Resume,
    Approve,
    Retry,
    Cancel,
    Skip(Skip),
    Expedite(Promotion),
    Jump(Jump),
    FromRoot,
    FromNotes(Box<Recovery>),
    /// It has been done already, and needs no record.
    Nothing,
}

pub struct Skip {
    pub applied: Arc<Desired>,
    /// For each object at fault, how long it stays skipped.
    pub until: BTreeMap<Key, Until>,
}

type Answer = Result<(), String>;

pub(super) fn require(holds: bool, otherwise: &str) -> Answer {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

impl Queue {
    /// What can be said against a request without reading anything.
    pub fn consider(&self, request: &Request) -> Result<(), String> {
        let (Intervention { action, rev, .. }, failure) =
            (&request.intervention, self.open().and_then(|open| open.failure.as_ref()));
        // Any record would fork the chain that the notes hold.
        if self.lag_behind_notes().is_some() && rev.as_deref() != Some("notes") {
            return Err(format!(
                "the ledger is behind its notes; run `{}`",
                self.config.command("sync", "--from notes")
            ));
        }
        let is_aimed = matches!(action, Verb::Approve | Verb::Retry | Verb::Skip | Verb::Cancel);
        require(
            !is_aimed || request.ticket == self.head.ticket,
            "the queue has moved on since this was asked; look at its status again",
        )?;
        match (action, rev.as_deref()) {
            (Verb::Suspend, _) => require(self.head.suspended.is_none(), "it is suspended already"),
            (Verb::Resume, None) if self.head.suspended.is_none() && self.suspension().is_some() => {
                Err("its set is suspended; resume that".into())
            }
            (Verb::Resume, None) => {
                require(self.head.suspended.is_some(), "it is not suspended; to jump to a commit, add --at")
            }
            (Verb::Start, rev) if rev != Some("notes") => require(
                self.head.applied.is_none() && self.open().is_none_or(|open| !open.written),
                "the first sync has begun; to jump, use `lockstep resume --at`",
            ),
            (Verb::Retry, _) => require(failure.is_some(), "nothing has failed"),
            (Verb::Cancel, _) if !self.runs_to_cancel().is_empty() => Ok(()),
            (Verb::Cancel, _) => require(self.open().is_some() && failure.is_none(), "nothing is running"),
            (Verb::Skip, _) => match failure {
                Some(failure) => require(failure.is_skippable(), api::UNSKIPPABLE),
                None if self.open().is_none() => Err("nothing has failed".into()),
                None => require(self.is_at_fault(), "nothing has failed; cancel the running step first"),
            },
            _ => Ok(()),
        }
    }

    /// What `skip` would give up.
    pub fn at_fault(&self) -> BTreeSet<Key> {
        self.open()
            .map(|open| open.failure.as_ref().map_or(&open.stuck, |failure| &failure.keys).clone())
            .unwrap_or_default()
    }

    /// Whether this is an operation that has not had its turn to the end.
    pub fn is_pending_request(&self, key: &Key) -> bool {
        key.is_request() && self.inventory.get(key).is_none_or(|entry| entry.dirty)
    }
}

pub(super) fn answer(queue: &mut Queue, id: String, intervention: Intervention, act: Result<Act, String>, now: Time) {
    let (action, is_idle) = (intervention.action, matches!(act, Ok(Act::Nothing)));
    let runs = if matches!(act, Ok(Act::Cancel)) { queue.runs_to_cancel() } else { Vec::new() };
    if !runs.is_empty() {
        schedules::cancel(queue, &runs, intervention, now);
        return note_answer(queue, id, action, Ok(()));
    }
    let done = act.and_then(|act| perform(queue, act, &intervention, now));
    if done.is_ok() && !is_idle {
        tracing::info!(gitsync = queue.config.name, %action, by = intervention.by, "intervention");
        record(queue, intervention, now);
    }
    note_answer(queue, id, action, done);
}

pub(super) fn note_answer(queue: &mut Queue, id: String, action: Verb, answer: Answer) {
    if let Err(message) = answer {
        let refusals = &mut queue.head.refusals;
        refusals.push(Refusal { request: id.clone(), message: format!("cannot {action}: {message}") });
        refusals.drain(..refusals.len().saturating_sub(SHOWN_REFUSALS));
    }
    let handled = &mut queue.head.handled;
    handled.push(id);
    handled.drain(..handled.len().saturating_sub(REMEMBERED_REQUESTS));
}

fn perform(queue: &mut Queue, act: Act, intervention: &Intervention, now: Time) -> Answer {
    match act {
        Act::Suspend => queue.head.suspended = Some(intervention.clone()),
        Act::Resume => {
            queue.restart_clocks(now);
            queue.head.suspended = None;
        }
        Act::Approve => return approve(queue, intervention, now),
        Act::Retry => {
            fixes::try_again(queue, true, now);
            commits::outdate(queue);
        }
        Act::Cancel => cancel(queue, &intervention.by, now),
        Act::Skip(skipped) => skip(queue, &skipped, &intervention.by),
        Act::Expedite(promotion) => return expedite(queue, promotion, intervention.with_earlier, now),
        Act::Jump(jump) => jumps::jump(queue, jump, now),
        Act::FromRoot => jumps::start_from_root(queue, now),
        Act::FromNotes(recovery) => jumps::recover(queue, *recovery, now),
        Act::Nothing => {}
    }
    Ok(())
}

/// Suspending and resuming belong to no commit, so each has a record of its own.
fn record(queue: &mut Queue, intervention: Intervention, now: Time) {
    let outcome = match intervention.action {
        Verb::Suspend => Outcome::Suspended,
        Verb::Resume if intervention.rev.is_none() => Outcome::Resumed,
        _ => return queue.head.interventions.push(intervention),
    };
    let commit = queue.open_commit().or(queue.head.applied).map(String::from).unwrap_or_default();
    let (subject, started_at) = (text::head(&intervention.reason, 200), intervention.at);
    let record =
        Record { commit, subject, outcome, started_at, interventions: vec![intervention], ..Record::default() };
    queue.head.append_aside(&queue.config.name, record, now);
}

/// Lets the commit pass a closed window, or else opens the gate that it is at.
fn approve(queue: &mut Queue, approval: &Intervention, now: Time) -> Answer {
    commits::look_at_windows(queue, now);
    let (Some(attempt), Some(open)) = (&mut queue.attempt, &mut queue.head.open) else {
        return Err("it is not at a gate".into());
    };
    let Some(Ok(closed)) = &attempt.closed else {
        return require(fixes::open_gate(queue, &format!("approved by {}", approval.by), now), "it is not at a gate");
    };
    require(!approval.reason.trim().is_empty(), &format!("{}, so say why with --reason", closed.why))?;
    open.story.warnings.push(format!("{} let it pass although {}", approval.by, closed.why));
    (open.timing, attempt.closed) = (Timing::Overridden, None);
    queue.move_on();
    Ok(())
}

fn cancel(queue: &mut Queue, by: &str, now: Time) {
    let Head { open: Some(open), releases, operations, firing, .. } = &mut queue.head else { return };
    let (why, checks) =
        (format!("cancelled by {by}"), releases.values_mut().filter_map(|rolling| rolling.check.as_mut()));
    let runs = operations.values_mut().map(|operation| &mut operation.run).chain(checks);
    let mut stopped =
        runs.filter(|run| run.ending.is_none()).map(|run| run.end(OpsPhase::Cancelled, &why, now)).count();
    for rolling in releases.values_mut().filter(|it| !it.release.is_stopped() && it.release.stage != Stage::Done) {
        rolling.release.say(why.clone());
        rolling.release.enter(Stage::Cancelled, now);
        stopped += 1;
    }
    if let Some(firing) = firing.as_mut().filter(|firing| firing.failure.is_none()) {
        firing.failure = Some(why);
        stopped += 1;
    }
    open.cancelled = stopped == 0;
    queue.attempt.iter_mut().for_each(|attempt| attempt.wait = None);
    queue.move_on();
}

/// The command of a firing has been stopped, and the pending requests are remembered as skipped.
fn skip(queue: &mut Queue, skipped: &Skip, by: &str) {
    let (firing, keys) = (queue.head.firing.take(), queue.at_fault());
    for (key, until) in skipped.until.iter().filter(|(key, _)| !queue.is_pending_request(key)).collect::<Vec<_>>() {
        let back = way_back(&queue.head, key, skipped.applied.objects.get(key));
        // What fires once is given up by itself, and the workload is as Git has it. So is a reload with no way back,
        // since a workload that is left alone would reload no later change.
        let is_alone = |event: &Occasion| event.mark().is_some() || (event.action() == RECONFIGURE && back.is_none());
        match firing.as_ref().filter(|firing| firing.workload == *key && is_alone(&firing.event)) {
            Some(firing) => queue.edit_entry(key, |entry| entry.note_firing(&firing.event, None)),
            None => give_up(&mut queue.head, key, Pin { content: back.unwrap_or(Content::Untouched), until: *until }),
        }
    }
    queue.head.releases.retain(|key, _| !keys.contains(key));
    if let Some(open) = &mut queue.head.open {
        let (detail, state) = (format!("skipped by {by}"), StepState::Skipped);
        match open.story.steps.iter_mut().rfind(|step| step.state == StepState::Failed) {
            Some(step) => (step.state, step.detail) = (state, format!("{detail}: {}", step.detail)),
            None => open.story.add_step(
                api::Step { title: format!("give up {}", text::list(&keys)), state, detail, ..Default::default() },
                "",
            ),
        }
        (open.failure, open.stuck, open.story.skipped) = (None, BTreeSet::new(), true);
    }
    queue.drop_plan();
    queue.move_on();
}

/// Where an object is as it was `before`. Content that was pinned back and failed as well has nothing more to go back to.
fn way_back(head: &Head, key: &Key, before: Option<&Arc<Object>>) -> Option<Content> {
    let is_back = head.pins.objects.get(key).is_some_and(|pin| !matches!(pin.until, Until::Reached(_)));
    let (object, pins) = (before.filter(|_| !is_back)?, &head.open.as_ref()?.pins_before);
    let from = pins.file_pin(&object.origin.file).or(head.applied);
    pins.objects.get(key).map(|pin| pin.content).or(from.map(Content::From))
}

/// A hook counts as done, and anything else is pinned.
fn give_up(head: &mut Head, key: &Key, pin: Pin) {
    let Some(open) = &mut head.open else { return };
    let runs = open.hooks.iter_mut().filter(|run| run.key == *key && run.state != HookState::Done);
    if runs.map(|run| run.state = HookState::Done).count() == 0 {
        head.pins.objects.insert(key.clone(), pin);
    }
}

fn expedite(queue: &mut Queue, promotion: Promotion, with_earlier: bool, now: Time) -> Answer {
    let (Promotion { later, index, lift, .. }, head) = (&promotion, &queue.head);
    let disturbs = |(key, is_held): (&Key, &bool)| key.is_workload() || key.is_request() || !is_held;
    let is_harmless = lift.files.is_empty() && !lift.objects.iter().any(disturbs);
    require(
        !head.is_operating() || is_harmless,
        "an operation is running, and this commit could disturb it; wait, or cancel it first",
    )?;
    let carried = fix::carried(later, *index, lift, &head.pins);
    if !carried.is_empty() && !with_earlier {
        return Err(format!(
            "it would also apply {}; to have that, add --with-earlier",
            fix::describe_carried(&carried)
        ));
    }
    // What the open commit has nothing to do with need not wait for it.
    let is_written = queue.open().is_some_and(|open| open.written);
    let planned: BTreeSet<_> =
        queue.attempt.iter().flat_map(|it| it.planned.plan.objects()).map(|it| &it.key).collect();
    let is_pending =
        |key: &Key| planned.contains(key) && queue.inventory.get(key).is_none_or(|entry| entry.dirty || !is_written);
    let is_apart = !later.get(*index).is_some_and(|it| queue.bears_on_fault(it))
        && lift.files.is_empty()
        && !lift.objects.keys().any(|key| head.holds.contains_key(key) || is_pending(key));
    if let Some(open) = queue.head.open.as_mut().filter(|_| is_apart) {
        open.urgent.extend(lift.objects.keys().cloned());
    }
    fixes::move_up(queue, promotion, now);
    Ok(())
}
