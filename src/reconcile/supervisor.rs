//! One process's part: a Lease, and a task for each GitSync that it serves.

use super::host::Host;
use super::outside::Outside;
use super::publish::{Backlog, report_unusable};
use super::seen::Seen;
use super::task::reconcile_one;
use crate::api::GitSync;
use crate::destination::{Cluster, Lease, Watches};
use crate::ledger::Newcomers;
use crate::model::Problem;
use crate::source::Result;
use crate::source::git::Remotes;
use futures::StreamExt;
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
    /// Those of all namespaces that match this label selector.
    All(String),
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
pub async fn serve(cluster: Cluster, settings: Settings, stop: CancellationToken) -> Result<()> {
    let mut backoff = cluster.ambient.backoff(5);
    while !stop.is_cancelled() {
        let lease =
            match stop.run_until_cancelled(Lease::take(&cluster, &settings.namespace, settings.lease_seconds)).await {
                Some(Ok(lease)) => lease,
                Some(Err(error)) if error.is_refusal() => return Err(error.into()),
                Some(Err(error)) => {
                    tracing::warn!(%error, "cannot take a Lease; will try again");
                    stop.run_until_cancelled(tokio::time::sleep(backoff.pause())).await;
                    continue;
                }
                None => break,
            };
        let (fence, namespace) = (lease.fence(), settings.namespace.clone());
        let watches = Arc::new(Watches::new(cluster.clone(), matches!(settings.serving, Serving::All(_))));
        let host = Arc::new(Host {
            cluster: cluster.fenced(lease.fence()),
            namespace,
            lease,
            remotes: settings.remotes.clone(),
            watches,
            newcomers: Newcomers::default(),
            backlog: Backlog::default(),
            turnstile: Default::default(),
            outside: settings.outside.clone(),
        });
        tokio::select! {
            biased;
            () = supervise(&host, &settings.serving, &settings.roster) => {}
            () = fence.lost() => tracing::warn!("lost the Lease"),
            () = stop.cancelled() => {}
        }
        host.lease.release().await;
    }
    Ok(())
}

type Task = (watch::Sender<Arc<GitSync>>, AbortOnDropHandle<()>);

/// Has the GitSync's task go on with what was seen, or starts one.
fn tend(host: &Arc<Host>, task: Option<Task>, seen: &Seen) -> Option<Task> {
    let sync = match seen.sync.clone() {
        Ok(sync) => sync,
        Err(unreadable) => {
            let (cluster, problem) = (
                host.cluster.clone(),
                Problem::new(format!("cannot read the GitSync: {}", unreadable.error), "Correct it."),
            );
            tracing::warn!(gitsync = seen.name_any(), %problem);
            tokio::spawn(async move { report_unusable(&cluster, &unreadable.metadata, problem).await });
            // Its task would go on with settings that it no longer has.
            return None;
        }
    };
    // One that was deleted and made again while the watch was away gets a new task.
    if let Some(task) = task.filter(|(old, _)| old.borrow().metadata.uid == sync.metadata.uid) {
        task.0.send_replace(sync);
        return Some(task);
    }
    let (sender, receiver) = watch::channel(sync);
    Some((sender, AbortOnDropHandle::new(tokio::spawn(reconcile_one(host.clone(), receiver)))))
}

async fn supervise(host: &Arc<Host>, serving: &Serving, roster: &Roster) {
    *roster.holder.lock() = host.lease.holder();
    let (namespace, config) = match serving {
        Serving::One(_) => (&*host.namespace, watcher::Config::default()),
        Serving::All(selector) => ("", watcher::Config::default().labels(selector)),
    };
    let is_served = |seen: &Seen| match (serving, &seen.sync) {
        (Serving::All(_), _) => true,
        (Serving::One(name), Ok(sync)) if sync.spec.parent.as_ref().is_some_and(|it| it.names.contains(name)) => true,
        (Serving::One(name), _) => seen.name_any() == *name,
    };
    let ((store, writer), mut tasks) = (reflector::store(), HashMap::new());
    let events = watcher::watcher(host.cluster.typed_api::<Seen>(namespace), config);
    let events = events.backoff(host.cluster.ambient.backoff_for_watches()).filter(|event| {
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
