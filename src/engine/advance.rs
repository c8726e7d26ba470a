//! Takes the queue forward: opens a commit, checks it, runs its steps, and closes it.

use super::check::Checker;
use super::follow::Block;
use super::neighbours::{Dependency, Neighbours};
use super::outgoing::Examined;
use super::steps::{Flow, Scratch, Wait};
use super::survey::{recall, survey};
use super::worker::{Pace, Worker};
use super::{Error, Result};
use crate::api::{self, Change, Outcome, Problem, StepState, Time};
use crate::cluster::{self, Resource};
use crate::directives::HookPhase;
use crate::git::CommitId;
use crate::ledger::{Failure, Stance, Story};
use crate::object::{Key, Objects};
use crate::plan::{self, Desired, Entry, Facts, Input, Plan, Step};
use crate::text;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// How often a rejected commit is checked again, in case the cluster was at fault.
const RECHECK: Duration = Duration::from_secs(30);
const RECORDED_CHANGES: usize = 1000;
const RECORDED_DIFF_BYTES: usize = 64 << 10;
const RECORDED_STEPS: usize = 200;

/// The open commit's plan, and how far this process has come in it.
pub struct Active {
    pub desired: Arc<Desired>,
    pub facts: Facts,
    pub plan: Plan,
    pub examined: HashMap<Key, Examined>,
    /// When the checks last ran on this plan.
    checked: Option<Instant>,
    recheck: bool,
    pub step: usize,
    pub scratch: Scratch,
    pub wait: Option<Wait>,
    pub dependency: Option<Dependency>,
    /// A commit that would correct the fault, if a person lets it pass the operations between.
    pub blocked_fix: Option<CommitId>,
}

impl Active {
    pub fn ask_for_recheck(&mut self) {
        self.recheck = true;
    }

    pub fn remaining(&self) -> &[Step] {
        self.plan.steps.get(self.step..).unwrap_or_default()
    }
}

impl Story {
    /// Keeps as many changes and diffs as a record has room for.
    fn add_changes(&mut self, new: &[Change]) {
        let is_replaced = |old: &Change| new.iter().take(RECORDED_CHANGES).any(|it| it.object == old.object);
        self.changes.retain(|old| !is_replaced(old));
        let room = RECORDED_CHANGES.saturating_sub(self.changes.len());
        self.omitted_changes = self.omitted_changes.max(new.len().saturating_sub(room));
        let mut bytes = RECORDED_DIFF_BYTES.saturating_sub(self.changes.iter().map(|it| it.diff.len()).sum());
        for change in new.iter().take(room) {
            let diff = if bytes < 200 { String::new() } else { text::head(&change.diff, bytes.min(16 << 10)) };
            bytes = bytes.saturating_sub(diff.len());
            self.changes.push(Change {
                diff,
                images: change.images.clone(),
                object: change.object.clone(),
                file: change.file.clone(),
                ..*change
            });
        }
    }

    /// A step that is run again takes the place of its earlier telling.
    pub fn add_step(&mut self, mut step: api::Step) {
        self.steps.retain(|old| old.title != step.title && old.state != StepState::Failed);
        let mut bytes =
            RECORDED_DIFF_BYTES.saturating_sub(self.steps.iter().flat_map(|it| &it.log).map(String::len).sum());
        bytes = bytes.max(if step.state == StepState::Failed { 16 << 10 } else { 0 });
        let kept = step
            .log
            .iter()
            .rev()
            .take_while(|line| bytes.checked_sub(line.len()).map(|left| bytes = left).is_some())
            .count();
        step.log.drain(..step.log.len() - kept);
        self.steps.push(step);
        self.steps.drain(..self.steps.len().saturating_sub(RECORDED_STEPS));
    }
}

impl Worker {
    pub async fn advance(&mut self) -> Result<Pace> {
        let cause = match self.take_a_step().await {
            Err(Error::Cluster(cluster::Error::Unavailable(cause))) => cause,
            other => return other,
        };
        // A webhook that is down for good must not keep a fix or a person out.
        if self.ledger.head.open.as_ref().is_some_and(|open| open.cancelled) {
            self.fail(Failure::new(vec![Problem::new(format!("cancelled while waiting: {cause}"), "")], false));
            return Ok(Pace::Busy);
        }
        if self.mend().await? { Ok(Pace::Busy) } else { Err(cluster::Error::Unavailable(cause).into()) }
    }

