//! What a set and its members tell each other.

use super::{Intervention, MoveCause, OnTheWay};
use crate::model::{CommitId, Time, is_default};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What makes a GitSync a member. Its set writes this.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Membership {
    pub set: String,
    /// It takes only the commits that the set has cleared for it.
    #[serde(skip_serializing_if = "is_default")]
    pub is_staged: bool,
    /// The members follow different branches, so each reports to its forge, and the set does not.
    #[serde(skip_serializing_if = "is_default")]
    pub reports_itself: bool,
    /// The set takes it out once the first sync is through, so that an emptied cluster replays nothing.
    #[serde(skip_serializing_if = "is_default")]
    pub start: Option<Start>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Start {
    /// A commit, a tag, or `root` for the first commit.
    pub rev: String,
    /// What to do with the operations in it.
    pub operations: OnTheWay,
}

/// The commits from `first` to `last` may only be applied together with `fix`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RequiredFix {
    #[schemars(with = "String")]
    pub first: CommitId,
    #[schemars(with = "String")]
    pub last: CommitId,
    #[schemars(with = "String")]
    pub fix: CommitId,
    pub cause: MoveCause,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct MemberStatus {
    /// The last commit that it has applied, or that changes nothing in it.
    #[schemars(with = "Option<String>")]
    pub reached: Option<CommitId>,
    /// The commit of its first sync, while that is open.
    #[schemars(with = "Option<String>")]
    pub begun: Option<CommitId>,
    /// The last that wrote something.
    #[schemars(with = "Option<String>")]
    pub changed: Option<CommitId>,
    /// The last that a person skipped a part of, or jumped to.
    #[schemars(with = "Option<String>")]
    pub given_up: Option<CommitId>,
    /// The latest fixes that it needed.
    pub required_fixes: Vec<RequiredFix>,
    /// The doubt of its batch, as it last heard of it.
    #[schemars(with = "Option<String>")]
    pub doubt: Option<CommitId>,
    /// How far back its set was looking then. The commits from there to the doubt are the suspects.
    #[schemars(with = "Option<String>")]
    pub doubt_base: Option<CommitId>,
    /// Its spec renders otherwise than the one that its commit was applied with.
    pub has_new_settings: bool,
    /// The clearance under which it can do nothing more. None while it works.
    #[schemars(with = "Option<String>")]
    pub rests_at: Option<CommitId>,
    pub health: MemberHealth,
    /// Why it is not healthy.
    pub cause: String,
    pub healthy_since: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum MemberHealth {
    /// Something is changing, or has yet to be looked at. That holds a soak, and does not start it again.
    #[default]
    Unknown,
    Healthy,
    /// An object has stopped being healthy.
    Unwell,
    /// A commit has failed halfway, or the queue cannot go on.
    Halted,
    Unreachable,
}

/// What a set's members go by.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct FleetStatus {
    pub batches: Vec<BatchStatus>,
    /// The fixes that are still on their way, of all commits after `base`.
    pub required_fixes: Vec<RequiredFix>,
    #[schemars(with = "Option<String>")]
    pub base: Option<CommitId>,
    pub suspended: Option<Intervention>,
    /// Whether anything goes on with no person's help.
    pub is_moving: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct BatchStatus {
    /// Empty in a set with no stages.
    pub stage: String,
    /// From 1, of `batches` in the stage.
    pub batch: u32,
    pub batches: u32,
    pub members: Vec<String>,
    /// The last commit that they may apply.
    #[schemars(with = "Option<String>")]
    pub cleared: Option<CommitId>,
    /// The last that they have let go on.
    #[schemars(with = "Option<String>")]
    pub passed: Option<CommitId>,
    /// The commit that has halted it, or one of its members.
    #[schemars(with = "Option<String>")]
    pub halted_at: Option<CommitId>,
    /// The commit at the first sign of trouble, until the batch has passed again.
    #[schemars(with = "Option<String>")]
    pub doubt: Option<CommitId>,
    pub waits_for: String,
}

pub fn batch_title(stage: &str, batch: u32, batches: u32) -> String {
    match (stage, batches) {
        ("", _) => "the set".into(),
        (_, 1) => format!("stage {stage}"),
        _ => format!("stage {stage}, batch {batch} of {batches}"),
    }
}

impl BatchStatus {
    pub fn title(&self) -> String {
        batch_title(&self.stage, self.batch, self.batches)
    }
}
