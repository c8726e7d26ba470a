use super::{
    Amount, Awaited, ClusterRef, Condition, FleetStatus, ForgeSpec, Intervention, Layout, MemberStatus, Membership,
    Notifications, Parent, Policy, Reports, START, ScheduleStanding, Step, StepState, Verb, any_object,
};
use crate::model::{Digest, Key, Problem, Time, is_default, text, to_json};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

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
    /// The cluster to apply it to, which also holds its ledger. Default: this one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cluster: Option<Box<ClusterRef>>,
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
    /// The namespace of that account, if it is another. Only a GitSync in the daemon's namespace may set it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service_account_namespace: Option<String>,
    /// With Flux or ArgoCD, that tool's Kustomizations or Applications become GitSyncs. Default: Plain.
    #[serde(default, skip_serializing_if = "is_default")]
    pub layout: Layout,
    #[serde(default, skip_serializing_if = "is_default")]
    pub parent: Option<Parent>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub member: Option<Box<Membership>>,
    /// What to do with files in upstream's groups where the cluster itself serves their kind.
    #[serde(default, skip_serializing_if = "is_default")]
    pub upstream: Option<Upstream>,
    /// A Secret of this namespace with the repository's credentials.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_ref: Option<SecretRef>,
    /// How to build the folder, if it is a Helm chart.
    #[serde(default, skip_serializing_if = "is_default")]
    pub helm: HelmSettings,
    /// How to read files that sops has encrypted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub decryption: Option<Decryption>,
    /// Makes the target namespace if it is missing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub create_namespace: bool,
    /// With false, drift is reported and not repaired.
    #[serde(default, skip_serializing_if = "is_default")]
    pub self_heal: Option<bool>,
    /// With false, what Git drops stays in the cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prune: Option<bool>,
    /// A commit that deletes more objects waits for approval. Default: half of them, and at least 5.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prune_limit: Option<Amount>,
    /// An object is deleted and made anew when a field that cannot change does.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replace: bool,
    /// Each commit that changes anything waits for `approve`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub manual: bool,
    /// Fields that Git sets only when it creates an object.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignore_differences: Vec<IgnoredFields>,
    /// GitSyncs that go first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub depends_on: Vec<Dependency>,
    /// Those that depend on this GitSync also wait for these objects.
    #[serde(default, skip_serializing_if = "is_default")]
    pub awaits: Vec<Awaited>,
    /// They also wait for its children.
    #[serde(default, skip_serializing_if = "is_default")]
    pub awaits_children: bool,
    /// Health rules for custom resources.
    #[serde(default, skip_serializing_if = "is_default")]
    pub health_checks: Vec<HealthCheck>,
    /// Where pull requests are planned and reported.
    #[serde(default, skip_serializing_if = "is_default")]
    pub forge: Option<ForgeSpec>,
    /// What a commit must have, and when it may start.
    #[serde(default, skip_serializing_if = "is_default")]
    pub policy: Policy,
    /// Pushes the records to `refs/notes/lockstep/<name>`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub notes: bool,
    /// How many records stay objects of their own; older ones are packed. Default: 1000. With 0, all do.
    /// If it is set and there are notes, older ones are kept only there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keep_records: Option<u64>,
    /// A webhook that is told of halts, gates and completions.
    #[serde(default, skip_serializing_if = "is_default")]
    pub notify: Option<Notifications>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SecretRef {
    /// The Secret's name.
    pub name: String,
    /// Default: that of the object which names it. The GitSync needs the right to read it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: Option<String>,
}

impl SecretRef {
    pub fn or_in(&self, namespace: &str) -> Self {
        Self { name: self.name.clone(), namespace: self.namespace.clone().or(Some(namespace.into())) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Decryption {
    /// A Secret of this namespace whose values are age keys.
    pub secret_ref: SecretRef,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HelmSettings {
    /// Default: the GitSync's name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub release_name: Option<String>,
    /// From the chart's folder, or with a leading slash from the repository's root.
    #[serde(default, skip_serializing_if = "is_default")]
    pub value_files: Vec<String>,
    /// These win over the files.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(schema_with = "any_object")]
    pub values: serde_json::Value,
    /// Secrets with the `url` of a repository that a dependency is in, and its credentials.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_refs: Vec<SecretRef>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct IgnoredFields {
    /// The objects' API group.
    #[serde(default, skip_serializing_if = "is_default")]
    pub group: String,
    /// This and `group` may be `*`.
    pub kind: String,
    /// Only the objects of this name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: String,
    /// Only the objects in this namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: String,
    /// Only the objects of this release, as `namespace/name`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub release: String,
    /// In a list, `*` is each entry, and `key=text` those with that value.
    #[serde(default)]
    pub json_pointers: Vec<String>,
    /// The fields that these field managers own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub managed_fields_managers: Vec<String>,
}

impl IgnoredFields {
    pub fn covers(&self, key: &Key, member: Option<&crate::model::Member>) -> bool {
        let is = |wanted: &str, actual: &str| wanted == actual || wanted == "*";
        let is_kind = is(&self.kind, key.kind()) && is(&self.group, key.group());
        is_kind
            && (self.release.is_empty() || member.is_some_and(|it| it.release == self.release))
            && [(&self.name, key.name()), (&self.namespace, key.namespace())]
                .iter()
                .all(|(wanted, actual)| wanted.is_empty() || is(wanted, actual))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Dependency {
    /// The other GitSync's name.
    pub name: String,
    /// Default: this GitSync's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: Option<String>,
}

impl Dependency {
    /// Its namespace and name.
    pub fn resolve(&self, own_namespace: &str) -> (String, String) {
        (self.namespace.as_deref().unwrap_or(own_namespace).into(), self.name.clone())
    }
}

/// Go templates over the live object, which hold when they print `true`, or else CEL expressions as Flux has them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HealthCheck {
    /// Default: any.
    #[serde(default, skip_serializing_if = "is_default")]
    pub group: String,
    /// The kind of the objects that the rule is for.
    pub kind: String,
    /// As the annotation `lockstep.dev/healthy-when`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub healthy_when: String,
    /// As the annotation `lockstep.dev/failed-when`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed_when: String,
    /// A CEL expression, as in Flux, that holds while the object is on its way.
    #[serde(default, skip_serializing_if = "is_default")]
    pub in_progress: String,
    /// A CEL expression that holds once it has failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed: String,
    /// A CEL expression that holds once it is healthy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub current: String,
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

impl GitSync {
    pub fn start_request(&self) -> Option<(String, Request)> {
        start_request(&self.metadata)
    }
}

pub const UNSKIPPABLE: &str =
    "what cannot be read, or what policy refuses, cannot be skipped; push a commit that corrects it";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Refusal {
    pub request: String,
    pub message: String,
}

/// The path, unless `url` names another machine as `scheme://host/path` or `host:path` does.
pub fn local_path(url: &str) -> Option<&Path> {
    let before_slash = url.split('/').next().unwrap_or_default();
    url.strip_prefix("file://").or((!before_slash.contains(':')).then_some(url)).map(Path::new)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_told_from_paths() {
        for url in ["https://example.com/a.git", "git://example.com/a", "git@example.com:a/b.git"] {
            assert_eq!(local_path(url), None);
        }
        assert_eq!(local_path("file:///srv/a:b"), Some(Path::new("/srv/a:b")));
        assert_eq!(local_path("./a:b"), Some(Path::new("./a:b")));
    }
}
