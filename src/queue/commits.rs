//! A commit opens, passes its checks, and ends: closed, halted or abandoned.

use super::attempt::{Attempt, Dependency, Planned};
use super::line::Block;
use super::machine::{Effect, Queue};
use super::policy::Provenance;
use super::windows;
use crate::api::{MoveCause, OnTheWay, Outcome, PullRequest};
use crate::model::directives::HookPhase;
use crate::model::{Commit, CommitId, Key, Problem, Time, text};
use crate::plan::{Plan, Step};
use crate::state::{Entry, Failure, Occasion, Stance, Timing};

/// What lies at the front of the line.
#[derive(Default)]
pub struct Opening {
    /// The first commits, which change nothing in the folder.
    pub outside: Vec<CommitId>,
    pub next: Option<Commit>,
    /// The operations that have not finished: of `next` in a first sync, and of the applied commit under new settings.
    pub unfinished: Vec<Key>,
    /// Whoever asked for a refresh is waiting to see the tip in the status.
    pub is_watched: bool,
}

impl Queue {
    /// Whether the applied commit was rendered with other settings than the GitSync has now.
    pub fn is_stale(&self) -> bool {
        self.head.settings != Some(self.config.settings().digest())
    }

    /// Whether nothing says at which commit the cluster stands.
    pub fn is_first_sync(&self) -> bool {
        self.head.applied.is_none() && !self.head.from_root
    }

    /// Whether a commit that changes nothing in the folder needs no turn of its own.
    pub fn may_pass_over(&self, commit: CommitId) -> bool {
        let is_named = self.head.pins.commits().any(|it| it == commit) || !self.head.moved.is_empty();
        !(is_named || self.is_first_sync() || (self.is_stale() && self.head.applied.is_some()))
    }

    /// The open commit, if policy has yet to pass it.
    pub fn unvetted(&self) -> Option<CommitId> {
        self.open()
            .filter(|open| open.admitted != Some(self.config.spec.policy.rules()) && !open.written)
            .map(|open| open.commit)
    }
}

pub(super) fn open(queue: &mut Queue, opening: Opening, now: Time) {
    for commit in opening.outside {
        queue.pass(commit);
        queue.line.passed = Some(commit);
    }
    let Some(commit) = opening.next else {
        if opening.is_watched && queue.head.applied.is_some() {
            queue.head.applied = queue.line.passed.take().or(queue.head.applied);
        }
        return;
    };
    // A member's folder that comes after its start brings operations that are due.
    let start = queue.config.start().filter(|_| queue.is_first_sync()).map(|it| it.operations);
    let is_skipped = start == Some(OnTheWay::Skip) && !queue.line.has_passed_any();
    let is_doubted = queue.is_first_sync() && start.is_none() && !queue.config.is_new_at(commit.id);
    if is_doubted && !opening.unfinished.is_empty() {
        queue.block = Some(Block::FirstSync(commit.id, text::list(opening.unfinished.iter().map(Key::name))));
        return;
    }
    // Under other settings, the applied commit may hold operations that never had a turn here.
    let has_new_settings = queue.is_stale() && queue.head.settings.is_some();
    let is_new_ground = has_new_settings && (queue.head.applied == Some(commit.id) || !opening.unfinished.is_empty());
    let stance = match () {
        () if is_skipped => Stance::Skip,
        () if is_doubted || is_new_ground => Stance::Ask,
        () => Stance::Run,
    };
    if queue.head.applied.is_none() {
        // The folder may move before the first commit has closed.
        queue.head.rendering.get_or_insert(queue.config.settings().into());
    }
    queue.head.begin(&commit, now).stance = stance;
    queue.drop_plan();
}

pub(super) fn plan(queue: &mut Queue, planned: Planned, now: Time) {
    queue.drop_plan();
    queue.head.pins.clone_from(&planned.pins);
    queue.attempt = Some(Attempt::new(planned, now));
}

pub(super) fn outdate(queue: &mut Queue) {
    queue.drop_plan();
    queue.effects.push(Effect::Reread);
}

