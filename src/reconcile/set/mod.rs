//! The shell of a GitSyncSet: it makes the members, tells `queue::fleet` where they are, and publishes what that clears.

mod conductor;
mod history;
mod members;
mod roll;
mod roster;
mod turn;

use super::host::Host;
use super::restart::restarting;
use crate::api::GitSyncSet;
use crate::destination::{Backoff, Error};
use conductor::Conductor;
use futures::StreamExt;
use kube::ResourceExt;
use kube::core::DeserializeGuard;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

type Sets = watch::Receiver<Arc<GitSyncSet>>;

/// Serves those of the sets that `is_served` holds for. With `clears`, it also passes all their words on to the members.
pub async fn supervise(
    host: &Arc<Host>,
    namespace: &str,
    selector: &str,
    is_served: impl Fn(&GitSyncSet) -> bool,
    clears: bool,
) {
    let api = host.home.cluster.typed_api::<DeserializeGuard<GitSyncSet>>(namespace);
    let events = watcher::watcher(api, watcher::Config::default().labels(selector));
    let mut events = events.backoff(host.home.cluster.ambient.backoff(30)).boxed();
    let (mut tasks, mut unlisted) = (HashMap::<_, Option<(watch::Sender<Arc<GitSyncSet>>, _)>>::new(), BTreeSet::new());
    let id_of = |set: &DeserializeGuard<GitSyncSet>| (set.namespace().unwrap_or_default(), set.name_any());
    let clear = |(namespace, name): &(String, String), set: Option<&GitSyncSet>| {
        let status = set.and_then(|it| it.status.as_ref()?.fleet.as_deref());
        clears.then(|| host.clearances.note(namespace, name, status));
    };
    while let Some(event) = events.next().await {
        let gone = match event {
            Ok(Event::Apply(seen) | Event::InitApply(seen)) => {
                let id = id_of(&seen);
                let set =
                    seen.0.inspect_err(|it| tracing::warn!(set = id.1, error = it.error, "cannot read the set")).ok();
                clear(&id, set.as_ref());
                unlisted.remove(&id);
                let old = tasks.remove(&id).flatten();
                tasks.insert(id, set.filter(&is_served).map(|set| tend(host, old, set)));
                continue;
            }
            Ok(Event::Init) => {
                unlisted = tasks.keys().cloned().collect();
                continue;
            }
            Ok(Event::Delete(seen)) => [id_of(&seen)].into(),
            Ok(Event::InitDone) => std::mem::take(&mut unlisted),
            Err(error) => {
                tracing::info!(%error, "cannot watch GitSyncSets; will try again");
                continue;
            }
        };
        for id in gone {
            clear(&id, None);
            tasks.remove(&id);
        }
        host.clearances.listed.send_if_modified(|it| clears && it.insert(namespace.into()));
    }
}

type Task = (watch::Sender<Arc<GitSyncSet>>, AbortOnDropHandle<()>);

fn tend(host: &Arc<Host>, task: Option<Task>, mut set: GitSyncSet) -> Task {
    set.metadata.managed_fields = None;
    if let Some(task) = task.filter(|(old, _)| old.borrow().metadata.uid == set.metadata.uid) {
        task.0.send_replace(Arc::new(set));
        return task;
    }
    let (host, (sender, sets)) = (host.clone(), watch::channel(Arc::new(set)));
    let work = async move {
        let backoff = || host.home.cluster.ambient.backoff(10);
        restarting(backoff(), || write_when_free(&host, sets.clone(), backoff()), || async {}).await
    };
    (sender, AbortOnDropHandle::new(tokio::spawn(work)))
}

async fn write_when_free(host: &Arc<Host>, mut sets: Sets, mut backoff: Backoff) {
    while !host.local.lease.fence().is_lost() {
        let set = sets.borrow_and_update().clone();
        match Conductor::take_over(host, set.clone()).await {
            Ok(Some(mut conductor)) => turn::take_turns(&mut conductor, &mut sets).await,
            Ok(None) | Err(Error::Deposed) => tokio::task::yield_now().await,
            Err(error) => {
                tracing::warn!(namespace = set.namespace(), set = set.name_any(), %error, "cannot start");
                tokio::time::sleep(backoff.pause()).await;
            }
        }
    }
}
