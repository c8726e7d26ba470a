//! `sync`: serves a GitSync unless a daemon does, and follows its status, whichever process writes that.

use super::args::{Lease, Output, Source};
use super::daemon::on_signal;
use super::declare::{declare, new_refresh, patiently};
use super::ending::{conclude, cut_short};
use super::fleet::await_sets;
use super::progress::Progress;
use super::session::Session;
use super::surroundings::Surroundings;
use super::{Exit, Result, Stop, print};
use crate::api::{self, GitSync, GitSyncStatus, Phase, Record};
use crate::ledger::records::Records;
use crate::model::{Json, text};
use crate::prepare;
use crate::reconcile::{self, Roster, Serving};
use futures::StreamExt;
use kube::ResourceExt;
use serde_json::json;
use std::collections::BTreeMap;
use std::time::Duration;
use tokio_util::sync::CancellationToken;

/// What a `sync` has seen of its GitSync.
#[derive(Default)]
struct Seen {
    status: GitSyncStatus,
    records: Vec<Record>,
}

pub async fn sync(
    session: &Session,
    name: &str,
    source: &Source,
    timeout: Duration,
    lease: &Lease,
    output: &Output,
) -> Result<Exit> {
    let (interrupted, stop, mut seen, mut progress) =
        (on_signal()?, CancellationToken::new(), Seen::default(), Progress::start());
    let (mut writer, mut children, reporters) = (None, BTreeMap::new(), Default::default());
    let work = async {
        let declared = declare(session, Some(name), source, |message| progress.say(message)).await?;
        let Some((declared, recorded)) = declared else { return Ok(()) };
        let earlier = descendants(session, &declared).await?;
        let settings = Surroundings::of_sync(&reporters).settings(session, Serving::One(name.into()), lease);
        let roster = settings.roster.clone();
        let serving = writer.insert(tokio::spawn(reconcile::serve(session.home.clone(), settings, stop.clone())));
        tokio::select! {
            followed = async {
                follow(session, &roster, &declared, recorded, &mut seen, &mut progress, output).await?;
                while reporters.catch_up(&mut progress).await {
                    follow(session, &roster, &declared, seen.status.records, &mut seen, &mut progress, output).await?;
                }
                follow_children(session, &roster, &declared, &earlier, &mut children, &mut progress, output).await
            } => followed,
            Ok(Err(error)) = serving => Err(error.into()),
        }
    };
    let ended = cut_short(Box::pin(work), timeout, &interrupted).await;
    if matches!(ended, Ok(Some(_))) && !interrupted.is_cancelled() {
        reporters.catch_up(&mut progress).await;
    }
    stop.cancel();
    if let Some(writer) = writer.filter(|writer| !writer.is_finished()) {
        drop(writer.await);
    }
    let last_said = progress.last_said();
    drop(progress);
    let unfinished = ended?;
    if output.is_json() {
        let mut all =
            json!({"name": name, "namespace": session.namespace, "status": seen.status, "records": seen.records});
        for (name, child) in &children {
            all.push("children", json!({"name": name, "status": child.status, "records": child.records}));
        }
        print::json(&all)?;
    }
    let mut exits = Vec::new();
    for (name, child) in children.iter().filter(|(_, it)| it.status.phase != Phase::Synced && unfinished.is_none()) {
        exits.push(conclude(name, print::tame(child.status.clone()), None, output));
    }
    let mut status = print::tame(seen.status);
    if status.phase == Phase::Synced && !children.is_empty() {
        status.message += &match exits.len() {
            0 => format!(", with {} below it", text::count(children.len(), "GitSync")),
            others => format!(", but not {} below it", text::count(others, "GitSync")),
        };
    }
    exits.push(conclude(name, status, unfinished.map(|why| format!("{why}: {last_said}")), output));
    Ok([Exit::Failed, Exit::Waiting].into_iter().find(|it| exits.contains(it)).unwrap_or(Exit::Done))
}

async fn descendants(session: &Session, sync: &GitSync) -> Result<Vec<GitSync>> {
    Ok(prepare::descendants(&session.destination(&sync.name_any(), sync.spec.clone())?).await?)
}

