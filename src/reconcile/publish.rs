//! Writes a GitSync's status and Events in the background, so that the queue never waits for them.

use crate::api::{self, Condition, GitSync, GitSyncSpec, GitSyncStatus, MemberHealth, MemberStatus, Phase};
use crate::destination::{Cluster, Error, Fence, Place, Resource};
use crate::model::{Json, Problem, text, to_json};
use crate::queue::Standing;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

/// Progress waits this long for each GitSync that has some to show. A queue that comes to rest is shown at once.
const PROGRESS_PERIOD: Duration = Duration::from_millis(150);
const MOST_PERIODS: usize = 200;
pub const UNREACHABLE: &str = "its cluster does not answer";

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
    /// The parts that the spec no longer asks for.
    ended: Vec<&'static str>,
    /// It is not to wait with other progress.
    is_urgent: bool,
    /// The last version of the object that was seen with no status of this writer's.
    overwritten_at: Option<String>,
}

/// A GitSync or a set, as the watch last showed it.
pub struct Observed<'a> {
    pub metadata: &'a ObjectMeta,
    pub status: Option<&'a GitSyncStatus>,
    /// A set has none.
    pub spec: Option<&'a GitSyncSpec>,
}

struct Subject {
    place: Place,
    uid: Option<String>,
}

pub struct Publisher {
    shown: watch::Sender<Shown>,
    _task: AbortOnDropHandle<()>,
}

fn place(sync: &ObjectMeta) -> Place {
    Resource::GIT_SYNC.at(sync.namespace.as_deref().unwrap_or_default(), sync.name.as_deref().unwrap_or_default())
}

impl Publisher {
    /// For a GitSync or a set.
    pub fn start(
        cluster: &Cluster,
        backlog: &Backlog,
        place: Place,
        metadata: &ObjectMeta,
        seen: Option<&GitSyncStatus>,
    ) -> Self {
        let status = GitSyncStatus {
            requests: Default::default(),
            reports: Default::default(),
            ..seen.cloned().unwrap_or_default()
        };
        let announced = seen.map(|status| (status.phase, status.ticket));
        let (shown, receiver) = watch::channel(Shown { status, ..Shown::default() });
        let subject = Box::new(Subject { place, uid: metadata.uid.clone() });
        let work = keep_shown(cluster.clone(), backlog.clone(), subject, announced, shown.clone(), receiver);
        Self { shown, _task: AbortOnDropHandle::new(tokio::spawn(work)) }
    }

    /// Shows at once that another cluster has stopped answering, since a turn may hang on it. It wakes the queue at each change.
    pub fn guard(&self, fence: Fence, wake: Arc<Notify>) -> AbortOnDropHandle<()> {
        let shown = self.shown.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                fence.until_lapsed_is(true).await;
                shown.send_modify(|Shown { status, is_urgent, .. }| {
                    status.member.iter_mut().for_each(|it| mark_unreachable(it, UNREACHABLE));
                    *is_urgent = true;
                });
                wake.notify_one();
                fence.until_lapsed_is(false).await;
                wake.notify_one();
            }
        }))
    }

    pub fn subscribe(&self) -> watch::Receiver<Shown> {
        self.shown.subscribe()
    }

    pub fn latest(&self) -> GitSyncStatus {
        self.shown.borrow().status.clone()
    }

    /// `handled` names the requests whose answers are stored.
    pub fn show(&self, status: GitSyncStatus, handled: &[String], observed: Observed) {
        let Observed { metadata, status: seen, spec } = observed;
        let asked = seen.iter().flat_map(|seen| seen.requests.keys());
        let handled = asked.filter(|id| handled.contains(id)).cloned().collect();
        // A writer that was deposed may have had the last word. One write answers that, however late the watch shows it.
        let is_overwritten = seen.is_none_or(|seen| seen.holder != status.holder);
        let overwritten_at = metadata.resource_version.clone().filter(|_| is_overwritten);
        let mut ended = Vec::new();
        if let Some((spec, seen)) = spec.zip(seen) {
            let parts = [
                ("reports.forge", spec.forge.is_none() && seen.reports.forge.record.is_some()),
                ("reports.notify", spec.notify.is_none() && seen.reports.notify.record.is_some()),
                ("member", spec.member.is_none() && seen.member.is_some()),
            ];
            ended.extend(parts.into_iter().filter(|(_, has_ended)| *has_ended).map(|(path, _)| path));
        }
        self.shown.send_if_modified(|old| {
            let is_urgent = old.is_urgent || is_awaited(&old.status, &status);
            let overwritten_at = overwritten_at.or_else(|| old.overwritten_at.clone());
            let new = Shown { status, handled, ended, is_urgent, overwritten_at };
            let is_changed = *old != new;
            *old = new;
            is_changed
        });
    }
}

/// Whether a set or its members wait for this change.
fn is_awaited(old: &GitSyncStatus, new: &GitSyncStatus) -> bool {
    let of_member = |it: &GitSyncStatus| {
        let member = it.member.as_ref()?;
        let is_amiss = ![MemberHealth::Healthy, MemberHealth::Unknown].contains(&member.health);
        (member.rests_at.is_some() || is_amiss)
            .then(|| (member.clone(), it.observed_generation, it.observed_refresh.clone()))
    };
    let of_set = |it: &GitSyncStatus| {
        let fleet = it.fleet.as_ref()?;
        Some((fleet.batches.iter().map(|it| (it.cleared, it.members.len())).collect::<Vec<_>>(), fleet.base))
    };
    (of_member(new).is_some() && of_member(old) != of_member(new)) || of_set(old) != of_set(new)
}

