//! One process's part: a Lease, and a task for each GitSync that it serves.

use super::host::Host;
use super::outside::Outside;
use super::publish::{Backlog, report_unusable};
use super::seen::Seen;
use super::set;
use super::site::Site;
use super::task::reconcile_one;
use crate::api::{GitSync, GitSyncSet, GitSyncSpec, Layout};
use crate::destination::{Home, Lease};
use crate::model::{Json, Problem};
use crate::source::Result;
use crate::source::git::Remotes;
use futures::StreamExt;
use futures::future::{join, join_all};
use kube::ResourceExt;
use kube::runtime::WatchStreamExt;
use kube::runtime::reflector::{self, ObjectRef, Store};
use kube::runtime::watcher::{self, Event};
use parking_lot::Mutex as Locked;
use std::collections::HashMap;
use std::sync::Arc;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone)]
pub enum Serving {
    /// The GitSync of this name in the process's own namespace, and those below it.
    One(String),
    /// The set of this name there, and its members.
    Set(String),
    /// Those of all namespaces that match this label selector.
    All(String),
}

impl Serving {
    /// Whether a GitSync that the watch shows is meant.
    pub fn covers(&self, name: &str, spec: Option<&GitSyncSpec>) -> bool {
        match self {
            Self::All(_) => true,
            Self::One(top) => {
                name == top || spec.and_then(|it| it.parent.as_ref()).is_some_and(|it| it.names.contains(top))
            }
            Self::Set(set) => spec.and_then(|it| it.member.as_ref()).is_some_and(|it| it.set == *set),
        }
    }

    pub fn covers_set(&self, set: &GitSyncSet) -> bool {
        let above = set.spec.application_set.iter().flat_map(|it| it.heritage.list("parent.names"));
        match self {
            Self::All(_) => true,
            Self::One(top) => above.into_iter().any(|it| it == top),
            Self::Set(name) => set.name_any() == *name,
        }
    }
}

#[derive(Clone)]
pub struct Settings {
    pub namespace: String,
    pub serving: Serving,
    pub remotes: Arc<Remotes>,
    pub lease_seconds: u64,
    pub outside: Arc<dyn Outside>,
    pub roster: Arc<Roster>,
}

/// The GitSyncs that a process serves or stands by for, as last seen.
#[derive(Default)]
pub struct Roster {
    /// `None` until they have been listed.
    syncs: Locked<Option<Store<Seen>>>,
    holder: Locked<String>,
}

impl Roster {
    pub fn all(&self) -> Option<Vec<Arc<GitSync>>> {
        self.syncs.lock().as_ref().map(|store| sorted(store).iter().filter_map(|it| it.sync.clone().ok()).collect())
    }

    /// Whether this process is the one that writes.
    pub fn writes(&self, sync: &GitSync) -> bool {
        sync.status.as_ref().is_some_and(|status| status.holder == *self.holder.lock())
    }
}

fn sorted(store: &Store<Seen>) -> Vec<Arc<Seen>> {
    let mut all = store.state();
    all.sort_by_cached_key(|seen| (seen.namespace(), seen.name_any()));
    all
}

/// Serves until `stop`, and then hands over at once. If the Lease is lost, it takes a new one and queues up again.
pub async fn serve(home: Home, settings: Settings, stop: CancellationToken) -> Result<()> {
    let cluster = &home.cluster;
    let mut backoff = cluster.ambient.backoff(5);
    while !stop.is_cancelled() {
        let lease =
            match stop.run_until_cancelled(Lease::take(cluster, &settings.namespace, settings.lease_seconds)).await {
                Some(Ok(lease)) => lease,
                Some(Err(error)) if error.is_refusal() => return Err(error.into()),
                Some(Err(error)) => {
                    tracing::warn!(%error, "cannot take a Lease; will try again");
                    stop.run_until_cancelled(tokio::time::sleep(backoff.pause())).await;
                    continue;
                }
                None => break,
            };
        let (fence, is_for_all) = (lease.fence(), matches!(settings.serving, Serving::All(_)));
        let local = Arc::new(Site::new(cluster, lease, None, is_for_all));
        let host = Arc::new(Host {
            home: home.with(local.cluster.clone()),
            namespace: settings.namespace.clone(),
            local,
            sites: Default::default(),
            lease_seconds: settings.lease_seconds,
            remotes: settings.remotes.clone(),
            backlog: Backlog::default(),
            clearances: Default::default(),
            outside: settings.outside.clone(),
        });
        let mut work = Box::pin(join(
            supervise(&host, &settings.serving, &settings.roster),
            supervise_sets(&host, &settings.serving),
        ));
        tokio::select! {
            biased;
            _ = &mut work => {}
            () = fence.lost() => tracing::warn!("lost the Lease"),
            () = stop.cancelled() => {}
        }
        let sites = [host.sites.all(), vec![host.local.clone()]].concat();
        drop(work);
        join_all(sites.iter().map(|site| site.lease.release())).await;
    }
    Ok(())
}