/// One child's end may let another go on, or bring new ones, so this goes round until nothing has changed.
async fn follow_children(
    session: &Session,
    roster: &Roster,
    root: &GitSync,
    earlier: &[GitSync],
    children: &mut BTreeMap<String, Seen>,
    progress: &mut Progress,
    output: &Output,
) -> Result<()> {
    let (mut was_calm, mut sets) = (false, BTreeMap::<String, Seen>::new());
    loop {
        let (mut now, mut is_calm) = (descendants(session, root).await?, true);
        // A member comes to rest with its set, which speaks for it.
        now.retain(|it| it.spec.member.is_none() || root.spec.member.is_some());
        for (name, status) in await_sets(session, root, progress).await? {
            let seen = sets.entry(name).or_default();
            is_calm &= std::mem::replace(&mut seen.status, status).message == seen.status.message;
        }
        children.retain(|name, _| now.iter().any(|it| it.name_any() == *name));
        let is_due = |it: &&GitSync| {
            let status = it.status.clone().unwrap_or_default();
            children
                .get(&it.name_any())
                .is_none_or(|seen| seen.status != status || status.phase == Phase::Waiting || !is_current(it, &status))
        };
        let mut asked = Vec::new();
        for child in now.iter().filter(is_due) {
            let patch = json!({"metadata": {"annotations": {api::REFRESH: new_refresh()}}});
            match patiently(
                |message| progress.say(message),
                async || session.cluster.merge(&session.place(&child.name_any()), &patch).await,
            )
            .await
            {
                Err(error) if error.is_not_found() => is_calm = false,
                patched => asked.push(serde_json::from_value::<GitSync>(patched?)?),
            }
        }
        for child in asked {
            let before =
                earlier.iter().find(|it| it.metadata.name == child.metadata.name).and_then(|it| it.status.as_ref());
            let seen = children.entry(child.name_any()).or_default();
            let (recorded, was) = (seen.status.records.max(before.map_or(0, |it| it.records)), seen.status.clone());
            follow(session, roster, &child, recorded, seen, progress, output).await?;
            is_calm &= (&was.message, was.records) == (&seen.status.message, seen.status.records);
        }
        if is_calm && (was_calm || children.values().all(|it| it.status.phase != Phase::Waiting)) {
            children.append(&mut sets);
            return Ok(());
        }
        was_calm = is_calm;
    }
}

/// Whether the status takes into account all that was asked of the GitSync.
fn is_current(sync: &GitSync, status: &GitSyncStatus) -> bool {
    status.observed_refresh.as_ref() == sync.annotations().get(api::REFRESH)
        && status.observed_generation == sync.metadata.generation
        && status.requests.is_empty()
}

/// A push of the notes that fails shows in `warnings`, and is not waited out.
fn awaits_notes(sync: &GitSync, status: &GitSyncStatus) -> bool {
    sync.spec.notes && status.phase == Phase::Synced && status.noted < status.records && status.warnings.is_empty()
}

/// Ends when the queue has come to rest, after a fetch that began no earlier than `declared` asked.
async fn follow(
    session: &Session,
    roster: &Roster,
    declared: &GitSync,
    mut recorded: u64,
    seen: &mut Seen,
    progress: &mut Progress,
    output: &Output,
) -> Result<()> {
    let name = declared.name_any();
    let ledger = session.ledger_for(&name, &declared.spec)?;
    let (mut changes, records) = (session.follow::<GitSync>(&session.place(&name)), Records::of(&ledger));
    let start = declared.start_request().map(|(_, request)| request.intervention);
    let restored = start.filter(|it| it.rev.as_deref() == Some("notes")).map(|it| it.at);
    // A child that comes back has the ledger of its earlier life.
    let made =
        declared.creation_timestamp().filter(|_| declared.spec.parent.is_some()).map(|it| crate::model::Time(it.0));
    let began = restored.or(made).unwrap_or_default();
    let child = declared.spec.parent.as_ref().map(|_| &*name);
    while let Some(Some(sync)) = changes.next().await {
        let Some(status) = sync.status.clone() else { continue };
        // Of a restored ledger, only the newest records can be news.
        let range = recorded.max(status.records.saturating_sub(1000)) + 1..=status.records;
        let read = async || records.read(range.clone()).await;
        let is_news = |record: &Record| record.finished_at >= began;
        for record in patiently(|message| progress.say(message), read).await?.into_iter().filter(is_news) {
            if output.is_json() { seen.records.push(record) } else { progress.tell(child, &print::tame(record)) }
        }
        recorded = recorded.max(status.records);
        let start =
            declared.start_request().and_then(|(id, _)| status.refusals.iter().find(|refusal| refusal.request == id));
        if let Some(refusal) = start {
            return Err(Stop::failed(&refusal.message));
        }
        // Whoever asked with no daemon running has been told to wait for this sync.
        let was_waiting = |id: &String| declared.status.as_ref().is_some_and(|it| it.requests.contains_key(id));
        for refusal in
            status.refusals.iter().filter(|it| was_waiting(&it.request) && !seen.status.refusals.contains(it))
        {
            progress.warn(&refusal.message);
        }
        // Nobody else would see a scheduled run to its end.
        let running = status
            .schedules
            .iter()
            .find(|it| it.running.is_some() && roster.writes(&sync) && status.phase != Phase::Suspended);
        running.into_iter().for_each(|it| progress.say(&format!("{}: {}", it.name, it.describe())));
        let is_over = is_current(&sync, &status) && !awaits_notes(&sync, &status) && running.is_none();
        let was_shown = std::mem::replace(&mut seen.status, status) == seen.status;
        match seen.status.phase {
            // Its set is not served here, so the stages before it may never pass.
            Phase::Applying if is_over && seen.status.member.as_ref().is_some_and(|it| it.rests_at.is_some()) => {
                seen.status.phase = Phase::Waiting;
                return Ok(());
            }
            Phase::Applying if was_shown || declared.status == sync.status => {}
            Phase::Applying => progress.show(&print::tame(seen.status.clone())),
            _ if is_over => return Ok(()),
            _ => {}
        }
    }
    if child.is_none() {
        return Err(Stop::failed(format!("GitSync {name} was deleted")));
    }
    // A child that was removed deletes itself in the end.
    for record in records.all().await?.into_iter().filter(|it| it.sequence > recorded && !output.is_json()) {
        progress.tell(child, &print::tame(record));
    }
    Ok(())
}