pub(super) fn note_provenance(queue: &mut Queue, provenance: Provenance) {
    let Some(open) = &mut queue.head.open else { return };
    open.admitted = provenance.refusal.is_none().then(|| queue.config.spec.policy.rules());
    let story = &mut open.story;
    (story.signer, story.pull_request, story.refusal) =
        (provenance.signer, provenance.pull_request, provenance.refusal);
    story.warnings.extend(provenance.gap.filter(|gap| !story.warnings.contains(gap)));
}

pub(super) fn admit(queue: &mut Queue, provenance: Provenance, now: Time) {
    let refused = provenance.refusal.clone().zip(queue.open_commit());
    note_provenance(queue, provenance);
    if let Some((why, commit)) = refused {
        let hint = format!(
            "Revert it, or push a commit that passes policy and has the trailer `Lockstep-Fixes: {}`.",
            commit.short()
        );
        reject(queue, vec![Problem::new(format!("policy refuses it: {why}"), hint)], now);
    }
}

/// The checks may need what a dependency has made, so the commit is planned again once that is there.
pub(super) fn depend(queue: &mut Queue, dependency: Option<Dependency>) {
    let Some(attempt) = &mut queue.attempt else { return };
    if std::mem::replace(&mut attempt.dependency, dependency).is_some() && attempt.dependency.is_none() {
        outdate(queue);
    }
}

/// A commit that writes nothing needs no window.
pub(super) fn look_at_windows(queue: &mut Queue, now: Time) {
    let (Some(attempt), Some(open)) = (&mut queue.attempt, &queue.head.open) else { return };
    let plan = &attempt.planned.plan;
    let is_due = !plan.steps.is_empty() && plan.problems.is_empty() && open.timing == Timing::Unchecked;
    let by_hand = || Ok(windows::Closed { why: "it is suspended in Git, or synced by hand".into(), opens: None });
    let closed = windows::closed(&queue.config.spec.policy, now.0).transpose();
    let immovable_fix = |fix: CommitId| {
        let why = format!(
            "an earlier stage needed {} for it, which an operation or policy keeps from moving up",
            fix.short()
        );
        Ok(windows::Closed { why, opens: None })
    };
    let closed = attempt
        .immovable_fix
        .map(immovable_fix)
        .or(closed)
        .or(queue.config.spec.manual.then(by_hand))
        .filter(|_| is_due);
    if std::mem::replace(&mut attempt.closed, closed).is_some() != attempt.closed.is_some() {
        queue.move_on();
    }
}

pub(super) fn reject(queue: &mut Queue, problems: Vec<Problem>, now: Time) {
    queue.attempt.iter_mut().for_each(|attempt| (attempt.checked, attempt.is_recheck_due) = (Some(now), false));
    fail(queue, Failure::new(problems, true), now);
}

/// Notes all that is about to be written, so that a successor knows it to be in doubt.
pub(super) fn begin_writing(queue: &mut Queue, mut plan: Plan, now: Time) {
    let (Some(mut attempt), Some(open)) = (queue.attempt.take(), &mut queue.head.open) else { return };
    let Planned { desired, facts, .. } = &attempt.planned;
    open.written |= !plan.steps.is_empty();
    if open.written {
        queue.head.installing.get_or_insert_default().extend(facts.installs.clone());
        for chart in &desired.tree.build.charts {
            if !queue.head.charts.iter().any(|known| (&known.chart, &known.digest) == (&chart.chart, &chart.digest)) {
                open.story.charts.push(format!("{} {} {}", chart.chart, chart.version, chart.digest));
            }
            queue.head.charts.extend((!queue.head.charts.contains(chart)).then(|| chart.clone()));
        }
        if open.timing == Timing::Unchecked {
            open.timing = Timing::Begun;
        }
    }
    open.story.add_changes(&std::mem::take(&mut plan.changes));
    open.story.add_warnings(&plan.warnings);
    if open.failure.take().is_some() {
        queue.move_on();
    }
    // The hooks of an uninstall are not Git's any more.
    for object in plan.objects().filter(|object| desired.objects.contains_key(&object.key)) {
        let (key, api_version, wave) = (&object.key, object.api_version().into(), object.wave());
        let known = queue.inventory.get(key).cloned();
        let mut entry =
            known.unwrap_or(Entry { api_version, wave, adopted: facts.adopted.contains(key), ..Entry::default() });
        entry.members = entry.members.or(facts.members.get(key).copied());
        entry.note_sending(object);
        queue.set_entry(key, Some(entry));
    }
    for step in &plan.steps {
        if let Step::Lifecycle { component, event: Occasion::Reconfigure(_), .. } = step {
            queue.edit_entry(component.key(), Entry::doubt_loaded);
        }
    }
    (attempt.planned.plan, attempt.checked, attempt.is_recheck_due) = (plan, Some(now), false);
    queue.attempt = Some(attempt);
    queue.begin_step(now);
    queue.effects.push(Effect::Writing);
}

