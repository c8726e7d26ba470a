//! Writes a GitSync's status and Events in the background, so that the queue never waits for them.

use crate::api::{self, GitSync, GitSyncStatus, Phase};
use crate::destination::{Cluster, Error, Place, Resource};
use crate::model::{Json, Problem, to_json};
use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde_json::{Value, json};
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

/// Progress waits this long for each GitSync that has some to show. A queue that comes to rest is shown at once.
const PROGRESS_PERIOD: Duration = Duration::from_millis(150);
const MOST_PERIODS: usize = 200;

/// The GitSyncs of a process whose progress is yet to be shown. The more there are, the more it gives way to the work.
#[derive(Clone, Default)]
pub struct Backlog(watch::Sender<()>);

impl Backlog {
    async fn wait(&self) {
        // The channel carries nothing. It counts its receivers, also when a task is dropped.
        let (_place, began) = (self.0.subscribe(), Instant::now());
        let end = || began + PROGRESS_PERIOD * self.0.receiver_count().min(MOST_PERIODS) as u32;
        while Instant::now() < end() {
            tokio::time::sleep_until(end()).await;
        }
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct Shown {
    pub status: GitSyncStatus,
    /// The requests to take out of the status.
    handled: Vec<String>,
    /// The reports that the spec no longer asks for.
    ended: Vec<&'static str>,
}

pub struct Publisher {
    shown: watch::Sender<Shown>,
    _task: AbortOnDropHandle<()>,
}

fn place(sync: &ObjectMeta) -> Place {
    Resource::GIT_SYNC.at(sync.namespace.as_deref().unwrap_or_default(), sync.name.as_deref().unwrap_or_default())
}

impl Publisher {
    pub fn start(cluster: Cluster, backlog: Backlog, sync: &GitSync) -> Self {
        let status = GitSyncStatus {
            requests: Default::default(),
            reports: Default::default(),
            ..sync.status.clone().unwrap_or_default()
        };
        let announced = sync.status.as_ref().map(|status| (status.phase, status.ticket));
        let (shown, receiver) = watch::channel(Shown { status, ..Shown::default() });
        Self {
            shown,
            _task: AbortOnDropHandle::new(tokio::spawn(keep_shown(
                cluster,
                backlog,
                identity(sync),
                announced,
                receiver,
            ))),
        }
    }

    pub fn subscribe(&self) -> watch::Receiver<Shown> {
        self.shown.subscribe()
    }

    pub fn latest(&self) -> GitSyncStatus {
        self.shown.borrow().status.clone()
    }

    pub fn show(&self, status: GitSyncStatus, handled: Vec<String>, seen: &GitSync) {
        // A writer that was deposed may have had the last word.
        let is_overwritten = seen.status.as_ref().is_none_or(|seen| seen.holder != status.holder);
        let (spec, reports) =
            (&seen.spec, seen.status.as_ref().map(|status| status.reports.clone()).unwrap_or_default());
        let cursors =
            [("forge", spec.forge.is_none(), reports.forge), ("notify", spec.notify.is_none(), reports.notify)];
        let ended = cursors
            .into_iter()
            .filter(|(_, is_off, cursor)| *is_off && cursor.record.is_some())
            .map(|(name, ..)| name)
            .collect();
        let new = Shown { status, handled, ended };
        self.shown.send_if_modified(|old| std::mem::replace(old, new.clone()) != new || is_overwritten);
    }
}

fn identity(sync: &GitSync) -> ObjectMeta {
    ObjectMeta {
        name: sync.metadata.name.clone(),
        namespace: sync.namespace(),
        uid: sync.uid(),
        ..ObjectMeta::default()
    }
}

async fn keep_shown(
    cluster: Cluster,
    backlog: Backlog,
    sync: ObjectMeta,
    mut announced: Option<(Phase, u64)>,
    mut shown: watch::Receiver<Shown>,
) {
    let mut backoff = cluster.ambient.backoff(5);
    while shown.changed().await.is_ok() {
        let is_due = |shown: &Shown| shown.status.phase != Phase::Applying || !shown.handled.is_empty();
        tokio::select! {
            biased;
            _ = shown.wait_for(is_due) => {}
            () = backlog.wait() => {}
        }
        let Shown { status, handled, ended } = shown.borrow_and_update().clone();
        // Before the status, since `sync` exits as soon as it sees that.
        let needs_a_person = matches!(status.phase, Phase::Halted | Phase::Waiting | Phase::Suspended);
        if needs_a_person && announced.replace((status.phase, status.ticket)) != Some((status.phase, status.ticket)) {
            Box::pin(announce(&cluster, &sync, &status)).await;
        }
        let mut patch = json!({"status": status});
        handled.iter().for_each(|id| patch.put("status.requests", id, Value::Null));
        ended.iter().for_each(|name| patch.put("status.reports", name, Value::Null));
        match Box::pin(cluster.merge_status(&place(&sync), &patch)).await {
            Ok(_) => backoff.reset(),
            Err(Error::Deposed) => return,
            Err(error) => {
                tracing::info!(gitsync = sync.name, %error, "cannot write the status");
                tokio::time::sleep(backoff.pause()).await;
                shown.mark_changed();
            }
        }
    }
}

/// An Event that is lost loses nothing: the status and the ledger say the same.
async fn announce(cluster: &Cluster, sync: &ObjectMeta, status: &GitSyncStatus) {
    let (Place { namespace, name, .. }, now) = (place(sync), cluster.now().to_string());
    let place = Resource::EVENT.at(&namespace, &format!("{name}.{:x}", cluster.ambient.random()));
    let event = json!({
        "metadata": {"name": place.name},
        "involvedObject": {"apiVersion": api::API_VERSION, "kind": "GitSync", "namespace": namespace, "name": name, "uid": sync.uid},
        "type": if status.phase == Phase::Halted { "Warning" } else { "Normal" },
        "reason": status.phase, "message": status.message,
        "source": {"component": "lockstep"}, "firstTimestamp": now, "lastTimestamp": now, "count": 1,
    });
    drop(cluster.create(&place, &event).await);
}

/// For a GitSync that no task can start on.
pub async fn report_unusable(cluster: &Cluster, sync: &ObjectMeta, problem: Problem) {
    let status = json!({
        "phase": Phase::Halted, "message": problem.to_string(), "problems": [to_json(&problem)], "waysOn": [],
        "observedGeneration": sync.generation, "observedRefresh": sync.annotations.as_ref().and_then(|it| it.get(api::REFRESH)),
    });
    drop(cluster.merge_status(&place(sync), &json!({"status": status})).await);
}
