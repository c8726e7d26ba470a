//! Watches. They carry metadata only, and say when to look: decisions rest on fresh reads.

use super::client::Cluster;
use super::error::refusal_of_watch;
use super::resource::{Place, Resource};
use crate::model::ownership::{self, MANAGED_LABEL};
use crate::model::{Addition, Digest, Json, Key, View, additions_of, to_json};
use futures::stream::{BoxStream, StreamExt};
use kube::core::{DynamicObject, PartialObjectMeta};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use parking_lot::Mutex as Locked;
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Weak};
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

type Events = BoxStream<'static, watcher::Result<Event<PartialObjectMeta<DynamicObject>>>>;

fn events(cluster: &Cluster, resource: &Resource, namespace: &str, config: watcher::Config) -> Events {
    let (client, resource) = (cluster.client.clone(), resource.for_kube());
    let api: kube::Api<PartialObjectMeta<DynamicObject>> = match namespace {
        "" => kube::Api::all_with(client, &resource),
        _ => kube::Api::namespaced_with(client, namespace, &resource),
    };
    watcher::watcher(api, config).backoff(cluster.ambient.backoff_for_watches()).boxed()
}

/// Fires when any of the objects that a waiting step cares about changes.
pub struct Trigger {
    fired: Arc<Notify>,
    _watch: AbortOnDropHandle<()>,
}

impl Trigger {
    /// Notifies `fired`, which several triggers may share.
    pub fn on_labels(
        cluster: &Cluster,
        resource: &Resource,
        namespace: &str,
        labels: &str,
        fired: Arc<Notify>,
    ) -> Self {
        Self::start(events(cluster, resource, namespace, watcher::Config::default().labels(labels)), fired)
    }

    pub fn on_object(cluster: &Cluster, place: &Place, fired: Arc<Notify>) -> Self {
        let config = watcher::Config::default().fields(&format!("metadata.name={}", place.name));
        Self::start(events(cluster, &place.resource, &place.namespace, config), fired)
    }

    fn start(mut events: Events, fired: Arc<Notify>) -> Self {
        let notify = fired.clone();
        let watch = tokio::spawn(async move {
            while let Some(event) = events.next().await {
                if matches!(event, Ok(Event::Apply(_) | Event::Delete(_) | Event::InitDone)) {
                    notify.notify_one();
                }
            }
        });
        Self { fired, _watch: AbortOnDropHandle::new(watch) }
    }

    pub async fn fired(&self) {
        self.fired.notified().await;
    }
}

/// Where one GitSync learns which of its objects have changed.
#[derive(Default)]
pub struct Inbox {
    touched: Locked<BTreeSet<Key>>,
    pub wake: Arc<Notify>,
}

impl Inbox {
    pub fn take(&self) -> BTreeSet<Key> {
        std::mem::take(&mut self.touched.lock())
    }
}

type Inboxes = Arc<Locked<BTreeMap<String, Weak<Inbox>>>>;
/// Each GitSync's fingerprint of an object. There is rarely more than one.
type Prints = Box<[(String, Digest)]>;

/// The watches on applied objects, shared by all GitSyncs of a process.
pub struct Watches {
    cluster: Cluster,
    /// One watch a kind, instead of one a kind and namespace. That takes the right to list in every namespace.
    cluster_wide: bool,
    feeds: Locked<HashMap<(Resource, String), Weak<Feed>>>,
    inboxes: Inboxes,
}

impl Watches {
    pub fn new(cluster: Cluster, cluster_wide: bool) -> Self {
        Self { cluster, cluster_wide, feeds: Locked::default(), inboxes: Arc::default() }
    }

    pub fn deliver_to(&self, manager: &str, inbox: &Arc<Inbox>) {
        self.inboxes.lock().insert(manager.into(), Arc::downgrade(inbox));
    }

    /// The watch lasts as long as someone keeps the feed.
    pub fn feed(&self, resource: &Resource, namespace: &str) -> Arc<Feed> {
        let namespace = if self.cluster_wide { "" } else { namespace };
        let mut feeds = self.feeds.lock();
        let id = (resource.clone(), namespace.to_string());
        feeds.get(&id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let events = events(&self.cluster, resource, namespace, watcher::Config::default().labels(MANAGED_LABEL));
            let seen = Arc::<Locked<Seen>>::default();
            let watch = tokio::spawn(follow(events, resource.clone(), seen.clone(), self.inboxes.clone()));
            let feed = Arc::new(Feed { seen, _watch: AbortOnDropHandle::new(watch) });
            feeds.retain(|_, feed| feed.strong_count() > 0);
            feeds.insert(id, Arc::downgrade(&feed));
            feed
        })
    }
}

