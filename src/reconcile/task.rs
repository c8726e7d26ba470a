//! The one task that writes for a GitSync: it waits to be the writer, and then takes turn after turn.

use super::host::Host;
use super::publish::{report_unserved, report_unusable};
use super::reconciler::Reconciler;
use super::restart::restarting;
use super::site::Site;
use super::status::show;
use super::turn::take_turn;
use super::wake::Wake;
use crate::api::GitSync;
use crate::destination::{self, Lease, Resource};
use crate::ledger::Stored;
use crate::model::Problem;
use crate::queue::Trouble;
use crate::source::{Error, Result};
use crate::state::Stopwatch;
use futures::future::OptionFuture;
use kube::ResourceExt;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;

/// More conflicts in a row than this are no passing race, and are shown.
const QUIET_CONFLICTS: u32 = 10;

type Syncs = watch::Receiver<Arc<GitSync>>;

/// Serves one GitSync until the task is dropped.
pub async fn reconcile_one(host: Arc<Host>, syncs: Syncs) {
    let tell = || async {
        let (sync, hint) =
            (syncs.borrow().metadata.clone(), "Its log has the cause. It starts again by itself; please report this.");
        report_unusable(&host.home.cluster, &sync, Problem::new("lockstep broke off with an internal error", hint))
            .await;
    };
    restarting(host.home.cluster.ambient.backoff(60), || write_when_free(host.clone(), syncs.clone()), tell).await;
}

/// Steps aside whenever another process holds the ledger.
async fn write_when_free(host: Arc<Host>, mut syncs: Syncs) {
    let (mut backoff, mut is_first) = (host.home.cluster.ambient.backoff(10), true);
    // Kept from one attempt to the next, with its Lease.
    let mut site = None;
    while !host.local.lease.fence().is_lost() {
        let sync = syncs.borrow_and_update().clone();
        let may_be_new = std::mem::take(&mut is_first) && sync.status.is_none();
        let work = async {
            let site = &*site.insert(Box::pin(host.site_of(&sync)).await?);
            let serve = async {
                if let Some(mut reconciler) = Box::pin(take_over(&host, site, sync.clone(), may_be_new)).await? {
                    take_turns(&mut reconciler, &mut syncs).await;
                }
                Result::Ok(())
            };
            tokio::select! {
                biased;
                served = serve => served,
                () = site.end() => Ok(()),
            }
        };
        match work.await {
            Ok(()) | Err(Error::Cluster(destination::Error::Deposed)) => tokio::task::yield_now().await,
            Err(error) => {
                tracing::warn!(namespace = sync.namespace(), gitsync = sync.name_any(), %error, "cannot start");
                if sync.spec.cluster.is_some() {
                    Box::pin(report_away(&host, &sync, &error.to_string(), error.needs_a_person())).await;
                } else if error.needs_a_person() {
                    report_unusable(&host.home.cluster, &sync.metadata, Problem::new(error.to_string(), "")).await;
                }
                let is_news = |it: &Arc<GitSync>| (&it.spec, it.annotations()) != (&sync.spec, sync.annotations());
                drop(tokio::time::timeout(backoff.pause(), syncs.wait_for(is_news)).await);
            }
        }
    }
}

/// Another daemon here may get through, and then has the word.
async fn report_away(host: &Host, sync: &GitSync, cause: &str, needs_a_person: bool) {
    let holder = sync.status.as_ref().map_or("", |it| &it.holder);
    if holder == host.holder() || !Lease::is_live(&host.home.cluster, holder).await {
        report_unserved(&host.home.cluster, sync, host.holder(), cause, needs_a_person).await;
    }
}

/// `None` after waiting for another holder to go, since the ledger must then be read again.
async fn take_over(
    host: &Arc<Host>,
    site: &Arc<Site>,
    sync: Arc<GitSync>,
    may_be_new: bool,
) -> Result<Option<Box<Reconciler>>> {
    let (namespace, name) = (sync.namespace().unwrap_or_default(), sync.name_any());
    // The cache of another cluster is asked about few GitSyncs, so asking together would save nothing there.
    let is_new = may_be_new && site.link.is_none() && {
        // It could not begin before there is a place, and by then more have joined the search.
        let newcomer = site.newcomers.join(&namespace, &name);
        site.turnstile.pass(|| async {}).await;
        newcomer.proves_unknown(&site.cluster).await
    };
    let stored =
        if is_new { Stored::default() } else { Stored::read_to_continue(&site.cluster, &namespace, &name).await? };
    let holder = stored.holder().to_string();
    if holder.is_empty() || holder == site.lease.holder() || site.lease.is_gone(&holder).await? {
        return Reconciler::take_over(host.clone(), site.clone(), sync, stored).await.map(Some);
    }
    drop(stored);
    tracing::debug!(gitsync = name, holder, "another process writes");
    let say_so = async {
        // By then a Lease that has run out is gone, and a daemon of this cluster has written the status.
        tokio::time::sleep(Duration::from_secs(host.lease_seconds * 2)).await;
        let place = Resource::GIT_SYNC.at(&namespace, &name);
        if let Some(now) =
            host.home.cluster.get(&place).await.ok().flatten().and_then(|it| serde_json::from_value(it).ok())
        {
            report_away(host, &now, "a lockstep of another cluster writes its ledger, and this one stands by", false)
                .await;
        }
        std::future::pending().await
    };
    tokio::select! {
        biased;
        () = site.lease.outlive(&holder) => {}
        () = Box::pin(say_so), if site.link.is_some() => {}
    }
    Ok(None)
}

