//! Puts back what was changed by hand, as soon as a watch shows it.

use super::repair::Finding;
use super::worker::Worker;
use crate::api::{Change, Outcome, Record, Time};
use crate::backoff::Backoff;
use crate::cluster::{self, Feed};
use crate::ledger::RECORDED_CHANGES;
use crate::object::{Key, Object};
use crate::ops;
use crate::plan::{self, Inventory};
use crate::text;
use futures::FutureExt;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::oneshot;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

/// How long the queue waits for repairs. One that takes longer goes on beside it.
const BRIEF: Duration = Duration::from_secs(2);
/// How soon to look again for what the repairs need, when that is away.
const LATER: Duration = Duration::from_secs(10);

/// An object that has stayed as Git has it for this long has no rival writer.
const CALM: Duration = Duration::from_secs(10);
/// This many repairs in a row may be a person's edits, and are made at once.
const PROMPT_REPAIRS: u32 = 10;

#[derive(Default)]
pub struct Drift {
    running: HashMap<Key, Attempt>,
    /// The repairs that could not get through, to be tried again.
    failing: HashMap<Key, (Backoff, Instant)>,
    last_unreadable: Option<Instant>,
    /// What people have done that no repair undoes.
    pub remarks: BTreeMap<Key, String>,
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

struct Attempt {
    finding: oneshot::Receiver<cluster::Result<Finding>>,
    /// The queue has yet to wait for it, briefly.
    is_awaited: bool,
    _task: AbortOnDropHandle<()>,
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
        self.last_unreadable = None;
        self.failing.values_mut().for_each(|(_, next)| *next = Instant::now());
        self.suspects.extend(self.unrepaired.keys().cloned());
    }

    pub fn look_at_skipped(&mut self) {
        self.suspects.extend(self.spared.drain());
    }

    /// Stops these repairs, if they are under way. Each is decided anew later.
    pub fn interrupt(&mut self, is_meant: impl Fn(&Key) -> bool) {
        self.suspects.extend(self.running.extract_if(|key, _| is_meant(key)).map(|(key, _)| key));
    }

    /// Whether everything that was applied has been looked at, as far as it can be.
    pub fn is_settled(&self) -> bool {
        let has_failed = |key| self.failing.contains_key(key);
        self.unread.is_empty() && self.unwatched.keys().all(has_failed) && self.running.keys().all(has_failed)
    }

    fn put_off(&mut self, key: &Key) {
        let (backoff, next) =
            self.failing.entry(key.clone()).or_insert((Backoff::up_to(Duration::from_secs(30)), Instant::now()));
        *next = Instant::now() + backoff.pause();
    }

    /// When a repair that has failed, or that has a rival, is due again.
    fn due_at(&self, key: &Key) -> Option<Instant> {
        self.failing.get(key).map(|(_, next)| *next).max(self.rivals.get(key).map(|rivalry| rivalry.next))
    }
}

impl Worker {
    /// Makes sure that each kind that has been applied is watched.
    pub async fn watch_inventory(&mut self) {
        for (kind, api_version) in self.drift.unwatched.clone() {
            if self.drift.due_at(&kind).is_some_and(|next| next > Instant::now()) {
                continue;
            }
            // An aggregated API that is down is no reason to stop.
            let Ok(place) = self.scope.own.place_of(&kind, &api_version).await else {
                self.drift.put_off(&kind);
                continue;
            };
            self.drift.failing.remove(&kind);
            if let Some(place) = place {
                self.drift.feeds.insert(kind.clone(), self.host.watches.feed(&place.resource, kind.namespace()));
                self.drift.unread.insert(kind.clone());
                self.inbox.wake.notify_one();
            }
            self.drift.unwatched.remove(&kind);
        }
    }

