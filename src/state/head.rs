//! Where a queue stands. It moves by compare-and-swap, and holds all that a successor needs to carry on.

use super::chain::{self, Anchor, FORMAT};
use super::firing::Firing;
use super::fleet::{Fleet, Trail};
use super::hold::Hold;
use super::pins::Pins;
use super::release::Release;
use super::remake::Remake;
use super::run::Run;
use super::schedule::Schedule;
use super::settings::Rendering;
use super::story::Story;
use super::successes::Successes;
use super::tally::Tallies;
use crate::api::{BatchRolloutSpec, Intervention, Move, OpsDefinitionSpec, OpsPhase, Outcome, Record, Refusal};
use crate::model::directives::HookPhase;
use crate::model::{
    Commit, CommitId, Digest, FolderMove, Key, Object, Problem, Resolved, Suspect, Time, is_default, to_json,
};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// How long after a prune an object that comes back with this GitSync's fields is taken for a late write's.
const LATEST_WRITE_SECONDS: u64 = 3600;
const REMEMBERED_PRUNES: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Head {
    pub applied: Option<CommitId>,
    /// With nothing applied yet: start at the first commit, not the newest.
    pub from_root: bool,
    /// The GitSync's settings that `applied` was rendered with. `None` once the cluster may hold something else.
    pub settings: Option<Digest>,
    pub rendering: Option<Rendering>,
    /// The Helm releases that are being installed, from the first write of their commit to its end.
    pub installing: Option<BTreeSet<String>>,
    /// The packed charts of the applied commit, and of the open one from its first write.
    pub charts: Vec<Resolved>,
    /// The objects whose reconcile is on record as disabled.
    pub freed: BTreeSet<Key>,
    /// The latest objects that were pruned, each with its API version and the time. A late write may make one again.
    pub pruned: Vec<(Key, String, Time)>,
    pub restored: Option<Restored>,
    pub open: Option<Open>,
    pub pins: Pins,
    /// Operations that have begun and are not finished. These and the next two outlive a force-pushed commit.
    pub operations: BTreeMap<Key, Operation>,
    pub releases: BTreeMap<Key, Rolling>,
    pub holds: BTreeMap<Key, Held>,
    #[serde(skip_serializing_if = "is_default")]
    pub remakes: BTreeMap<Key, Remake>,
    #[serde(skip_serializing_if = "is_default")]
    pub schedules: BTreeMap<Key, Schedule>,
    #[serde(skip_serializing_if = "is_default")]
    pub successes: Successes,
    /// The lifecycle action that is under way, or that failed.
    pub firing: Option<Firing>,
    /// Moves that the later commit's own record has yet to tell.
    pub moved: Vec<Move>,
    /// The latest commits that policy refused and a later one cleared, each with that one. The trees between hold what was refused.
    pub cleared: Vec<(CommitId, CommitId)>,
    /// What a member's set has to know of its past.
    #[serde(skip_serializing_if = "is_default")]
    pub trail: Option<Box<Trail>>,
    /// Only a set's head has it.
    #[serde(skip_serializing_if = "is_default")]
    pub fleet: Option<Box<Fleet>>,
    /// Interventions that no record tells yet.
    pub interventions: Vec<Intervention>,
    pub suspended: Option<Intervention>,
    /// The latest requests taken up, so that one that is seen again does nothing.
    pub handled: Vec<String>,
    /// The latest of them that were refused. Without this, a successor would pass one off as granted.
    pub refusals: Vec<Refusal>,
    pub ticket: u64,
    pub sequence: u64,
    pub hash: String,
    /// The newest record that has left the cluster.
    pub expired: Anchor,
    /// The newest record that has gone into a pack.
    pub packed: u64,
    /// Records that are part of the chain, and may not be objects of their own yet.
    pub outbox: Vec<Record>,
}

/// The head was put back from a backup, so the cluster may have had commits that it does not know.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Restored {
    Unexamined,
    /// Those up to this one can be applied again without harm. Until they are, drift may be their doing.
    Replaying(CommitId),
}

