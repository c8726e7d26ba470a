//! The one task that writes for a GitSync: it waits to be the writer, and then takes turn after turn.

use super::host::Host;
use super::publish::report_unusable;
use super::reconciler::Reconciler;
use super::status::show;
use super::turn::take_turn;
use super::wake::Wake;
use crate::api::GitSync;
use crate::destination::{self, Backoff};
use crate::ledger::Stored;
use crate::model::Problem;
use crate::queue::Trouble;
use crate::source::{Error, Result};
use crate::state::Stopwatch;
use futures::FutureExt;
use kube::ResourceExt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;

/// More conflicts in a row than this are no passing race, and are shown.
const QUIET_CONFLICTS: u32 = 10;

type Syncs = watch::Receiver<Arc<GitSync>>;

/// Serves one GitSync until the task is dropped. A panic is a crash of this task alone, and the ledger outlives it.
pub async fn reconcile_one(host: Arc<Host>, syncs: Syncs) {
    let tell = || async {
        let (sync, hint) =
            (syncs.borrow().metadata.clone(), "Its log has the cause. It starts again by itself; please report this.");
        report_unusable(&host.cluster, &sync, Problem::new("lockstep broke off with an internal error", hint)).await;
    };
    restarting(host.cluster.ambient.backoff(60), || write_when_free(host.clone(), syncs.clone()), tell).await;
}

async fn restarting<F: Future<Output = ()>, G: Future<Output = ()>>(
    mut backoff: Backoff,
    start: impl Fn() -> F,
    on_panic: impl Fn() -> G,
) {
    while AssertUnwindSafe(Box::pin(start())).catch_unwind().await.is_err() {
        on_panic().await;
        tokio::time::sleep(backoff.pause()).await;
    }
}

/// Steps aside whenever another process holds the ledger.
async fn write_when_free(host: Arc<Host>, mut syncs: Syncs) {
    let (mut backoff, mut is_first) = (host.cluster.ambient.backoff(10), true);
    loop {
        let sync = syncs.borrow_and_update().clone();
        let may_be_new = std::mem::take(&mut is_first) && sync.status.is_none();
        match Box::pin(take_over(&host, sync.clone(), may_be_new)).await {
            Ok(Some(mut reconciler)) => take_turns(&mut reconciler, &mut syncs).await,
            Ok(None) | Err(Error::Cluster(destination::Error::Deposed)) => tokio::task::yield_now().await,
            Err(error) => {
                tracing::warn!(gitsync = sync.name_any(), %error, "cannot start");
                if error.needs_a_person() {
                    report_unusable(&host.cluster, &sync.metadata, Problem::new(error.to_string(), "")).await;
                }
                drop(tokio::time::timeout(backoff.pause(), syncs.changed()).await);
            }
        }
        if let Err(destination::Error::Deposed) = host.cluster.check_fence().await {
            return;
        }
    }
}

/// `None` after waiting for another holder to go, since the ledger must then be read again.
async fn take_over(host: &Arc<Host>, sync: Arc<GitSync>, may_be_new: bool) -> Result<Option<Box<Reconciler>>> {
    let (namespace, name) = (sync.namespace().unwrap_or_default(), sync.name_any());
    let stored = if may_be_new && host.newcomers.is_unknown(&host.cluster, &namespace, &name).await {
        Stored::default()
    } else {
        Stored::read_to_continue(&host.cluster, &namespace, &name).await?
    };
    let holder = stored.holder().to_string();
    if holder.is_empty() || holder == host.lease.holder() || host.lease.is_gone(&holder).await? {
        return Reconciler::take_over(host.clone(), sync, stored).await.map(Some);
    }
    drop(stored);
    tracing::debug!(gitsync = name, holder, "another process writes");
    host.lease.outlive(&holder).await;
    Ok(None)
}

/// Returns once another process has taken over.
async fn take_turns(reconciler: &mut Reconciler, syncs: &mut Syncs) {
    let (mut backoff, mut failures) = (reconciler.host.cluster.ambient.backoff(5), 0);
    // Since when something that the turns need has been away.
    let mut outage = None;
    loop {
        reconciler.sync = syncs.borrow_and_update().clone();
        let began = reconciler.destination.now();
        match outage.take() {
            _ if reconciler.queue().open().is_none() => reconciler.steps.stopwatch = Stopwatch::starting_at(began),
            Some(since) => reconciler.steps.stopwatch.excuse(since..began),
            None => {}
        }
        let (host, is_under_way) = (reconciler.host.clone(), reconciler.queue().open().is_some() || failures > 0);
        // Boxed, so that a task at rest does not keep the room of its deepest step.
        let result = match is_under_way {
            true => Box::pin(take_turn(reconciler)).await,
            false => host.turnstile.pass(|| take_turn(reconciler)).await,
        };
        failures = if result.is_ok() { 0 } else { failures + 1 };
        let wake = match result {
            Ok(wake) => {
                backoff.reset();
                reconciler.trouble = None;
                wake
            }
            Err(Error::Cluster(destination::Error::Deposed)) => {
                return tracing::warn!(gitsync = reconciler.destination.config.name, "another process has taken over");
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
        if reconciler.ledger.is_stored() || reconciler.trouble.is_some() {
            show(reconciler, matches!(wake, Wake::OnNews(_)));
        }
        if let Wake::OnNews(pause) = wake {
            rest(reconciler, syncs, pause.unwrap_or(Duration::from_secs(3600))).await;
        }
    }
}

async fn rest(reconciler: &mut Reconciler, syncs: &mut Syncs, pause: Duration) {
    // In trouble only the pause counts, or a busy cluster would defeat the backoff.
    let is_calm = reconciler.trouble.is_none();
    tokio::select! {
        biased;
        () = reconciler.maintenance.modules.news.notified(), if is_calm => reconciler.maintenance.modules.hurry(),
        () = reconciler.feeds.inbox.wake.notified(), if is_calm => {}
        () = reconciler.branch.news(), if is_calm => {}
        Ok(()) = syncs.changed(), if is_calm => {}
        () = tokio::time::sleep(pause) => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::destination::Ambient;
    use std::cell::Cell;

    #[tokio::test]
    async fn a_panic_is_told_and_the_work_starts_again() {
        let (starts, told) = (Cell::new(0), Cell::new(0));
        let work = || async { assert!(starts.replace(starts.get() + 1) > 0, "the first start panics") };
        restarting(Ambient::system().backoff(1), work, || async { told.set(told.get() + 1) }).await;
        assert_eq!((starts.get(), told.get()), (2, 1));
    }
}
