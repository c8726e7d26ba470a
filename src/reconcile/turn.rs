//! One turn: the branch, people's requests, side work, and then the queue.

use super::advance::advance;
use super::branch::Fetched;
use super::reconciler::Reconciler;
use super::requests::take_request;
use super::status::LISTED_COMMITS;
use super::wake::Wake;
use crate::api::Layout;
use crate::ledger::notes::State;
use crate::maintenance::notes_tip;
use crate::prepare::{doubt_restore, read_applied};
use crate::queue::Event;
use crate::source::{Result, locate_queue};
use crate::state::Restored;
use crate::steps::finish_remakes;
use std::sync::Arc;
use std::time::Duration;

/// How long the first fetch of a new GitSync goes on before its status says so.
const BRIEF_FETCH_SECONDS: u64 = 3;

/// How soon to look again at a StatefulSet that is being made anew.
const WHILE_REMAKING: Duration = Duration::from_millis(500);

pub async fn take_turn(reconciler: &mut Reconciler) -> Result<Wake> {
    // Nothing acts on a head that is not stored.
    if !is_briefly_waiting(reconciler) {
        reconciler.ledger.save().await?;
    }
    reconciler.configure()?;
    let is_remaking =
        !reconciler.ledger.head().remakes.is_empty() && Box::pin(finish_remakes(&mut reconciler.for_steps())).await?;
    Ok(match work(reconciler).await? {
        Wake::OnNews(pause) if is_remaking => Wake::OnNews(pause.into_iter().chain([WHILE_REMAKING]).min()),
        wake => wake,
    })
}

async fn work(reconciler: &mut Reconciler) -> Result<Wake> {
    if reconciler.site.is_away() {
        reconciler.maintenance.vigil.forget();
    }
    if !follow(reconciler).await? {
        // A short wait for the first fetch is not worth a write.
        let (branch, now) = (&reconciler.branch, reconciler.destination.now());
        let left = branch.since.left_of(BRIEF_FETCH_SECONDS, now).filter(|_| !branch.is_current());
        return if left.is_some() { Ok(Wake::OnNews(left)) } else { take_turn_without_git(reconciler).await };
    }
    take_notes(reconciler);
    if let Some(wake) = take_request(reconciler, true).await? {
        return Ok(wake);
    }
    if reconciler.queue().lag_behind_notes().is_some() {
        return Ok(Wake::OnNews(None));
    }
    examine_restore(reconciler).await?;
    // A repair goes by the applied commit's definition, which a new process has yet to read.
    let Reconciler { ledger, destination, source, .. } = &*reconciler;
    let is_as_declared =
        destination.config.spec.layout != Layout::Plain && Arc::ptr_eq(&destination.config, &source.destination.config);
    if let Some(applied) = ledger
        .head()
        .applied
        .filter(|_| is_as_declared && ledger.queue().applied().is_none() && !ledger.queue().is_blocked())
    {
        Box::pin(reconciler.redefine(applied)).await?;
    }
    let side_work_in = side_work(reconciler).await;
    let wake = advance(reconciler).await?;
    if !is_briefly_waiting(reconciler) {
        reconciler.ledger.claim().await?;
    }
    take_notes(reconciler);
    let Wake::OnNews(pause) = wake else { return Ok(wake) };
    end_if_removed(reconciler).await?;
    let (maintenance, mut cx) = reconciler.for_side_work();
    maintenance.tidy_records(&mut cx).await;
    Ok(Wake::OnNews(pause.into_iter().chain(side_work_in).min()))
}

/// A child that its parent has pruned deletes itself once it holds nothing. Its ledger stays.
async fn end_if_removed(reconciler: &mut Reconciler) -> Result<()> {
    let (queue, sync) = (reconciler.queue(), reconciler.sync.clone());
    let is_through =
        queue.open().is_none() && queue.line().waiting().len() == 0 && !queue.is_stale() && !queue.is_blocked();
    if is_through && queue.inventory().is_empty() && sync.spec.parent.as_ref().is_some_and(|it| it.removed) {
        reconciler.ledger.save().await?;
        let seen = serde_json::json!({"uid": sync.metadata.uid, "resourceVersion": sync.metadata.resource_version});
        reconciler.destination.home.cluster.delete_if(&reconciler.destination.git_sync(), seen).await?;
    }
    Ok(())
}

