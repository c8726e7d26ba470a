//! Takes the queue forward: opens a commit, checks it, runs its steps, and closes it.

use super::check::Checker;
use super::neighbours::{Dependency, Neighbours};
use super::outgoing::Examined;
use super::prepare::Ground;
use super::steps::{Flow, Scratch, Wait};
use super::windows::Closed;
use super::worker::{Pace, Worker};
use super::{Error, Result};
use crate::api::{self, Problem, StepState, Time};
use crate::cluster::{self, Resource};
use crate::directives::HookPhase;
use crate::git;
use crate::git::CommitId;
use crate::ledger::{Failure, Rendering, Timing};
use crate::object::{Key, Objects};
use crate::plan::{self, Desired, Entry, Facts, Plan, Step};
use crate::text;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// How often a rejected commit is checked again, in case the cluster was at fault.
const RECHECK: Duration = Duration::from_secs(30);
/// A record has room for about this many.
const RECORDED_DIFFS: usize = 200;

/// The open commit's plan, and how far this process has come in it.
pub struct Active {
    pub desired: Arc<Desired>,
    pub rendering: Rendering,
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
    /// Why the policy's windows hold the commit.
    pub closed: Option<std::result::Result<Closed, Box<Problem>>>,
    /// Why policy keeps a fix from moving up.
    pub barred_fix: Option<Problem>,
    /// A commit that would correct the fault, if a person lets it pass the operations between.
    pub blocked_fix: Option<CommitId>,
}

impl Active {
    pub fn ask_for_recheck(&mut self) {
        self.recheck = true;
    }

    pub fn has_just_begun_to_await_health(&self) -> bool {
        self.scratch.is_young() && self.wait.is_some() && matches!(self.remaining().first(), Some(Step::Health(_)))
    }

    /// A Job that has finished and gone would run again.
    pub fn is_harmless_to_repeat(&self) -> bool {
        !self.plan.objects().any(|object| object.runs_once())
    }

    pub fn remaining(&self) -> &[Step] {
        self.plan.steps.get(self.step..).unwrap_or_default()
    }
}

impl Worker {
    pub async fn advance(&mut self) -> Result<Pace> {
        let cause = match self.take_a_step().await {
            Err(cause @ (Error::Cluster(cluster::Error::Unavailable(_)) | Error::Git(git::Error::Away(_)))) => cause,
            // One that lasts, and is no passing race.
            Err(Error::Cluster(cause)) if cause.is_conflict() && self.trouble.is_some() => cause.into(),
            other => return other,
        };
        // A webhook that is down for good must not keep a fix or a person out.
        if self.ledger.head.open.as_ref().is_some_and(|open| open.cancelled) {
            self.fail(Failure::new(vec![Problem::new(format!("cancelled while waiting: {cause}"), "")], false));
            return Ok(Pace::Busy);
        }
        if Box::pin(self.mend()).await? {
            return Ok(Pace::Busy);
        }
        self.active.take_if(|active| active.desired.is_outage);
        self.ledger.save().await?;
        Err(cause)
    }

    async fn take_a_step(&mut self) -> Result<Pace> {
        if self.ledger.head.open.is_none() && !self.open_next().await? {
            return Ok(Pace::Rest(None));
        }
        self.prepare().await?;
        let failure = self.ledger.head.open.as_ref().and_then(|open| open.failure.as_ref());
        let Some(active) = &self.active else { return Ok(Pace::Busy) };
        let pace = match (failure.map(|failure| failure.in_checks), active.checked) {
            (Some(false), _) => Box::pin(self.run_failure_hooks()).await?,
            (Some(true), Some(checked)) if active.recheck || checked.elapsed() >= RECHECK => {
                self.vetting.forget_refusals();
                self.source.forget();
                self.active = None;
                Pace::Busy
            }
            (Some(true), Some(checked)) => Pace::Rest(Some(RECHECK.saturating_sub(checked.elapsed()))),
            (_, None) if !Box::pin(self.passes_policy()).await? => Pace::Busy,
            (_, None) if Box::pin(self.awaits_dependency()).await? => {
                return Ok(Pace::Rest(Some(Duration::from_secs(1))));
            }
            (_, None) => match self.await_window() {
                Some(pause) => Pace::Rest(Some(pause)),
                None if Box::pin(self.check()).await? => self.run_steps().await?,
                None => Pace::Busy,
            },
            _ => self.run_steps().await?,
        };
        let Pace::Rest(pause) = pace else { return Ok(pace) };
        if Box::pin(self.mend()).await? {
            return Ok(Pace::Busy);
        }
        // The forge may have been away, or may yet get the review.
        let is_barred = self.active.as_ref().is_some_and(|active| active.barred_fix.is_some());
        Ok(Pace::Rest(pause.into_iter().chain(is_barred.then_some(RECHECK)).min()))
    }

    async fn passes_policy(&mut self) -> Result<bool> {
        let Some(refusal) = self.admit().await? else { return Ok(true) };
        self.active.iter_mut().for_each(|active| (active.checked, active.recheck) = (Some(Instant::now()), false));
        self.fail(Failure::new(vec![refusal], true));
        Ok(false)
    }

