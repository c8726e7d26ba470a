//! The plans of the commits that wait, made as the engine makes them. Nothing is written.

use super::family::Family;
use super::ground::reorderings;
use super::rehearsal::{Preview, Rehearsal};
use super::restored::doubt_restore;
use crate::destination::Destination;
use crate::ledger::Stored;
use crate::model::{CommitId, Problem, text};
use crate::plan;
use crate::queue::{Later, Situation, carried, describe_carried};
use crate::source::git::{self, History, Refs, Remotes};
use crate::source::{Result, Source, find_commit, missing_branch, resolve};
use crate::state::{Inventory, Restored};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

fn refuse(message: String) -> git::Error {
    git::Error::Refused(message)
}

/// The commits of a branch that forked off before `tip`, each with its merge into that.
fn onto(history: &History, tip: CommitId, goal: CommitId) -> git::Result<Vec<(CommitId, CommitId)>> {
    let base = history
        .merge_base(tip, goal)
        .ok_or_else(|| refuse(format!("{} shares no history with the branch", goal.short())))?;
    let mut line = Vec::new();
    for commit in history.after(Some(base), goal)?.unwrap_or_default() {
        match history.merge(tip, commit)? {
            Ok(merged) => line.push((commit, merged)),
            Err(files) if commit == goal => {
                return Err(refuse(format!(
                    "{} conflicts with the branch in {}; rebase it",
                    goal.short(),
                    text::list(files)
                )));
            }
            // A later commit resolves it.
            Err(_) => {}
        }
    }
    Ok(line)
}

/// Plans up to `rev`, or as far as the queue would go, for a GitSync and all below it. `from` is that of a first sync.
pub async fn preview(
    destination: &Destination,
    remotes: &Remotes,
    rev: Option<&str>,
    from: Option<&str>,
) -> Result<Vec<Preview>> {
    let (mut family, source) = (Family::of(destination).await?, Source::new(destination, remotes));
    let (remote, branch) = (source.remote.clone(), destination.config.spec.branch.as_deref());
    let unreadable = |repo: &str, error| refuse(format!("cannot read {}: {error}", git::redact(repo)));
    let mut refs = remote.fetch_once(branch).await.map_err(|it| unreadable(&remote.url, it))?;
    if let Some(branch) = rev.filter(|rev| refs.tip(Some(rev)).is_some()) {
        refs = remote.fetch_once(Some(branch)).await.map_err(|it| unreadable(&remote.url, it))?;
    }
    let (mut previews, order) = preview_one(source, remotes, &refs, rev, from, &mut family).await?;
    while let Some(child) = family.next() {
        let source = Source::new(&destination.with(child)?, remotes);
        let config = source.destination.config.clone();
        let plan = async {
            if Arc::ptr_eq(&source.remote, &remote) && config.spec.branch.as_deref() == branch {
                return preview_one(source, remotes, &refs, rev, None, &mut family).await;
            }
            let refs = source.remote.fetch_once(config.spec.branch.as_deref()).await;
            let refs = refs.map_err(|it| unreadable(&config.spec.repo, it))?;
            preview_one(source, remotes, &refs, None, None, &mut family).await
        };
        // The others' plans are of use without it.
        previews.extend(Box::pin(plan).await.map(|(previews, _)| previews).unwrap_or_else(|error| {
            let problems = vec![Problem { chain: config.chain(), ..Problem::new(error.to_string(), "") }];
            vec![Preview {
                child: Some(config.name.clone()),
                subject: "cannot be planned".into(),
                unknown: true,
                problems,
                ..Preview::default()
            }]
        }));
    }
    previews.sort_by_key(|it| order.iter().position(|commit| commit.to_string() == it.commit));
    Ok(previews)
}

