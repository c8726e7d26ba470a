//! Looks among the later commits for one that moves up.

use super::admission::allow_move;
use super::neighbours::Neighbours;
use super::reading::Reader;
use crate::api::MoveCause;
use crate::model::{CommitId, Key, Object, Problem, Rendered, View};
use crate::queue::{Attempt, Correction, Fix, Gate, Later, Lift, NoFix, Promotion, confirmation};
use crate::source::{Result, find_commit};
use crate::state::{Content, Pin, Until};
use std::collections::BTreeMap;
use std::sync::Arc;

async fn declared_fixes(reader: &mut Reader<'_>, open: CommitId) -> Result<Vec<(usize, MoveCause)>> {
    let mut commits = Vec::new();
    for id in reader.queue.later_ids() {
        commits.push(reader.source.commit(id).await?);
    }
    Ok(reader.queue.declared_fixes(reader.source.commit(open).await?, commits))
}

/// Whether a parent or a dependency has had the open commit only together with its revert or its fix.
pub async fn is_fixed_ahead(reader: &mut Reader<'_>) -> Result<bool> {
    let Some(commit) = reader.queue.open_commit() else { return Ok(false) };
    if reader.destination.config.dependencies().is_empty() {
        return Ok(false);
    }
    let later = reader.queue.later_ids();
    let fixes: Vec<_> = declared_fixes(reader, commit).await?.into_iter().map(|(index, _)| later[index]).collect();
    let neighbours = Neighbours { destination: reader.destination, remote: reader.source.remote.clone(), commit };
    Ok(!fixes.is_empty() && neighbours.have_moved_up(&fixes).await?)
}

/// The next fix that an earlier stage needed for the open commit, or its id if it cannot move up here.
pub async fn seek_required_fix(reader: &mut Reader<'_>) -> Result<Option<std::result::Result<Promotion, CommitId>>> {
    let queue = reader.queue;
    for (index, required) in queue.due_fixes() {
        let (Some(situation), Some(attempt)) = (queue.situation(), queue.attempt()) else { break };
        let (later, moved) = (reader.later(index + 1).await?, queue.moved_up());
        let mut own = reader.source.with_deltas(queue.open_commit().as_slice()).await?;
        own.extend(later.iter().filter(|it| moved.contains(&it.commit.id.to_string())).cloned());
        let broken = attempt.planned.desired.problems.iter().filter_map(|it| it.file.clone()).collect();
        return Ok(Some(match situation.lift_for(&required, &own, broken, &later, index) {
            Some(lift) if lift.is_empty() && !later[index].delta.is_unknown => continue,
            Some(lift) => promote(reader, &later, index, lift, required.cause).await?.map_err(|_| required.fix),
            None => Err(required.fix),
        }));
    }
    Ok(None)
}

pub async fn seek_fix(reader: &mut Reader<'_>) -> Result<Fix> {
    let (queue, mut no_fix) = (reader.queue, NoFix::default());
    let (Some(open), Some(situation)) = (queue.open_commit(), queue.situation()) else { return Ok(Fix::None(no_fix)) };
    for (index, cause) in declared_fixes(reader, open).await? {
        let later = reader.later(index + 1).await?;
        match promote(reader, &later, index, situation.whole(&later, index, false), cause).await? {
            Ok(promotion) => return Ok(Fix::Found(promotion)),
            Err(objection) => no_fix.barred = Some(barred(&later[index], &objection)),
        }
    }
    if let Some(gate) = queue.attempt().and_then(Attempt::gate) {
        let Gate::Batch { owner: Some(owner), workload, batch } = gate else { return Ok(Fix::None(no_fix)) };
        let later = reader.later(usize::MAX).await?;
        if let Some(index) = confirmation(&later, &queue.moved_up(), owner, workload, *batch) {
            match allow_move(reader, index, &Lift::default()).await? {
                Ok(_) => return Ok(Fix::Confirms(later[index].commit.id)),
                Err(objection) => no_fix.barred = Some(barred(&later[index], &objection)),
            }
        }
        return Ok(Fix::None(no_fix));
    }
    let (later, mut first) = (reader.later(if queue.is_at_fault() { usize::MAX } else { 0 }).await?, 0);
    loop {
        match situation.correction(&later, first) {
            Some(Correction::Moves(index, lift)) => {
                match promote(reader, &later, index, lift, MoveCause::Correction).await? {
                    Ok(promotion) => return Ok(Fix::Found(promotion)),
                    Err(objection) => (no_fix.barred, first) = (Some(barred(&later[index], &objection)), index + 1),
                }
            }
            Some(Correction::Blocked(index)) => {
                return Ok(Fix::None(NoFix { blocked: Some(later[index].commit.id), ..no_fix }));
            }
            None => return Ok(Fix::None(no_fix)),
        }
    }
}

fn barred(later: &Later, objection: &str) -> Problem {
    Problem::new(format!("{} cannot move up: {objection}", later.commit.id.short()), "")
}

