use super::{Condition, Intervention, Problem, START, Step, Verb, is_default};
use crate::digest::Digest;
use crate::json::to_json;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// One queue: a Git branch applied to the cluster one commit at a time.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "lockstep.dev", version = "v1alpha1", kind = "GitSync", namespaced, status = "GitSyncStatus")]
#[kube(category = "lockstep", doc = "A Git branch, applied to the cluster one commit at a time")]
#[kube(printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#)]
#[kube(printcolumn = r#"{"name": "Queued", "type": "integer", "jsonPath": ".status.queued"}"#)]
#[kube(printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.message"}"#)]
#[kube(printcolumn = r#"{"name": "Applied", "type": "string", "jsonPath": ".status.appliedCommit", "priority": 1}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[serde(rename_all = "camelCase")]
pub struct GitSyncSpec {
    /// A URL, or a local path.
    pub repo: String,
    /// Default: the remote's HEAD.
    #[serde(default, skip_serializing_if = "is_default")]
    pub branch: Option<String>,
    /// The folder of manifests. Default: the root.
    #[serde(default, skip_serializing_if = "is_default")]
    pub path: Option<String>,
    /// For objects that name no namespace. Default: the GitSync's own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub target_namespace: Option<String>,
    /// A tag, branch or commit to stop at.
    #[serde(default, skip_serializing_if = "is_default")]
    pub up_to: Option<String>,
    /// Seconds between fetches. Default: 60.
    #[serde(default, skip_serializing_if = "is_default")]
    pub poll_seconds: Option<u64>,
    /// Seconds that a wave may take to become healthy. Default: 600.
    #[serde(default, skip_serializing_if = "is_default")]
    pub health_timeout_seconds: Option<u64>,
    /// The ServiceAccount of this namespace to act as. Default outside the daemon's namespace: `default`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service_account_name: Option<String>,
    /// What to do with files in upstream's groups where the cluster itself serves their kind.
    #[serde(default, skip_serializing_if = "is_default")]
    pub upstream: Option<Upstream>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[value(rename_all = "verbatim")]
pub enum Upstream {
    Native,
    PassThrough,
}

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
    /// The sequence number of the newest CommitRecord.
    pub records: u64,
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
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct QueuedCommit {
    pub commit: String,
    pub subject: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WayOn {
    pub action: Verb,
    pub command: String,
    pub effect: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Request {
    pub intervention: Intervention,
    /// The status's ticket when the request was made.
    pub ticket: u64,
}

impl Request {
    pub fn id(&self) -> String {
        Digest::of(&to_json(self)).short()
    }
}

impl GitSync {
    /// What `sync --from` asked for.
    pub fn start_request(&self) -> Option<(String, Request)> {
        let request: Request = serde_json::from_str(self.metadata.annotations.as_ref()?.get(START)?).ok()?;
        (request.intervention.action == Verb::Start).then(|| (request.id(), request))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Refusal {
    pub request: String,
    pub message: String,
}