/// Also gives the commits that it has gone through, and adds its children to `family`.
async fn preview_one(
    source: Source,
    remotes: &Remotes,
    refs: &Refs,
    rev: Option<&str>,
    from: Option<&str>,
    family: &mut Family,
) -> Result<(Vec<Preview>, Vec<CommitId>)> {
    let destination = &source.destination.clone();
    let stored = Stored::read(&destination.own, &destination.config.namespace, &destination.config.name).await?;
    let (head, remote) = (stored.head().clone(), source.remote.clone());
    let is_first = head.applied.is_none();
    let line = remote.read(|history| {
        let find = |rev: &str| find_commit(history, refs, rev).map_err(refuse);
        let tip = refs
            .tip(destination.config.spec.branch.as_deref())
            .ok_or_else(|| refuse(missing_branch(&destination.config, refs).to_string()));
        let mut goal = rev.or(destination.config.spec.up_to.as_deref()).map_or(tip.clone(), find)?;
        let (mut side, is_child) = (Vec::new(), destination.config.spec.is_defined_in_git());
        if let Some(tip) = tip.ok().filter(|_| rev.is_some() && (!is_first || is_child))
            && !history.contains(tip, goal)?
            && !history.contains(goal, tip)?
        {
            side = onto(history, tip, std::mem::replace(&mut goal, tip))?;
        }
        let since = destination.config.since().filter(|it| history.contains(goal, *it) == Ok(true));
        let first = match from.filter(|_| is_first) {
            Some("root") => None,
            Some(from) => Some(find(from)?),
            None => head
                .open
                .as_ref()
                .map(|open| open.commit)
                .or(since.filter(|_| is_first))
                .or((is_first && !head.from_root).then_some(goal)),
        };
        let first = first.filter(|first| history.contains(goal, *first) == Ok(true));
        let line: Vec<_> = match history.after(first.or(head.applied), goal)? {
            Some(rest) => first.into_iter().chain(rest).collect(),
            None if head.applied.is_some_and(|applied| history.contains(applied, goal) == Ok(true)) => Vec::new(),
            None => {
                return Err(refuse(format!("{} does not descend from the applied commit; rebase it", goal.short())));
            }
        };
        // A child that the side branch brings has no turn before that.
        let is_new = is_first && is_child && since.is_none() && !side.is_empty();
        Ok((if is_new { Vec::new() } else { line }, side))
    });
    let (mut line, side) = line.await?;
    let known = if destination.config.spec.layout == crate::api::Layout::Plain {
        Default::default()
    } else {
        stored.inventory.clone()
    };
    let mut rehearsal = Rehearsal::new(destination, source, stored).await?;
    rehearsal.pending = std::mem::take(&mut family.pending);
    let merged: Vec<_> = side.iter().map(|(_, merged)| *merged).collect();
    let mut halt = rehearsal.source.misses_folder(&head, &[&line[..], &merged].concat()).await?;
    if halt.is_none() && head.restored == Some(Restored::Unexamined) {
        halt = doubt_restore(destination, &mut rehearsal.source, &line).await?;
    }
    if let Some(problem) = halt {
        return Err(refuse(format!("the queue would halt: {problem}. {}", problem.hint)).into());
    }
    line.extend(
        head.applied.filter(|_| line.is_empty() && head.settings != Some(destination.config.settings().digest())),
    );
    let line: Vec<_> = line.into_iter().map(|commit| (commit, commit)).chain(side).collect();
    let (mut previews, mut passed) = (Vec::new(), Vec::new());
    for (i, &(shown, commit)) in line.iter().enumerate() {
        let is_start = i == 0
            && is_first
            && !destination.config.is_new_at(commit)
            && from != Some("root")
            && !rehearsal.head.from_root;
        if rehearsal.inventory.is_empty() && i + 1 < line.len() && rehearsal.source.folder(commit).await?.is_none() {
            continue;
        }
        // Most commits change nothing of most children.
        let is_idle = match rehearsal
            .head
            .applied
            .filter(|_| destination.config.spec.parent.is_some() && rehearsal.head.pins == Default::default())
        {
            Some(applied) => {
                rehearsal.head.settings == Some(destination.config.settings().digest())
                    && rehearsal.source.folder(applied).await? == rehearsal.source.folder(commit).await?
            }
            None => false,
        };
        if is_idle {
            continue;
        }
        let mut preview = rehearsal.plan(commit, is_start.then_some(from.is_some())).await?;
        if shown != commit {
            (preview.commit, preview.subject) = (shown.to_string(), rehearsal.source.commit(shown).await?.subject);
        }
        let is_rejected = !preview.problems.is_empty();
        previews.extend((is_rejected || !preview.steps.is_empty()).then_some(preview));
        if is_rejected {
            break;
        }
        passed.push(commit);
    }
    family.add_children(&mut rehearsal.source, &passed, &known).await?;
    family.pending = rehearsal.pending;
    if let Some((last, rev)) = previews.last_mut().zip(rev).filter(|_| !is_first) {
        last.warnings.extend(warn_of_merge(destination, remotes, refs, rev).await?);
    }
    Ok((previews, line.into_iter().map(|(shown, _)| shown).collect()))
}

