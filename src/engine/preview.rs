//! The plans of the commits that wait, made as the engine makes them. Nothing is written.

use super::check::Checker;
use super::fix::{self, Later, Situation};
use super::follow::{ambiguity, missing_branch, resolve};
use super::neighbours::Neighbours;
use super::prepare::{Ground, reorderings};
use super::source::Source;
use super::{Result, Scope, windows};
use crate::api::{self, Change, Fate, Problem, Remembered, Time};
use crate::git::{self, CommitId, History, Refs, Remotes};
use crate::ledger::{Head, Restored, Stored};
use crate::object::{Key, Objects};
use crate::ops::Driver;
use crate::plan::{self, Desired, Inventory, Step};
use crate::text;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default, Serialize, Deserialize)]
pub struct Preview {
    pub commit: String,
    pub subject: String,
    pub steps: Vec<api::Step>,
    pub changes: Vec<Change>,
    pub warnings: Vec<String>,
    /// With any, the commit would be rejected, and it is the last that is planned.
    pub problems: Vec<Problem>,
}

/// The ledger as it would stand.
struct Rehearsal<'a> {
    scope: &'a Scope,
    remotes: &'a Remotes,
    source: Source,
    head: Head,
    inventory: Inventory,
    previous: Desired,
    pending: Objects,
    finished: BTreeMap<Key, Remembered>,
}

fn refuse(message: String) -> git::Error {
    git::Error::Refused(message)
}

