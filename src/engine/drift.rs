//! Puts back what was changed by hand, as soon as a watch shows it.

use super::worker::Worker;
use super::{Result, each};
use crate::api::{Change, ChangeAction, Outcome, Record, Time};
use crate::backoff::Backoff;
use crate::cluster::{self, Feed, ownership};
use crate::digest::Digest;
use crate::engine::Scope;
use crate::ledger::RECORDED_CHANGES;
use crate::object::{Key, Object};
use crate::ops;
use crate::plan::{self, Inventory};
use crate::text;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// An object that has stayed as Git has it for this long has no rival writer.
const CALM: Duration = Duration::from_secs(10);
/// This many repairs in a row may be a person's edits, and are made at once.
const PROMPT_REPAIRS: u32 = 10;

#[derive(Default)]
pub struct Drift {
    /// By group, kind and namespace: a key with no name.
    feeds: HashMap<Key, Arc<Feed>>,
    /// The kinds that have no feed yet, with their API version.
    unwatched: HashMap<Key, String>,
    /// The feeds whose first list has yet to be held against the inventory.
    unread: HashSet<Key>,
    suspects: HashSet<Key>,
    /// Objects that may have drifted while they were not to be touched.
    spared: HashSet<Key>,
    rivals: HashMap<Key, Rivalry>,
    /// What the last writer may have been about to create. If that arrives after we pruned it, it is pruned again.
    inherited: HashMap<Key, String>,
    /// Objects that differ from Git and stay so for now, and why.
    pub unrepaired: BTreeMap<Key, String>,
}

struct Rivalry {
    repairs: u32,
    backoff: Backoff,
    next: Instant,
}

enum Finding {
    Intact,
    Repaired(Option<Digest>, Change),
    Reclaimed(Option<Digest>),
    Left(String),
}

fn kind_of(key: &Key) -> Key {
    key.sibling(key.group(), key.kind(), "")
}

impl Drift {
    pub fn new(inventory: &Inventory) -> Self {
        let mut drift = Self::default();
        for (key, entry) in inventory {
            drift.note_kind(key, &entry.api_version);
            drift.inherited.extend(entry.dirty.then(|| (key.clone(), entry.api_version.clone())));
        }
        drift
    }

    pub fn note_kind(&mut self, key: &Key, api_version: &str) {
        if !self.feeds.contains_key(&kind_of(key)) {
            self.unwatched.insert(kind_of(key), api_version.into());
        }
    }

    pub fn feed(&self, key: &Key) -> Option<&Feed> {
        self.feeds.get(&kind_of(key)).map(Arc::as_ref)
    }

    pub fn look_at(&mut self, key: &Key) {
        self.suspects.insert(key.clone());
    }

    pub fn look_again(&mut self) {
        self.suspects.extend(self.unrepaired.keys().cloned());
    }

    pub fn look_at_skipped(&mut self) {
        self.suspects.extend(self.spared.drain());
    }

    /// Whether everything that was applied has been looked at.
    pub fn is_settled(&self) -> bool {
        self.unread.is_empty() && self.unwatched.is_empty()
    }
}