/// A branch is planned commit by commit, and a merge commit would bring it as one.
async fn warn_of_merge(destination: &Destination, remotes: &Remotes, refs: &Refs, rev: &str) -> Result<Vec<String>> {
    let mut source = Source::new(destination, remotes);
    let merged = source.remote.read(|history| {
        let Some((tip, goal)) = refs.tip(destination.config.spec.branch.as_deref()).zip(resolve(history, refs, rev))
        else {
            return Ok(None);
        };
        Ok(if history.contains(tip, goal)? { None } else { history.merge(tip, goal)?.ok().map(|merged| (tip, merged)) })
    });
    let Some((tip, merged)) = merged.await? else { return Ok(Vec::new()) };
    let (before, after) =
        (source.desired(tip, &Default::default()).await?, source.desired(merged, &Default::default()).await?);
    let (mut inventory, all) = (Inventory::new(), BTreeSet::new());
    before.objects.values().for_each(|object| inventory.entry(object.key.clone()).or_default().settle(object));
    let plan = plan::plan(&plan::Input::new(&inventory, &before.objects, &after, &all, 0), &Default::default());
    let problems = reorderings(&mut source, merged, &plan, &before, &after).await?;
    Ok(problems
        .iter()
        .map(|it| format!("a merge commit would be rejected, and a squash would change the order: {it}. {}", it.hint))
        .collect())
}

/// The open commit's plan once `rev` has moved up into it, and what of the commits between comes along.
pub async fn preview_expedite(
    destination: &Destination,
    remotes: &Remotes,
    rev: &str,
) -> Result<(Preview, Option<String>)> {
    let source = Source::new(destination, remotes);
    let refs = source.remote.fetch_once(destination.config.spec.branch.as_deref()).await?;
    let stored = Stored::read(&destination.own, &destination.config.namespace, &destination.config.name).await?;
    let open = stored.head().open.as_ref().map(|open| open.commit).ok_or_else(|| refuse("no commit is open".into()))?;
    let line = source.remote.read(|history| {
        let (goal, mut line) = (find_commit(history, &refs, rev).map_err(refuse)?, Vec::new());
        for id in refs
            .tip(destination.config.spec.branch.as_deref())
            .map(|tip| history.after(Some(open), tip))
            .transpose()?
            .flatten()
            .unwrap_or_default()
        {
            line.push(history.commit(id)?);
            if line.last().is_some_and(|commit| commit.ids.contains(&goal)) {
                return Ok(line);
            }
        }
        Err(refuse(format!("{} is not waiting behind an open commit", goal.short())))
    });
    let (line, mut queue) = (line.await?, Vec::new());
    let mut rehearsal = Rehearsal::new(destination, source, stored).await?;
    for commit in line {
        queue.push(Later { delta: rehearsal.source.delta(&commit).await?.into(), commit });
    }
    let moved = rehearsal.head.folder_move(destination.config.settings().path);
    let (pins, index) = (&mut rehearsal.head.pins, queue.len() - 1);
    let wanted = rehearsal.source.desired(open, pins).await?;
    let situation = Situation {
        applied: &rehearsal.previous.objects,
        wanted: &wanted.objects,
        pins,
        operations: Vec::new(),
        unknown: Vec::new(),
        keys_at_fault: &BTreeSet::new(),
        suspects: &BTreeMap::new(),
        files_at_fault: BTreeSet::new(),
        moved,
        in_checks: false,
    };
    let lift = situation.whole(&queue, index, true);
    let along = carried(&queue, index, &lift, pins);
    let carried = (!along.is_empty()).then(|| describe_carried(&along));
    lift.pin(pins, queue[index].commit.id);
    let mut preview = rehearsal.plan(open, None).await?;
    preview
        .warnings
        .extend(carried.iter().map(|what| format!("this also applies {what}, so `expedite` needs --with-earlier")));
    Ok((preview, carried))
}
