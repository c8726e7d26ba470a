//! Puts back what was changed by hand, as soon as a watch shows it.

use super::context::Context;
use super::repair::{FREED, Finding, prune_late_arrival, repair_one};
use crate::api::Change;
use crate::destination::{self, Backoff, HandWork};
use crate::model::{Key, Object, text};
use crate::plan::{self, acts_on};
use crate::prepare::read_applied;
use crate::queue::{Event, Queue, SideWork};
use crate::state::Entry;
use futures::FutureExt;
use std::collections::{BTreeMap, BTreeSet};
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
    suspects: BTreeSet<Key>,
    running: BTreeMap<Key, Repair>,
    /// The repairs that could not get through, to be tried again.
    failing: BTreeMap<Key, (Backoff, Instant)>,
    rivals: BTreeMap<Key, Rivalry>,
    last_unreadable: Option<Instant>,
    /// Objects that may have drifted while they were not to be touched.
    spared: BTreeSet<Key>,

    /// Objects that differ from Git and stay so for now, and why.
    pub(super) unrepaired: BTreeMap<Key, String>,
    /// What people have done that no repair undoes.
    pub(super) remarks: BTreeMap<Key, String>,
}

struct Rivalry {
    repairs: u32,
    backoff: Backoff,
    next: Instant,
}

struct Repair {
    finding: oneshot::Receiver<destination::Result<Finding>>,
    /// The queue has yet to wait for it, briefly.
    is_awaited: bool,
    _task: AbortOnDropHandle<()>,
}

impl Drift {
    pub fn look_at(&mut self, key: Key) {
        self.suspects.insert(key);
    }

    pub fn look_again(&mut self) {
        self.last_unreadable = None;
        self.failing.values_mut().for_each(|(_, next)| *next = Instant::now());
        self.suspects.extend(self.unrepaired.keys().cloned());
    }

    pub fn look_at_spared(&mut self) {
        self.suspects.append(&mut self.spared);
    }

    /// Stops these repairs, if they are under way. Each is decided anew later.
    pub fn interrupt(&mut self, is_meant: impl Fn(&Key) -> bool) {
        self.suspects.extend(self.running.extract_if(.., |key, _| is_meant(key)).map(|(key, _)| key));
    }

    /// Whether each repair has ended, or has failed before.
    pub fn is_settled(&self) -> bool {
        self.running.keys().all(|key| self.failing.contains_key(key))
    }

    /// When a repair that has failed, or that has a rival, is due again.
    fn due_at(&self, key: &Key) -> Option<Instant> {
        self.failing.get(key).map(|(_, next)| *next).max(self.rivals.get(key).map(|rivalry| rivalry.next))
    }

    /// Returns how soon a repair that was put off is due, and what was put back.
    pub(super) async fn repair(&mut self, cx: &mut Context<'_>) -> (Option<Duration>, Vec<Key>) {
        let (began, is_put_off) = (cx.destination.now(), !self.suspects.is_empty() && !self.start_repairs(cx).await);
        let (patience, mut repairs) = (Instant::now() + BRIEF, Vec::new());
        for (key, mut repair) in std::mem::take(&mut self.running) {
            let finding = match std::mem::take(&mut repair.is_awaited) {
                true => tokio::time::timeout_at(patience, &mut repair.finding).await.ok(),
                false => (&mut repair.finding).now_or_never(),
            };
            match finding {
                None => drop(self.running.insert(key, repair)),
                Some(Ok(Ok(finding))) => {
                    repairs.extend(self.note_finding(cx, &key, finding).map(|change| (key, change)))
                }
                Some(Ok(Err(error))) => self.put_off(cx, key, &error.to_string()),
                Some(Err(_)) => self.put_off(cx, key, "it broke off"),
            }
        }
        let (repaired, changes) = repairs.into_iter().unzip();
        cx.ledger.tell(Event::Side(SideWork::Repaired(changes, began)));
        let waiting = self.suspects.iter().filter(|key| !self.running.contains_key(key));
        let soonest = waiting.filter_map(|key| self.due_at(key)).chain(cx.feeds.next_attempt()).min();
        (
            if is_put_off { Some(LATER) } else { soonest.map(|next| next.saturating_duration_since(Instant::now())) },
            repaired,
        )
    }

