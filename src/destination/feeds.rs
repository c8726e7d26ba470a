//! The watches on the kinds that one GitSync has applied.

use super::ambient::Backoff;
use super::client::Cluster;
use super::watch::{Feed, Inbox, Watches};
use crate::model::Key;
use crate::state::Inventory;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use tokio::time::Instant;

pub struct Feeds {
    watches: Arc<Watches>,
    /// Those of the cluster that has its children.
    of_children: Arc<Watches>,
    pub inbox: Arc<Inbox>,
    /// By group, kind and namespace: a key with no name.
    watched: BTreeMap<Key, Arc<Feed>>,
    /// The kinds that have no feed yet, with their API version.
    unwatched: BTreeMap<Key, String>,
    /// Those of them that could not be looked up, with when to try again.
    failing: BTreeMap<Key, (Backoff, Instant)>,
    /// The feeds whose first list has yet to be held against the inventory.
    unread: BTreeSet<Key>,
}

fn kind_of(key: &Key) -> Key {
    key.sibling(key.group(), key.kind(), "")
}

impl Feeds {
    pub fn new(watches: Arc<Watches>, of_children: Arc<Watches>, manager: &str, inventory: &Inventory) -> Self {
        let (inbox, watched, unwatched, failing, unread) = Default::default();
        [&watches, &of_children].iter().for_each(|it| it.deliver_to(manager, &inbox));
        let mut feeds = Self { watches, of_children, inbox, watched, unwatched, failing, unread };
        inventory.iter().for_each(|(key, entry)| feeds.note_kind(key, &entry.api_version));
        feeds
    }

    pub fn note_kind(&mut self, key: &Key, api_version: &str) {
        if !self.watched.contains_key(&kind_of(key)) {
            self.unwatched.insert(kind_of(key), api_version.into());
        }
    }

    pub fn of(&self, key: &Key) -> Option<&Feed> {
        self.watched.get(&kind_of(key)).map(Arc::as_ref)
    }

    /// Makes sure that each kind that has been noted is watched.
    pub async fn start(&mut self, cluster: &Cluster) {
        for (kind, api_version) in self.unwatched.clone() {
            if self.failing.get(&kind).is_some_and(|(_, next)| *next > Instant::now()) {
                continue;
            }
            // An aggregated API that is down is no reason to stop.
            let Ok(place) = cluster.place_of(&kind, &api_version).await else {
                let (backoff, next) =
                    self.failing.entry(kind).or_insert_with(|| (cluster.ambient.backoff(30), Instant::now()));
                *next = Instant::now() + backoff.pause();
                continue;
            };
            self.failing.remove(&kind);
            self.unwatched.remove(&kind);
            if let Some(place) = place {
                let watches = if kind.is_git_sync_or_set() { &self.of_children } else { &self.watches };
                self.watched.insert(kind.clone(), watches.feed(&place.resource, kind.namespace()));
                self.unread.insert(kind);
                self.inbox.wake.notify_one();
            }
        }
    }

    /// The objects of the kinds whose first list has ended since the last call.
    pub fn newly_listed(&mut self, inventory: &Inventory) -> Vec<Key> {
        let is_listed = |kind: &Key| self.watched.get(kind).is_none_or(|feed| feed.is_settled());
        let kinds: BTreeSet<_> = self.unread.extract_if(.., is_listed).collect();
        if kinds.is_empty() {
            Vec::new()
        } else {
            inventory.keys().filter(|key| kinds.contains(&kind_of(key))).cloned().collect()
        }
    }

    /// Whether each kind has been listed, as far as it can be.
    pub fn is_settled(&self) -> bool {
        self.unread.is_empty() && self.unwatched.keys().all(|kind| self.failing.contains_key(kind))
    }

    pub fn refusal(&self) -> Option<String> {
        self.watched.values().find_map(|feed| feed.refusal())
    }

    pub fn next_attempt(&self) -> Option<Instant> {
        self.failing.values().map(|(_, next)| *next).min()
    }
}