    async fn take_a_step(&mut self) -> Result<Pace> {
        if self.ledger.head.open.is_none() && !self.open_next().await? {
            return Ok(Pace::Rest(None));
        }
        self.prepare().await?;
        let failure = self.ledger.head.open.as_ref().and_then(|open| open.failure.as_ref());
        let Some(active) = &self.active else { return Ok(Pace::Busy) };
        let pace = match (failure.map(|failure| failure.in_checks), active.checked) {
            (Some(false), _) => self.run_failure_hooks().await?,
            (Some(true), Some(checked)) if active.recheck || checked.elapsed() >= RECHECK => {
                self.source.forget();
                self.active = None;
                Pace::Busy
            }
            (Some(true), Some(checked)) => Pace::Rest(Some(RECHECK.saturating_sub(checked.elapsed()))),
            (_, None) if self.awaits_dependency().await? => return Ok(Pace::Rest(Some(Duration::from_secs(1)))),
            (_, None) if !self.check().await? => Pace::Busy,
            _ => self.run_steps().await?,
        };
        let is_resting = matches!(pace, Pace::Rest(_));
        Ok(if is_resting && self.mend().await? { Pace::Busy } else { pace })
    }

    /// Returns whether there is a commit to open.
    async fn open_next(&mut self) -> Result<bool> {
        let is_stale = self.ledger.head.settings != Some(self.scope.settings());
        let applied = self.ledger.head.applied;
        let folder = match applied {
            Some(applied) if self.branch.queue().len() > 0 => self.source.folder(applied).await?,
            _ => None,
        };
        let next = loop {
            let Some(next) = self.branch.queue().next() else { break applied.filter(|_| is_stale) };
            let is_named = self.ledger.head.pins.commits().any(|it| it == next) || !self.ledger.head.moved.is_empty();
            let is_last = self.branch.queue().len() == 1;
            let is_outside = self.source.folder(next).await? == folder && (folder.is_some() || !is_last);
            let is_from_start = applied.is_some() || self.ledger.head.from_root;
            if !is_outside || is_named || !is_from_start || (is_stale && applied.is_some()) {
                break Some(next);
            }
            self.branch.pass(next);
            self.branch.passed = Some(next);
        };
        let Some(next) = next else {
            // Whoever asked for a refresh is waiting to see the tip in the status.
            let observed = self.sync.status.as_ref().and_then(|status| status.observed_refresh.as_ref());
            if observed != self.branch.refresh.as_ref() {
                self.ledger.head.applied = self.branch.passed.take().or(applied);
            }
            return Ok(false);
        };
        if applied.is_none() && !self.ledger.head.from_root {
            let requests = self.unfinished_requests(next).await?;
            if !requests.is_empty() {
                self.block = Some(Block::FirstSync(next, text::list(requests.iter().map(Key::name))));
                return Ok(false);
            }
        }
        let commit = self.commit(next).await?;
        let head = &mut self.ledger.head;
        head.begin(&commit);
        let is_unknown_ground =
            (applied.is_none() && !head.from_root) || (applied == Some(next) && head.settings.is_some());
        head.open.iter_mut().filter(|_| is_unknown_ground).for_each(|open| open.stance = Stance::Ask);
        self.active = None;
        Ok(true)
    }

    pub async fn unfinished_requests(&mut self, commit: CommitId) -> Result<Vec<Key>> {
        let tree = self.source.tree(commit).await?;
        let mut requests: Vec<_> = tree.objects.keys().filter(|key| key.is_request()).cloned().collect();
        let remembered = recall(&self.scope, requests.clone()).await?;
        requests.retain(|key| !remembered.get(key).is_some_and(|it| it.state.is_finished()));
        Ok(requests)
    }

    /// Makes the open commit's plan, unless it is made.
    pub async fn prepare(&mut self) -> Result<()> {
        let Some(commit) = self.ledger.head.open.as_ref().map(|open| open.commit).filter(|_| self.active.is_none())
        else {
            return Ok(());
        };
        let baseline = self.baseline().await?;
        let tree = self.source.tree_with(commit, &self.ledger.head.pins.files).await?;
        self.ledger.head.pins.end_changed(&tree);
        let mut desired = self.source.desired(commit, &self.ledger.head.pins).await?;
        if desired.tree.files.is_empty() && self.source.folder(commit).await?.is_none() {
            desired.problems.push(self.source.missing_folder());
        }
        let (head, inventory) = (&self.ledger.head, self.ledger.inventory());
        let only = head.open.iter().flat_map(|open| open.urgent.clone()).collect();
        let input = Input { inventory, previous: &baseline.objects, wanted: &desired, only: &only };
        let facts =
            survey(&Neighbours { scope: &self.scope, remotes: &self.host.remotes, commit }, &input, head).await?;
        let plan = plan::plan(&input, &facts);
        self.active = Some(Active {
            desired: Arc::new(desired),
            facts,
            plan,
            examined: HashMap::new(),
            checked: None,
            recheck: false,
            step: 0,
            scratch: Scratch::default(),
            wait: None,
            dependency: None,
            blocked_fix: None,
        });
        Ok(())
    }

