//! What a rollout is to do, and what it reports.

use super::workload::Workload;
use crate::api::{BatchRolloutSpec, Member, StepState};
use crate::model::{Digest, Key, Object, Problem, to_json};
use crate::plan::Definition;
use crate::queue::{Gate, Report, Wait};
use crate::state::{Census, Hold, Next, Release, Rules, batch_ends};
use crate::steps::context::blame;
use crate::steps::modules::{Fleet, Headway};
use serde_json::Value;
use std::sync::Arc;
use std::time::Duration;

/// What gives a workload a new pod template.
#[derive(Clone)]
pub enum Edit {
    Apply(Arc<Object>),
    /// Sets or removes the restart annotation.
    Stamp(Option<String>),
}

pub struct Course<'a> {
    pub key: &'a Key,
    /// The BatchRollout or ModuleDeployment, which shows the status.
    pub owner: Option<&'a Key>,
    pub spec: &'a BatchRolloutSpec,
    pub check: Option<&'a Definition>,
    /// What `beforeRollout` names, if that is to run.
    pub preparation: Option<&'a Definition>,
    pub edit: Edit,
    /// What undoes the edit, if that is known.
    pub back: Option<Edit>,
    /// The object in Git that asks for this.
    pub subject: Option<&'a Object>,
    pub gated: bool,
}

pub enum Target<'a> {
    Workload(Box<Workload<'a>>, Hold),
    Modules(Box<Fleet<'a>>),
}

/// How getting hold of a target went.
pub enum Engaged<'a> {
    With(Target<'a>, Census),
    /// It was written to, so look again.
    Again,
    Over(Report),
}

impl Edit {
    pub fn goal(&self) -> Digest {
        match self {
            Self::Apply(object) => object.template_digest().unwrap_or(object.digest),
            Self::Stamp(stamp) => Digest::of(&to_json(stamp)),
        }
    }

    pub fn digest(&self) -> Digest {
        if let Self::Apply(object) = self { object.digest } else { self.goal() }
    }

    pub fn manifest(&self) -> Option<&Value> {
        if let Self::Apply(object) = self { Some(&object.body) } else { None }
    }
}

impl Target<'_> {
    /// The first 200 members, for people to look at.
    pub fn by_batch(&self, rules: &Rules, census: &Census) -> Vec<Member> {
        let members = match self {
            Self::Workload(workload, _) => workload.members(),
            Self::Modules(fleet) => fleet.members(),
        };
        let ends = batch_ends(rules.strategy, census.replicas);
        let batch =
            |place: u32| (1..).zip(&ends).find(|(_, end)| place < **end).map_or(ends.len() as u32, |(batch, _)| batch);
        (0..200)
            .zip(members)
            .map(|(place, (member, is_updated))| Member { batch: is_updated.then(|| batch(place)), ..member })
            .collect()
    }
}

impl Course<'_> {
    pub fn rules(&self) -> Rules<'_> {
        let spec = self.spec;
        Rules {
            strategy: &spec.operation_strategy,
            deadline_seconds: spec.progress_deadline_seconds,
            checked: spec.after_batch.is_some() || !spec.checks.is_empty(),
        }
    }

    /// Whether a gate or a pause may follow the batch that ends at `target`.
    pub fn rests_after(&self, target: u32, census: &Census) -> bool {
        let strategy = &self.spec.operation_strategy;
        self.gated
            && target < census.replicas
            && (strategy.need_confirm || strategy.use_beta || strategy.gray_time_between_batch_seconds > 0)
    }

    pub fn wait(&self, release: &Release, next: &Next, census: Census, headway: Headway) -> Wait {
        let (batch, count) = (release.batch, release.target(&self.rules(), census.replicas).1);
        let way = if release.abandoned.is_some() { "rolling back, " } else { "" };
        let stuck =
            census.trouble.iter().map(|trouble| self.problem(trouble).suspecting(census.shown_fault())).collect();
        let gate = Gate::Batch { owner: self.owner.cloned(), workload: self.key.clone(), batch };
        // No watch tells that a pod has been ready for long enough, or that a module has gone.
        let (why, gate, look_again_in) = match next {
            Next::Update(_, left) => (census.trouble.or(headway.obstacle), None, Duration::from_secs(1).min(*left)),
            Next::Pause(left) => (Some("pausing".into()), None, Duration::from_secs(5).min(*left)),
            _ => (Some("waiting for approval".into()), Some(gate), Duration::from_secs(5)),
        };
        let why: String = why.iter().map(|why| format!("; {why}")).collect();
        let detail = format!("{way}batch {batch} of {count}, {} of {} updated{why}", census.ready, census.replicas);
        Wait { detail, log: release.log.clone(), stuck, gate, look_again_in: Some(look_again_in), ..Wait::default() }
    }

    pub fn end(&self, release: &Release) -> Report {
        let log = release.log.clone();
        match &release.abandoned {
            None => Report::Done { state: StepState::Done, detail: String::new(), log },
            Some(cause) => Report::Failed {
                problems: vec![
                    self.problem(format!("rolled back, so Git and the cluster differ: {cause}"))
                        .suspecting(release.suspect.clone()),
                ],
                log,
            },
        }
    }

    pub fn problem(&self, message: impl Into<String>) -> Problem {
        match self.subject {
            Some(subject) => blame(subject, message),
            None => Problem::new(message, "").about(self.key),
        }
    }
}
