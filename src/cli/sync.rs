//! `sync` and `run`. Both start a worker; `sync` also follows the status, whichever process writes it.

use super::args::{Lease, Output, Source};
use super::daemon::Surroundings;
use super::progress::Progress;
use super::session::Session;
use super::{Exit, Result, Stop, install, intervene, print};
use crate::api::{self, GitSync, GitSyncStatus, Phase, Record, Verb};
use crate::destination::{self, Ambient, Resource};
use crate::ledger::Stored;
use crate::ledger::records::Records;
use crate::model::{Json, to_json};
use crate::reconcile::{self, Serving};
use futures::StreamExt;
use kube::ResourceExt;
use serde_json::json;
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// What a `sync` has seen of its GitSync.
#[derive(Default)]
struct Seen {
    status: GitSyncStatus,
    records: Vec<Record>,
}

pub fn on_signal() -> Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = CancellationToken::new();
    let guard = stop.clone().drop_guard();
    tokio::spawn(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        drop(guard);
    });
    Ok(stop)
}

/// Repeats `attempt` for as long as the API server is away or another writer gets in between.
async fn patiently<T>(
    mut say: impl FnMut(&str),
    attempt: impl AsyncFn() -> destination::Result<T>,
) -> destination::Result<T> {
    let mut backoff = Ambient::system().backoff(5);
    loop {
        match attempt().await {
            Err(error) if error.is_conflict() => {}
            Err(destination::Error::Unavailable(cause)) => say(&format!("{cause}; trying again")),
            result => return result,
        }
        tokio::time::sleep(backoff.pause()).await;
    }
}

/// Installs what is missing, and creates or updates the GitSync so that it fetches at once.
pub async fn declare(
    session: &Session,
    name: Option<&str>,
    source: &Source,
    mut say: impl FnMut(&str),
) -> Result<Option<(GitSync, u64)>> {
    if source.operations().is_some() && !source.is_restore() {
        return Err(Stop(Exit::Usage, "--run-ops and --skip-ops go with --from notes".into()));
    }
    let cluster = &session.cluster;
    let namespace = Resource::NAMESPACE.at("", &session.namespace);
    let place = session.place(name.unwrap_or_default());
    let existing = patiently(&mut say, async || cluster.get(&place).await)
        .await?
        .map(serde_json::from_value::<GitSync>)
        .transpose()?;
    let spec = name.map(|name| session.spec(name, existing.as_ref(), source)).transpose()?;
    patiently(&mut say, async || install::ensure(cluster).await).await?;
    if existing.is_none() && matches!(cluster.get_metadata(&namespace).await, Ok(None)) {
        patiently(&mut say, async || cluster.create_or_adopt(&namespace, &namespace.manifest()).await).await?;
    }
    let Some(spec) = spec else { return Ok(None) };
    let stored =
        patiently(&mut say, async || Stored::read_head(cluster, &session.namespace, &place.name).await).await?;
    let head = stored.head();
    let is_first = head.applied.is_none() && !head.from_root && head.open.as_ref().is_none_or(|open| !open.written);
    let start = source.from.clone().filter(|_| is_first || source.is_restore());
    if start.is_none() && source.from.is_some() {
        say("the first sync has begun, so --from changes nothing");
    }
    // A daemon must not start at the head before it hears where to.
    let request = match start {
        Some(rev) => Some(intervene::request(session, Verb::Start, None, Some(rev), source.operations(), 0).await?),
        None => None,
    };
    let write = async || {
        let mut object = cluster.get(&place).await?.unwrap_or_else(|| place.manifest());
        object.set("spec", to_json(&spec));
        object.put(
            "metadata.annotations",
            api::REFRESH,
            format!("{}-{:04x}", Ambient::system().now().0, Ambient::system().random() >> 48),
        );
        match &request {
            Some(request) => object.put("metadata.annotations", api::START, to_json(request).to_string()),
            None => object["metadata"]
                .get_mut("annotations")
                .and_then(|it| it.as_object_mut())
                .into_iter()
                .for_each(|it| _ = it.remove(api::START)),
        }
        if object.version().is_empty() {
            cluster.create(&place, &object).await
        } else {
            cluster.replace(&place, &object).await
        }
    };
    Ok(Some((serde_json::from_value(patiently(&mut say, write).await?)?, head.sequence)))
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
    let mut worker = None;
    let work = async {
        let declared = declare(session, Some(name), source, |message| progress.say(message)).await?;
        let Some((declared, recorded)) = declared else { return Ok(()) };
        let settings = Surroundings::default().settings(session, Serving::One(name.into()), lease);
        let serving = worker.insert(tokio::spawn(reconcile::serve(session.cluster.clone(), settings, stop.clone())));
        tokio::select! {
            followed = follow(session, &declared, recorded, &mut seen, &mut progress, output) => followed,
            Ok(Err(error)) = serving => Err(error.into()),
        }
    };
    let ended = interrupted.run_until_cancelled(tokio::time::timeout(timeout, work)).await;
    stop.cancel();
    if let Some(worker) = worker.filter(|worker| !worker.is_finished()) {
        drop(worker.await);
    }
    let last_said = progress.last_said();
    drop(progress);
    let unfinished = match ended {
        Some(Ok(result)) => result.map(|()| None)?,
        Some(Err(_)) => Some(format!("timed out after {}", humantime::format_duration(timeout))),
        None => Some("interrupted".into()),
    };
    if output.is_json() {
        print::json(
            &json!({"name": name, "namespace": session.namespace, "status": seen.status, "records": seen.records}),
        )?;
    }
    conclude(name, print::tame(seen.status), unfinished.map(|why| format!("{why}: {last_said}")), output)
}