    /// Makes the open commit's plan, unless it is made.
    pub async fn prepare(&mut self) -> Result<()> {
        let Some(commit) = self.ledger.head.open.as_ref().map(|open| open.commit).filter(|_| self.active.is_none())
        else {
            return Ok(());
        };
        let baseline = self.baseline().await?;
        let (head, inventory) = self.ledger.head_and_inventory();
        let mut ground = Ground { head, inventory, previous: &baseline };
        let wanted = ground.render(&self.scope, &mut self.source, commit).await?;
        let neighbours = Neighbours { scope: &self.scope, remotes: &self.host.remotes, commit };
        let (facts, plan) = ground.plan(&neighbours, &mut self.source, &wanted, RECORDED_DIFFS, |_| {}).await?;
        self.active = Some(Active {
            desired: Arc::new(wanted.desired),
            rendering: wanted.rendering,
            facts,
            plan,
            examined: HashMap::new(),
            checked: None,
            recheck: false,
            step: 0,
            scratch: Scratch::default(),
            wait: None,
            dependency: None,
            closed: None,
            barred_fix: None,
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
        if let Some(active) = self.active.as_ref().filter(|active| active.desired.is_outage) {
            return Err(git::Error::Away(text::list(&active.desired.problems)).into());
        }
        let kept_work = self.remake_failed_work().await?;
        let undecided = self.decide_found_operations().await?;
        let (Some(active), Some(commit)) = (&mut self.active, self.ledger.head.open.as_ref().map(|open| open.commit))
        else {
            return Ok(false);
        };
        let neighbours = Neighbours { scope: &self.scope, remotes: &self.host.remotes, commit };
        let mut problems: Vec<_> = undecided.into_iter().chain(kept_work).chain(active.plan.problems.clone()).collect();
        if problems.is_empty() {
            let pending: Objects = active.plan.objects().map(|object| (object.key.clone(), object.clone())).collect();
            let checked =
                Checker { scope: &self.scope, neighbours: &neighbours, facts: &active.facts, pending: &pending }
                    .check(&mut active.plan)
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
        if open.written {
            head.installing.get_or_insert_default().extend(active.facts.installs.clone());
        }
        if open.written && open.timing == Timing::Unchecked {
            open.timing = Timing::Begun;
        }
        open.story.add_changes(&std::mem::take(&mut active.plan.changes));
        let is_new = |warning: &&String| !open.story.warnings.contains(warning);
        let warnings: Vec<_> = active.plan.warnings.iter().filter(is_new).map(|it| text::head(it, 500)).collect();
        open.story.warnings.extend(warnings);
        open.story.warnings.truncate(50);
        // What a repair would put back is no longer what is wanted.
        let is_touched = |key: &Key| {
            active.plan.deletions.iter().any(|it| it.key == *key) || active.plan.objects().any(|it| it.key == *key)
        };
        self.drift.interrupt(|key| active.plan.steps.iter().any(|step| step.runs().is_some()) || is_touched(key));
        // The hooks of an uninstall are not Git's any more.
        for object in active.plan.objects().filter(|object| active.desired.objects.contains_key(&object.key)) {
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
            if let Some(generated) = &active.desired.tree.build.generated {
                self.source.keeper.store(generated).await?;
            }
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
                Box::pin(self.complete_provenance()).await;
                self.close();
                return Ok(Pace::Busy);
            };
            let flow = self.run_step(&step).await?;
            let (Some(active), Some(open)) = (&mut self.active, &mut self.ledger.head.open) else {
                return Ok(Pace::Busy);
            };
            let started_at = Some(active.scratch.began);
            let (title, pods) = (step.title(), active.scratch.pods.clone());
            let told = api::Step { title, pods, started_at, finished_at: Some(Time::now()), ..api::Step::default() };
            let (mut problems, log) = match flow {
                Flow::Done { state, detail, log } => {
                    open.story.skipped |= state == StepState::Skipped;
                    open.story.add_step(api::Step { state, detail, log, ..told }, &step.identity());
                    (open.stuck, open.cancelled) = Default::default();
                    self.ledger.head.ticket += u64::from(active.wait.take().is_some());
                    (active.step, active.scratch) = (active.step + 1, Scratch::default());
                    self.publish(false);
                    continue;
                }
                Flow::Wait(wait) if !open.cancelled => {
                    open.note_stuck(&wait.stuck);
                    return Ok(Pace::Rest(active.wait.insert(wait).look_again_in));
                }
                Flow::Wait(wait) => (wait.cancelled(), wait.log),
                Flow::Failed { problems, log } => (problems, log),
            };
            let detail = problems.first().map(|problem| problem.message.clone()).unwrap_or_default();
            open.story.add_step(api::Step { state: StepState::Failed, detail, log, ..told }, &step.identity());
            (active.wait, active.scratch) = (None, Scratch::default());
            self.source.locate(&mut problems).await?;
            self.fail(Failure::new(problems, false));
            return Ok(Pace::Busy);
        }
    }
}
