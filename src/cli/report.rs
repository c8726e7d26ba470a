//! `status` and `show`.

use super::args::Output;
use super::session::Session;
use super::{Exit, Result, Stop, print};
use crate::api::{GitSync, GitSyncSet, Outcome, Record, StepState};
use crate::destination::{Lease, Resource};
use crate::ledger::records::Records;
use crate::model::{Json, text, to_json};
use crate::source::git;
use kube::ResourceExt;
use serde_json::Value;

fn summary(sync: &GitSync) -> Value {
    let mut summary = to_json(&sync.status.clone().unwrap_or_default());
    summary.set("name", sync.name_any());
    summary.set("namespace", sync.namespace());
    summary.set("repo", git::redact(&sync.spec.repo));
    summary
}

fn row(name: String, sync: &GitSync) -> Vec<String> {
    let status = print::tame(sync.status.clone().unwrap_or_default());
    let applied = text::short(status.applied_commit.as_deref().unwrap_or("none")).into();
    vec![
        name,
        print::phase(status.phase).to_string(),
        applied,
        status.queued.to_string(),
        text::head(&status.message, 100),
    ]
}

pub async fn overview(session: &Session, all_namespaces: bool, output: &Output) -> Result<Exit> {
    let list = async |resource| match session
        .cluster
        .list(&resource, if all_namespaces { "" } else { &session.namespace }, "")
        .await
    {
        Err(error) if error.is_not_found() || (error.is_refusal() && resource == Resource::GIT_SYNC_SET) => {
            Ok(Vec::new())
        }
        listed => listed,
    };
    let mut syncs: Vec<GitSync> = serde_json::from_value(list(Resource::GIT_SYNC).await?.into())?;
    if output.is_json() {
        return print::json(&syncs.iter().map(summary).collect::<Vec<_>>());
    }
    let sets: Vec<GitSyncSet> = serde_json::from_value(list(Resource::GIT_SYNC_SET).await?.into())?;
    for (place, GitSyncSet { mut metadata, status, .. }) in sets.into_iter().enumerate() {
        metadata.name = metadata.name.map(|name| format!("{name} (set)"));
        syncs.insert(place, GitSync { metadata, status, spec: Default::default() });
    }
    if syncs.is_empty() {
        print::aside(format!("No GitSync in {}.", if all_namespaces { "any namespace" } else { &session.namespace }));
        return Ok(Exit::Done);
    }
    let mut rows = vec![["NAMESPACE", "NAME", "PHASE", "APPLIED", "QUEUED", "MESSAGE"].map(String::from).to_vec()];
    rows.extend(
        syncs.iter().map(|sync| [vec![sync.namespace().unwrap_or_default()], row(sync.name_any(), sync)].concat()),
    );
    print::table(rows.into_iter().map(|mut row| row.split_off(usize::from(!all_namespaces))).collect());
    Ok(Exit::Done)
}

pub async fn status(session: &Session, name: &str, output: &Output) -> Result<Exit> {
    let sync = print::tame(session.git_sync(name).await?);
    let children = print::tame(crate::prepare::descendants(&session.destination(name, sync.spec.clone())?).await?);
    if output.is_json() {
        let mut all = summary(&sync);
        children.iter().for_each(|child| all.push("children", summary(child)));
        return print::json(&all);
    }
    let (spec, status) = (sync.spec, sync.status.unwrap_or_default());
    print::line(print::headline(name, &status));
    let settings = [("branch", &spec.branch), ("path", &spec.path), ("up to", &spec.up_to)];
    let settings: String =
        settings.iter().filter_map(|(what, value)| Some(format!(", {what} {}", value.as_ref()?))).collect();
    print::line(format!("  source   {}{settings}", git::redact(&spec.repo)));
    spec.cluster.iter().for_each(|cluster| print::line(format!("  in       {cluster}")));
    spec.member.iter().for_each(|member| print::line(format!("  set      {}", member.set)));
    print::line(format!("  applied  {}", text::short(status.applied_commit.as_deref().unwrap_or("nothing"))));
    if !Lease::is_live(&session.cluster, &status.holder).await {
        print::line("  daemon   none, so this is as of the last sync");
    }
    for request in status.requests.values().map(|request| &request.intervention) {
        print::line(format!("  asked    {} by {}, not taken up yet", request.action, request.by));
    }
    if let Some(open) = &status.open_commit {
        let subject = status.queue.iter().find(|it| it.commit == *open).map_or("", |it| &it.subject);
        print::line(format!("\n{}", print::commit(open, subject)));
        let is_telling = |state| matches!(state, StepState::Running | StepState::Failed);
        print::lines(status.steps.iter().flat_map(|step| print::step(step, is_telling(step.state))).collect());
    }
    print::lines(print::standing(&status));
    if !children.is_empty() {
        let depth = |sync: &GitSync| sync.spec.parent.as_ref().map_or(0, |it| it.names.len());
        let least = children.iter().map(depth).min().unwrap_or(0);
        let rows = children.iter().map(|it| row(format!("{}{}", "  ".repeat(depth(it) - least), it.name_any()), it));
        print::line("");
        print::table(
            [["CHILD", "PHASE", "APPLIED", "QUEUED", "MESSAGE"].map(String::from).to_vec()]
                .into_iter()
                .chain(rows)
                .collect(),
        );
    }
    Ok(Exit::Done)
}

