//! `verify`: the hash chain in the cluster, held against its copy in the notes and against the branch.

use super::memory::Memory;
use super::notes::{self, Notes, State};
use super::records::{self, Records};
use crate::api::{GitSyncStatus, Outcome, Record, Remembered, Verb};
use crate::destination::Destination;
use crate::model::{CommitId, Json, text};
use crate::source::Result;
use crate::source::git::{self, History, Remote};
use crate::state::{Head, chain};
use serde_json::Value;
use std::collections::HashSet;

pub type Verdict = std::result::Result<Whole, String>;

pub struct Whole {
    pub records: u64,
    /// How many of them the notes bear out.
    pub noted: u64,
}

/// The notes of a GitSync, if the repository has any, and the tip of its branch.
pub async fn read_notes(
    remote: &Remote,
    git_sync: &str,
    branch: Option<&str>,
) -> Result<(Option<Notes>, Option<CommitId>)> {
    let name = notes::reference(git_sync);
    remote.follow(branch);
    let refs = remote.fetch_once(Some(&name)).await?;
    let notes = remote.read(|history| refs.tip(Some(&name)).map(|tip| Notes::read(history, tip)).transpose()).await?;
    Ok((notes, refs.tip(branch)))
}

/// With nothing but the repository.
pub async fn verify_notes(remote: &Remote, notes: &Notes, tip: Option<CommitId>) -> Result<Verdict> {
    let count = notes.state.end.sequence;
    let checked = match notes.check() {
        Ok(()) => remote.read(|history| check_commits(history, tip, &notes.specs)).await?,
        fault => fault,
    };
    Ok(checked.map(|()| Whole { records: count, noted: count }))
}

/// `status` and `head` must have been read in that order, so that a writer at work is not taken for a forger.
pub async fn verify(
    destination: &Destination,
    remote: &Remote,
    status: &GitSyncStatus,
    head: &Head,
) -> Result<Verdict> {
    let (notes, tip) = match destination.config.spec.notes {
        true => read_notes(remote, &destination.config.name, destination.config.spec.branch.as_deref()).await?,
        false => (
            None,
            remote
                .fetch_once(destination.config.spec.branch.as_deref())
                .await?
                .tip(destination.config.spec.branch.as_deref()),
        ),
    };
    let mut specs = match Records::of(destination).verify(head, status.records).await? {
        Ok(specs) => specs,
        Err(fault) => return Ok(Err(fault)),
    };
    let (count, noted) =
        (specs.last().map_or(head.sequence, chain::sequence), notes.as_ref().map_or(0, |it| it.state.end.sequence));
    if let Some(notes) = &notes {
        if let Err(fault) = notes.check().and_then(|()| compare(&specs, head, notes)) {
            return Ok(Err(fault));
        }
        if let Some(fault) = compare_state(destination, head, &notes.state).await? {
            return Ok(Err(format!("in the notes, state.json was replaced: {fault}")));
        }
        specs =
            notes.specs.iter().cloned().chain(specs.into_iter().filter(|spec| chain::sequence(spec) > noted)).collect();
    }
    Ok(match () {
        () if noted > count => Err(format!("record {} was removed from the cluster; the notes have it", count + 1)),
        () if destination.config.spec.notes && noted < status.noted => {
            Err(format!("record {} was removed from the notes", noted + 1))
        }
        // A commit may have come since the fetch.
        () => {
            specs.retain(|spec| chain::sequence(spec) <= head.sequence);
            remote.read(|history| check_commits(history, tip, &specs)).await?.map(|()| Whole { records: count, noted })
        }
    })
}

/// Whoever replaces the state can make its hash anew, so the cluster is its witness too.
async fn compare_state(destination: &Destination, head: &Head, state: &State) -> Result<Option<String>> {
    let memory = Memory::of(destination).run_by(&destination.config.name).await?;
    let is_unknown = |noted: &&Remembered| {
        noted.state.is_finished()
            && !memory
                .iter()
                .any(|it| (&it.namespace, &it.name, it.state) == (&noted.namespace, &noted.name, noted.state))
    };
    let is_current = state.end == head.end() && state.applied == head.applied && head.open.is_none();
    Ok(match state.operations.iter().find(is_unknown).filter(|_| state.end.sequence <= head.sequence) {
        Some(operation) => Some(format!("the cluster does not know {} as finished", operation.name)),
        None => (is_current && state.pins.objects.keys().any(|key| !head.pins.objects.contains_key(key)))
            .then(|| "the cluster has other pins".into()),
    })
}

fn compare(specs: &[Value], head: &Head, notes: &Notes) -> std::result::Result<(), String> {
    let hashes = specs.iter().map(|spec| (chain::sequence(spec), spec.text("hash")));
    let mut hashes = [(head.expired.sequence, &*head.expired.hash)].into_iter().chain(hashes);
    match hashes.find(|(sequence, hash)| notes.hash_of(*sequence).is_some_and(|noted| noted != *hash)) {
        Some((sequence, _)) => Err(format!("record {sequence} was replaced: the cluster and the notes differ")),
        None => Ok(()),
    }
}

/// Each commit is what its record says. One that was applied is on the branch, unless a person has since answered a force-push.
fn check_commits(
    history: &History,
    tip: Option<CommitId>,
    specs: &[Value],
) -> git::Result<std::result::Result<(), String>> {
    let records: Vec<Record> = specs.iter().filter_map(|spec| records::parse(spec).ok()).collect();
    let jumps = |record: &&Record| record.interventions.iter().any(|it| it.action == Verb::Resume && it.rev.is_some());
    let last_jump = records.iter().rfind(jumps).map_or(0, |record| record.sequence);
    let line: HashSet<_> =
        tip.map(|tip| history.after(None, tip)).transpose()?.into_iter().flatten().flatten().collect();
    for record in records.iter().filter(|record| record.outcome.is_of_commit()) {
        let (sequence, short) = (record.sequence, text::short(&record.commit));
        let id = CommitId::try_from(record.commit.clone()).ok().filter(|id| history.has(*id));
        let is_on_branch = |(id, tip)| line.contains(&id) || history.contains(tip, id) == Ok(true);
        if record.outcome == Outcome::Applied && sequence >= last_jump && !id.zip(tip).is_some_and(is_on_branch) {
            return Ok(Err(format!("record {sequence} names {short}, which the branch does not have")));
        }
        if id
            .map(|id| history.commit(id))
            .transpose()?
            .is_some_and(|it| it.author != record.author || it.subject != record.subject)
        {
            return Ok(Err(format!("record {sequence} was altered: {short} has another author or subject")));
        }
    }
    Ok(Ok(()))
}
