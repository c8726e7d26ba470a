//! `approve`, `retry`, `skip` and the rest. Each leaves a request in the GitSync's status, for its writer to take up.

use super::args::Target;
use super::session::Session;
use super::{Exit, Result, Stop, print};
use crate::api::{GitSyncStatus, Intervention, OnTheWay, Request, Verb};
use crate::destination::{Ambient, Lease};
use crate::model::text;
use futures::StreamExt;
use kube::ResourceExt;
use serde_json::{Value, json};
use std::time::Duration;

/// How long a writer is given to answer before the request is left to it.
const PATIENCE: Duration = Duration::from_secs(30);

/// A request in the name of whoever the API server takes the caller for.
pub async fn request(
    session: &Session,
    action: Verb,
    reason: Option<String>,
    rev: Option<String>,
    operations: Option<OnTheWay>,
    ticket: u64,
) -> Result<Request> {
    let by = session.cluster.username().await?;
    let reason = text::head(&reason.unwrap_or_default(), 1000);
    let intervention =
        Intervention { by, rev, operations, ..Intervention::new(action, Ambient::system().now(), reason) };
    Ok(Request { intervention, ticket, on_behalf_of: None })
}

/// Why the status alone rules the request out, if it does.
fn objection(verb: Verb, jumps: bool, status: &GitSyncStatus) -> Option<&'static str> {
    let is_asked = |verb| status.requests.values().any(|request| request.intervention.action == verb);
    let is_offered =
        status.ways_on.iter().any(|way| way.action == verb && (verb != Verb::Resume || way.is_plain_resume()));
    match verb {
        _ if is_offered || jumps => None,
        Verb::Skip if status.fleet.is_some() => Some("no member that is stopped holds a later stage"),
        Verb::Retry if status.fleet.is_some() => Some("no check has stopped a stage"),
        Verb::Approve => Some("it is not at a gate"),
        Verb::Skip if status.ways_on.iter().any(|way| way.action == Verb::Retry) => Some(crate::api::UNSKIPPABLE),
        Verb::Retry | Verb::Skip => Some("no step has failed"),
        Verb::Cancel => Some("no step is running"),
        Verb::Resume if !is_asked(Verb::Suspend) => Some("it is not suspended; to jump to a commit, add --at"),
        Verb::Resume | Verb::Suspend | Verb::Expedite | Verb::Start => None,
    }
}

pub async fn ask(
    session: &Session,
    verb: Verb,
    target: Target,
    rev: Option<String>,
    operations: Option<OnTheWay>,
    with_earlier: bool,
) -> Result<Exit> {
    let name = &target.name;
    let (place, status) = match session.find_set(name).await? {
        Some(_) if rev.is_some() || verb == Verb::Cancel => {
            return Err(Stop::failed(format!("cannot {verb}: {name} is a set, so ask that of a member")));
        }
        Some(set) => (session.of_set(&set.name_any())?.git_sync(), set.status),
        None => (session.place(name), session.git_sync(name).await?.status),
    };
    let mut status = status.unwrap_or_default();
    // A set also shows the ways on of the member that it waits for.
    status.ways_on.retain(|way| way.member.is_none());
    if let Some(objection) = objection(verb, rev.is_some(), &status) {
        return Err(Stop::failed(format!(
            "cannot {verb}: {objection}. {name} is {:?}: {}",
            status.phase, status.message
        )));
    }
    if target.reason.is_none() && status.ways_on.iter().any(|way| way.action == verb && way.needs_reason()) {
        return Err(Stop(Exit::Usage, format!("{}, so say why with --reason", status.message)));
    }
    let is_served = Lease::is_live(&session.cluster, &status.holder).await;
    if let Some(rev) = rev.as_deref().filter(|_| verb == Verb::Resume && !is_served) {
        super::plan::check_jump(session, name, rev, operations).await?;
    }
    if let Some(rev) = rev.as_deref().filter(|_| verb == Verb::Expedite && !is_served && !with_earlier) {
        super::plan::check_expedite(session, name, rev).await?;
    }
    let mut request = request(session, verb, target.reason, rev, operations, status.ticket).await?;
    request.intervention.with_earlier = with_earlier;
    let id = request.id();
    if request.intervention.rev.is_some() {
        session.cluster.merge(&place, &json!({"metadata": {"annotations": {crate::api::REFRESH: id}}})).await.ok();
    }
    session.cluster.merge_status(&place, &json!({"status": {"requests": {&id: request}}})).await?;

    let mut answers = session.follow(&place).filter_map(|object: Option<Value>| {
        let status = object.and_then(|mut it| serde_json::from_value::<GitSyncStatus>(it["status"].take()).ok());
        std::future::ready(status.filter(|it| !it.requests.contains_key(&id)))
    });
    let answer = if is_served { tokio::time::timeout(PATIENCE, answers.next()).await.ok().flatten() } else { None };
    if let Some(refusal) = answer.iter().flat_map(|answer| &answer.refusals).find(|refusal| refusal.request == id) {
        return Err(Stop::failed(&refusal.message));
    }
    print::line(match answer {
        Some(_) => format!("{name}: {verb} accepted"),
        None => format!(
            "{name}: {verb} noted. No daemon has taken it up, so the next `lockstep sync {name} -n {}` will.",
            session.namespace
        ),
    });
    if verb == Verb::Skip && status.fleet.is_none() {
        print::lines(what_runs_next(&print::tame(status)));
    }
    Ok(Exit::Done)
}

fn what_runs_next(status: &GitSyncStatus) -> Vec<String> {
    let steps = status.steps_after(Verb::Skip).flat_map(|step| print::step(step, false));
    let behind = status.later_commits().map(|it| format!("  {}", print::commit(&it.commit, &it.subject)));
    let next: Vec<_> = steps.chain(behind).collect();
    if next.is_empty() {
        vec!["Nothing else waits.".into()]
    } else {
        ["Next:".into()].into_iter().chain(next).chain(status.skip_caveat()).collect()
    }
}
