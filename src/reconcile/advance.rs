//! Does what the queue asks for, until it has to wait or a commit has ended.

use super::checks::{check_commit, take_fix};
use super::reconciler::Reconciler;
use super::status::show;
use super::wake::Wake;
use crate::destination;
use crate::plan::Step;
use crate::prepare::{find_opening, late_pull_request};
use crate::queue::{Chore, Event, Report, Wait};
use crate::source::{Error, Result, git};
use crate::steps::{self, stop_firing};
use std::time::Duration;

pub async fn advance(reconciler: &mut Reconciler) -> Result<Wake> {
    let cause = match do_chores(reconciler).await {
        Err(cause @ (Error::Cluster(destination::Error::Unavailable(_)) | Error::Git(git::Error::Away(_)))) => cause,
        // One that lasts, and is no passing race.
        Err(Error::Cluster(cause)) if cause.is_conflict() && reconciler.trouble.is_some() => cause.into(),
        other => return other,
    };
    // A webhook that is down for good must not keep a fix or a person out.
    let is_cancelled = reconciler.queue().open().is_some_and(|open| open.cancelled);
    if !is_cancelled && Box::pin(take_fix(reconciler)).await? {
        return Ok(Wake::Now);
    }
    reconciler.tell(Event::Stalled(cause.to_string()));
    reconciler.ledger.save().await?;
    if is_cancelled { Ok(Wake::Now) } else { Err(cause) }
}

async fn do_chores(reconciler: &mut Reconciler) -> Result<Wake> {
    let pause = loop {
        let wake = match reconciler.queue().next(reconciler.destination.now()) {
            Chore::Hold => return Ok(Wake::OnNews(None)),
            Chore::Open => open(reconciler).await?,
            Chore::Plan => reconciler.plan().await.map(|()| None)?,
            Chore::Check => Box::pin(check_commit(reconciler)).await?,
            Chore::Recheck => {
                reconciler.tell(Event::Outdated);
                Some(Wake::Now)
            }
            Chore::AwaitRecheck(left) => break Some(left),
            Chore::Run(step) => run(reconciler, &step).await?,
            Chore::RunFailureHooks(hooks) => break Box::pin(run_failure_hooks(reconciler, &hooks)).await?,
            Chore::Close => close(reconciler).await.map(|()| Some(Wake::Now))?,
        };
        match wake {
            None => {}
            Some(Wake::Now) => return Ok(Wake::Now),
            Some(Wake::OnNews(pause)) => break pause,
        }
    };
    if Box::pin(take_fix(reconciler)).await? {
        return Ok(Wake::Now);
    }
    Ok(Wake::OnNews(pause.into_iter().chain(reconciler.queue().fix_pause()).min()))
}

async fn open(reconciler: &mut Reconciler) -> Result<Option<Wake>> {
    let observed = reconciler.sync.status.as_ref().and_then(|status| status.observed_refresh.as_ref());
    let is_watched = observed != reconciler.branch.refresh.as_ref();
    let opening = find_opening(&mut reconciler.reader(), is_watched).await?;
    reconciler.tell(Event::Opening(opening));
    Ok(reconciler.queue().open().is_none().then_some(Wake::OnNews(None)))
}

async fn run(reconciler: &mut Reconciler, step: &Step) -> Result<Option<Wake>> {
    let mut report = steps::run(&mut reconciler.for_steps(), step).await?;
    let is_cancelled = reconciler.queue().open().is_some_and(|open| open.cancelled);
    let wake = match &mut report {
        Report::Done { .. } => None,
        Report::Wait(wait) if !is_cancelled => Some(Wake::OnNews(wait.look_again_in)),
        Report::Wait(Wait { on: problems, .. }) | Report::Failed { problems, .. } => {
            reconciler.source.locate(problems).await.map(|()| Some(Wake::Now))?
        }
    };
    reconciler.tell(Event::Reported(report, reconciler.steps.scratch.pods.clone()));
    if wake.is_none() {
        show(reconciler, false);
    }
    Ok(wake)
}

/// Returns how soon to look again, if one of them runs.
async fn run_failure_hooks(reconciler: &mut Reconciler, hooks: &[Step]) -> Result<Option<Duration>> {
    for step in hooks {
        let report = steps::run(&mut reconciler.for_steps(), step).await?;
        let pause = if let Report::Wait(wait) = &report { wait.look_again_in } else { None };
        reconciler.tell(Event::FailureHookReported(step, report));
        if reconciler.queue().is_waiting() {
            return Ok(pause);
        }
    }
    Ok(None)
}

async fn close(reconciler: &mut Reconciler) -> Result<()> {
    stop_firing(&mut reconciler.for_steps()).await?;
    let pull_request = Box::pin(late_pull_request(&mut reconciler.reader())).await;
    reconciler.tell(Event::Closed(pull_request));
    Ok(())
}
