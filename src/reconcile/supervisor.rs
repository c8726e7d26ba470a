//! One process's part: a Lease, and a task for each GitSync that it serves.

use super::host::Host;
use super::outside::Outside;
use super::publish::{Backlog, report_unusable};
use super::task::reconcile_one;
use crate::api::GitSync;
use crate::destination::{Cluster, Lease, Resource, Watches};
use crate::ledger::Newcomers;
use crate::model::{Problem, to_json};
use crate::source::Result;
use crate::source::git::Remotes;
use futures::StreamExt;
use kube::ResourceExt;
use kube::api::DynamicObject;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use parking_lot::Mutex as Locked;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone)]
pub enum Serving {
    /// The GitSync of this name in the process's own namespace.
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
    /// By namespace and name. `None` until they have been listed.
    syncs: Locked<Option<BTreeMap<String, Arc<GitSync>>>>,
    holder: Locked<String>,
}

impl Roster {
    pub fn all(&self) -> Option<Vec<Arc<GitSync>>> {
        self.syncs.lock().as_ref().map(|syncs| syncs.values().cloned().collect())
    }

    /// Whether this process is the one that writes.
    pub fn writes(&self, sync: &GitSync) -> bool {
        sync.status.as_ref().is_some_and(|status| status.holder == *self.holder.lock())
    }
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

async fn supervise(host: &Arc<Host>, serving: &Serving, roster: &Roster) {
    *roster.holder.lock() = host.lease.holder();
    let (namespace, config) = match serving {
        Serving::One(name) => (&*host.namespace, watcher::Config::default().fields(&format!("metadata.name={name}"))),
        Serving::All(selector) => ("", watcher::Config::default().labels(selector)),
    };
    let mut events = watcher::watcher(host.cluster.api(&Resource::GIT_SYNC, namespace), config)
        .backoff(host.cluster.ambient.backoff_for_watches())
        .boxed();
    let mut tasks: BTreeMap<String, (watch::Sender<Arc<GitSync>>, AbortOnDropHandle<()>)> = BTreeMap::new();
    let (mut listed, id) = (HashSet::new(), |object: &DynamicObject| {
        format!("{}/{}", object.namespace().unwrap_or_default(), object.name_any())
    });
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Apply(mut object) | Event::InitApply(mut object)) => {
                object.metadata.managed_fields = None;
                listed.insert(id(&object));
                let sync = match serde_json::from_value::<GitSync>(to_json(&object)) {
                    Ok(sync) => Arc::new(sync),
                    Err(error) => {
                        tracing::warn!(gitsync = object.name_any(), %error, "cannot read this GitSync");
                        // Its task would go on with settings that it no longer has.
                        tasks.remove(&id(&object));
                        let (problem, cluster) = (
                            Problem::new(format!("cannot read the GitSync: {error}"), "Correct it."),
                            host.cluster.clone(),
                        );
                        tokio::spawn(async move { report_unusable(&cluster, &object.metadata, problem).await });
                        continue;
                    }
                };
                roster.syncs.lock().iter_mut().for_each(|syncs| drop(syncs.insert(id(&object), sync.clone())));
                // One that was deleted and made again while the watch was away gets a new task.
                match tasks.get(&id(&object)).filter(|(old, _)| old.borrow().metadata.uid == sync.metadata.uid) {
                    Some((sender, _)) => drop(sender.send_replace(sync)),
                    None => {
                        tasks.remove(&id(&object));
                        let (sender, receiver) = watch::channel(sync);
                        tasks.insert(
                            id(&object),
                            (sender, AbortOnDropHandle::new(tokio::spawn(reconcile_one(host.clone(), receiver)))),
                        );
                    }
                }
            }
            Ok(Event::Delete(object)) => {
                listed.remove(&id(&object));
                tasks.remove(&id(&object));
                roster.syncs.lock().iter_mut().for_each(|syncs| drop(syncs.remove(&id(&object))));
            }
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitDone) => {
                tasks.retain(|id, _| listed.contains(id));
                *roster.syncs.lock() =
                    Some(tasks.iter().map(|(id, (sync, _))| (id.clone(), sync.borrow().clone())).collect());
            }
            Err(error) => tracing::warn!(%error, "cannot watch GitSyncs; will try again"),
        }
    }
}