fn conclude(name: &str, status: GitSyncStatus, unfinished: Option<String>, output: &Output) -> Result<Exit> {
    let exit = match status.phase {
        _ if unfinished.is_some() => Exit::Failed,
        Phase::Synced => Exit::Done,
        Phase::Waiting | Phase::Suspended => Exit::Waiting,
        Phase::Halted | Phase::Applying => Exit::Failed,
    };
    let headline = match &unfinished {
        Some(why) => format!("{name} is not done; the next sync goes on from here. It {why}"),
        None => print::headline(name, &status),
    };
    let say = if exit == Exit::Failed || output.is_json() { print::aside } else { print::line };
    [headline].into_iter().chain(print::standing(&status)).for_each(say);
    Ok(exit)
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
    declared: &GitSync,
    mut recorded: u64,
    seen: &mut Seen,
    progress: &mut Progress,
    output: &Output,
) -> Result<()> {
    let name = declared.name_any();
    let (mut changes, records) =
        (session.follow(&name), Records { cluster: &session.cluster, namespace: &session.namespace, git_sync: &name });
    let start = declared.start_request().map(|(_, request)| request.intervention);
    let (is_restore, began) = start.map(|it| (it.rev.as_deref() == Some("notes"), it.at)).unwrap_or_default();
    while let Some(Some(sync)) = changes.next().await {
        let Some(status) = sync.status.clone() else { continue };
        // Of a restored ledger, only the newest records can be news.
        let range = recorded.max(status.records.saturating_sub(1000)) + 1..=status.records;
        let read = async || records.read(range.clone()).await;
        let is_news = |record: &Record| !is_restore || record.finished_at >= began;
        for record in patiently(|message| progress.say(message), read).await?.into_iter().filter(is_news) {
            if output.is_json() { seen.records.push(record) } else { progress.tell(&print::tame(record)) }
        }
        recorded = recorded.max(status.records);
        let start =
            declared.start_request().and_then(|(id, _)| status.refusals.iter().find(|refusal| refusal.request == id));
        if let Some(refusal) = start {
            return Err(Stop::failed(&refusal.message));
        }
        let is_over = is_current(&sync, &status) && !awaits_notes(&sync, &status);
        let was_shown = std::mem::replace(&mut seen.status, status) == seen.status;
        match seen.status.phase {
            Phase::Applying if was_shown || declared.status == sync.status => {}
            Phase::Applying => progress.show(&print::tame(seen.status.clone())),
            _ if is_over => return Ok(()),
            _ => {}
        }
    }
    Err(Stop::failed(format!("GitSync {name} was deleted")))
}
