//! One process's part: a Lease, and a task for each GitSync that it serves.

use super::host::Host;
use super::outside::Outside;
use super::publish::{Backlog, report_unusable};
use super::roster::{Roster, Serving};
use super::seen::Seen;
use super::set;
use super::site::Site;
use super::task::reconcile_one;
use crate::api::{GitSync, Layout};
use crate::destination::{Home, Lease};
use crate::model::Problem;
use crate::source::Result;
use crate::source::git::Remotes;
use futures::StreamExt;
use futures::future::{join, join_all};
use kube::ResourceExt;
use kube::runtime::reflector::ObjectRef;
use kube::runtime::watcher::Event;
use std::collections::HashMap;
use std::sync::Arc;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone)]
pub struct Settings {
    pub namespace: String,
    pub serving: Serving,
    pub remotes: Arc<Remotes>,
    pub lease_seconds: u64,
    pub outside: Arc<dyn Outside>,
    pub roster: Arc<Roster>,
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
        let (fence, namespaces) = (lease.fence(), settings.serving.namespaces(&settings.namespace));
        let local = Arc::new(Site::new(cluster, lease, None, namespaces == [""]));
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
        settings.roster.begin(host.holder(), &namespaces);
        let in_one = |namespace| {
            join(supervise(&host, &settings, namespace), supervise_sets(&host, &settings.serving, namespace))
        };
        let mut work = Box::pin(join_all(namespaces.iter().map(String::as_str).map(in_one)));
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

async fn supervise_sets(host: &Arc<Host>, serving: &Serving, namespace: &str) {
    match serving {
        Serving::All { selector, .. } if selector.is_empty() => {
            set::supervise(host, namespace, "", |_| true, true).await
        }
        // A member of this daemon's may be in a set of another's.
        Serving::All { selector, .. } => {
            let others = set::supervise(host, namespace, "", |_| false, true);
            join(set::supervise(host, namespace, selector, |_| true, false), others).await;
        }
        Serving::One(_) | Serving::Set(_) => {
            if matches!(serving, Serving::One(_)) {
                host.clearances.are_wanted.cancelled().await;
            }
            set::supervise(host, namespace, "", |set| serving.covers_set(set), true).await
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

async fn supervise(host: &Arc<Host>, settings: &Settings, namespace: &str) {
    let (store, mut events) = settings.roster.watch(&host.home.cluster, &settings.serving, namespace);
    let mut tasks = HashMap::new();
    while let Some(event) = events.next().await {
        match event {
            Event::Apply(seen) | Event::InitApply(seen) => {
                let id = ObjectRef::from_obj(&seen);
                let task = tend(host, tasks.remove(&id), &seen);
                tasks.extend(task.map(|task| (id, task)));
            }
            Event::Delete(seen) => drop(tasks.remove(&ObjectRef::from_obj(&seen))),
            Event::Init => {}
            Event::InitDone => tasks.retain(|id, _| store.get(id).is_some()),
        }
    }
}