/// The same failure again leaves no second record.
pub(super) fn fail(queue: &mut Queue, failure: Failure, now: Time) {
    let Some(open) = &mut queue.head.open else { return };
    open.story.has_halted = true;
    if let Some(earlier) = open.failure.as_mut().filter(|earlier| earlier.is_like(&failure)) {
        return *earlier = failure;
    }
    let cause = failure.problems.first().map(Problem::to_string).unwrap_or_default();
    tracing::info!(gitsync = queue.config.name, commit = open.commit.short(), cause, "halted");
    open.failure = Some(failure);
    open.unapproved.clear();
    open.hooks.retain(|run| run.phase != HookPhase::SyncFail);
    (open.stuck, open.cancelled) = Default::default();
    let record = open.record(open.outcome_of_failure());
    queue.head.append(&queue.config.name, record, now);
    queue.move_on();
    queue.effects.push(Effect::Halted);
}

pub(super) fn close(queue: &mut Queue, pull_request: Option<PullRequest>, now: Time) {
    let Some(Attempt { planned: Planned { desired, rendering, .. }, .. }) = queue.attempt.take() else { return };
    queue.drop_plan();
    let head = &mut queue.head;
    // Only what was expedited is through. The rest is planned now.
    let Some(mut open) = head.open.take_if(|open| std::mem::take(&mut open.urgent).is_empty()) else { return };
    open.story.pull_request = open.story.pull_request.take().or(pull_request);
    let story = &open.story;
    if open.written || story.skipped || story.has_halted || !story.moved_up.is_empty() || !head.interventions.is_empty()
    {
        let outcome = if story.skipped { Outcome::Skipped } else { Outcome::Applied };
        tracing::info!(gitsync = queue.config.name, commit = open.commit.short(), ?outcome, "finished");
        head.append(&queue.config.name, open.record(outcome), now);
    }
    head.pins.reach(open.commit);
    head.releases.clear();
    head.note_applied(open.commit, rendering, &desired.tree.build.charts);
    for hook in desired.objects.values().filter(|object| !object.hook.is_empty()) {
        let mut entry = Entry::default();
        entry.settle(hook);
        queue.set_entry(&hook.key, Some(entry));
    }
    // A jump's own pins end here, so what it wanted is not quite what goes with the commit.
    queue.applied = Some(desired).filter(|_| open.order.is_empty());
    if let Some(trail) = queue.trail() {
        trail.changed = open.written.then_some(open.commit).or(trail.changed);
        trail.given_up = open.story.skipped.then_some(open.commit).or(trail.given_up);
    }
    queue.pass(open.commit);
    queue.line.passed = None;
    queue.move_on();
    queue.effects.push(Effect::Closed);
}

/// Gives up the open commit. What it wrote is dirty, so the next plan puts that right.
pub(super) fn abandon(queue: &mut Queue, why: &str, now: Time) {
    let head = &mut queue.head;
    let Some(mut open) = head.open.take() else { return };
    if open.written {
        open.story.warnings.push(why.into());
        head.append(&queue.config.name, open.record(Outcome::Skipped), now);
        head.settings = None;
    }
    head.moved.retain(|moved| moved.into != open.commit.to_string());
    queue
        .trail()
        .into_iter()
        .for_each(|trail| trail.required_fixes.retain(|it| it.first != open.commit || it.cause == MoveCause::Stage));
    queue.applied = None;
    queue.drop_plan();
    queue.move_on();
}
