//! `status` and `sync` for a set.

use super::args::{Lease, Output, Source};
use super::daemon::on_signal;
use super::declare::{new_refresh, patiently};
use super::ending::{conclude, cut_short};
use super::progress::Progress;
use super::session::Session;
use super::surroundings::Surroundings;
use super::{Exit, Result, Stop, install, intervene, print};
use crate::api::{self, GitSync, GitSyncSet, GitSyncStatus, Layout, Record, SET_LABEL, Verb};
use crate::destination::{self, Resource};
use crate::ledger::Records;
use crate::model::{Json, text, to_json};
use crate::reconcile::{self, Serving};
use futures::StreamExt;
use kube::ResourceExt;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::time::Duration;
use tokio_util::sync::CancellationToken;

async fn members(session: &Session, set: &str) -> Result<BTreeMap<String, GitSyncStatus>> {
    let all = session.of_set(set)?.git_syncs(&format!("{SET_LABEL}={set}")).await?;
    Ok(all.into_iter().map(|it| (it.name_any(), it.status.unwrap_or_default())).collect())
}

fn table(status: &GitSyncStatus, members: &BTreeMap<String, GitSyncStatus>) {
    let mut rows = vec![["STAGE", "MEMBER", "PHASE", "AT", "MESSAGE"].map(String::from).to_vec()];
    let batches = || status.fleet.iter().flat_map(|it| &it.batches);
    for batch in batches() {
        let of = if batch.batches > 1 { format!(" {}/{}", batch.batch, batch.batches) } else { String::new() };
        for name in &batch.members {
            let member = members.get(name).cloned().unwrap_or_default();
            let reached = member.member.as_ref().and_then(|it| it.reached).map(String::from).or(member.applied_commit);
            let at = text::short(reached.as_deref().unwrap_or("none")).into();
            let phase = print::phase(member.phase).to_string();
            let message = text::head(if member.phase == api::Phase::Synced { "" } else { &member.message }, 100);
            rows.push(vec![format!("{}{of}", batch.stage), name.clone(), phase, at, message]);
        }
    }
    let has_stages = batches().any(|it| !it.stage.is_empty());
    print::line("");
    print::table(rows.into_iter().map(|mut row| row.split_off(usize::from(!has_stages))).collect());
    let waiting = batches().filter(|it| has_stages && !it.waits_for.is_empty());
    let waiting: Vec<_> = waiting.map(|it| format!("  {}: {}", it.title(), it.waits_for)).collect();
    if !waiting.is_empty() {
        print::lines([vec![String::new(), "What each stage waits for:".into()], waiting].concat());
    }
}

pub async fn status(session: &Session, set: GitSyncSet, output: &Output) -> Result<Exit> {
    let (name, status) = (set.name_any(), print::tame(set.status.unwrap_or_default()));
    let members = print::tame(members(session, &name).await?);
    if output.is_json() {
        let mut all = to_json(&status);
        all.set("name", name);
        all.set("namespace", session.namespace.as_str());
        all.set("members", to_json(&members));
        return print::json(&all);
    }
    print::line(print::headline(&name, &status));
    if !destination::Lease::is_live(&session.cluster, &status.holder).await {
        print::line("  daemon   none, so this is as of the last sync");
    }
    table(&status, &members);
    print::lines(print::standing(&status));
    Ok(Exit::Done)
}

/// Has the set look at everything again.
async fn refresh(session: &Session, set: &str, start: Option<Value>, progress: &mut Progress) -> Result<()> {
    let (place, refresh) = (session.of_set(set)?.git_sync(), new_refresh());
    let mut patch = json!({"metadata": {"annotations": {api::REFRESH: refresh}}});
    start.into_iter().for_each(|it| patch.put("metadata.annotations", api::START, it.to_string()));
    patiently(|message| progress.say(message), async || session.cluster.merge(&place, &patch).await).await?;
    Ok(())
}

