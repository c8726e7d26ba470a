use super::PullRequest;
use crate::model::pod::is_primary_role;
use crate::model::{Problem, Time, is_default};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;

/// One link of a GitSync's hash chain.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "lockstep.dev", version = "v1alpha1", kind = "CommitRecord", namespaced)]
#[kube(category = "lockstep", doc = "What happened to one commit")]
#[kube(printcolumn = r#"{"name": "Outcome", "type": "string", "jsonPath": ".spec.outcome"}"#)]
#[kube(printcolumn = r#"{"name": "Commit", "type": "string", "jsonPath": ".spec.commit"}"#)]
#[kube(printcolumn = r#"{"name": "Subject", "type": "string", "jsonPath": ".spec.subject"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub format: u32,
    pub git_sync: String,
    pub sequence: u64,
    pub commit: String,
    pub subject: String,
    pub author: String,
    /// The name and fingerprint of the allowed key that signed the commit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub signer: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pull_request: Option<PullRequest>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub committed_at: Option<Time>,
    pub outcome: Outcome,
    pub started_at: Time,
    pub finished_at: Time,
    #[serde(default, skip_serializing_if = "is_default")]
    pub steps: Vec<Step>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub changes: Vec<Change>,
    /// How many more changes there were than a record has room for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub omitted_changes: usize,
    #[serde(default, skip_serializing_if = "is_default")]
    pub problems: Vec<Problem>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub warnings: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub interventions: Vec<Intervention>,
    /// Fixes that moved up into this commit, and where this one did.
    #[serde(default, skip_serializing_if = "is_default")]
    pub moved_up: Vec<Move>,
    /// The packed charts that it brought, each with its version and digest.
    #[serde(default, skip_serializing_if = "is_default")]
    pub charts: Vec<String>,
    /// The hash of the record before; empty in the first.
    pub previous: String,
    /// SHA-256 of this spec as compact JSON with sorted keys, without this field.
    pub hash: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Outcome {
    #[default]
    Applied,
    Rejected,
    Failed,
    Skipped,
    Suspended,
    Resumed,
    /// Drift was put back.
    Repaired,
    /// A stage of a set let the commit go on to the next.
    Passed,
    /// A person stopped a scheduled run.
    Cancelled,
}

impl Outcome {
    /// Whether it tells what became of a commit, and not what happened between two.
    pub fn is_of_commit(self) -> bool {
        !matches!(self, Self::Suspended | Self::Resumed | Self::Repaired | Self::Passed | Self::Cancelled)
    }

    pub fn is_final(self) -> bool {
        matches!(self, Self::Applied | Self::Skipped)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    pub title: String,
    pub state: StepState,
    #[serde(default, skip_serializing_if = "is_default")]
    pub detail: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub started_at: Option<Time>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub finished_at: Option<Time>,
    /// What the step did, a line each: batches, or actions and the end of their output.
    #[serde(default, skip_serializing_if = "is_default")]
    pub log: Vec<String>,
    /// The members of a rollout, as last seen.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pods: Vec<Member>,
    /// Only a preview has it.
    #[serde(skip)]
    pub weight: Weight,
}

/// How much a step means to a reviewer.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Weight {
    #[default]
    Routine,
    /// A hook, a deletion, or a request that has run before.
    Notable,
    Operation,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Member {
    pub name: String,
    /// The tag of its first image, or its module's version.
    pub version: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub role: String,
    pub ready: bool,
    /// The batch that updated it. None while it runs an earlier version.
    #[serde(default, skip_serializing_if = "is_default")]
    pub batch: Option<u32>,
}

impl Member {
    pub fn is_primary(&self) -> bool {
        is_primary_role(&self.role)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum StepState {
    #[default]
    Pending,
    Running,
    Done,
    Failed,
    Skipped,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub action: ChangeAction,
    pub object: String,
    pub file: String,
    /// The images that a ComponentVersion sets, old and new.
    #[serde(default, skip_serializing_if = "is_default")]
    pub images: Vec<String>,
    /// A unified diff with Secret values masked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub diff: String,
    /// In a repair, the field managers that had made the change. Kubernetes names none for a deletion.
    #[serde(default, skip_serializing_if = "is_default")]
    pub by: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ChangeAction {
    Create,
    #[default]
    Update,
    Delete,
}

/// Something that a person asked for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Intervention {
    pub action: Verb,
    /// The caller's cluster identity.
    pub by: String,
    pub at: Time,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: String,
    /// The commit that `expedite`, `resume --at` or `sync --from` names.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rev: Option<String>,
    /// What `resume --at` does with the operations on its way.
    #[serde(default, skip_serializing_if = "is_default")]
    pub operations: Option<OnTheWay>,
    /// Lets `expedite` take along what earlier commits changed in the same objects.
    #[serde(default, skip_serializing_if = "is_default")]
    pub with_earlier: bool,
}

impl Intervention {
    /// In nobody's name yet.
    pub fn new(action: Verb, at: Time, reason: String) -> Self {
        Self { action, by: String::new(), at, reason, rev: None, operations: None, with_earlier: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verb {
    Approve,
    Retry,
    Skip,
    Cancel,
    Expedite,
    Suspend,
    Resume,
    Start,
}

impl fmt::Display for Verb {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum OnTheWay {
    Run,
    Skip,
}

/// A later commit whose content went into an earlier one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Move {
    pub commit: String,
    pub into: String,
    pub cause: MoveCause,
    /// The objects and files that moved.
    pub what: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum MoveCause {
    Revert,
    Trailer,
    Correction,
    Expedite,
    Confirmation,
    /// An earlier stage was healthy, or passed its checks, only with it.
    Stage,
}
