//! Reads what a person's request needs, and hands it to the queue.

use super::reconciler::Reconciler;
use super::recover::recover_from_notes;
use super::wake::Wake;
use crate::api::{self, Fate, Intervention, OnTheWay, Verb};
use crate::destination::Resource;
use crate::prepare::{prepare_expedite, prepare_jump, read_applied, requests_on, skipped_until};
use crate::queue::{Act, Event, Jump, Skip};
use crate::source::Result;
use crate::steps::stop_command;
use kube::ResourceExt;
use serde_json::json;
use std::sync::Arc;

/// Takes up the oldest request that is waiting. `None` if there is none.
pub async fn take_request(reconciler: &mut Reconciler, has_git: bool) -> Result<Option<Wake>> {
    let Reconciler { sync, destination, ledger, branch, .. } = reconciler;
    let (handled, start) = (&ledger.head().handled, sync.start_request());
    if start.as_ref().is_some_and(|(id, _)| handled.contains(id)) {
        destination
            .home
            .cluster
            .merge(&destination.git_sync(), &json!({"metadata": {"annotations": {api::START: null}}}))
            .await?;
        Arc::make_mut(sync).annotations_mut().remove(api::START);
    }
    // Without Git, only a suspension can be begun or ended. The notes may be ahead, so not even that is sure to join the chain.
    let needs_no_git = |it: &Intervention| {
        matches!(it.action, Verb::Suspend | Verb::Resume) && it.rev.is_none() && !destination.config.spec.notes
    };
    let requests = sync.status.iter().flat_map(|status| status.requests.clone()).chain(start);
    let waiting =
        requests.filter(|(id, request)| !handled.contains(id) && (has_git || needs_no_git(&request.intervention)));
    let Some((id, mut request)) = waiting.min_by_key(|(_, request)| request.intervention.at.0) else { return Ok(None) };
    // It may name a commit that the fetch under way brings.
    if request.intervention.rev.is_some() && !branch.is_current() {
        return Ok(Some(Wake::OnNews(None)));
    }
    request.sign(destination.home.cluster.checks_names(&destination.config.namespace).await?);
    let act = match reconciler.queue().consider(&request) {
        Ok(()) => Box::pin(prepare_act(reconciler, &request.intervention)).await?,
        Err(objection) => Err(objection),
    };
    reconciler.tell(Event::Asked(id, request.intervention, act));
    reconciler.ledger.save().await?;
    Ok(Some(Wake::Now))
}

async fn prepare_act(
    reconciler: &mut Reconciler,
    intervention: &Intervention,
) -> Result<std::result::Result<Act, String>> {
    let choice = intervention.operations;
    Ok(match (intervention.action, intervention.rev.as_deref()) {
        (Verb::Suspend, _) => Ok(Act::Suspend),
        (Verb::Resume, None) => Ok(Act::Resume),
        (Verb::Resume, Some(rev)) => jump(reconciler, rev, choice, true).await?,
        (Verb::Start, Some("root")) => Ok(Act::FromRoot),
        (Verb::Start, Some("notes")) => {
            let recovery =
                recover_from_notes(&reconciler.ledger, &mut reconciler.source, &reconciler.branch.refs, choice).await?;
            recovery.map(|recovery| recovery.map(Box::new).map_or(Act::Nothing, Act::FromNotes))
        }
        (Verb::Start, rev) => jump(reconciler, rev.unwrap_or_default(), Some(OnTheWay::Skip), false).await?,
        (Verb::Approve, _) => reconciler.plan().await.map(|()| Ok(Act::Approve))?,
        (Verb::Retry, _) => Ok(Act::Retry),
        (Verb::Cancel, _) => Ok(Act::Cancel),
        (Verb::Skip, _) => Ok(Act::Skip(skip(reconciler).await?)),
        (Verb::Expedite, rev) => {
            if !reconciler.queue().is_blocked() {
                reconciler.plan().await?;
            }
            prepare_expedite(&mut reconciler.reader(), rev.unwrap_or_default()).await?.map(Act::Expedite)
        }
    })
}

async fn jump(
    reconciler: &mut Reconciler,
    rev: &str,
    choice: Option<OnTheWay>,
    whole_way: bool,
) -> Result<std::result::Result<Act, String>> {
    let jump = prepare_jump(&mut reconciler.reader(), rev, choice, whole_way).await?;
    if let Ok(Jump { requests, choice: Some(OnTheWay::Skip), .. }) = &jump {
        for (key, commit) in requests {
            reconciler.ledger.remember_as_skipped(key, *commit).await?;
        }
    }
    if let Some(jump) = jump.as_ref().ok().filter(|_| reconciler.ledger.head().restored.is_some()) {
        doubt_those_ahead(reconciler, jump).await?;
    }
    Ok(jump.map(Act::Jump))
}

/// A request of a later commit may have moved up and run since the backup. It is in the cluster then, and runs again only by `retry`.
async fn doubt_those_ahead(reconciler: &mut Reconciler, jump: &Jump) -> Result<()> {
    let Reconciler { destination, source, ledger, .. } = reconciler;
    let later: Vec<_> =
        ledger.queue().line().waiting().skip_while(|commit| *commit != jump.target.id).skip(1).collect();
    for (key, commit) in requests_on(destination, source, &later).await? {
        let is_ahead = jump.requests.iter().all(|(on_the_way, _)| *on_the_way != key);
        if is_ahead && destination.own.get_metadata(&Resource::OPS_REQUEST.of(&key)).await?.is_some() {
            ledger.memory().note(ledger.memo(&key, Fate::Started, commit), |_| false).await?;
        }
    }
    Ok(())
}

async fn skip(reconciler: &mut Reconciler) -> Result<Skip> {
    if !reconciler.queue().is_blocked() {
        reconciler.plan().await?;
    }
    let applied = read_applied(&mut reconciler.ledger, &mut reconciler.source).await?;
    let until = skipped_until(&mut reconciler.reader()).await?;
    if let Some(mut firing) = reconciler.ledger.head().firing.clone() {
        stop_command(&mut firing, &reconciler.destination.cluster, &mut reconciler.steps.runner).await?;
    }
    let queue = reconciler.queue();
    for key in until.keys() {
        if let Some(commit) = queue.open_commit().filter(|_| queue.is_pending_request(key)) {
            reconciler.ledger.remember_as_skipped(key, commit).await?;
        }
    }
    Ok(Skip { applied, until })
}