/// Ends when nothing in the set goes on by itself any more. `seen` gets each status.
async fn follow(session: &Session, name: &str, mut seen: impl AsyncFnMut(&GitSyncStatus) -> Result<()>) -> Result<()> {
    let mut changes = session.follow::<GitSyncSet>(&session.of_set(name)?.git_sync());
    while let Some(Some(set)) = changes.next().await {
        let Some(status) = &set.status else { continue };
        seen(status).await?;
        let is_current = status.observed_refresh.as_ref() == set.annotations().get(api::REFRESH)
            && status.observed_generation == set.metadata.generation
            && status.requests.is_empty();
        if is_current && status.fleet.as_ref().is_some_and(|it| !it.is_moving) {
            return Ok(());
        }
    }
    Err(Stop::failed(format!("GitSyncSet {name} was deleted")))
}

/// Runs the sets of a tree to their end.
pub async fn await_sets(
    session: &Session,
    root: &GitSync,
    progress: &mut Progress,
) -> Result<Vec<(String, GitSyncStatus)>> {
    if root.spec.layout != Layout::Argo {
        return Ok(Vec::new());
    }
    let (listed, mut ended) =
        (session.cluster.list(&Resource::GIT_SYNC_SET, &session.namespace, api::ROOT_LABEL).await?, Vec::new());
    let sets = listed.into_iter().filter_map(|it| serde_json::from_value(it).ok());
    for name in sets.filter(|it| Serving::One(root.name_any()).covers_set(it)).map(|it: GitSyncSet| it.name_any()) {
        refresh(session, &name, None, progress).await?;
        let mut last = GitSyncStatus::default();
        let note = async |status: &GitSyncStatus| {
            progress.say(&format!("{name}: {}", print::plain(&status.message)));
            last.clone_from(status);
            Ok(())
        };
        follow(session, &name, note).await?;
        ended.push((name, last));
    }
    Ok(ended)
}

pub async fn sync(
    session: &Session,
    set: GitSyncSet,
    source: &Source,
    timeout: Duration,
    lease: &Lease,
    output: &Output,
) -> Result<Exit> {
    source.refuse_for_set(&set.name_any())?;
    let (interrupted, stop, mut progress, name) =
        (on_signal()?, CancellationToken::new(), Progress::start(), set.name_any());
    let (ledger, mut last, mut records) =
        (session.of_set(&name)?, set.status.unwrap_or_default(), Vec::<Record>::new());
    patiently(|message| progress.say(message), async || install::ensure(&session.cluster).await).await?;
    let start = match source.from.clone() {
        Some(rev) => Some(to_json(&intervene::request(session, Verb::Start, None, Some(rev), None, 0).await?)),
        None => None,
    };
    refresh(session, &name, start, &mut progress).await?;
    let reporters = Default::default();
    let settings = Surroundings::of_sync(&reporters).settings(session, Serving::Set(name.clone()), lease);
    let mut writer = tokio::spawn(reconcile::serve(session.home.clone(), settings, stop.clone()));
    let followed = async {
        loop {
            let note = async |status: &GitSyncStatus| {
                for record in Records::of(&ledger).read(last.records + 1..=status.records).await? {
                    if output.is_json() { records.push(record) } else { progress.tell(None, &print::tame(record)) }
                }
                last.clone_from(status);
                if status.phase == api::Phase::Applying {
                    progress.say(&print::plain(&status.message));
                }
                Ok(())
            };
            follow(session, &name, note).await?;
            if !reporters.catch_up(&mut progress).await {
                return Ok(());
            }
            // The command may be for a member, which the set has yet to hear of.
            refresh(session, &name, None, &mut progress).await?;
        }
    };
    let work = async {
        tokio::select! {
            followed = followed => followed,
            Ok(Err(error)) = &mut writer => Err(error.into()),
        }
    };
    let ended = cut_short(Box::pin(work), timeout, &interrupted).await;
    stop.cancel();
    if !writer.is_finished() {
        drop(writer.await);
    }
    drop(progress);
    let unfinished = ended?;
    if output.is_json() {
        let members = members(session, &name).await?;
        print::json(
            &json!({"name": name, "namespace": session.namespace, "status": last, "records": records, "members": members}),
        )?;
    }
    let last = print::tame(last);
    Ok(conclude(&name, last.clone(), unfinished.map(|why| format!("{why}: {}", last.message)), output))
}