async fn supervise_sets(host: &Arc<Host>, serving: &Serving) {
    match serving {
        Serving::All(selector) if selector.is_empty() => set::supervise(host, "", "", |_| true, true).await,
        // A member of this daemon's may be in a set of another's.
        Serving::All(selector) => {
            join(set::supervise(host, "", selector, |_| true, false), set::supervise(host, "", "", |_| false, true))
                .await;
        }
        Serving::One(_) | Serving::Set(_) => {
            if matches!(serving, Serving::One(_)) {
                host.clearances.are_wanted.cancelled().await;
            }
            set::supervise(host, &host.namespace, "", |set| serving.covers_set(set), true).await
        }
    }
}

type Task = (watch::Sender<Arc<GitSync>>, AbortOnDropHandle<()>);

/// Has the GitSync's task go on with what was seen, or starts one.
fn tend(host: &Arc<Host>, task: Option<Task>, seen: &Seen) -> Option<Task> {
    let sync = match seen.sync.clone() {
        Ok(sync) => sync,
        Err(unreadable) => {
            let (cluster, problem) = (
                host.home.cluster.clone(),
                Problem::new(format!("cannot read the GitSync: {}", unreadable.error), "Correct it."),
            );
            tracing::warn!(gitsync = seen.name_any(), %problem);
            tokio::spawn(async move { report_unusable(&cluster, &unreadable.metadata, problem).await });
            // Its task would go on with settings that it no longer has.
            return None;
        }
    };
    if sync.spec.layout == Layout::Argo {
        host.clearances.are_wanted.cancel();
    }
    // One that was deleted and made again while the watch was away gets a new task.
    if let Some(task) = task.filter(|(old, _)| old.borrow().metadata.uid == sync.metadata.uid) {
        task.0.send_replace(sync);
        return Some(task);
    }
    let (sender, receiver) = watch::channel(sync);
    Some((sender, AbortOnDropHandle::new(tokio::spawn(reconcile_one(host.clone(), receiver)))))
}

async fn supervise(host: &Arc<Host>, serving: &Serving, roster: &Roster) {
    *roster.holder.lock() = host.holder();
    let (namespace, config) = match serving {
        Serving::One(_) | Serving::Set(_) => (&*host.namespace, watcher::Config::default()),
        Serving::All(selector) => ("", watcher::Config::default().labels(selector)),
    };
    let is_served = |seen: &Seen| serving.covers(&seen.name_any(), seen.sync.as_ref().ok().map(|it| &it.spec));
    let ((store, writer), mut tasks) = (reflector::store(), HashMap::new());
    let events = watcher::watcher(host.home.cluster.typed_api::<Seen>(namespace), config);
    let events = events.backoff(host.home.cluster.ambient.backoff_for_watches()).filter(|event| {
        std::future::ready(!matches!(event, Ok(Event::Apply(seen) | Event::InitApply(seen)) if !is_served(seen)))
    });
    let mut events = events.reflect(writer).boxed();
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Apply(seen) | Event::InitApply(seen)) => {
                let id = ObjectRef::from_obj(&seen);
                let task = tend(host, tasks.remove(&id), &seen);
                tasks.extend(task.map(|task| (id, task)));
            }
            Ok(Event::Delete(seen)) => drop(tasks.remove(&ObjectRef::from_obj(&seen))),
            Ok(Event::Init) => {}
            Ok(Event::InitDone) => {
                tasks.retain(|id, _| store.get(id).is_some());
                *roster.syncs.lock() = Some(store.clone());
            }
            Err(error) => tracing::warn!(%error, "cannot watch GitSyncs; will try again"),
        }
    }
}