/// Records outlive their GitSync, so it need exist only where there are none.
pub async fn records(session: &Session, name: &str) -> Result<Vec<Record>> {
    let ledger = session.ledger(name).await?;
    let records = match Records::of(&ledger).all().await {
        Err(error) if error.is_not_found() => Vec::new(),
        records => records?,
    };
    if records.is_empty() && ledger.config.set_name().is_none() {
        session.git_sync(name).await?;
    }
    Ok(records)
}

pub async fn show(session: &Session, name: &str, rev: &str, output: &Output) -> Result<Exit> {
    let mut records = records(session, name).await?;
    let first = records.first().map_or(1, |record| record.sequence);
    records.retain(|record| record.outcome != Outcome::Repaired);
    let prefix = match rev {
        "HEAD" => records.last().map(|record| record.commit.clone()).unwrap_or_default(),
        _ => rev.to_lowercase(),
    };
    records.retain(|record| record.commit.starts_with(&prefix));

    let Some(last) = records.iter().rfind(|it| it.outcome.is_of_commit() || it.outcome == Outcome::Passed) else {
        let gone = if first > 1 {
            format!(", or it is among the {} that have left the cluster", text::count(first as usize - 1, "record"))
        } else {
            String::new()
        };
        return Err(Stop::failed(format!(
            "{name} has no record of {rev}: it has not had its turn, or it changed nothing{gone}"
        )));
    };
    if records.iter().any(|record| record.commit != last.commit) {
        return Err(Stop(Exit::Usage, format!("several commits start with {rev}; give more of the id")));
    }
    if output.is_json() {
        return print::json(last);
    }
    let last = print::tame(last.clone());
    print::line(print::commit(&last.commit, &last.subject));
    print::line(format!("by {}", last.author));
    if !last.signer.is_empty() {
        print::line(format!("signed by {}", last.signer));
    }
    if let Some(pull) = &last.pull_request {
        print::line(format!("from {} by {}, approved by {}", pull.url, pull.author, text::list(&pull.reviewers)));
    }
    for record in print::tame(records) {
        let took = text::duration(record.finished_at.since(record.started_at));
        print::line(format!(
            "\n{} at {}, after {took} (record {})",
            print::outcome(record.outcome),
            record.finished_at,
            record.sequence
        ));
        print::lines(print::influences(&record));
        print::lines(record.charts.iter().map(|chart| format!("  chart {chart}")).collect());
        print::lines(record.steps.iter().flat_map(|step| print::step(step, true)).collect());
        print::lines(
            record.problems.iter().flat_map(print::problem).chain(record.warnings.iter().map(print::warning)).collect(),
        );
    }
    print::lines(last.changes.iter().flat_map(print::change).collect());
    if last.omitted_changes > 0 {
        print::line(format!("\n  and {} more; see `git show {}`", last.omitted_changes, text::short(&last.commit)));
    }
    Ok(Exit::Done)
}