impl Scope {
    async fn repair(&self, object: &Object, print: Option<Digest>) -> cluster::Result<Finding> {
        let Some(place) = self.own.place_of(&object.key, object.api_version()).await? else {
            return Ok(Finding::Left("the cluster no longer serves its kind".into()));
        };
        let live = match self.cluster.get_metadata(&place).await {
            Err(error @ cluster::Error::Refused(_)) => return Ok(Finding::Left(error.to_string())),
            live => live?,
        };

        match &live {
            Some(live) if crate::directives::is_freed(live) => {
                return Ok(Finding::Left("its reconcile is disabled".into()));
            }
            Some(live) if ownership::fingerprint(live, &self.manager) == print && print.is_some() => {
                return Ok(Finding::Intact);
            }
            None if object.runs_once() => return Ok(Finding::Intact),
            Some(_) if crate::directives::is_only_created(&object.body) => return Ok(Finding::Intact),
            _ => {}
        }
        let heals = self.spec.self_heal != Some(false);
        // An ignored field that changes hands is no drift, but its fields must be ours again for the next edit to show.
        let may_be_same = !heals || self.spec.ignore_differences.iter().any(|rule| rule.covers(&object.key));
        let is_same = may_be_same && matches!(self.compare(object).await, Ok(None));
        if !heals {
            return Ok(if is_same { Finding::Intact } else { Finding::Left("it differs, and selfHeal is off".into()) });
        }
        Ok(match self.apply(object, None).await? {
            Ok(print) if is_same => Finding::Reclaimed(print),
            Ok(print) => {
                let after = if live.is_some() { self.cluster.get_metadata(&place).await.ok().flatten() } else { None };
                let by = live
                    .iter()
                    .zip(&after)
                    .flat_map(|(before, after)| ownership::dispossessed(before, after))
                    .collect::<Vec<_>>()
                    .join(", ");
                let action = if live.is_some() { ChangeAction::Update } else { ChangeAction::Create };
                Finding::Repaired(
                    print,
                    Change {
                        action,
                        object: object.key.to_string(),
                        file: object.origin.file.to_string(),
                        by,
                        ..Change::default()
                    },
                )
            }
            Err(refusal) => {
                Finding::Left(refusal.flaws.into_iter().map(|flaw| flaw.message).collect::<Vec<_>>().join("; "))
            }
        })
    }
}

impl Worker {
    /// Makes sure that each kind that has been applied is watched.
    pub async fn watch_inventory(&mut self) -> Result<()> {
        for (kind, api_version) in self.drift.unwatched.clone() {
            if let Some(place) = self.scope.own.place_of(&kind, &api_version).await? {
                self.drift.feeds.insert(kind.clone(), self.host.watches.feed(&place.resource, kind.namespace()));
                self.drift.unread.insert(kind.clone());
                self.inbox.wake.notify_one();
            }
            self.drift.unwatched.remove(&kind);
        }
        Ok(())
    }

    /// Returns how soon a repair that was put off is due.
    pub async fn repair_drift(&mut self) -> Result<Option<Duration>> {
        self.watch_inventory().await?;
        self.gather_suspects();
        self.prune_late_arrivals().await?;
        if self.drift.suspects.is_empty() {
            return Ok(None);
        }
        let (baseline, now, mut due) = (self.baseline().await?, Instant::now(), Vec::new());
        for key in self.drift.suspects.clone() {
            if baseline.objects.get(&key).is_some_and(|object| !object.hook.is_empty()) {
                self.drift.suspects.remove(&key);
                continue;
            }
            let entry = self.ledger.inventory().get(&key);
            let object =
                baseline.objects.get(&key).filter(|it| entry.is_some_and(|entry| entry.digest == Some(it.digest)));
            match (
                object.zip(entry).filter(|(object, entry)| !entry.dirty && !self.is_spared(object)),
                self.drift.rivals.get(&key),
            ) {
                (Some(_), Some(rivalry)) if rivalry.next > now => {
                    self.drift.unrepaired.insert(key, "another writer keeps changing it".into());
                }
                (Some((object, entry)), _) => due.push((object.clone(), entry.print)),
                (None, _) => {
                    self.drift.suspects.remove(&key);
                    self.drift.spared.insert(key);
                }
            }
        }
        let (scope, began) = (&self.scope, Time::now());
        let findings = each(due.clone(), |(object, print)| async move { scope.repair(&object, print).await }).await;
        let (mut repairs, mut trouble) = (Vec::new(), Ok(()));
        for ((object, _), finding) in due.iter().zip(findings) {
            match finding {
                Ok(finding) => repairs.extend(self.note_finding(&object.key, finding)),
                Err(error) => trouble = Err(error),
            }
        }
        self.record_repairs(repairs, began);
        trouble?;
        let waiting = self.drift.suspects.iter().filter_map(|key| self.drift.rivals.get(key));
        Ok(waiting.map(|rivalry| rivalry.next.saturating_duration_since(Instant::now())).min())
    }