    fn put_off(&mut self, cx: &Context, key: Key, cause: &str) {
        self.unrepaired.insert(key.clone(), format!("its repair fails: {cause}"));
        let (backoff, next) =
            self.failing.entry(key.clone()).or_insert_with(|| (cx.destination.own.ambient.backoff(30), Instant::now()));
        *next = Instant::now() + backoff.pause();
        self.suspects.insert(key);
    }

    /// Returns the objects that a watch has seen change.
    pub(super) async fn gather_suspects(&mut self, cx: &mut Context<'_>) -> BTreeSet<Key> {
        cx.feeds.start(&cx.destination.own).await;
        let mut news = cx.feeds.inbox.take();
        if cx.ledger.queue().attempt().is_some() {
            cx.touched.extend(news.iter().cloned());
        }
        let inventory = cx.ledger.inventory();
        news.extend(cx.feeds.newly_listed(inventory));
        self.suspects.extend(news.iter().cloned());
        let was_pruned = |key: &Key| cx.ledger.head().pruned.iter().any(|(pruned, ..)| pruned == key);
        self.unrepaired.retain(|key, _| inventory.contains_key(key) || was_pruned(key));
        self.remarks.retain(|key, _| inventory.contains_key(key));
        self.rivals.retain(|_, rivalry| rivalry.next.elapsed() < CALM);
        self.suspects.retain(|key| {
            let seen = cx.feeds.of(key).and_then(|feed| feed.fingerprint(key, &cx.destination.manager));
            let differs = match inventory.get(key) {
                Some(entry) => !key.is_request() && (seen.is_none() || seen != entry.print),
                None => seen.is_some() && cx.ledger.head().lately_pruned(key, cx.destination.now()).is_some(),
            };
            if !differs {
                self.unrepaired.remove(key);
                self.failing.remove(key);
            }
            differs
        });
        news.iter().for_each(|key| self.note_hand_work(cx, key));
        news
    }

    /// It shows in status, and breaking the glass is on record.
    fn note_hand_work(&mut self, cx: &mut Context, key: &Key) {
        let (Some(entry), Some(feed)) = (cx.ledger.inventory().get(key), cx.feeds.of(key)) else { return };
        let Some(HandWork { freed_by, additions }) = feed.hand_work(key) else { return };
        // Until a repair takes them back, Git's own fields would pass for additions.
        let is_as_applied = feed.fingerprint(key, &cx.destination.manager) == entry.print;
        let object = cx.ledger.queue().applied().and_then(|it| it.objects.get(key));
        let release = object.and_then(|it| it.member.as_deref());
        let additions = cx.destination.unignored(key, release, additions);
        match () {
            () if freed_by.is_some() => self.remarks.insert(key.clone(), FREED.into()),
            () if is_as_applied && !additions.is_empty() => self.remarks.insert(key.clone(), text::list(additions)),
            () => self.remarks.remove(key),
        };
        cx.ledger.tell(Event::Side(SideWork::Freed(key, freed_by)));
    }