fn mark_unreachable(member: &mut MemberStatus, cause: &str) {
    (member.health, member.cause, member.healthy_since, member.rests_at) =
        (MemberHealth::Unreachable, cause.into(), None, None);
}

async fn keep_shown(
    cluster: Cluster,
    backlog: Backlog,
    subject: Box<Subject>,
    mut announced: Option<(Phase, u64)>,
    sender: watch::Sender<Shown>,
    mut shown: watch::Receiver<Shown>,
) {
    let mut backoff = cluster.ambient.backoff(5);
    while shown.changed().await.is_ok() {
        let is_due =
            |shown: &Shown| shown.status.phase != Phase::Applying || !shown.handled.is_empty() || shown.is_urgent;
        tokio::select! {
            biased;
            _ = shown.wait_for(is_due) => {}
            () = backlog.wait() => {}
        }
        sender.send_if_modified(|it| {
            it.is_urgent = false;
            false
        });
        let Shown { status, handled, ended, .. } = shown.borrow_and_update().clone();
        // Before the status, since `sync` exits as soon as it sees that.
        let needs_a_person = matches!(status.phase, Phase::Halted | Phase::Waiting | Phase::Suspended);
        if needs_a_person && announced.replace((status.phase, status.ticket)) != Some((status.phase, status.ticket)) {
            Box::pin(announce(&cluster, &subject, &status)).await;
        }
        let mut patch = json!({"status": status});
        handled.iter().for_each(|id| patch.put("status.requests", id, Value::Null));
        ended.iter().for_each(|path| patch.set(&format!("status.{path}"), Value::Null));
        match Box::pin(cluster.merge_status(&subject.place, &patch)).await {
            Ok(_) => backoff.reset(),
            Err(Error::Deposed) => return,
            Err(error) => {
                tracing::info!(gitsync = subject.place.name, %error, "cannot write the status");
                tokio::time::sleep(backoff.pause()).await;
                shown.mark_changed();
            }
        }
    }
}

/// An Event that is lost loses nothing: the status and the ledger say the same.
async fn announce(cluster: &Cluster, subject: &Subject, status: &GitSyncStatus) {
    let (Place { namespace, name, resource }, now) = (&subject.place, cluster.now().to_string());
    let place = Resource::EVENT.at(namespace, &format!("{name}.{:x}", cluster.ambient.random()));
    let event = json!({
        "metadata": {"name": place.name},
        "involvedObject": {"apiVersion": api::API_VERSION, "kind": resource.kind, "namespace": namespace, "name": name, "uid": subject.uid},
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

/// For a GitSync whose ledger in another cluster cannot be had. What the status says of its commits stays.
pub async fn report_unserved(cluster: &Cluster, sync: &GitSync, holder: String, cause: &str, needs_a_person: bool) {
    let old = sync.status.clone().unwrap_or_default();
    let Standing { phase, message, problems, retrying_since, ways_on } = match needs_a_person {
        true => Standing::halted(Problem::new(cause, "lockstep goes on by itself once that is put right."), Vec::new()),
        false => Standing::retrying(cause, old.retrying_since.unwrap_or(cluster.now())),
    };
    let mut member = sync.spec.member.as_ref().map(|_| old.member.clone().unwrap_or_default());
    member.iter_mut().for_each(|it| mark_unreachable(it, &text::head(cause, 300)));
    let ready =
        Condition::new("Ready", false, &format!("{phase:?}"), &message, cluster.now()).following(&old.conditions);
    let (observed_generation, observed_refresh) =
        (sync.metadata.generation, sync.annotations().get(api::REFRESH).cloned());
    let new = GitSyncStatus {
        phase,
        message,
        problems,
        retrying_since,
        ways_on,
        holder,
        member,
        observed_generation,
        observed_refresh,
        conditions: vec![ready],
        ..old.clone()
    };
    if new != old {
        let status = GitSyncStatus { requests: Default::default(), reports: Default::default(), ..new };
        drop(cluster.merge_status(&place(&sync.metadata), &json!({"status": status})).await);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::destination::Ambient;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    #[tokio::test(start_paused = true)]
    async fn the_same_status_is_written_again_only_after_another_writers() {
        let writes = Arc::new(AtomicUsize::new(0));
        let counted = writes.clone();
        let server = tower::service_fn(move |_: http::Request<kube::client::Body>| {
            counted.fetch_add(1, SeqCst);
            async { Ok::<_, kube::Error>(http::Response::new(kube::client::Body::from(b"{}".to_vec()))) }
        });
        let cluster = Cluster::through(kube::Client::new(server, "shop"), Ambient::system());
        let metadata = ObjectMeta::default();
        let publisher = Publisher::start(&cluster, &Backlog::default(), place(&metadata), &metadata, None);
        let held_by =
            |holder: &str| GitSyncStatus { phase: Phase::Synced, holder: holder.into(), ..Default::default() };
        let (own, other) = (held_by("own"), held_by("deposed"));
        let turns = [("1", None), ("1", None), ("2", Some(&own)), ("3", Some(&other)), ("3", Some(&other))];
        let mut totals = Vec::new();
        for (version, status) in turns {
            let metadata = &ObjectMeta { resource_version: Some(version.into()), ..ObjectMeta::default() };
            publisher.show(own.clone(), &[], Observed { metadata, status, spec: None });
            // The paused clock moves only once the publisher has nothing left to do.
            tokio::time::sleep(PROGRESS_PERIOD).await;
            totals.push(writes.load(SeqCst));
        }
        assert_eq!(totals, [1, 1, 1, 2, 2]);
    }
}