    fn gather_suspects(&mut self) {
        let (drift, inventory, touched) = (&mut self.drift, self.ledger.inventory(), self.inbox.take());
        self.active.iter_mut().for_each(|active| active.scratch.touched.extend(touched.iter().cloned()));
        drift.suspects.extend(touched);
        let feeds = &drift.feeds;
        let read: HashSet<_> =
            drift.unread.extract_if(|kind| feeds.get(kind).is_none_or(|feed| feed.is_settled())).collect();
        if !read.is_empty() {
            drift.suspects.extend(inventory.keys().filter(|key| read.contains(&kind_of(key))).cloned());
        }
        drift.unrepaired.retain(|key, _| inventory.contains_key(key));
        drift.rivals.retain(|_, rivalry| rivalry.next.elapsed() < CALM);
        drift.suspects.retain(|key| {
            let seen = feeds.get(&kind_of(key)).and_then(|feed| feed.fingerprint(key, &self.scope.manager));
            let differs = match inventory.get(key) {
                Some(entry) => !key.is_request() && (seen.is_none() || seen != entry.print),
                None => seen.is_some() && drift.inherited.contains_key(key),
            };
            if !differs {
                drift.unrepaired.remove(key);
            }
            differs
        });
    }

    async fn prune_late_arrivals(&mut self) -> Result<()> {
        let late: Vec<_> =
            self.drift.suspects.iter().filter(|key| !self.ledger.inventory().contains_key(key)).cloned().collect();
        for key in late {
            if let Some(api_version) = self.drift.inherited.get(&key) {
                self.scope.prune(&key, api_version, None, None).await?;
            }
            self.drift.suspects.remove(&key);
        }
        Ok(())
    }

    /// What the open commit changes, what is held, and what an unfinished operation acts on.
    fn is_spared(&self, object: &Object) -> bool {
        let head = &self.ledger.head;
        let Some(active) = &self.active else { return head.open.is_some() && self.block.is_none() };
        let wanted = &active.desired.objects;
        let is_changing = match wanted.get(&object.key) {
            Some(new) => new.digest != object.digest,
            None => active.desired.problems.is_empty(),
        };
        let requests = head.operations.keys().filter_map(|key| wanted.get(key));
        let is_target = requests
            .filter_map(|it| Some((&it.key, plan::native_request(it)?)))
            .any(|(key, spec)| ops::targets(key, &spec, object));
        is_changing || is_target || head.holds.contains_key(&object.key)
    }

    fn record_repairs(&mut self, mut changes: Vec<Change>, started_at: Time) {
        let subject = match &changes[..] {
            [] => return,
            [only] => format!("put back {}", only.object),
            many => format!("put back {}", text::count(many.len(), "object")),
        };
        let omitted_changes = changes.split_off(changes.len().min(RECORDED_CHANGES)).len();
        let commit = self.ledger.head.applied.map(String::from).unwrap_or_default();
        let record = Record {
            commit,
            subject,
            outcome: Outcome::Repaired,
            started_at,
            changes,
            omitted_changes,
            ..Record::default()
        };
        self.ledger.head.append_aside(&self.scope.name, record);
    }

    /// Returns the repair, if there was one.
    fn note_finding(&mut self, key: &Key, finding: Finding) -> Option<Change> {
        self.drift.suspects.remove(key);
        self.drift.unrepaired.remove(key);
        match finding {
            Finding::Intact => {}
            Finding::Reclaimed(print) => self.ledger.edit(key, |entry| entry.print = print),
            Finding::Left(why) => drop(self.drift.unrepaired.insert(key.clone(), why)),
            Finding::Repaired(print, change) => {
                tracing::info!(gitsync = self.scope.name, object = %key, by = change.by, "repaired drift");
                if key.is_ours("ModuleDeployment") {
                    // One that was made again has no Modules, and a rollout would have no version to fall back on.
                    self.upkeep.hurry();
                }
                self.ledger.edit(key, |entry| entry.print = print);
                let first =
                    || Rivalry { repairs: 0, backoff: Backoff::up_to(Duration::from_secs(300)), next: Instant::now() };
                let rivalry = self.drift.rivals.entry(key.clone()).or_insert_with(first);
                rivalry.repairs += 1;
                let pause = if rivalry.repairs > PROMPT_REPAIRS { rivalry.backoff.pause() } else { Duration::ZERO };
                rivalry.next = Instant::now() + pause;
                return Some(change);
            }
        }
        None
    }
}