/// Returns once another process has taken over.
async fn take_turns(reconciler: &mut Reconciler, syncs: &mut Syncs) {
    let (mut backoff, mut failures) = (reconciler.host.home.cluster.ambient.backoff(5), 0);
    // Since when something that the turns need has been away.
    let (mut outage, mut has_rested) = (None, true);
    loop {
        reconciler.sync = syncs.borrow_and_update().clone();
        if !reconciler.is_in_its_place() {
            return;
        }
        reconciler.take_clearance().await;
        let began = reconciler.destination.now();
        match outage.take() {
            _ if reconciler.queue().open().is_none() => reconciler.steps.stopwatch = Stopwatch::starting_at(began),
            Some(since) => reconciler.steps.stopwatch.excuse(since..began),
            None => {}
        }
        let result = take_turn_when_due(reconciler, has_rested, failures > 0).await;
        failures = if result.is_ok() { 0 } else { failures + 1 };
        let wake = match result {
            Ok(wake) => {
                backoff.reset();
                reconciler.trouble = None;
                wake
            }
            Err(Error::Cluster(destination::Error::Deposed)) => {
                return tracing::warn!(
                    gitsync = reconciler.destination.config.name,
                    "another process has taken over, or the ledger was replaced"
                );
            }
            // Someone changed an object between our read and our write.
            Err(Error::Cluster(error)) if error.is_conflict() && failures <= QUIET_CONFLICTS => {
                tokio::time::sleep(backoff.pause() / 10).await;
                Wake::Now
            }
            Err(error) => {
                tracing::warn!(gitsync = reconciler.destination.config.name, %error, "will try again");
                outage = Some(began).filter(|_| !error.needs_a_person());
                let since = reconciler.trouble.as_ref().map_or(reconciler.destination.now(), |earlier| earlier.since);
                reconciler.trouble =
                    Some(Trouble { message: error.to_string(), needs_a_person: error.needs_a_person(), since });
                Wake::OnNews(Some(backoff.pause()))
            }
        };
        has_rested = matches!(wake, Wake::OnNews(_));
        if reconciler.ledger.is_stored() || reconciler.trouble.is_some() {
            show(reconciler, has_rested);
        }
        if let Wake::OnNews(pause) = wake {
            rest(reconciler, syncs, pause.unwrap_or(Duration::from_secs(3600))).await;
        }
    }
}

/// Only new work waits for a place. Turns are boxed, so that a task at rest does not keep the room of its deepest step.
async fn take_turn_when_due(reconciler: &mut Reconciler, has_rested: bool, has_failed: bool) -> Result<Wake> {
    let (site, queue) = (reconciler.site.clone(), reconciler.queue());
    let is_finishing = !has_rested && queue.line().waiting().len() == 0;
    if queue.open().is_some() || is_finishing || has_failed {
        return Box::pin(take_turn(reconciler)).await;
    }
    if !has_rested {
        // The commit that has just ended is recorded before the next one waits.
        Box::pin(reconciler.ledger.save()).await?;
    }
    site.turnstile.pass(|| take_turn(reconciler)).await
}

async fn rest(reconciler: &mut Reconciler, syncs: &mut Syncs, pause: Duration) {
    // In trouble only the pause counts, or a busy cluster would defeat the backoff.
    let (is_calm, mut cleared) = (reconciler.trouble.is_none(), reconciler.clearances.clone());
    tokio::select! {
        biased;
        () = reconciler.maintenance.modules.news.notified(), if is_calm => reconciler.maintenance.modules.hurry(),
        () = reconciler.feeds.inbox.wake.notified(), if is_calm => {}
        () = reconciler.branch.news(), if is_calm => {}
        Ok(()) = syncs.changed(), if is_calm => {}
        Some(Ok(())) = OptionFuture::from(cleared.as_mut().map(|it| it.changed())) => {}
        () = tokio::time::sleep(pause) => {}
    }
}