    /// It comes before the checks, since those may need what the dependency makes.
    async fn awaits_dependency(&mut self) -> Result<bool> {
        let (Some(active), Some(open)) = (&mut self.active, &self.ledger.head.open) else { return Ok(false) };
        if !open.written && !active.plan.steps.is_empty() {
            let neighbours = Neighbours { scope: &self.scope, remotes: &self.host.remotes, commit: open.commit };
            let was_waiting = std::mem::replace(&mut active.dependency, neighbours.dependency().await?).is_some();
            if was_waiting && active.dependency.is_none() {
                self.source.forget();
                self.active = None;
                self.prepare().await?;
            }
        }
        Ok(self.active.as_ref().is_some_and(|active| active.dependency.is_some()))
    }

    /// Their outcome changes nothing: the commit has failed either way.
    async fn run_failure_hooks(&mut self) -> Result<Pace> {
        let steps = self
            .active
            .iter()
            .flat_map(|active| plan::hooks_of_phase(&active.desired.objects, HookPhase::SyncFail).into_values());
        for step in steps.collect::<Vec<_>>() {
            let flow = self.run_step(&step).await?;
            let (Some(active), Some(open)) = (&mut self.active, &mut self.ledger.head.open) else { break };
            active.wait = None;
            let (detail, log) = match flow {
                Flow::Wait(wait) if wait.stuck.is_empty() => {
                    return Ok(Pace::Rest(active.wait.insert(wait).look_again_in));
                }
                Flow::Wait(Wait { detail, log, .. }) | Flow::Done { detail, log, .. } => (detail, log),
                Flow::Failed { problems, log } => {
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
        Ok(Pace::Rest(None))
    }

    /// Runs the checks and, if they pass, stores what is about to be written. Returns whether they did.
    async fn check(&mut self) -> Result<bool> {
        self.remake_failed_work().await?;
        let undecided = self.decide_found_operations().await?;
        let (Some(active), Some(commit)) = (&mut self.active, self.ledger.head.open.as_ref().map(|open| open.commit))
        else {
            return Ok(false);
        };
        let neighbours = Neighbours { scope: &self.scope, remotes: &self.host.remotes, commit };
        let mut problems: Vec<_> = undecided.into_iter().chain(active.plan.problems.clone()).collect();
        if problems.is_empty() {
            let pending: Objects = active.plan.objects().map(|object| (object.key.clone(), object.clone())).collect();
            let checked =
                Checker { scope: &self.scope, neighbours: &neighbours, facts: &active.facts, pending: &pending }
                    .check(&active.plan)
                    .await?;
            (problems, active.examined) = (checked.problems, checked.examined);
        }
        self.source.locate(&mut problems).await?;
        if !problems.is_empty() {
            (active.checked, active.recheck) = (Some(Instant::now()), false);
            self.fail(Failure::new(problems, true));
            return Ok(false);
        }
        let head = &mut self.ledger.head;
        let Some(open) = &mut head.open else { return Ok(false) };
        head.ticket += u64::from(open.failure.take().is_some());
        open.written |= !active.plan.steps.is_empty();
        open.story.add_changes(&std::mem::take(&mut active.plan.changes));
        let is_new = |warning: &&String| !open.story.warnings.contains(warning);
        let warnings: Vec<_> = active.plan.warnings.iter().filter(is_new).map(|it| text::head(it, 500)).collect();
        open.story.warnings.extend(warnings);
        open.story.warnings.truncate(50);
        for object in active.plan.objects() {
            let (api_version, wave) = (object.api_version().into(), object.wave());
            let known = self.ledger.inventory().get(&object.key).cloned();
            let entry = known.unwrap_or(Entry {
                api_version,
                wave,
                adopted: active.facts.adopted.contains(&object.key),
                ..Entry::default()
            });
            self.ledger.set(
                &object.key,
                Some(Entry {
                    dirty: true,
                    members: entry.members.or(active.facts.members.get(&object.key).copied()),
                    ..entry
                }),
            );
        }
        if !active.plan.steps.is_empty() {
            self.ledger.save().await?;
            let namespace = Resource::NAMESPACE.at("", self.scope.target_namespace());
            if self.scope.spec.create_namespace && self.scope.cluster.get_metadata(&namespace).await?.is_none() {
                self.scope.cluster.create_or_adopt(&namespace, &namespace.manifest()).await?;
            }
        }
        (active.checked, active.recheck) = (Some(Instant::now()), false);
        Ok(true)
    }

    async fn run_steps(&mut self) -> Result<Pace> {
        loop {
            let Some(step) = self.active.as_ref().and_then(|active| active.remaining().first().cloned()) else {
                self.stop_firing().await?;
                self.close();
                return Ok(Pace::Busy);
            };
            let flow = self.run_step(&step).await?;
            let (Some(active), Some(open)) = (&mut self.active, &mut self.ledger.head.open) else {
                return Ok(Pace::Busy);
            };
            let started_at = Some(active.scratch.began);
            let told =
                api::Step { title: step.title(), started_at, finished_at: Some(Time::now()), ..api::Step::default() };
            let (mut problems, log) = match flow {
                Flow::Done { state, detail, log } => {
                    open.story.skipped |= state == StepState::Skipped;
                    open.story.add_step(api::Step { state, detail, log, ..told });
                    (open.stuck, open.cancelled) = Default::default();
                    self.ledger.head.ticket += u64::from(active.wait.take().is_some());
                    (active.step, active.scratch) = (active.step + 1, Scratch::default());
                    self.publish(false);
                    continue;
                }
                Flow::Wait(wait) if !open.cancelled => {
                    open.stuck = wait.stuck.iter().filter_map(|problem| problem.key.clone()).collect();
                    return Ok(Pace::Rest(active.wait.insert(wait).look_again_in));
                }
                Flow::Wait(wait) => (wait.cancelled(), wait.log),
                Flow::Failed { problems, log } => (problems, log),
            };
            let detail = problems.first().map(|problem| problem.message.clone()).unwrap_or_default();
            open.story.add_step(api::Step { state: StepState::Failed, detail, log, ..told });
            (active.wait, active.scratch) = (None, Scratch::default());
            self.source.locate(&mut problems).await?;
            self.fail(Failure::new(problems, false));
            return Ok(Pace::Busy);
        }
    }

    fn fail(&mut self, failure: Failure) {
        let head = &mut self.ledger.head;
        let Some(open) = head.open.as_mut().filter(|open| open.failure.as_ref() != Some(&failure)) else { return };
        let cause = failure.problems.first().map(Problem::to_string).unwrap_or_default();
        tracing::info!(gitsync = self.scope.name, commit = open.commit.short(), cause, "halted");
        open.failure = Some(failure);
        open.unapproved.clear();
        open.hooks.retain(|run| run.phase != HookPhase::SyncFail);
        (open.stuck, open.cancelled) = Default::default();
        let record = open.record(open.outcome_of_failure());
        head.ticket += 1;
        head.append(&self.scope.name, record);
        self.upkeep.hurry();
    }

    fn close(&mut self) {
        let (head, active) = (&mut self.ledger.head, self.active.take());
        if let Some(open) = head.open.as_mut().filter(|open| !open.urgent.is_empty()) {
            return open.urgent.clear();
        }
        let Some(open) = head.open.take() else { return };
        let story = &open.story;
        if open.written || story.skipped || !story.moved_up.is_empty() || !head.interventions.is_empty() {
            let outcome = if story.skipped { Outcome::Skipped } else { Outcome::Applied };
            tracing::info!(gitsync = self.scope.name, commit = open.commit.short(), ?outcome, "finished");
            head.append(&self.scope.name, open.record(outcome));
        }
        head.pins.reach(open.commit);
        head.releases.clear();
        head.ticket += 1;
        (head.applied, head.settings) = (Some(open.commit), Some(self.scope.settings()));
        for hook in
            active.iter().flat_map(|active| active.desired.objects.values()).filter(|object| !object.hook.is_empty())
        {
            let mut entry = Entry::default();
            entry.settle(hook);
            self.ledger.set(&hook.key, Some(entry));
        }
        // A jump's own pins end here, so what it wanted is not quite what goes with the commit.
        self.baseline = active.map(|active| active.desired).filter(|_| open.order.is_empty());
        self.branch.pass(open.commit);
        self.branch.passed = None;
        self.drift.look_at_skipped();
        self.upkeep.hurry();
    }
}