async fn promote(
    reader: &mut Reader<'_>,
    later: &[Later],
    index: usize,
    lift: Lift,
    cause: MoveCause,
) -> Result<std::result::Result<Promotion, String>> {
    if later[index].delta.is_unknown {
        return Ok(Err("it cannot be built just now, or lacks the GitSync's path".into()));
    }
    let tree = reader.source.tree(later[index].commit.id).await?;
    let lift = match reader.queue.situation() {
        Some(situation) => situation.with_safeguards(lift, &tree.objects, later, index),
        None => lift,
    };
    let provenance = match allow_move(reader, index, &lift).await? {
        Ok(provenance) => provenance,
        Err(objection) => return Ok(Err(objection)),
    };
    let not_yet_due =
        if cause == MoveCause::Expedite { Vec::new() } else { not_yet_due(reader, later, index, &lift).await? };
    Ok(Ok(Promotion { later: later.into(), index, lift, cause, not_yet_due, provenance }))
}

/// The open commit must be planned.
pub async fn prepare_expedite(reader: &mut Reader<'_>, rev: &str) -> Result<std::result::Result<Promotion, String>> {
    let commit = match reader.source.remote.read(|history| Ok(find_commit(history, reader.refs, rev))).await? {
        Ok(commit) => commit,
        Err(objection) => return Ok(Err(objection)),
    };
    let mut index = None;
    for (i, id) in reader.queue.later_ids().into_iter().enumerate() {
        index = index.or(reader.source.commit(id).await?.ids.contains(&commit).then_some(i));
    }
    let (queue, short) = (reader.queue, commit.short());
    let Some((index, situation)) = index.filter(|_| !queue.is_blocked()).zip(queue.situation()) else {
        return Ok(Err(format!("{short} is not waiting behind an open commit")));
    };
    let later = reader.later(index + 1).await?;
    if let Some((file, _)) = later[index].delta.files.iter().find(|(_, file)| file.is_broken) {
        return Ok(Err(format!("{file} cannot be read in {short}")));
    }
    match situation.whole(&later, index, true) {
        lift if lift.is_empty() => Ok(Err(format!("{short} changes nothing that has not moved up already"))),
        lift => promote(reader, &later, index, lift, MoveCause::Expedite).await,
    }
}

/// What is skipped stays skipped in the commits between, and in the fix that it came from if it moved up.
pub async fn skipped_until(reader: &mut Reader<'_>) -> Result<BTreeMap<Key, Until>> {
    let (queue, mut all) = (reader.queue, BTreeMap::new());
    let (Some(open), pins) = (queue.open_commit(), &queue.head().pins) else { return Ok(all) };
    let here = reader.source.tree_with(open, &pins.files).await?;
    // A workload that goes back takes its configuration along, or it would only be restarted with the new one.
    let mut keys = queue.at_fault();
    if let Some(Attempt { planned, .. }) = queue.attempt() {
        let followed = |key| crate::plan::followed_before(key, &planned.previous.objects, &planned.desired.objects);
        keys.extend(queue.at_fault().iter().flat_map(followed).map(|it| it.key.clone()));
    }
    for key in keys {
        let digest = |tree: &Rendered| tree.objects.get(&key).map(|object| object.digest);
        let until = match pins.objects.get(&key).map(|pin| pin.until) {
            Some(Until::Reached(fix)) if queue.later_ids().contains(&fix) => {
                Until::ChangedAfter(fix, digest(&*reader.source.tree(fix).await?))
            }
            _ => Until::Changed(digest(&here)),
        };
        all.insert(key, until);
    }
    Ok(all)
}

fn written_name(request: &Object) -> &str {
    Some(request.body.meta().generate_name()).filter(|it| !it.is_empty()).unwrap_or(request.key.name())
}

/// A pinned file may bring requests that only a later commit added to it. Each waits for the first that names it.
async fn not_yet_due(reader: &Reader<'_>, later: &[Later], index: usize, lift: &Lift) -> Result<Vec<(Key, Pin)>> {
    let Reader { source, queue, .. } = reader;
    let (Some(open), Some(attempt)) = (queue.open_commit(), queue.attempt()) else { return Ok(Vec::new()) };
    let is_new =
        |key: &Key| key.is_request() && !attempt.wanted().contains_key(key) && !queue.inventory().contains_key(key);
    let requests: Vec<_> = lift.in_files(&later[index].delta).filter(|it| is_new(&it.key)).cloned().collect();
    let commits: Vec<_> = [open].into_iter().chain(later[..index].iter().map(|it| it.commit.id)).collect();
    let mut pins = Vec::new();
    for request in &requests {
        let (file, name, mut due) = (&request.origin.file, written_name(request), later[index].commit.id);
        // Of several with one generateName, those further down are taken to be newer.
        let is_newer = |it: &&Arc<Object>| {
            it.origin.file == *file && written_name(it) == name && it.origin.line > request.origin.line
        };
        let needed =
            source.mentions(due, file, name).await?.saturating_sub(requests.iter().filter(is_newer).count()).max(1);
        for commit in commits.iter().rev() {
            due = if source.mentions(*commit, file, name).await? >= needed { *commit } else { due };
        }
        if due != open {
            pins.push((request.key.clone(), Pin { content: Content::Absent, until: Until::Reached(due) }));
        }
    }
    Ok(pins)
}