pub struct Feed {
    seen: Arc<Locked<Seen>>,
    _watch: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Seen {
    objects: HashMap<Key, Prints>,
    /// The workloads that no controller has ever observed.
    unobserved: BTreeSet<Key>,
    /// Only of the objects that have any.
    hand_work: HashMap<Key, HandWork>,
    /// Whether the first list has ended, well or badly.
    settled: bool,
    /// Why the watch is not allowed.
    refusal: Option<String>,
}

/// What people have done to an object that no repair undoes.
#[derive(Clone, Default, PartialEq)]
pub struct HandWork {
    /// Who disabled its reconcile.
    pub freed_by: Option<String>,
    pub additions: Vec<Addition>,
}

impl Seen {
    /// Returns the fingerprints that it had. `None` is an object that has gone.
    fn note(&mut self, key: &Key, prints: Option<Prints>, is_unobserved: bool) -> Option<Prints> {
        _ = if is_unobserved { self.unobserved.insert(key.clone()) } else { self.unobserved.remove(key) };
        match prints {
            Some(prints) => self.objects.insert(key.clone(), prints),
            None => {
                self.hand_work.remove(key);
                self.objects.remove(key)
            }
        }
    }
}

/// What shows that a workload has only just been created.
pub enum Novelty {
    /// The watch has yet to tell of it.
    Unseen,
    Unobserved,
}

impl Feed {
    pub fn novelty(&self, key: &Key) -> Option<Novelty> {
        let seen = self.seen.lock();
        let is_unseen = seen.settled && key.needs_controller() && !seen.objects.contains_key(key);
        if is_unseen { Some(Novelty::Unseen) } else { seen.unobserved.contains(key).then_some(Novelty::Unobserved) }
    }

    /// `None` if the watch does not know the object.
    pub fn hand_work(&self, key: &Key) -> Option<HandWork> {
        let seen = self.seen.lock();
        seen.objects.get(key).map(|_| seen.hand_work.get(key).cloned().unwrap_or_default())
    }

    pub fn refusal(&self) -> Option<String> {
        self.seen.lock().refusal.clone()
    }

    pub fn is_settled(&self) -> bool {
        self.seen.lock().settled
    }

    /// As last seen; the watch may lag.
    pub fn fingerprint(&self, key: &Key, manager: &str) -> Option<Digest> {
        self.seen.lock().objects.get(key)?.iter().find(|(owner, _)| owner == manager).map(|(_, print)| *print)
    }
}

async fn follow(mut events: Events, resource: Resource, seen: Arc<Locked<Seen>>, inboxes: Inboxes) {
    let read = |object: PartialObjectMeta<DynamicObject>| {
        let object = json!({"metadata": to_json(&object.metadata)});
        let key = Key::new(resource.group(), &resource.kind, object.meta().namespace(), object.name());
        let prints = ownership::owners(&object).map(|(manager, fields)| (manager.into(), Digest::of(fields)));
        let is_unobserved = key.needs_controller() && ownership::was_never_observed(&object);
        let freed_by = crate::model::directives::is_freed(&object).then(|| ownership::setter_of(&object, "/reconcile"));
        let (work, known) = (HandWork { freed_by, additions: additions_of(&object) }, &mut seen.lock().hand_work);
        _ = if work == HandWork::default() { known.remove(&key) } else { known.insert(key.clone(), work) };
        (key, prints.collect::<Prints>(), is_unobserved)
    };
    let update = |key: Key, prints: Option<Prints>, is_unobserved: bool| {
        let old = seen.lock().note(&key, prints.clone(), is_unobserved);
        for (manager, _) in old.iter().chain(&prints).flatten() {
            if let Some(inbox) = inboxes.lock().get(manager).and_then(Weak::upgrade) {
                inbox.touched.lock().insert(key.clone());
                inbox.wake.notify_one();
            }
        }
    };
    let settle = || {
        if !std::mem::replace(&mut seen.lock().settled, true) {
            inboxes.lock().values().filter_map(Weak::upgrade).for_each(|inbox| inbox.wake.notify_one());
        }
    };
    let mut unlisted = BTreeSet::new();
    while let Some(event) = events.next().await {
        if !matches!(event, Ok(Event::Init)) {
            seen.lock().refusal = event.as_ref().err().and_then(refusal_of_watch);
        }
        match event {
            Ok(Event::Init) => unlisted = seen.lock().objects.keys().cloned().collect(),
            Ok(Event::Apply(object) | Event::InitApply(object)) => {
                let (key, prints, is_unobserved) = read(object);
                unlisted.remove(&key);
                update(key, Some(prints), is_unobserved);
            }
            Ok(Event::Delete(object)) => update(read(object).0, None, false),
            Ok(Event::InitDone) => {
                std::mem::take(&mut unlisted).into_iter().for_each(|key| update(key, None, false));
                settle();
            }
            Err(error) => {
                tracing::info!(kind = %resource.kind, %error, "watch failed");
                settle();
            }
        }
    }
}
