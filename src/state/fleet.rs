//! What a set stores about its stages, and a member for its set.

use super::tally::Tallies;
use crate::api::{RequiredFix, Start};
use crate::model::{CommitId, Digest, Time};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const REMEMBERED_FIXES: usize = 50;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Fleet {
    /// Counts the changes to what the members' specs are to be. Each goes through the stages as a commit does.
    pub edition: u64,
    pub specs: Option<Digest>,
    pub waves: Vec<Wave>,
    pub required_fixes: Vec<RequiredFix>,
    /// The members that a person has skipped, each up to a commit.
    pub skipped: BTreeMap<String, CommitId>,
    /// What `sync --from` has asked for.
    pub start: Option<Start>,
    /// Stands for what a person's request would act on.
    pub offers: Option<Digest>,
}

/// One batch of one stage.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Wave {
    pub stage: String,
    pub batch: u32,
    /// The last commit and edition that it has let go on.
    pub passed: Option<CommitId>,
    pub passed_edition: u64,
    /// The last edition that changed one of its members.
    pub edited: u64,
    /// What all its members have had since, oldest first.
    pub soaks: Vec<Soak>,
    pub fault: Option<Fault>,
    /// The commit at the first sign of trouble. Until the wave passes again, any later change may be its fix.
    pub doubt: Option<CommitId>,
    /// What its members have given up on, as far as this commit, has had a person's word.
    pub forgiven: Option<CommitId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Soak {
    pub commit: CommitId,
    pub edition: u64,
    pub since: Time,
    /// Whether anything changed since the one before. If not, it needs no time.
    pub changes: bool,
    pub tallies: Tallies,
    /// A person has let it go on.
    pub is_approved: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub kind: FaultKind,
    /// The newest commit and edition that may be to blame.
    pub commit: CommitId,
    pub edition: u64,
    pub cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FaultKind {
    /// It ends when the members are healthy again.
    Unwell,
    /// These two end with a later change, or with a person's word.
    CheckFailed,
    CheckBlind,
    /// A member went on without all of a commit. Only a person's word ends it.
    GivenUp,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Trail {
    pub changed: Option<CommitId>,
    pub given_up: Option<CommitId>,
    pub required_fixes: Vec<RequiredFix>,
    pub doubt: Option<CommitId>,
    pub doubt_base: Option<CommitId>,
}

impl Trail {
    pub fn note_required(&mut self, required: RequiredFix) {
        self.required_fixes.extend((!self.required_fixes.contains(&required)).then_some(required));
        self.required_fixes.drain(..self.required_fixes.len().saturating_sub(REMEMBERED_FIXES));
    }
}

impl Wave {
    /// The last commit that all its members have had.
    pub fn reached(&self) -> Option<CommitId> {
        self.soaks.last().map(|it| it.commit).or(self.passed)
    }
}