/// The commit that is being applied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Open {
    pub commit: CommitId,
    /// With `Head::applied`, what the cluster held before.
    pub pins_before: Pins,
    /// What its record will say.
    pub story: Story,
    /// Whether anything may have been written.
    #[serde(default)]
    pub written: bool,
    #[serde(default)]
    pub failure: Option<Failure>,
    /// The objects whose pods cannot start.
    #[serde(default)]
    pub stuck: BTreeSet<Key>,
    /// What of each is at fault, where that is not anything.
    #[serde(default)]
    pub suspects: BTreeMap<Key, Suspect>,
    /// A person asked to stop waiting.
    #[serde(default)]
    pub cancelled: bool,
    /// What an expedited commit changes. It goes before the rest.
    #[serde(default)]
    pub urgent: BTreeSet<Key>,
    /// Failed Jobs and Pods to make anew.
    #[serde(default)]
    pub recreate: BTreeSet<Key>,
    /// What to do with operations that come to light before the first write, as when a file is made to parse.
    #[serde(default)]
    pub stance: Stance,
    #[serde(default)]
    pub hooks: Vec<HookRun>,
    /// The deletions that wait for a person, and those that one has approved.
    #[serde(default)]
    pub unapproved: Vec<Key>,
    #[serde(default)]
    pub approved: BTreeSet<Key>,
    /// The requests on the way of a jump, in the order of their commits.
    #[serde(default)]
    pub order: Vec<Key>,
    /// The rules that have passed it, or under which a later commit has cleared it.
    #[serde(default)]
    pub admitted: Option<Digest>,
    #[serde(default)]
    pub timing: Timing,
}

