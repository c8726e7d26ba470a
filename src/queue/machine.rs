//! What a queue knows, and the phase that follows from it.

use super::attempt::Attempt;
use super::clearance::Clearance;
use super::line::{Block, Line};
use crate::api::Intervention;
use crate::model::{CommitId, Key, Time};
use crate::plan::Desired;
use crate::state::{Config, Entry, Failure, Head, Inventory, Open, Restored, Trail};
use std::collections::BTreeSet;
use std::sync::Arc;

/// How many commits behind the open one are searched for a fix.
pub const SEARCHED: usize = 1000;

pub struct Queue {
    pub(super) config: Arc<Config>,
    pub(super) head: Head,
    pub(super) inventory: Inventory,
    // The rest is not stored. A successor finds it out again.
    pub(super) line: Line,
    pub(super) block: Option<Block>,
    /// The number of the newest record in the notes.
    pub(super) noted: u64,
    /// The applied commit with its pins, once it has been read.
    pub(super) applied: Option<Arc<Desired>>,
    pub(super) attempt: Option<Attempt>,
    pub(super) clearance: Clearance,
    pub(super) effects: Vec<Effect>,
}

/// Where a head stands.
#[derive(Clone, Copy)]
pub enum Stand<'a> {
    Suspended(&'a Intervention),
    /// It came from a backup, and nobody has said yet that it may go on.
    Restored,
    Idle,
    Working,
    /// The checks have failed. They write nothing, so they are repeated unasked.
    Rejected,
    /// A step has failed.
    Failed,
}

/// What has to follow from an event outside the queue.
#[derive(Debug, PartialEq)]
#[must_use]
pub enum Effect {
    /// Store this entry of the inventory with the head.
    Entry(Key, Option<Entry>),
    /// The plan is void, and so are its dry runs.
    DropDryRuns,
    /// Another step has its turn, or the same one starts over.
    DropScratch,
    /// What the tools and the forge said may have changed.
    Reread,
    /// The commit has left the line.
    Passed(CommitId),
    /// A commit has closed, so what was spared for it can be repaired.
    Closed,
    /// A commit is about to write, so a repair may no longer put back what is wanted.
    Writing,
    /// Nothing moves for now, so the modules need looking after.
    Halted,
    /// Drift repair is to look at this object.
    Suspect(Key),
}

impl Queue {
    pub fn new(config: Arc<Config>, head: Head, inventory: Inventory) -> Self {
        Self {
            config,
            head,
            inventory,
            line: Line::default(),
            block: None,
            noted: 0,
            applied: None,
            attempt: None,
            clearance: Clearance::default(),
            effects: Vec::new(),
        }
    }

    pub fn head(&self) -> &Head {
        &self.head
    }

    pub fn inventory(&self) -> &Inventory {
        &self.inventory
    }

    pub fn line(&self) -> &Line {
        &self.line
    }

    pub fn is_blocked(&self) -> bool {
        self.block.is_some()
    }

    pub fn applied(&self) -> Option<&Arc<Desired>> {
        self.applied.as_ref()
    }

    pub fn attempt(&self) -> Option<&Attempt> {
        self.attempt.as_ref()
    }

    pub fn open(&self) -> Option<&Open> {
        self.head.open.as_ref()
    }

    pub fn open_commit(&self) -> Option<CommitId> {
        self.open().map(|open| open.commit)
    }

    /// Its own, or its set's.
    pub fn suspension(&self) -> Option<&Intervention> {
        self.head.suspended.as_ref().or(self.clearance.suspended.as_ref())
    }

    pub(super) fn trail(&mut self) -> Option<&mut Trail> {
        self.config.is_staged().then(|| &mut **self.head.trail.get_or_insert_default())
    }

    pub fn stand(&self) -> Stand<'_> {
        match (self.suspension(), self.open()) {
            (Some(suspension), _) => Stand::Suspended(suspension),
            _ if self.head.restored == Some(Restored::Unexamined) => Stand::Restored,
            (_, None) => Stand::Idle,
            (_, Some(open)) => match &open.failure {
                None => Stand::Working,
                Some(Failure { in_checks: true, .. }) => Stand::Rejected,
                Some(_) => Stand::Failed,
            },
        }
    }

    /// How many records the notes have, if that is more than the ledger has.
    pub fn lag_behind_notes(&self) -> Option<u64> {
        Some(self.noted).filter(|noted| *noted > self.head.sequence)
    }

    /// The commits behind the open one.
    pub fn later_ids(&self) -> Vec<CommitId> {
        self.line.waiting().filter(|commit| Some(*commit) != self.open_commit()).take(SEARCHED).collect()
    }

    /// The deletions that a person has let the open commit make.
    pub fn approved(&self) -> BTreeSet<Key> {
        self.open().map(|open| open.approved.clone()).unwrap_or_default()
    }

    /// A request that a person made before this is no longer meant for what the queue shows.
    pub(super) fn move_on(&mut self) {
        self.head.ticket += 1;
    }

    pub(super) fn drop_plan(&mut self) {
        self.attempt = None;
        self.effects.extend([Effect::DropDryRuns, Effect::DropScratch]);
    }

    /// For when the head has jumped.
    pub(super) fn drop_all(&mut self) {
        (self.applied, self.block, self.line.ends) = (None, None, None);
        self.drop_plan();
    }

    pub(super) fn begin_step(&mut self, now: Time) {
        self.attempt.iter_mut().for_each(|attempt| (attempt.step_began, attempt.pods) = (now, Vec::new()));
        self.effects.push(Effect::DropScratch);
    }

    /// The time spent suspended does not count against a batch or a step.
    pub(super) fn restart_clocks(&mut self, now: Time) {
        self.head.releases.values_mut().for_each(|rolling| rolling.release.since = now);
        self.begin_step(now);
    }

    /// Takes the first commit off the line, if it is this one.
    pub(super) fn pass(&mut self, commit: CommitId) {
        self.line.commits.pop_front_if(|first| *first == commit);
        self.effects.push(Effect::Passed(commit));
    }

    pub(super) fn set_entry(&mut self, key: &Key, entry: Option<Entry>) {
        let old = match &entry {
            Some(entry) => self.inventory.insert(key.clone(), entry.clone()),
            None => self.inventory.remove(key),
        };
        self.effects.extend((old != entry).then(|| Effect::Entry(key.clone(), entry)));
    }

    pub(super) fn edit_entry(&mut self, key: &Key, edit: impl FnOnce(&mut Entry)) {
        if let Some(mut entry) = self.inventory.get(key).cloned() {
            edit(&mut entry);
            self.set_entry(key, Some(entry));
        }
    }
}
