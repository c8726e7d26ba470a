//! The open commit's plan, and what its steps report. None of it is stored: a successor plans again.

use super::windows::Closed;
use crate::api::{Member, StepState};
use crate::model::{CommitId, Key, Objects, Problem, Time};
use crate::plan::{Desired, Facts, Plan, Step};
use crate::state::{Pins, Rendering};
use std::sync::Arc;
use std::time::Duration;

/// Most waits end within this many seconds, and until then lockstep spends as little on them as it can.
const YOUNG_SECONDS: u64 = 10;

/// A commit as it was planned.
pub struct Planned {
    pub desired: Arc<Desired>,
    /// What was applied before it.
    pub previous: Arc<Desired>,
    pub rendering: Rendering,
    /// The head's, without those of skipped objects that the commit changes.
    pub pins: Pins,
    pub facts: Facts,
    pub plan: Plan,
    pub is_revert: bool,
}

/// How far this process has come with the open commit.
pub struct Attempt {
    pub planned: Planned,
    /// When the checks last ran on this plan.
    pub(super) checked: Option<Time>,
    pub(super) is_recheck_due: bool,
    pub(super) step: usize,
    pub step_began: Time,
    /// The members of the rollout that the step runs.
    pub(super) pods: Vec<Member>,
    pub(super) wait: Option<Wait>,
    pub(super) dependency: Option<Dependency>,
    /// Why the policy's windows hold the commit.
    pub(super) closed: Option<Result<Closed, Box<Problem>>>,
    pub(super) no_fix: NoFix,
    /// A fix that an earlier stage needed, and that cannot move up here.
    pub(super) immovable_fix: Option<CommitId>,
}

/// Why no later commit moves up.
#[derive(Default)]
pub struct NoFix {
    /// Policy keeps one back.
    pub barred: Option<Problem>,
    /// One would correct the fault, if a person lets it pass the operations between.
    pub blocked: Option<CommitId>,
}

/// Why a commit cannot start yet.
#[derive(Clone)]
pub enum Dependency {
    /// With whether anything is working on it.
    Behind(String, bool),
    Cycle(Problem),
}

/// What a step says once it has done what can be done now.
pub enum Report {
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

impl Attempt {
    pub(super) fn new(planned: Planned, now: Time) -> Self {
        Self {
            planned,
            checked: None,
            is_recheck_due: false,
            step: 0,
            step_began: now,
            pods: Vec::new(),
            wait: None,
            dependency: None,
            closed: None,
            immovable_fix: None,
            no_fix: NoFix::default(),
        }
    }

    pub fn wanted(&self) -> &Objects {
        &self.planned.desired.objects
    }

    pub fn remaining(&self) -> &[Step] {
        self.planned.plan.steps.get(self.step..).unwrap_or_default()
    }

    pub fn gate(&self) -> Option<&Gate> {
        self.wait.as_ref()?.gate.as_ref()
    }

    pub fn is_young(&self, now: Time) -> bool {
        self.step_began.left_of(YOUNG_SECONDS, now).is_some()
    }

    /// Whether a successor that does not know how far it came would do no harm. A Job that has finished and gone would run again.
    pub fn is_briefly_awaiting_health(&self, now: Time) -> bool {
        self.is_young(now)
            && self.wait.is_some()
            && matches!(self.remaining().first(), Some(Step::Health(_)))
            && !self.planned.plan.objects().any(|object| object.runs_once())
    }

    /// Whether it may write this object. An operation may write any.
    pub fn may_write(&self, key: &Key) -> bool {
        let plan = &self.planned.plan;
        plan.steps.iter().any(|step| step.runs().is_some())
            || plan.deletions.iter().any(|it| it.key == *key)
            || plan.objects().any(|it| it.key == *key)
    }
}

impl Report {
    pub fn done(detail: impl Into<String>) -> Self {
        Self::Done { state: StepState::Done, detail: detail.into(), log: Vec::new() }
    }

    pub fn done_with(log: Vec<String>) -> Self {
        Self::Done { state: StepState::Done, detail: String::new(), log }
    }

    pub fn failed(problems: Vec<Problem>) -> Self {
        Self::Failed { problems, log: Vec::new() }
    }

    /// A brief wait for this one thing, or its failure if it is late.
    pub fn waiting_unless(is_late: bool, problem: Problem) -> Self {
        if is_late {
            Self::failed(vec![problem])
        } else {
            Self::Wait(Wait { on: vec![problem.clone()], ..Wait::briefly(problem.message) })
        }
    }
}

impl Wait {
    pub fn briefly(detail: impl Into<String>) -> Self {
        Self { detail: detail.into(), look_again_in: Some(Duration::from_secs(1)), ..Self::default() }
    }

    /// For what a watch tells of. It looks again only for its timeout, and in case that watch is refused.
    pub fn watched(detail: impl Into<String>) -> Self {
        Self { look_again_in: Some(Duration::from_secs(5)), ..Self::briefly(detail) }
    }

    pub(super) fn cancelled(&self) -> Vec<Problem> {
        let mut problems = if self.on.is_empty() { vec![Problem::new(&self.detail, "")] } else { self.on.clone() };
        problems
            .iter_mut()
            .for_each(|problem| problem.message = format!("cancelled while waiting: {}", problem.message));
        problems
    }
}