/// How a commit stands with the policy's windows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Timing {
    #[default]
    Unchecked,
    /// It began inside them, and may go on past their end.
    Begun,
    /// A person let it pass, and its fixes with it.
    Overridden,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    /// Found by the checks, not by a step. Checks write nothing, so they are repeated without being asked.
    pub in_checks: bool,
    pub problems: Vec<Problem>,
    /// The objects at fault.
    pub keys: BTreeSet<Key>,
    #[serde(default)]
    pub suspects: BTreeMap<Key, Suspect>,
    /// The files at fault, where they hold no object to blame.
    pub files: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Operation {
    pub run: Run,
    /// Of the request and its definition. A failed operation runs again when a fix changes this.
    pub content: Digest,
    /// The attempt for which the operation's memory was last claimed.
    #[serde(default)]
    pub claimed: Option<u32>,
    /// A request that is passed through may have been created.
    #[serde(default)]
    pub sent: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rolling {
    pub release: Release,
    /// `beforeRollout` has yet to succeed, so the workload is untouched.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_preparing: bool,
    /// The run of that, or of `afterBatch` for the current batch.
    #[serde(default)]
    pub check: Option<Run>,
    /// Set once the current batch is being measured, which follows `afterBatch`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tallies: Option<Tallies>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HookRun {
    pub key: Key,
    pub phase: HookPhase,
    /// A fix that changes the hook has it run again.
    pub digest: Digest,
    /// On the object that this run makes, which has this name.
    pub id: String,
    pub name: String,
    pub state: HookState,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum HookState {
    Planned,
    Created,
    Done,
    Failed(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Stance {
    #[default]
    Run,
    Skip,
    /// The queue did not get here commit by commit, so they may have run long ago.
    Ask,
}

/// A workload that Kubernetes is kept from rolling by itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Held {
    pub hold: Hold,
    /// Stays in force if the BatchRollout goes before the rollout ends.
    pub spec: BatchRolloutSpec,
    /// The request that restarts the workload, if that is why it is held.
    #[serde(default)]
    pub restarted_by: Option<Key>,
}

impl Operation {
    /// Stored heads hold this digest, so its inputs never change.
    pub fn content_of(request: &Object, definition: Option<&OpsDefinitionSpec>) -> Digest {
        Digest::of(&serde_json::json!([request.body["spec"], definition]))
    }

    /// A change of content has the operation run again, unless its work is running or may have been done.
    pub fn notice(&mut self, content: Digest, now: Time) {
        let run = &mut self.run;
        let is_idle = run.ending.is_some() || run.stuck || run.started.is_none();
        if content != self.content && is_idle && !run.is_unknown() && run.phase() != OpsPhase::Succeed {
            run.end(OpsPhase::Cancelled, "corrected", now);
            run.again = true;
        }
    }
}

fn suspects(problems: &[Problem]) -> BTreeMap<Key, Suspect> {
    let narrow = problems.iter().filter(|problem| problem.suspect != Suspect::Anything);
    narrow.filter_map(|problem| Some((problem.key.clone()?, problem.suspect.clone()))).collect()
}

impl Failure {
    pub fn new(problems: Vec<Problem>, in_checks: bool) -> Self {
        let suspects = suspects(&problems);
        let keys = problems.iter().filter_map(|problem| problem.key.clone()).collect();
        let files = problems.iter().filter(|it| it.object.is_none()).filter_map(|it| it.file.clone()).collect();
        let shown = problems.into_iter().take(50).map(|problem| Problem {
            key: None,
            blob: None,
            suspect: Suspect::Anything,
            ..problem
        });
        Self { in_checks, problems: shown.collect(), keys, suspects, files }
    }

    /// A server's words may differ each time, as when they hold a time or a request's id.
    pub fn is_like(&self, other: &Self) -> bool {
        let places = |it: &Self| {
            it.problems
                .iter()
                .map(|it| (it.file.clone(), it.line, it.object.clone(), it.field.clone()))
                .collect::<Vec<_>>()
        };
        self == other || (self.in_checks && other.in_checks && places(self) == places(other))
    }

    pub fn is_skippable(&self) -> bool {
        self.files.is_empty() && !self.keys.is_empty()
    }
}

impl Open {
    pub fn note_stuck(&mut self, problems: &[Problem]) {
        self.stuck = problems.iter().filter_map(|problem| problem.key.clone()).collect();
        self.suspects = suspects(problems);
    }

    pub fn outcome_of_failure(&self) -> Outcome {
        if self.written { Outcome::Failed } else { Outcome::Rejected }
    }

    pub fn record(&self, outcome: Outcome) -> Record {
        let story = self.story.clone();
        Record {
            commit: self.commit.to_string(),
            subject: story.subject,
            author: story.author,
            signer: story.signer,
            pull_request: story.pull_request,
            committed_at: story.committed_at,
            outcome,
            started_at: story.began,
            steps: story.steps,
            changes: story.changes,
            omitted_changes: story.omitted_changes,
            problems: self.failure.iter().flat_map(|failure| failure.problems.clone()).collect(),
            warnings: story.warnings,
            moved_up: story.moved_up,
            charts: story.charts,
            ..Record::default()
        }
    }
}

impl Head {
    /// Each operation's run by its request, and each `beforeRollout` or `afterBatch` by its workload.
    fn runs(&self) -> impl Iterator<Item = (&Key, &Run)> {
        let checks = self.releases.iter().filter_map(|(key, rolling)| Some((key, rolling.check.as_ref()?)));
        self.operations.iter().map(|(key, operation)| (key, &operation.run)).chain(checks)
    }

    /// Whether an operation's work may be running right now.
    pub fn is_operating(&self) -> bool {
        let is_running = |run: &Run| run.started.is_some() && run.ending.is_none() && !run.stuck;
        let is_restart = |key: &Key| self.holds.values().any(|held| held.restarted_by.as_ref() == Some(key));
        self.runs().any(|(key, run)| is_running(run) && !is_restart(key))
            || self.firing.as_ref().is_some_and(Firing::is_running)
    }

    /// The requests whose outcome is unknown, and the workloads whose `afterBatch` has such a one.
    pub fn unknown_work(&self) -> impl Iterator<Item = &Key> {
        self.runs().filter(|(_, run)| run.is_unknown()).map(|(key, _)| key)
    }

    pub fn begin(&mut self, commit: &Commit, now: Time) -> &mut Open {
        let pins_before = self.pins.clone();
        self.pins.reach(commit.id);
        let own = self.moved.extract_if(.., |moved| moved.commit == commit.id.to_string()).collect();
        self.open.insert(Open {
            commit: commit.id,
            pins_before,
            story: Story {
                subject: commit.subject.clone(),
                author: commit.author.clone(),
                committed_at: Some(commit.committed_at),
                began: now,
                moved_up: own,
                ..Story::default()
            },
            written: false,
            failure: None,
            stuck: BTreeSet::new(),
            suspects: BTreeMap::new(),
            cancelled: false,
            urgent: BTreeSet::new(),
            recreate: BTreeSet::new(),
            order: Vec::new(),
            stance: Stance::Run,
            hooks: Vec::new(),
            unapproved: Vec::new(),
            approved: BTreeSet::new(),
            admitted: None,
            timing: Timing::Unchecked,
        })
    }

    pub fn note_pruned(&mut self, key: &Key, api_version: &str, now: Time) {
        self.pruned.retain(|(other, _, at)| other != key && at.left_of(LATEST_WRITE_SECONDS, now).is_some());
        self.pruned.push((key.clone(), api_version.into(), now));
        self.pruned.drain(..self.pruned.len().saturating_sub(REMEMBERED_PRUNES));
    }

    /// The API version of an object that was pruned so lately that only a late write can have made it again.
    pub fn lately_pruned(&self, key: &Key, now: Time) -> Option<&str> {
        let is_it =
            |(other, _, at): &&(Key, String, Time)| other == key && at.left_of(LATEST_WRITE_SECONDS, now).is_some();
        self.pruned.iter().find(is_it).map(|(_, api_version, _)| api_version.as_str())
    }

    pub fn note_applied(&mut self, commit: CommitId, rendering: Rendering, charts: &[Resolved]) {
        self.charts = charts.into();
        let left = self.rendering.as_ref().map(|it| &*it.settings.path).filter(|path| *path != rendering.settings.path);
        self.pins.note_paths(left);
        (self.applied, self.settings) = (Some(commit), Some(rendering.settings.digest()));
        (self.rendering, self.installing) = (Some(rendering), None);
    }

    /// Whether the first sync has begun to write.
    pub fn is_first_under_way(&self) -> bool {
        self.applied.is_none() && self.open.as_ref().is_some_and(|open| open.written)
    }

    /// From the folder of the applied commit to `new`, which is usually the same.
    pub fn folder_move(&self, new: String) -> FolderMove {
        FolderMove { old: self.rendering.as_ref().map_or(&new, |it| &it.settings.path).clone(), new }
    }

    /// The pins that go with `applied`.
    pub fn applied_pins(&self) -> &Pins {
        self.open.as_ref().map_or(&self.pins, |open| &open.pins_before)
    }

    pub fn end(&self) -> Anchor {
        Anchor { sequence: self.sequence, hash: self.hash.clone() }
    }

    /// Adds a record that is no commit's outcome. Other interventions wait for their commit's.
    pub fn append_aside(&mut self, git_sync: &str, mut record: Record, now: Time) {
        let others = std::mem::replace(&mut self.interventions, std::mem::take(&mut record.interventions));
        self.append(git_sync, record, now);
        self.interventions = others;
    }

    /// Adds a record to the chain, with the interventions since the last.
    pub fn append(&mut self, git_sync: &str, record: Record, now: Time) {
        self.sequence += 1;
        let mut record = Record {
            format: FORMAT,
            git_sync: git_sync.into(),
            sequence: self.sequence,
            finished_at: now,
            interventions: std::mem::take(&mut self.interventions),
            previous: self.hash.clone(),
            ..record
        };
        record.hash = chain::hash(&to_json(&record));
        self.hash.clone_from(&record.hash);
        self.outbox.push(record);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Json;
    use crate::state::chain::{check_chain, hash};
    use serde_json::Value;

    #[test]
    fn the_first_bad_link_is_named() {
        let mut head = Head::default();
        for subject in ["one", "two", "three"] {
            head.append("shop", Record { subject: subject.into(), ..Record::default() }, Time::default());
        }
        let after = |tamper: fn(&mut Vec<Value>)| {
            let mut specs = head.outbox.iter().map(to_json).collect();
            tamper(&mut specs);
            check_chain(&specs, &Anchor::default(), &head.end())
        };
        assert_eq!(after(|_| {}), Ok(()));
        assert_eq!(after(|specs| specs[1].set("subject", "2")), Err("record 2 was altered".into()));
        assert_eq!(after(|specs| drop(specs.remove(1))), Err("record 2 was removed".into()));
        assert_eq!(after(|specs| drop(specs.pop())), Err("record 3 was removed".into()));
        let forge = |specs: &mut Vec<Value>| {
            specs[1].set("subject", "2");
            let forged = hash(&specs[1]);
            specs[1].set("hash", forged);
        };
        assert_eq!(after(forge), Err("record 2 was replaced".into()));
    }
}
