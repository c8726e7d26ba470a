//! Runs the steps of a plan. A step never blocks: it does what can be done now, and says what it waits for.

mod after_batch;
mod apply;
mod health;
mod held;
mod hooks;
mod lifecycle;
mod modules;
mod operation;
mod pass_through;
mod prune;
mod restart;
mod roles;
mod rollout;

pub use prune::reason_to_keep;

use super::Result;
use super::worker::Worker;
use crate::api::{Problem, StepState, Time};
use crate::cluster::{Resource, Trigger};
use crate::digest::Digest;
use crate::object::{Flaw, Key, Object};
use crate::plan::Step;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;
use tokio::time::Instant;

const YOUNG_SECONDS: u64 = 10;

pub enum Flow {
    Done { state: StepState, detail: String, log: Vec<String> },
    Wait(Wait),
    Failed { problems: Vec<Problem>, log: Vec<String> },
}

#[derive(Default)]
pub struct Wait {
    pub detail: String,
    pub log: Vec<String>,
    /// What is waited for.
    pub on: Vec<Problem>,
    /// Those of them whose pods cannot start.
    pub stuck: Vec<Problem>,
    pub gate: Option<Gate>,
    /// An operation's work is running.
    pub is_operating: bool,
    pub look_again_in: Option<Duration>,
}

#[derive(Clone)]
pub enum Gate {
    Batch {
        /// The object whose `confirmBatchNum` opens it.
        owner: Option<Key>,
        workload: Key,
        batch: u32,
    },
    Deletion,
}

/// What this process knows of the running step. A successor starts without it.
pub struct Scratch {
    pub began: Time,
    /// The members of a rollout.
    pub pods: Vec<crate::api::Member>,
    /// The objects that the step is through with.
    done: HashSet<Key>,
    /// The objects that a watch has seen change since the step last looked.
    pub touched: HashSet<Key>,
    unwell: BTreeMap<Key, crate::cluster::health::Health>,
    last_sweep: Option<Instant>,
    /// Since when something that is given a moment has been wrong.
    first_refusal: Option<Time>,
    /// The detail and log of a memberLeave whose pod has yet to go.
    finished: Option<(String, Vec<String>)>,
    log: Vec<String>,
    /// What was last written to a workload in a rollout.
    written: Option<Digest>,
    /// What kept a rollout from going on when it last tried.
    obstacle: Option<String>,
    moves: crate::rollout::Moves,
    /// The batch that `moves` has last seen.
    batch: u32,
    triggers: BTreeMap<String, Trigger>,
    statuses: BTreeMap<Key, Value>,
}

impl Default for Scratch {
    fn default() -> Self {
        Self {
            began: Time::now(),
            pods: Vec::new(),
            done: HashSet::new(),
            touched: HashSet::new(),
            unwell: BTreeMap::new(),
            last_sweep: None,
            first_refusal: None,
            finished: None,
            log: Vec::new(),
            written: None,
            obstacle: None,
            moves: Default::default(),
            batch: 0,
            triggers: BTreeMap::new(),
            statuses: BTreeMap::new(),
        }
    }
}

impl Scratch {
    /// Most waits end while they are young, and until then lockstep spends as little on them as it can.
    pub fn is_young(&self) -> bool {
        self.began.left_of(YOUNG_SECONDS, Time::now()).is_some()
    }
}

impl Flow {
    fn done(detail: impl Into<String>) -> Self {
        Self::Done { state: StepState::Done, detail: detail.into(), log: Vec::new() }
    }

    fn failed(problems: Vec<Problem>) -> Self {
        Self::Failed { problems, log: Vec::new() }
    }
}

impl Wait {
    fn briefly(detail: impl Into<String>) -> Self {
        Self { detail: detail.into(), look_again_in: Some(Duration::from_secs(1)), ..Self::default() }
    }

    pub fn cancelled(&self) -> Vec<Problem> {
        let mut problems = if self.on.is_empty() { vec![Problem::new(&self.detail, "")] } else { self.on.clone() };
        problems
            .iter_mut()
            .for_each(|problem| problem.message = format!("cancelled while waiting: {}", problem.message));
        problems
    }
}

fn blame(object: &Object, message: impl Into<String>) -> Problem {
    object.problem(Flaw::new("", message, ""))
}

impl Worker {
    pub async fn run_step(&mut self, step: &Step) -> Result<Flow> {
        let mut scratch = self.active.as_mut().map(|active| std::mem::take(&mut active.scratch)).unwrap_or_default();
        // The rarer steps are boxed, or each of thousands of workers would keep room for the largest.
        let flow = match step {
            Step::Apply { objects, .. } => self.apply(objects, &mut scratch).await,
            Step::Health(objects) => self.await_health(objects, &mut scratch).await,
            Step::Lifecycle { component, event, members, .. } => {
                Box::pin(self.lifecycle(component, event, *members, &mut scratch)).await
            }
            Step::Approval { reason, deleted } => Ok(self.await_approval(reason, deleted)),
            Step::Hooks { phase, hooks } => Box::pin(self.run_hooks(*phase, hooks, &mut scratch)).await,
            Step::DropHooks(hooks) => Box::pin(self.drop_hooks(hooks)).await,
            Step::Settings(changes) => Ok(Flow::done(changes)),
            Step::Leave { keys, .. } => Box::pin(self.prune(std::slice::from_ref(keys), &mut scratch)).await,
            Step::Prune(groups) => Box::pin(self.prune(groups, &mut scratch)).await,
            Step::Rollout { workload, owner, spec, check } => {
                Box::pin(self.roll_out(workload, owner.as_ref(), spec, check.as_ref(), &mut scratch)).await
            }
            Step::Operation { request, finished: Some(remembered), .. } => {
                Box::pin(self.pass_finished(step, request, remembered)).await
            }
            Step::Operation { request, definition, .. } => {
                Box::pin(self.operate(request, definition.as_ref(), &mut scratch)).await
            }
            Step::Withdraw(request) => Box::pin(self.withdraw(request, &mut scratch)).await,
            Step::Unwind(workload) => Box::pin(self.unwind(workload, &mut scratch)).await,
        };
        if let Some(active) = &mut self.active {
            active.scratch = scratch;
        }
        flow
    }

    /// The deletions that a person has let the open commit make.
    pub fn approved(&self) -> BTreeSet<Key> {
        self.ledger.head.open.iter().flat_map(|open| open.approved.clone()).collect()
    }

    fn is_late(&self, since: Time) -> bool {
        self.clock.is_over(since, self.scope.health_timeout())
    }

    /// Wakes the worker whenever one of these objects changes, for as long as the step lasts.
    fn watch(&self, scratch: &mut Scratch, resource: &Resource, namespace: &str, labels: &str) {
        let start = || Trigger::on_labels(&self.scope.own, resource, namespace, labels, self.inbox.wake.clone());
        scratch.triggers.entry(format!("{} {namespace} {labels}", resource.kind)).or_insert_with(start);
    }

    /// Writes the status of one of our objects, if it has changed. The object only shows what the ledger says.
    async fn show_status(&self, scratch: &mut Scratch, resource: &Resource, key: &Key, status: Value) -> Result<()> {
        if scratch.statuses.get(key) != Some(&status) {
            match self.scope.own.replace_status(&resource.of(key), &status).await {
                Err(error) if error.code().is_none() => return Err(error.into()),
                _ => drop(scratch.statuses.insert(key.clone(), status)),
            }
        }
        Ok(())
    }

    fn settle(&mut self, object: &Object) {
        self.ledger.edit(&object.key, |entry| entry.settle(object));
    }
}