async fn take_turn_without_git(reconciler: &mut Reconciler) -> Result<Wake> {
    reconciler.ledger.claim().await?;
    if let Some(wake) = take_request(reconciler, false).await? {
        return Ok(wake);
    }
    // The plan tells a repair what to spare. A clone from before may hold enough for one.
    if read_applied(&mut reconciler.ledger, &mut reconciler.source).await.is_ok()
        && reconciler.queue().applied().is_some()
    {
        drop(reconciler.plan().await);
    }
    let pause = side_work(reconciler).await;
    reconciler.ledger.save().await?;
    Ok(Wake::OnNews(pause))
}

/// A short wait for health is not worth a write. A successor would only apply the same objects again, as it does
/// after a crash just before the wait.
fn is_briefly_waiting(reconciler: &Reconciler) -> bool {
    let Reconciler { sync, destination, ledger, trouble, .. } = reconciler;
    // After trouble, the last write may not have arrived.
    let is_calm = trouble.is_none() && sync.status.as_ref().is_none_or(|status| status.requests.is_empty());
    is_calm
        && ledger.queue().attempt().is_some_and(|it| it.is_briefly_awaiting_health(destination.now()))
        && ledger.lacks_only_steps()
}

async fn side_work(reconciler: &mut Reconciler) -> Option<Duration> {
    let (maintenance, mut cx) = reconciler.for_side_work();
    maintenance.run(&mut cx).await
}

fn take_notes(reconciler: &mut Reconciler) {
    let noted = reconciler.sync.status.as_ref().map_or(0, |status| status.noted);
    let (maintenance, cx) = reconciler.for_side_work();
    maintenance.take_notes(&cx, noted);
}

/// Keeps the queue in step with the branch and its notes. Returns whether the repository can be read yet.
async fn follow(reconciler: &mut Reconciler) -> Result<bool> {
    let (is_located, now) = (reconciler.queue().line().is_located(), reconciler.destination.now());
    let Fetched { is_readable, is_refreshed } = reconciler.branch.look(&reconciler.sync, is_located, now);
    if is_refreshed {
        reconciler.maintenance.probes.is_refresh_due = true;
        reconciler.maintenance.modules.hurry();
        reconciler.maintenance.drift.look_again();
        reconciler.tell(Event::Refreshed);
    }
    if !is_readable {
        return Ok(false);
    }
    locate(reconciler).await?;
    for commit in reconciler.queue().line().waiting().take(LISTED_COMMITS).collect::<Vec<_>>() {
        reconciler.source.commit(commit).await?;
    }
    let tip = notes_tip(&reconciler.destination.config, &reconciler.branch.refs);
    if tip != reconciler.branch.notes {
        let state =
            reconciler.source.remote.read(|history| tip.map(|tip| State::read(history, tip)).transpose()).await?;
        reconciler.branch.notes = tip;
        reconciler.tell(Event::NotesRead(state.map_or(0, |state| state.end.sequence)));
    }
    Ok(true)
}

async fn locate(reconciler: &mut Reconciler) -> Result<()> {
    let Reconciler { destination, source, ledger, branch, .. } = &*reconciler;
    let (spec, queue) = (&destination.config.spec, ledger.queue());
    if spec.up_to.is_none()
        && queue.line().is_located()
        && queue.line().ends == branch.refs.tip(spec.branch.as_deref()).map(|tip| (tip, None))
    {
        return Ok(());
    }
    match source.remote.read(|history| locate_queue(history, &branch.refs, &destination.config, queue)).await? {
        Ok(None) => return Ok(()),
        Ok(Some(location)) => reconciler.tell(Event::Located(location)),
        Err(problem) => reconciler.tell(Event::Unlocated(Some(problem))),
    }
    if !reconciler.queue().is_blocked() {
        let waiting: Vec<_> = reconciler.queue().line().waiting().collect();
        let missing = reconciler.source.misses_folder(reconciler.ledger.head(), &waiting).await;
        if let Some(problem) = missing.inspect_err(|_| reconciler.tell(Event::Unlocated(None)))? {
            reconciler.tell(Event::Misconfigured(problem));
        }
    }
    Ok(())
}

async fn examine_restore(reconciler: &mut Reconciler) -> Result<()> {
    let Reconciler { destination, source, ledger, branch, .. } = reconciler;
    if branch.is_current() && branch.trouble.is_none() && ledger.queue().is_restore_open() {
        let waiting: Vec<_> =
            ledger.queue().line().waiting().filter(|_| ledger.head().restored == Some(Restored::Unexamined)).collect();
        let doubt = doubt_restore(destination, source, &waiting).await?;
        reconciler.tell(Event::RestoreExamined(doubt));
    }
    Ok(())
}