    /// Returns false if what was applied cannot be read just now.
    async fn start_repairs(&mut self, cx: &mut Context<'_>) -> bool {
        let is_too_soon =
            cx.ledger.queue().applied().is_none() && self.last_unreadable.is_some_and(|at| at.elapsed() < LATER);
        if is_too_soon || cx.ledger.head().restored.is_some() {
            return false;
        }
        let (applied, aside) =
            (read_applied(cx.ledger, cx.source).await.unwrap_or_default(), Arc::new(cx.destination.aside()));
        let queue = cx.ledger.queue();
        let is_readable = queue.applied().is_some();
        self.last_unreadable = (!is_readable).then(Instant::now);
        for key in self.suspects.iter().filter(|key| !self.running.contains_key(key)).cloned().collect::<Vec<_>>() {
            if !is_readable && !applied.objects.contains_key(&key) {
                self.unrepaired.insert(key, "it has changed, and what Git has of it cannot be read just now".into());
                continue;
            }
            if self.due_at(&key).is_some_and(|next| next > Instant::now()) {
                self.unrepaired.entry(key).or_insert("another writer keeps changing it".into());
                continue;
            }
            self.suspects.remove(&key);
            let (aside, object) = (aside.clone(), applied.objects.get(&key).cloned());
            let pruned = queue.head().lately_pruned(&key, cx.destination.now());
            let work = match (queue.inventory().get(&key), object, pruned.map(String::from)) {
                (None, _, Some(api_version)) => {
                    let key = key.clone();
                    async move { prune_late_arrival(&aside, &key, &api_version).await }.boxed()
                }
                (_, Some(object), _) if !object.hook.is_empty() => continue,
                (Some(&Entry { print, .. }), Some(object), _) if may_repair(queue, &object) => {
                    async move { repair_one(&aside, &object, print).await }.boxed()
                }
                (Some(entry), Some(object), _) if is_outdated(queue, entry, &object) => {
                    let why = "it has changed, and so has an input of it from outside Git, so only a commit repairs it";
                    self.unrepaired.insert(key.clone(), why.into());
                    self.spared.insert(key);
                    continue;
                }
                _ => {
                    self.unrepaired.remove(&key);
                    self.spared.insert(key);
                    continue;
                }
            };
            let ((tell, finding), wake) = (oneshot::channel(), cx.feeds.inbox.wake.clone());
            let task = tokio::spawn(async move {
                drop(tell.send(work.await));
                wake.notify_one();
            });
            let is_awaited = !self.failing.contains_key(&key);
            self.running.insert(key, Repair { finding, is_awaited, _task: AbortOnDropHandle::new(task) });
        }
        is_readable
    }

    /// Returns the repair, if there was one.
    fn note_finding(&mut self, cx: &mut Context, key: &Key, finding: Finding) -> Option<Change> {
        self.failing.remove(key);
        self.unrepaired.remove(key);
        match finding {
            Finding::Intact => {}
            Finding::Reclaimed(print) => cx.ledger.tell(Event::Side(SideWork::Printed(key, print))),
            Finding::Left(why) => drop(self.unrepaired.insert(key.clone(), why)),
            Finding::Repaired(print, change) => {
                tracing::info!(gitsync = cx.destination.config.name, object = %key, by = change.by, "repaired drift");
                cx.ledger.tell(Event::Side(SideWork::Printed(key, print)));
                let first =
                    || Rivalry { repairs: 0, backoff: cx.destination.own.ambient.backoff(300), next: Instant::now() };
                let rivalry = self.rivals.entry(key.clone()).or_insert_with(first);
                rivalry.repairs += 1;
                rivalry.next = Instant::now()
                    + if rivalry.repairs > PROMPT_REPAIRS { rivalry.backoff.pause() } else { Duration::ZERO };
                return Some(change);
            }
        }
        None
    }
}

/// Not what the open commit changes, what is held, or what an unfinished operation acts on.
fn may_repair(queue: &Queue, object: &Object) -> bool {
    let (head, key) = (queue.head(), &object.key);
    if !queue.inventory().get(key).is_some_and(|entry| entry.digest == Some(object.digest) && !entry.dirty) {
        return false;
    }
    let Some(attempt) = queue.attempt() else { return head.open.is_none() || queue.is_blocked() };
    let is_changing = match attempt.wanted().get(key) {
        Some(new) => new.digest != object.digest,
        None => attempt.planned.desired.problems.is_empty(),
    };
    let acts_on_it =
        |request: &Arc<Object>| plan::native_request(request).is_some_and(|spec| acts_on(&request.key, &spec, object));
    let is_target = head.operations.keys().filter_map(|key| attempt.wanted().get(key)).any(acts_on_it);
    !(is_changing || is_target || head.holds.contains_key(key))
}

/// Whether the applied commit no longer renders as it was applied, as when a remote base's branch has moved.
fn is_outdated(queue: &Queue, entry: &Entry, object: &Object) -> bool {
    let is_at_rest = queue.open().is_none() && !queue.is_stale() && !entry.dirty;
    is_at_rest && entry.digest.is_some_and(|digest| digest != object.digest)
}
