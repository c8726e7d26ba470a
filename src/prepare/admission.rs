//! Holds commits against the GitSync's policy.

use super::reading::Reader;
use crate::api::PullRequest;
use crate::model::CommitId;
use crate::queue::Lift;
use crate::queue::policy::{self, Provenance, Vetted};
use crate::source::{Error, Result};

/// Where the open commit comes from, if policy has yet to pass it.
pub async fn vet_open(reader: &mut Reader<'_>) -> Result<Option<Provenance>> {
    let (Reader { destination, source, queue, vetting, .. }, nothing) = (reader, Some(Provenance::default()));
    let (Some(id), spec) = (queue.unvetted(), &destination.config.spec) else { return Ok(None) };
    if !spec.policy.has_rules() && spec.forge.is_none() {
        return Ok(nothing);
    }
    // A commit that brings nothing new has nothing to answer for.
    if let Some(applied) = queue.head().applied
        && source.folder(applied).await? == source.folder(id).await?
    {
        return Ok(nothing);
    }
    let commit = source.commit(id).await?;
    vetting.vet(source, &commit).await.map(Some)
}

/// For a commit that opened before the forge had marked its pull request as merged.
pub async fn late_pull_request(reader: &mut Reader<'_>) -> Option<PullRequest> {
    let open = reader
        .queue
        .open()
        .filter(|open| open.written && open.story.pull_request.is_none() && open.urgent.is_empty())?;
    let is_optional = reader.destination.config.spec.policy.approvals == 0;
    if is_optional { reader.vetting.pull_request(reader.source, open.commit).await.ok()? } else { None }
}

async fn vet_all(reader: &mut Reader<'_>, ids: &[CommitId]) -> Result<Vec<Vetted>> {
    let mut line = Vec::new();
    for later in reader.source.with_deltas(ids).await? {
        let matters =
            !later.delta.files.is_empty() || !later.commit.fixes.is_empty() || !later.commit.reverts.is_empty();
        let provenance =
            if matters { reader.vetting.vet(reader.source, &later.commit).await? } else { Provenance::default() };
        line.push(Vetted { provenance, later });
    }
    Ok(line)
}

/// Why policy keeps this much of a later commit from moving up, or else what it has found out about the open one.
pub async fn allow_move(
    reader: &mut Reader<'_>,
    index: usize,
    lift: &Lift,
) -> Result<std::result::Result<Option<Provenance>, String>> {
    let Some(open) = reader.queue.open().filter(|_| reader.destination.config.spec.policy.has_rules()) else {
        return Ok(Ok(None));
    };
    let vetted = async {
        let found = vet_open(reader).await?;
        let refusal = found.as_ref().map_or(&open.story.refusal, |it| &it.refusal).clone();
        let own = reader
            .source
            .with_deltas(&[open.commit])
            .await?
            .pop()
            .map(|later| Vetted { later, provenance: Provenance { refusal, ..Provenance::default() } });
        let line: Vec<_> = own.into_iter().chain(vet_all(reader, &reader.queue.later_ids()).await?).collect();
        Ok(policy::objection_to_move(&line, index + 1, lift).map_or(Ok(found), Err))
    };
    match vetted.await {
        // What is under way goes on without the forge.
        Err(error @ (Error::ForgeAway(_) | Error::NoForge)) => Ok(Err(error.to_string())),
        answer => answer,
    }
}

/// Why policy keeps the queue from passing these commits, if it does.
pub async fn objection_to_way(reader: &mut Reader<'_>, way: &[CommitId]) -> Result<Option<String>> {
    let (Some(&target), true, head) =
        (way.last(), reader.destination.config.spec.policy.has_rules(), reader.queue.head())
    else {
        return Ok(None);
    };
    let line = reader.source.remote.read(|history| {
        let holds = |commit| history.contains(target, commit) == Ok(true);
        let uncleared =
            head.cleared.iter().filter(|(refused, by)| holds(*refused) && !holds(*by) && !way.contains(refused));
        // Before anything is applied, the way begins at the commit that the first sync began with.
        let first = head.open.as_ref().map(|open| open.commit).filter(|first| head.applied.is_none() && holds(*first));
        let rest = first.map(|first| history.after(Some(first), target)).transpose()?.flatten();
        Ok(uncleared.map(|(refused, _)| *refused).chain(first).chain(rest.unwrap_or(way.into())).collect::<Vec<_>>())
    });
    let line = line.await?;
    Ok(policy::objection_to_jump(&vet_all(reader, &line).await?))
}
