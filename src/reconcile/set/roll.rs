//! The GitSyncs that have a set's label, as a watch shows them.

use crate::api::{self, GitSync, GitSyncSpec, SET_LABEL};
use crate::destination::Cluster;
use crate::model::Digest;
use crate::queue::fleet::Sighting;
use futures::StreamExt;
use kube::ResourceExt;
use kube::core::DeserializeGuard;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

/// All that a set keeps of one.
pub struct Live {
    pub uid: String,
    pub generation: Option<i64>,
    pub digest: Digest,
    /// A set has made it. Any other is a child of a member.
    pub is_owned: bool,
    /// The GitSyncs above it, if it takes the set's clearances.
    pub above: Vec<String>,
    pub start: Option<api::Start>,
    pub has_applied: bool,
    pub holder: String,
    pub refresh: Option<String>,
    pub sighting: Sighting,
}

pub struct Roll {
    /// `None` until they are listed.
    pub members: watch::Sender<Option<BTreeMap<String, Live>>>,
    _watch: AbortOnDropHandle<()>,
}

/// Stands for all of a member that its set writes, except where it starts.
pub fn digest_of(spec: &GitSyncSpec, labels: &BTreeMap<String, String>) -> Digest {
    let mut spec = spec.clone();
    spec.member.iter_mut().for_each(|it| it.start = None);
    Digest::of(&json!([spec, labels]))
}

impl Live {
    pub fn of(mut sync: GitSync) -> Self {
        let (status, refresh) = (sync.status.take().unwrap_or_default(), sync.annotations().get(api::REFRESH).cloned());
        let member = sync.spec.member.as_deref();
        let is_observed = status.observed_generation == sync.metadata.generation
            && status.observed_refresh == refresh
            && status.requests.is_empty();
        let parent = sync.spec.parent.iter().filter(|_| member.is_some_and(|it| it.is_staged));
        Self {
            uid: sync.uid().unwrap_or_default(),
            generation: sync.metadata.generation,
            digest: digest_of(&sync.spec, sync.labels()),
            is_owned: member.is_some() && sync.owner_references().iter().any(|it| it.kind == "GitSyncSet"),
            above: parent.flat_map(|it| it.names.clone()).collect(),
            start: member.and_then(|it| it.start.clone()),
            has_applied: status.applied_commit.is_some(),
            holder: status.holder,
            refresh,
            sighting: Sighting {
                status: status.member.map(|it| *it).unwrap_or_default(),
                phase: status.phase,
                message: status.message,
                ways_on: status.ways_on,
                is_observed,
                ..Sighting::default()
            },
        }
    }
}

impl Roll {
    pub fn watch(cluster: &Cluster, namespace: &str, set: &str) -> Self {
        let config = watcher::Config::default().labels(&format!("{SET_LABEL}={set}")).page_size(100);
        let events = watcher::watcher(cluster.typed_api::<DeserializeGuard<GitSync>>(namespace), config);
        let mut events = events.backoff(cluster.ambient.backoff_for_watches()).boxed();
        let members = watch::Sender::new(None::<BTreeMap<String, Live>>);
        let shown = members.clone();
        let follow = async move {
            let mut listed = BTreeMap::new();
            while let Some(event) = events.next().await {
                match event {
                    Ok(Event::Init) => listed.clear(),
                    Ok(Event::InitApply(seen)) => listed.extend(seen.0.map(|it| (it.name_any(), Live::of(it)))),
                    Ok(Event::InitDone) => drop(shown.send_replace(Some(std::mem::take(&mut listed)))),
                    Ok(Event::Apply(DeserializeGuard(Ok(sync)))) => note(&shown, sync),
                    Ok(Event::Apply(seen) | Event::Delete(seen)) => {
                        shown.send_modify(|all| all.iter_mut().for_each(|all| drop(all.remove(&seen.name_any()))))
                    }
                    Err(error) => tracing::info!(%error, "cannot watch a set's members"),
                }
            }
        };
        Self { members, _watch: AbortOnDropHandle::new(tokio::spawn(follow)) }
    }

    /// For the answer to a write, which the watch has yet to show.
    pub fn note_write(&self, sync: GitSync) {
        let is_news = |live: &Live| {
            (live.generation, live.refresh.as_ref()) != (sync.metadata.generation, sync.annotations().get(api::REFRESH))
        };
        let is_news = self.members.borrow().as_ref().is_some_and(|all| all.get(&sync.name_any()).is_none_or(is_news));
        if is_news {
            note(&self.members, sync);
        }
    }

    pub fn holders(&self) -> BTreeSet<String> {
        self.members.borrow().iter().flatten().map(|(_, it)| it.holder.clone()).filter(|it| !it.is_empty()).collect()
    }
}

fn note(members: &watch::Sender<Option<BTreeMap<String, Live>>>, sync: GitSync) {
    members.send_modify(|all| {
        let Some(all) = all else { return };
        // The watch may still tell of a state from before the set's own write.
        let is_older =
            |old: &Live| Some(&old.uid) == sync.metadata.uid.as_ref() && old.generation > sync.metadata.generation;
        if !all.get(&sync.name_any()).is_some_and(is_older) {
            all.insert(sync.name_any(), Live::of(sync));
        }
    });
}