fn find(history: &History, refs: &Refs, rev: &str) -> git::Result<CommitId> {
    match ambiguity(history, refs, rev) {
        Some(problem) => Err(refuse(format!("{}. {}", problem.message, problem.hint))),
        None => resolve(history, refs, rev).ok_or_else(|| refuse(format!("there is no commit {rev}"))),
    }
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

/// Plans up to `rev`, or as far as the queue would go. `from` is that of a first sync.
pub async fn preview(scope: &Scope, remotes: &Remotes, rev: Option<&str>, from: Option<&str>) -> Result<Vec<Preview>> {
    let source = Source::new(scope, remotes);
    let stored = Stored::read(&scope.own, &scope.namespace, &scope.name).await?;
    let (head, remote) = (stored.head().clone(), source.remote.clone());
    let unreadable = |error| refuse(format!("cannot read {}: {error}", git::redact(&scope.spec.repo)));
    let mut refs = remote.fetch_once(scope.spec.branch.as_deref()).await.map_err(unreadable)?;
    if let Some(branch) = rev.filter(|rev| refs.tip(Some(rev)).is_some()) {
        refs = remote.fetch_once(Some(branch)).await.map_err(unreadable)?;
    }
    let is_first = head.applied.is_none();
    let line = remote.read(|history| {
        let find = |rev: &str| find(history, &refs, rev);
        let tip =
            refs.tip(scope.spec.branch.as_deref()).ok_or_else(|| refuse(missing_branch(scope, &refs).to_string()));
        let mut goal = rev.or(scope.spec.up_to.as_deref()).map_or(tip.clone(), find)?;
        let mut side = Vec::new();
        if let Some(tip) = tip.ok().filter(|_| rev.is_some() && !is_first)
            && !history.contains(tip, goal)?
            && !history.contains(goal, tip)?
        {
            side = onto(history, tip, std::mem::replace(&mut goal, tip))?;
        }
        let first = match from.filter(|_| is_first) {
            Some("root") => None,
            Some(from) => Some(find(from)?),
            None => head.open.as_ref().map(|open| open.commit).or((is_first && !head.from_root).then_some(goal)),
        };
        let first = first.filter(|first| history.contains(goal, *first) == Ok(true));
        let line: Vec<_> = match history.after(first.or(head.applied), goal)? {
            Some(rest) => first.into_iter().chain(rest).collect(),
            None if head.applied.is_some_and(|applied| history.contains(applied, goal) == Ok(true)) => Vec::new(),
            None => {
                return Err(refuse(format!("{} does not descend from the applied commit; rebase it", goal.short())));
            }
        };
        Ok((line, side))
    });
    let (mut line, side) = line.await?;
    let mut rehearsal = Rehearsal::new(scope, remotes, source, stored).await?;
    let merged: Vec<_> = side.iter().map(|(_, merged)| *merged).collect();
    let mut halt = rehearsal.source.misses_folder(&head, &[&line[..], &merged].concat()).await?;
    if halt.is_none() && head.restored == Some(Restored::Unexamined) {
        halt = super::restored::doubt(scope, &mut rehearsal.source, &line).await?;
    }
    if let Some(problem) = halt {
        return Err(refuse(format!("the queue would halt: {problem}. {}", problem.hint)).into());
    }
    line.extend(head.applied.filter(|_| line.is_empty() && head.settings != Some(scope.settings().digest())));
    let line: Vec<_> = line.into_iter().map(|commit| (commit, commit)).chain(side).collect();
    let mut previews = Vec::new();
    for (i, &(shown, commit)) in line.iter().enumerate() {
        let is_start = i == 0 && is_first && from != Some("root") && !rehearsal.head.from_root;
        if rehearsal.inventory.is_empty() && i + 1 < line.len() && rehearsal.source.folder(commit).await?.is_none() {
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
    }
    if let Some((last, rev)) = previews.last_mut().zip(rev).filter(|_| !is_first) {
        last.warnings.extend(warn_of_merge(scope, remotes, &refs, rev).await?);
    }
    Ok(previews)
}

/// A branch is planned commit by commit, and a merge commit would bring it as one.
async fn warn_of_merge(scope: &Scope, remotes: &Remotes, refs: &Refs, rev: &str) -> Result<Vec<String>> {
    let mut source = Source::new(scope, remotes);
    let merged = source.remote.read(|history| {
        let Some((tip, goal)) = refs.tip(scope.spec.branch.as_deref()).zip(resolve(history, refs, rev)) else {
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
pub async fn preview_expedite(scope: &Scope, remotes: &Remotes, rev: &str) -> Result<(Preview, Option<String>)> {
    let source = Source::new(scope, remotes);
    let refs = source.remote.fetch_once(scope.spec.branch.as_deref()).await?;
    let stored = Stored::read(&scope.own, &scope.namespace, &scope.name).await?;
    let open = stored.head().open.as_ref().map(|open| open.commit).ok_or_else(|| refuse("no commit is open".into()))?;
    let line = source.remote.read(|history| {
        let (goal, mut line) = (find(history, &refs, rev)?, Vec::new());
        for id in refs
            .tip(scope.spec.branch.as_deref())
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
    let mut rehearsal = Rehearsal::new(scope, remotes, source, stored).await?;
    for commit in line {
        queue.push(Later { delta: rehearsal.source.delta(&commit).await?.into(), commit });
    }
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
        files_at_fault: &BTreeSet::new(),
        in_checks: false,
    };
    let lift = situation.whole(&queue, index, true);
    let carried = fix::carried(&queue, index, &lift, pins);
    let carried = (!carried.is_empty()).then(|| fix::describe_carried(&carried));
    lift.pin(pins, queue[index].commit.id);
    let mut preview = rehearsal.plan(open, None).await?;
    preview
        .warnings
        .extend(carried.iter().map(|what| format!("this also applies {what}, so `expedite` needs --with-earlier")));
    Ok((preview, carried))
}

/// What merging a pull request would do.
pub enum Proposal {
    Unaffected,
    Conflicts(Vec<String>),
    /// As one commit, once those that are ahead of it in the queue have been applied.
    Planned {
        plan: Preview,
        closed: Option<String>,
    },
}

/// `head` must be in the clone.
pub async fn propose(scope: &Scope, remotes: &Remotes, tip: CommitId, head: CommitId) -> Result<Proposal> {
    let source = Source::new(scope, remotes);
    let (merged, base) =
        source.remote.read(|history| Ok((history.merge(tip, head)?, history.merge_base(tip, head)))).await?;
    let (before, after) = merged.as_ref().map_or((base.unwrap_or(tip), head), |merged| (tip, *merged));
    if source.folder(before).await? == source.folder(after).await? {
        return Ok(Proposal::Unaffected);
    }
    let merged = match merged {
        Ok(merged) => merged,
        Err(files) => return Ok(Proposal::Conflicts(files)),
    };
    let stored = Stored::read(&scope.own, &scope.namespace, &scope.name).await?;
    let mut rehearsal = Rehearsal::new(scope, remotes, source, stored).await?;
    // A tip that does not render has no state to build on, and this may be its fix.
    if rehearsal.head.applied != Some(tip)
        && rehearsal.source.tree(tip).await?.problems.is_empty()
        && rehearsal.source.folder(tip).await?.is_some()
    {
        rehearsal.reach_all();
        rehearsal.plan(tip, None).await?;
    }
    rehearsal.reach_all();
    let closed = windows::closed(&scope.spec.policy, jiff::Timestamp::now()).ok().flatten().map(|closed| closed.why);
    Ok(Proposal::Planned { plan: rehearsal.plan(merged, None).await?, closed })
}

impl<'a> Rehearsal<'a> {
    async fn new(scope: &'a Scope, remotes: &'a Remotes, mut source: Source, stored: Stored) -> Result<Self> {
        let mut head = stored.head().clone();
        let previous = source.applied(&head).await?.unwrap_or_default();
        head.open = None;
        Ok(Self {
            scope,
            remotes,
            source,
            head,
            inventory: stored.inventory,
            previous,
            pending: Objects::new(),
            finished: BTreeMap::new(),
        })
    }

    /// Ends the pins that the queue will have reached at the tip.
    fn reach_all(&mut self) {
        self.head.pins.commits().collect::<Vec<_>>().into_iter().for_each(|commit| self.head.pins.reach(commit));
    }

    /// Whether a request's preconditions hold at this moment, for each of its components.
    async fn preconditions(&self, step: &Step) -> Result<Vec<String>> {
        let Step::Operation { request, definition: Some(definition), finished: None } = step else {
            return Ok(Vec::new());
        };
        let Some(spec) = plan::native_request(request).filter(|it| !it.force && !definition.pre_conditions.is_empty())
        else {
            return Ok(Vec::new());
        };
        let driver = Driver {
            cluster: &self.scope.cluster,
            key: &request.key,
            request: &spec,
            definition: Some(definition),
            workload: None,
        };
        let mut lines = Vec::new();
        for (index, name) in spec.component_names().into_iter().enumerate() {
            lines.push(match driver.admit(index, name, false).await {
                Ok(()) => format!("{name}: its preconditions hold now"),
                Err(error) if error.code().is_some() => format!("{name}: as things are now, {error}"),
                Err(error) => return Err(error.into()),
            });
        }
        Ok(lines)
    }

    /// `start` is set for the commit that a first sync starts at, and says whether its operations are skipped.
    async fn plan(&mut self, id: CommitId, start: Option<bool>) -> Result<Preview> {
        let commit = self.source.commit(id).await?;
        self.head.pins.reach(id);
        let mut ground = Ground { head: &mut self.head, inventory: &self.inventory, previous: &self.previous };
        let wanted = ground.render(self.scope, &mut self.source, id).await?;
        if wanted.desired.is_outage {
            return Err(git::Error::Away(text::list(&wanted.desired.problems)).into());
        }
        for key in wanted.desired.objects.keys().filter(|key| key.is_request() && start == Some(true)) {
            self.finished.insert(key.clone(), finished(self.scope, key, Fate::Skipped, id));
        }
        let neighbours = Neighbours { scope: self.scope, remotes: self.remotes, commit: id };
        let remember = |facts: &mut plan::Facts| facts.remembered.extend(self.finished.clone());
        let (facts, mut plan) = ground.plan(&neighbours, &mut self.source, &wanted, usize::MAX, remember).await?;
        self.head.note_applied(id, wanted.rendering);
        let wanted = wanted.desired;
        plan.warnings.extend(self.moved_away(&plan, id).await?);
        self.pending.extend(plan.objects().map(|object| (object.key.clone(), object.clone())));
        if plan.problems.is_empty() {
            plan.problems =
                Checker { scope: self.scope, neighbours: &neighbours, facts: &facts, pending: &self.pending }
                    .check(&mut plan)
                    .await?
                    .problems;
        }
        self.source.locate(&mut plan.problems).await?;
        // What is wrong with it may be a secret in the wrong place.
        plan.changes.retain(|_| plan.problems.is_empty());

        let requests: Vec<_> = plan.steps.iter().filter_map(Step::runs).map(|request| request.key.clone()).collect();
        if start == Some(false) && !requests.is_empty() {
            let names = text::list(requests.iter().map(Key::name));
            plan.warnings.push(format!(
                "a first sync halts on operations ({names}) until it is given --from root or --from REV"
            ));
        }
        self.finished.extend(requests.iter().map(|key| (key.clone(), finished(self.scope, key, Fate::Succeeded, id))));
        plan.objects()
            .chain(wanted.objects.values().filter(|it| !it.hook.is_empty()))
            .for_each(|object| self.inventory.entry(object.key.clone()).or_default().settle(object));
        for step in &plan.steps {
            if let Step::Lifecycle { component, event, members, .. } = step {
                self.inventory.entry(component.key().clone()).or_default().note_firing(event, *members);
            }
        }
        let mut steps = Vec::new();
        for step in &plan.steps {
            let (mut told, log) = (step.told(&self.previous.objects, &wanted.objects), self.preconditions(step).await?);
            told.iter_mut().take(1).for_each(|first| first.log.clone_from(&log));
            steps.extend(told);
        }
        self.inventory.retain(|key, _| wanted.objects.contains_key(key) || wanted.untouched.contains(key));
        (self.previous, self.head.holds, self.head.operations) = (wanted, BTreeMap::new(), BTreeMap::new());
        let plan::Plan { changes, warnings, problems, .. } = plan;
        Ok(Preview { commit: id.to_string(), subject: commit.subject, steps, changes, warnings, problems })
    }

    /// A file that only moves out of the path may be meant for a GitSync that is not there yet.
    async fn moved_away(&self, plan: &plan::Plan, id: CommitId) -> Result<Vec<String>> {
        let pruned = plan
            .deletions
            .iter()
            .filter(|it| it.means == plan::Means::Prune)
            .filter_map(|it| self.previous.objects.get(&it.key));
        let files: BTreeMap<_, _> =
            pruned.filter_map(|object| Some((object.origin.blob?, object.origin.file.clone()))).collect();
        if files.is_empty() {
            return Ok(Vec::new());
        }
        let all = self.source.remote.read(|history| history.list(id, "")).await?.files;
        let moves =
            all.iter().filter_map(|(path, blob)| Some((files.get(blob).filter(|old| !all.contains_key(*old))?, path)));
        let warn = |(old, new)| {
            format!(
                "{old} moves to {new}, which no GitSync applies. If one does by this commit's turn, its objects are handed over instead of deleted"
            )
        };
        Ok(moves.take(5).map(warn).collect())
    }
}

fn finished(scope: &Scope, key: &Key, state: Fate, commit: CommitId) -> Remembered {
    let (namespace, name, git_sync) = (key.namespace().into(), key.name().into(), scope.name.clone());
    Remembered { namespace, name, state, git_sync, commit: commit.to_string(), run: String::new(), at: Time::now() }
}
