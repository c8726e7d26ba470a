//! The parts of a GitSync that tie it to people: the forge, policy, and notifications.

use super::SecretRef;
use crate::model::is_default;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Where pull requests are planned and reported.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ForgeSpec {
    /// Which forge it is.
    pub kind: ForgeKind,
    /// A Secret with `token` or a GitHub App's keys, `webhookSecret`, or both. Default: the repository's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_ref: Option<SecretRef>,
    /// The root of its API. Default: from `repo`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub url: Option<String>,
    /// As `owner/name`. Default: from `repo`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub project: Option<String>,
    /// What its statuses and comments go by, for GitSyncs of one repository that have the same name. Default: the GitSync's.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(regex(pattern = r"^[a-z0-9][a-z0-9.-]{0,62}$"))]
    pub name: Option<String>,
    /// Also plans pull requests from forks, which shows their authors what the GitSync may read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub plan_forks: bool,
    /// Lets those who may write to the repository approve, retry, skip and cancel with a comment on the merged pull request.
    #[serde(default, skip_serializing_if = "is_default")]
    pub commands: bool,
}

impl ForgeSpec {
    pub fn of(kind: ForgeKind) -> Self {
        Self { kind, secret_ref: None, url: None, project: None, name: None, plan_forks: false, commands: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[value(rename_all = "verbatim")]
pub enum ForgeKind {
    GitHub,
    GitLab,
    Gitea,
    Forgejo,
}

/// What a commit must have, and when it may start.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Policy {
    /// SSH public keys, lines of an allowed_signers file, or armored GPG public keys. With any, one must have signed the commit.
    #[serde(skip_serializing_if = "is_default")]
    pub signers: Vec<String>,
    /// How many people other than its author must have approved the commit's pull request.
    #[serde(skip_serializing_if = "is_default")]
    pub approvals: u32,
    /// With any, a commit starts only inside one of these.
    #[serde(skip_serializing_if = "is_default")]
    pub allow: Vec<Window>,
    /// No commit starts inside one of these.
    #[serde(skip_serializing_if = "is_default")]
    pub freeze: Vec<Window>,
    /// Of the windows, such as Europe/Berlin. Default: UTC.
    #[serde(skip_serializing_if = "is_default")]
    pub time_zone: Option<String>,
}

impl Policy {
    /// Of what decides whether a commit passes.
    pub fn rules(&self) -> crate::model::Digest {
        crate::model::Digest::of(&serde_json::json!([self.signers, self.approvals]))
    }

    /// Whether it can refuse a commit for good.
    pub fn has_rules(&self) -> bool {
        !self.signers.is_empty() || self.approvals > 0
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Window {
    /// The days on which it begins. Default: all.
    #[serde(skip_serializing_if = "is_default")]
    pub days: Vec<Day>,
    /// A time such as 09:00, or a date such as 2030-12-20 with or without a time. Default: midnight.
    #[serde(skip_serializing_if = "is_default")]
    pub from: String,
    /// Of the same form as `from`. A date alone includes its day.
    #[serde(skip_serializing_if = "is_default")]
    pub to: String,
    /// Shown while it holds a commit.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Day {
    Mon,
    Tue,
    Wed,
    Thu,
    Fri,
    Sat,
    Sun,
}

/// An outgoing webhook that Slack accepts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Notifications {
    /// A Secret whose `url` is posted to.
    pub secret_ref: SecretRef,
    /// Default: all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub events: Vec<Occasion>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Occasion {
    Halt,
    Gate,
    Completion,
    /// A scheduled run has failed, or was missed.
    ScheduleFailure,
}

/// The pull request that brought a commit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PullRequest {
    pub number: u64,
    pub url: String,
    pub author: String,
    /// Those who approved it as it was merged, without its author.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reviewers: Vec<String>,
}

/// How far the reports to the outside have come. Each is written by its own task.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Reports {
    pub forge: Cursor,
    pub notify: Cursor,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Cursor {
    /// The newest record that is reported.
    pub record: Option<u64>,
    /// The phase and ticket of the last halt or gate that is reported.
    pub standing: String,
    /// The end of the newest scheduled run whose failure is reported.
    #[serde(skip_serializing_if = "is_default")]
    pub scheduled: Option<crate::model::Time>,
    #[serde(skip_serializing_if = "is_default")]
    pub offer: Option<Box<Offer>>,
    /// Why the latest attempt failed.
    pub error: String,
}

/// The commands that lockstep's comment on a pull request shows, or showed last.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Offer {
    /// Stands for the gate or the failure. Empty while none is showing.
    pub key: String,
    /// Since when it has been showing, by the forge's clock.
    pub since: crate::model::Time,
    /// The newest comment that has been dealt with.
    pub heard: u64,
    /// What became of the last command.
    pub answer: String,
    /// The request that it was turned into.
    pub request: String,
}