    /// Returns how soon a repair that was put off is due.
    pub async fn repair_drift(&mut self) -> Option<Duration> {
        self.watch_inventory().await;
        self.gather_suspects();
        let (began, is_put_off) = (Time::now(), !self.drift.suspects.is_empty() && !self.start_repairs().await);
        let (patience, mut repairs) = (Instant::now() + BRIEF, Vec::new());
        for (key, mut attempt) in std::mem::take(&mut self.drift.running) {
            let finding = match std::mem::take(&mut attempt.is_awaited) {
                true => tokio::time::timeout_at(patience, &mut attempt.finding).await.ok(),
                false => (&mut attempt.finding).now_or_never(),
            };
            match finding {
                None => drop(self.drift.running.insert(key, attempt)),
                Some(Ok(Ok(finding))) => repairs.extend(self.note_finding(&key, finding)),
                Some(failure) => {
                    let cause =
                        failure.ok().and_then(|it| it.err()).map_or("it broke off".into(), |error| error.to_string());
                    self.drift.unrepaired.insert(key.clone(), format!("its repair fails: {cause}"));
                    self.drift.put_off(&key);
                    self.drift.suspects.insert(key);
                }
            }
        }
        self.record_repairs(repairs, began);
        let waiting = self
            .drift
            .suspects
            .iter()
            .filter(|key| !self.drift.running.contains_key(key))
            .chain(self.drift.unwatched.keys());
        let soonest = waiting
            .filter_map(|key| self.drift.due_at(key))
            .min()
            .map(|next| next.saturating_duration_since(Instant::now()));
        if is_put_off { Some(LATER) } else { soonest }
    }

    /// Returns false if what was applied cannot be read just now.
    async fn start_repairs(&mut self) -> bool {
        let is_too_soon = self.baseline.is_none() && self.drift.last_unreadable.is_some_and(|at| at.elapsed() < LATER);
        if is_too_soon || self.ledger.head.restored.is_some() {
            return false;
        }
        let (baseline, scope) = (self.baseline().await.unwrap_or_default(), Arc::new(self.scope.aside()));
        self.drift.last_unreadable = self.baseline.is_none().then(Instant::now);
        for key in self.drift.suspects.clone() {
            if self.drift.running.contains_key(&key) {
                continue;
            }
            if self.baseline.is_none() && !baseline.objects.contains_key(&key) {
                self.drift
                    .unrepaired
                    .insert(key, "it has changed, and what Git has of it cannot be read just now".into());
                continue;
            }
            if self.drift.due_at(&key).is_some_and(|next| next > Instant::now()) {
                self.drift.unrepaired.entry(key).or_insert("another writer keeps changing it".into());
                continue;
            }
            self.drift.suspects.remove(&key);
            let (scope, entry, object) =
                (scope.clone(), self.ledger.inventory().get(&key), baseline.objects.get(&key).cloned());
            let work = match (entry, object, self.drift.inherited.get(&key).cloned()) {
                (None, _, Some(api_version)) => {
                    let key = key.clone();
                    async move { scope.prune_late_arrival(&key, &api_version).await }.boxed()
                }
                (_, Some(object), _) if !object.hook.is_empty() => continue,
                (Some(entry), Some(object), _)
                    if entry.digest == Some(object.digest) && !entry.dirty && !self.is_spared(&object) =>
                {
                    let print = entry.print;
                    async move { scope.repair(&object, print).await }.boxed()
                }
                _ => {
                    self.drift.unrepaired.remove(&key);
                    self.drift.spared.insert(key);
                    continue;
                }
            };
            let ((tell, finding), wake) = (oneshot::channel(), self.inbox.wake.clone());
            let task = tokio::spawn(async move {
                drop(tell.send(work.await));
                wake.notify_one();
            });
            let is_awaited = !self.drift.failing.contains_key(&key);
            self.drift.running.insert(key, Attempt { finding, is_awaited, _task: AbortOnDropHandle::new(task) });
        }
        self.baseline.is_some()
    }

    fn gather_suspects(&mut self) {
        let (drift, inventory, touched) = (&mut self.drift, self.ledger.inventory(), self.inbox.take());
        self.active.iter_mut().for_each(|active| active.scratch.touched.extend(touched.iter().cloned()));
        let (feeds, mut news) = (&drift.feeds, touched);
        let read: HashSet<_> =
            drift.unread.extract_if(|kind| feeds.get(kind).is_none_or(|feed| feed.is_settled())).collect();
        if !read.is_empty() {
            news.extend(inventory.keys().filter(|key| read.contains(&kind_of(key))).cloned());
        }
        drift.suspects.extend(news.iter().cloned());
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
                drift.failing.remove(key);
            }
            differs
        });
        self.note_hand_work(news.iter());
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
        self.drift.failing.remove(key);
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
