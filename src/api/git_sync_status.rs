//! What a GitSync or a set shows of its queue, and the requests that people leave there.

use super::{
    Condition, FleetStatus, Intervention, MemberStatus, Reports, START, ScheduleStanding, Step, StepState, Verb,
};
use crate::model::{Digest, Problem, Time, is_default, text, to_json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    Synced,
    #[default]
    Applying,
    Waiting,
    Halted,
    Suspended,
}

/// Written whole by merge patch, so empty fields are serialised too: they clear what was there.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct GitSyncStatus {
    pub phase: Phase,
    pub message: String,
    /// Since when something that the queue needs has been away.
    pub retrying_since: Option<Time>,
    pub applied_commit: Option<String>,
    /// The commit that is being applied, or that the queue is halted on.
    pub open_commit: Option<String>,
    /// How many commits wait, the open one included.
    pub queued: usize,
    /// The first of them.
    pub queue: Vec<QueuedCommit>,
    /// The open commit's steps.
    pub steps: Vec<Step>,
    pub problems: Vec<Problem>,
    /// The commands that go on from here.
    pub ways_on: Vec<WayOn>,
    /// What takes its content from another commit.
    pub pins: Vec<String>,
    /// Objects that differ from Git and are not repaired, with the reason.
    pub drift: Vec<String>,
    /// Objects that have broken down since their commit, with the cause.
    pub stuck: Vec<String>,
    /// Its OpsSchedules, up to 50, those that fail first.
    pub schedules: Vec<ScheduleStanding>,
    /// The sequence number of the newest CommitRecord.
    pub records: u64,
    /// That of the newest record in the notes.
    pub noted: u64,
    /// What is wrong, but holds up no commit.
    pub warnings: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub reports: Reports,
    /// The Lease of the process that writes.
    pub holder: String,
    /// Changes whenever a halt or a gate ends, so that a request meant for one cannot act on the next.
    pub ticket: u64,
    pub observed_generation: Option<i64>,
    /// The value of `lockstep.dev/refresh` that this status takes into account.
    pub observed_refresh: Option<String>,
    pub conditions: Vec<Condition>,
    /// Interventions that the writer has not taken up yet. The command line adds them.
    #[serde(skip_serializing_if = "is_default")]
    pub requests: BTreeMap<String, Request>,
    /// The latest requests that the writer turned down.
    pub refusals: Vec<Refusal>,
    /// Of a member of a set with stages.
    #[serde(skip_serializing_if = "is_default")]
    pub member: Option<Box<MemberStatus>>,
    /// Of a set.
    #[serde(skip_serializing_if = "is_default")]
    pub fleet: Option<Box<FleetStatus>>,
}

impl GitSyncStatus {
    /// The commit that a fix would have to name.
    pub fn commit_to_fix(&self) -> Option<String> {
        let of_stages = self.fleet.iter().flat_map(|it| &it.batches).find_map(|it| it.halted_at);
        self.open_commit.clone().filter(|_| !self.problems.is_empty()).or(of_stages.map(String::from))
    }

    /// For a rejected commit, whose steps were planned with what `skip` gives up.
    pub fn skip_caveat(&self) -> Option<String> {
        let objects: BTreeSet<_> = self.problems.iter().filter_map(|it| it.object.as_ref()).collect();
        let has_failed = self.steps.iter().any(|it| it.state == StepState::Failed);
        (!objects.is_empty() && !has_failed).then(|| {
            format!("The commit is checked and planned again without {}, so its steps may change.", text::list(objects))
        })
    }

    /// The steps that run once a person has done this, or that then wait.
    pub fn steps_after(&self, verb: Verb) -> impl Iterator<Item = &Step> {
        self.steps.iter().filter(move |step| match verb {
            Verb::Retry => matches!(step.state, StepState::Failed | StepState::Pending),
            Verb::Skip => step.state == StepState::Pending,
            _ => matches!(step.state, StepState::Running | StepState::Pending),
        })
    }

    /// The listed commits behind the open one.
    pub fn later_commits(&self) -> impl Iterator<Item = &QueuedCommit> {
        self.queue.iter().filter(|it| Some(&it.commit) != self.open_commit.as_ref())
    }

    /// The message without its cause, for where the problems follow in full.
    pub fn headline(&self) -> &str {
        let cause =
            self.problems.first().filter(|_| self.phase == Phase::Halted).map(Problem::to_string).unwrap_or_default();
        self.message.strip_suffix(&cause).unwrap_or(&self.message).trim_end_matches(": ")
    }

    /// All that is wrong but holds up no commit.
    pub fn troubles(&self) -> impl Iterator<Item = &String> {
        self.warnings.iter().chain([&self.reports.forge.error, &self.reports.notify.error]).filter(|it| !it.is_empty())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct QueuedCommit {
    pub commit: String,
    pub subject: String,
    #[serde(default)]
    pub author: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub committed_at: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WayOn {
    pub action: Verb,
    pub command: String,
    pub effect: String,
    /// The commit that it acts on.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub commit: Option<crate::model::CommitId>,
    /// In a set's status: the member that it acts on, if not on the set.
    #[serde(default, skip_serializing_if = "is_default")]
    pub member: Option<String>,
    /// The ticket of the GitSync or the set that it acts on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ticket: u64,
}

impl WayOn {
    pub fn needs_reason(&self) -> bool {
        self.command.contains("--reason")
    }

    /// Whether it ends a suspension, which is a resume with no jump.
    pub fn is_plain_resume(&self) -> bool {
        self.action == Verb::Resume && !self.command.contains("--at")
    }

    /// A member of a suspended set shows the set's command.
    pub fn is_for_a_set(&self) -> bool {
        self.command.contains(&format!(" {}", super::SET_PREFIX))
    }

    /// Whether it is aimed at one gate or failure, and takes no argument but a reason.
    pub fn is_aimed(&self) -> bool {
        matches!(self.action, Verb::Approve | Verb::Retry | Verb::Skip | Verb::Cancel)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Request {
    pub intervention: Intervention,
    /// The status's ticket when the request was made.
    pub ticket: u64,
    /// The person on a forge for whom the user in `intervention.by` asks.
    #[serde(default, rename = "onBehalfOf", skip_serializing_if = "is_default")]
    pub on_behalf_of: Option<String>,
}

impl Request {
    /// Puts in the name for the record. Only the user who wrote the request is known to the API server, so that name stays in it.
    pub fn sign(&mut self, is_verified: bool) {
        let by = &mut self.intervention.by;
        if let Some(person) = self.on_behalf_of.take() {
            *by = format!("{}, through {by}", crate::model::text::head(&person, 200));
        }
        if !is_verified {
            *by += " (unverified)";
        }
    }

    pub fn id(&self) -> String {
        Digest::of(&to_json(self)).short()
    }
}

/// What `sync --from` asked of a GitSync or a set.
pub fn start_request(metadata: &kube::api::ObjectMeta) -> Option<(String, Request)> {
    let request: Request = serde_json::from_str(metadata.annotations.as_ref()?.get(START)?).ok()?;
    (request.intervention.action == Verb::Start).then(|| (request.id(), request))
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Refusal {
    pub request: String,
    pub message: String,
}

pub const UNSKIPPABLE: &str =
    "what cannot be read, or what policy refuses, cannot be skipped; push a commit that corrects it";
