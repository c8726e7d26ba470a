//! The way of a `sync --from` or a `resume --at`, and the operations on it.

use super::admission::objection_to_way;
use super::reading::Reader;
use crate::api::OnTheWay;
use crate::destination::Destination;
use crate::ledger::{Memory, Stored};
use crate::model::{CommitId, Key, text};
use crate::queue::Jump;
use crate::source::git::{Refs, Remotes};
use crate::source::{Result, Source, ambiguity, resolve};
use std::collections::HashSet;

struct Way {
    target: CommitId,
    commits: Vec<CommitId>,
    /// The unfinished requests on it, each with the last commit that holds it.
    requests: Vec<(Key, CommitId)>,
    /// Whether the branch still has the applied commit.
    is_applied_kept: bool,
}

/// With `whole_way` the operations of the commits that are jumped over count too, not only those of `rev`.
pub async fn prepare_jump(
    reader: &mut Reader<'_>,
    rev: &str,
    choice: Option<OnTheWay>,
    whole_way: bool,
) -> Result<std::result::Result<Jump, String>> {
    let applied = reader.queue.head().applied.filter(|_| whole_way);
    let Way { target, commits, requests, is_applied_kept } =
        match find_way(reader.destination, reader.source, reader.refs, applied, rev, choice).await? {
            Ok(way) => way,
            Err(objection) => return Ok(Err(objection)),
        };
    if let Some(objection) = objection_to_way(reader, &commits).await? {
        return Ok(Err(objection));
    }
    Ok(Ok(Jump {
        target: reader.source.commit(target).await?,
        is_vetted: commits.len() > 1,
        requests,
        choice,
        is_applied_kept,
    }))
}

/// What a writer would say against `resume --at`.
pub async fn objection_to_jump(
    destination: &Destination,
    remotes: &Remotes,
    rev: &str,
    operations: Option<OnTheWay>,
) -> Result<Option<String>> {
    let mut source = Source::new(destination, remotes);
    let refs = source.remote.fetch_once(destination.config.spec.branch.as_deref()).await?;
    let stored = Stored::read_head(&destination.own, &destination.config.namespace, &destination.config.name).await?;
    source.stand_at(stored.head());
    let applied = stored.head().applied;
    Ok(find_way(destination, &mut source, &refs, applied, rev, operations).await?.err())
}

async fn find_way(
    destination: &Destination,
    source: &mut Source,
    refs: &Refs,
    applied: Option<CommitId>,
    rev: &str,
    operations: Option<OnTheWay>,
) -> Result<std::result::Result<Way, String>> {
    let found = source.remote.read(|history| {
        if let Some(problem) = ambiguity(history, refs, rev) {
            return Ok(Some(Err(problem.message)));
        }
        let Some((tip, target)) = refs.tip(destination.config.spec.branch.as_deref()).zip(resolve(history, refs, rev))
        else {
            return Ok(None);
        };
        // A new clone lacks a commit that a force-push removed. With no base, any commit may be on the way.
        let way =
            applied.map(|applied| history.after(history.merge_base(applied, target), target)).transpose()?.flatten();
        let is_applied_kept = applied.map(|applied| history.contains(tip, applied)).transpose()? == Some(true);
        // A commit that a merge brought in has a tree that the branch itself never had.
        let next = history
            .after(Some(target), tip)?
            .map(|rest| rest.first().map(|next| history.commit(*next)).transpose())
            .transpose()?;
        Ok(next
            .is_some_and(|next| next.is_none_or(|next| next.parent == Some(target)))
            .then(|| Ok((target, way.filter(|way| !way.is_empty()).unwrap_or(vec![target]), is_applied_kept))))
    });
    let (target, way, is_applied_kept) = match found.await? {
        Some(Ok(found)) => found,
        Some(Err(objection)) => return Ok(Err(objection)),
        None => return Ok(Err(format!("the branch's first-parent history has no commit {rev}"))),
    };
    let requests = requests_on(destination, source, &way).await?;
    if operations.is_none() && !requests.is_empty() {
        let names = text::list(requests.iter().map(|(key, _)| key.name()));
        return Ok(Err(format!("operations lie on the way ({names}); add --run-ops or --skip-ops")));
    }
    Ok(Ok(Way { target, commits: way, requests, is_applied_kept }))
}

/// The unfinished requests of these commits, in the order that they would run.
pub async fn requests_on(
    destination: &Destination,
    source: &mut Source,
    way: &[CommitId],
) -> Result<Vec<(Key, CommitId)>> {
    let (mut requests, mut seen) = (Vec::<(Key, CommitId)>::new(), HashSet::new());
    for &commit in way {
        let tree = source.tree(commit).await?;
        requests.iter_mut().filter(|(key, _)| tree.objects.contains_key(key)).for_each(|(_, last)| *last = commit);
        let mut new: Vec<_> =
            tree.objects.values().filter(|it| it.key.is_request() && seen.insert(it.key.clone())).collect();
        new.sort_by_key(|request| (request.wave(), request.origin.file.clone(), request.origin.line));
        requests.extend(new.into_iter().map(|request| (request.key.clone(), commit)));
    }
    let remembered = Memory::of(destination).recall_all(requests.iter().map(|(key, _)| key.clone()).collect()).await?;
    requests.retain(|(key, _)| !remembered.get(key).is_some_and(|it| it.state.is_finished()));
    Ok(requests)
}
