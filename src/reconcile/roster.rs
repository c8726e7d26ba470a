//! Which GitSyncs a process is for, and how they were last seen.

use super::seen::Seen;
use crate::api::{GitSync, GitSyncSet, GitSyncSpec};
use crate::destination::{Cluster, refusal_of_watch};
use crate::model::Json;
use futures::future::{join_all, ready};
use futures::stream::{BoxStream, StreamExt};
use kube::ResourceExt;
use kube::runtime::WatchStreamExt;
use kube::runtime::reflector::{self, Store};
use kube::runtime::watcher::{self, Event};
use parking_lot::Mutex as Locked;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[derive(Clone)]
pub enum Serving {
    /// The GitSync of this name in the process's own namespace, and those below it.
    One(String),
    /// The set of this name there, and its members.
    Set(String),
    /// Those that match a label selector, in these namespaces and the process's own. With none, in all.
    All { selector: String, namespaces: Vec<String> },
}

impl Serving {
    /// Those to watch. The empty name stands for all.
    pub fn namespaces(&self, own: &str) -> Vec<String> {
        match self {
            Self::All { namespaces, .. } if namespaces.is_empty() => vec![String::new()],
            Self::All { namespaces, .. } => {
                BTreeSet::from_iter(namespaces.iter().cloned().chain([own.into()])).into_iter().collect()
            }
            Self::One(_) | Self::Set(_) => vec![own.into()],
        }
    }

    /// Whether a GitSync that the watch shows is meant.
    pub fn covers(&self, name: &str, spec: Option<&GitSyncSpec>) -> bool {
        match self {
            Self::All { .. } => true,
            Self::One(top) => {
                name == top || spec.and_then(|it| it.parent.as_ref()).is_some_and(|it| it.names.contains(top))
            }
            Self::Set(set) => spec.and_then(|it| it.member.as_ref()).is_some_and(|it| it.set == *set),
        }
    }

    pub fn covers_set(&self, set: &GitSyncSet) -> bool {
        let above = set.spec.application_set.iter().flat_map(|it| it.heritage.list("parent.names"));
        match self {
            Self::All { .. } => true,
            Self::One(top) => above.into_iter().any(|it| it == top),
            Self::Set(name) => set.name_any() == *name,
        }
    }
}

/// The GitSyncs that a process serves or stands by for.
#[derive(Default)]
pub struct Roster {
    /// For each namespace that is watched. `None` until its first list has ended, well or with a refusal.
    stores: Locked<BTreeMap<String, Option<Store<Seen>>>>,
    holder: Locked<String>,
}

impl Roster {
    /// By namespace and name. `None` until they have been listed.
    pub fn all(&self) -> Option<Vec<Arc<GitSync>>> {
        let stores: Vec<_> = self.stores.lock().values().cloned().collect::<Option<_>>()?;
        let mut all: Vec<_> = stores.iter().flat_map(Store::state).filter_map(|it| it.sync.clone().ok()).collect();
        all.sort_by_cached_key(|it| (it.namespace(), it.name_any()));
        (!stores.is_empty()).then_some(all)
    }

    /// Whether this process is the one that writes.
    pub fn writes(&self, sync: &GitSync) -> bool {
        sync.status.as_ref().is_some_and(|status| status.holder == *self.holder.lock())
    }

    pub(super) fn begin(&self, holder: String, namespaces: &[String]) {
        *self.holder.lock() = holder;
        namespaces.iter().for_each(|it| _ = self.stores.lock().entry(it.clone()).or_default());
    }

    /// The roster is current for as long as the events are read.
    pub(super) fn watch<'a>(
        &'a self,
        cluster: &Cluster,
        serving: &'a Serving,
        namespace: &'a str,
    ) -> (Store<Seen>, BoxStream<'a, Event<Seen>>) {
        let selector = if let Serving::All { selector, .. } = serving { selector } else { "" };
        let is_served = |seen: &Seen| serving.covers(&seen.name_any(), seen.sync.as_ref().ok().map(|it| &it.spec));
        let (store, writer) = reflector::store();
        let events =
            watcher::watcher(cluster.typed_api::<Seen>(namespace), watcher::Config::default().labels(selector));
        let events = events.backoff(cluster.ambient.backoff_for_watches()).filter(move |event| {
            ready(!matches!(event, Ok(Event::Apply(seen) | Event::InitApply(seen)) if !is_served(seen)))
        });
        let listed = store.clone();
        let note = move |event: watcher::Result<Event<Seen>>| {
            let refusal = event.as_ref().err().and_then(refusal_of_watch);
            // One namespace that is closed to it must not keep the others from being shown.
            if refusal.is_some() || matches!(event, Ok(Event::InitDone)) {
                self.stores.lock().insert(namespace.into(), Some(listed.clone()));
            }
            let complain = |error: &watcher::Error| {
                tracing::warn!(error = refusal.unwrap_or(error.to_string()), "cannot watch GitSyncs; will try again");
            };
            ready(event.inspect_err(complain).ok())
        };
        (store, events.reflect(writer).filter_map(note).boxed())
    }

    /// For a process that only looks on.
    pub async fn keep_current(self: Arc<Self>, cluster: Cluster, serving: Serving, own: String) {
        let namespaces = serving.namespaces(&own);
        self.begin(String::new(), &namespaces);
        join_all(namespaces.iter().map(|it| self.watch(&cluster, &serving, it).1.count())).await;
    }
}
