//! What a step works with.

use super::action::Runner;
use crate::api::Member;
use crate::destination::{Cluster, Destination, Examined, Feeds, Refusal, Resource, Result, Trigger};
use crate::ledger::Ledger;
use crate::model::{Digest, Flaw, Key, Object, Objects, Problem, Time};
use crate::plan::Objection;
use crate::plan::health::Health;
use crate::queue::{Event, Gate, Progress, Queue, Report, Wait};
use crate::source::network::Network;
use crate::state::{Head, Moves, Stopwatch};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use tokio::time::Instant;

pub struct Context<'a> {
    pub destination: &'a Destination,
    pub network: &'a Arc<Network>,
    pub ledger: &'a mut Ledger,
    pub feeds: &'a mut Feeds,
    pub stopwatch: &'a Stopwatch,
    pub runner: &'a mut Runner,
    /// Those of the checks, for as long as nothing has used them.
    pub dry_runs: &'a mut BTreeMap<Key, Examined>,
    pub scratch: &'a mut Scratch,
}

/// What this process knows of the running step. A successor starts without it.
#[derive(Default)]
pub struct Scratch {
    /// The members of a rollout.
    pub pods: Vec<Member>,
    /// The objects that a watch has seen change since the step last looked.
    pub touched: BTreeSet<Key>,
    /// The objects that the step is through with.
    pub(super) done: HashSet<Key>,
    pub(super) unwell: BTreeMap<Key, Health>,
    pub(super) last_sweep: Option<Instant>,
    /// Since when something that is given a moment has been wrong.
    pub(super) first_refusal: Option<Time>,
    /// The detail and log of a memberLeave whose pod has yet to go.
    pub(super) finished: Option<(String, Vec<String>)>,
    pub(super) log: Vec<String>,
    /// What was last written to a workload in a rollout.
    pub(super) written: Option<Digest>,
    /// What kept a rollout from going on when it last tried.
    pub(super) obstacle: Option<String>,
    pub(super) moves: Moves,
    /// The batch that `moves` has last seen.
    pub(super) batch: u32,
    pub(super) statuses: BTreeMap<Key, Value>,
    triggers: BTreeMap<String, Trigger>,
}

pub fn blame(object: &Object, message: impl Into<String>) -> Problem {
    object.problem(Flaw::new("", message, ""))
}

impl<'a> Context<'a> {
    /// With the GitSync's rights.
    pub fn cluster(&self) -> &'a Cluster {
        &self.destination.cluster
    }

    pub fn now(&self) -> Time {
        self.destination.now()
    }

    pub fn queue(&self) -> &Queue {
        self.ledger.queue()
    }

    pub fn head(&self) -> &Head {
        self.ledger.head()
    }

    /// What the open commit wants.
    pub fn wanted(&self) -> Arc<Objects> {
        self.queue().attempt().map(|it| it.planned.desired.objects.clone()).unwrap_or_default()
    }

    /// What was applied before it.
    pub fn previous(&self) -> Arc<Objects> {
        self.queue().attempt().map(|it| it.planned.previous.objects.clone()).unwrap_or_default()
    }

    /// When the step's turn came.
    pub fn began(&self) -> Time {
        self.queue().attempt().map_or_else(|| self.now(), |attempt| attempt.step_began)
    }

    pub fn is_late(&self) -> bool {
        self.has_lasted(self.began(), self.destination.config.health_timeout())
    }

    pub fn has_lasted(&self, since: Time, seconds: u64) -> bool {
        self.stopwatch.is_over(since, seconds, self.now())
    }

    /// Whether something that is wrong just now has been so for this long.
    pub fn has_been_wrong_for(&mut self, seconds: u64) -> bool {
        let since = *self.scratch.first_refusal.get_or_insert(self.destination.now());
        self.has_lasted(since, seconds)
    }

    /// For progress that a successor can find out again.
    pub fn note(&mut self, progress: Progress) {
        self.ledger.tell(Event::Step(progress));
    }

    /// For progress that must be stored before anything acts on it.
    pub async fn store(&mut self, progress: Progress<'_>) -> Result<()> {
        self.note(progress);
        self.ledger.save().await
    }

    pub fn note_write(&mut self, object: &Object, print: Option<Digest>) {
        self.note(Progress::Wrote(object, print));
        self.feeds.note_kind(&object.key, object.api_version());
    }

    /// Applies an object, by its dry run from the checks if that is unused.
    pub async fn apply(&mut self, object: &Object) -> Result<Option<Refusal>> {
        let applied =
            self.destination.apply(object, self.dry_runs.remove(&object.key), &self.ledger.queue().approved()).await?;
        Ok(applied.map(|print| self.note_write(object, print)).err())
    }

    /// An apply that changes nothing leaves an object's version as it is, so a late write that names that would still land.
    pub async fn fence_off(&mut self, objects: &[Arc<Object>]) -> Result<()> {
        for object in objects {
            let has_late_write = self.ledger.inventory().get(&object.key).is_some_and(|entry| entry.has_late_write);
            if has_late_write
                && let Some(place) = self.destination.own.place_of(&object.key, object.api_version()).await?
            {
                self.cluster().renew_version(&place).await?;
                self.note(Progress::Fenced(&object.key));
            }
        }
        Ok(())
    }

    pub fn await_approval(&mut self, objection: &Objection) -> Report {
        let (Objection { reason, keys, losses }, approved) = (objection, self.queue().approved());
        if losses.iter().all(|key| approved.contains(key)) {
            return Report::done(reason);
        }
        self.note(Progress::Unapproved(losses));
        let on = keys.iter().map(|key| Problem::new("its deletion is not approved", "").about(key)).collect();
        Report::Wait(Wait { detail: reason.into(), on, gate: Some(Gate::Deletion), ..Wait::default() })
    }

    /// Has the step run again whenever one of these objects changes.
    pub fn watch(&mut self, resource: &Resource, namespace: &str, labels: &str) {
        let start =
            || Trigger::on_labels(&self.destination.own, resource, namespace, labels, self.feeds.inbox.wake.clone());
        self.scratch.triggers.entry(format!("{} {namespace} {labels}", resource.kind)).or_insert_with(start);
    }

    /// The same for all that has been applied.
    pub async fn watch_inventory(&mut self) {
        self.feeds.start(&self.destination.own).await;
    }

    /// Writes the status of one of our objects, if it has changed. The object only shows what the ledger says.
    pub async fn show_status(&mut self, resource: &Resource, key: &Key, status: Value) -> Result<()> {
        if self.scratch.statuses.get(key) != Some(&status) {
            match self.destination.own.replace_status(&resource.of(key), &status).await {
                Err(error) if !error.is_refusal() => return Err(error),
                _ => drop(self.scratch.statuses.insert(key.clone(), status)),
            }
        }
        Ok(())
    }
}
