//! The plans of the commits that wait, made as the engine makes them. Nothing is written.

use super::check::Checker;
use super::follow::{missing_branch, resolve};
use super::neighbours::Neighbours;
use super::source::Source;
use super::survey::survey;
use super::{Result, Scope, windows};
use crate::api::{self, Change, Fate, Problem, Remembered, Time};
use crate::git::{self, CommitId, Remotes};
use crate::ledger::{Head, Stored};
use crate::object::{Key, Objects};
use crate::ops::Driver;
use crate::plan::{self, Desired, Input, Inventory, Step};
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
        let find = |rev: &str| resolve(history, &refs, rev).ok_or_else(|| refuse(format!("there is no commit {rev}")));
        let tip =
            refs.tip(scope.spec.branch.as_deref()).ok_or_else(|| refuse(missing_branch(scope, &refs).to_string()));
        let goal = rev.or(scope.spec.up_to.as_deref()).map_or(tip, find)?;
        let first = match from.filter(|_| is_first) {
            Some("root") => None,
            Some(from) => Some(find(from)?),
            None => head.open.as_ref().map(|open| open.commit).or((is_first && !head.from_root).then_some(goal)),
        };
        let first = first.filter(|first| history.contains(goal, *first) == Ok(true));
        Ok(match history.after(first.or(head.applied), goal)? {
            Some(rest) => first.into_iter().chain(rest).collect(),
            None if head.applied.is_some_and(|applied| history.contains(applied, goal) == Ok(true)) => Vec::new(),
            None => {
                return Err(refuse(format!("{} does not descend from the applied commit; rebase it", goal.short())));
            }
        })
    });
    let mut line: Vec<CommitId> = line.await?;
    line.extend(head.applied.filter(|_| line.is_empty() && head.settings != Some(scope.settings())));
    let mut rehearsal = Rehearsal::new(scope, remotes, source, stored).await?;

    let mut previews = Vec::new();
    for (i, &commit) in line.iter().enumerate() {
        let is_start = i == 0 && is_first && from != Some("root") && !rehearsal.head.from_root;
        if rehearsal.inventory.is_empty() && i + 1 < line.len() && rehearsal.source.folder(commit).await?.is_none() {
            continue;
        }
        let preview = rehearsal.plan(commit, is_start.then_some(from.is_some())).await?;
        let is_rejected = !preview.problems.is_empty();
        previews.extend((is_rejected || !preview.steps.is_empty()).then_some(preview));
        if is_rejected {
            break;
        }
    }
    Ok(previews)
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
        let previous = match head.applied {
            Some(applied) => source.desired(applied, head.applied_pins()).await?,
            None => Desired::default(),
        };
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
        self.head.pins.end_changed(&*self.source.tree_with(id, &self.head.pins.files.clone()).await?);
        let mut wanted = self.source.desired(id, &self.head.pins).await?;
        if wanted.tree.files.is_empty() && self.source.folder(id).await?.is_none() {
            wanted.problems.push(self.source.missing_folder());
        }
        if start == Some(true) {
            wanted.objects.keys().filter(|key| key.is_request()).for_each(|key| self.finish(key, Fate::Skipped, id));
        }
        let no_limit = BTreeSet::new();
        let input = Input::new(&self.inventory, &self.previous.objects, &wanted, &no_limit, usize::MAX);
        let neighbours = Neighbours { scope: self.scope, remotes: self.remotes, commit: id };
        let mut facts = survey(&neighbours, &input, &self.head).await?;
        facts.remembered.extend(self.finished.clone());
        let mut plan = plan::plan(&input, &facts);
        self.pending.extend(plan.objects().map(|object| (object.key.clone(), object.clone())));
        if plan.problems.is_empty() {
            plan.problems =
                Checker { scope: self.scope, neighbours: &neighbours, facts: &facts, pending: &self.pending }
                    .check(&plan)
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
        requests.iter().for_each(|key| self.finish(key, Fate::Succeeded, id));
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

    fn finish(&mut self, key: &Key, state: Fate, commit: CommitId) {
        let (namespace, name, git_sync) = (key.namespace().into(), key.name().into(), self.scope.name.clone());
        let memo = Remembered {
            namespace,
            name,
            state,
            git_sync,
            commit: commit.to_string(),
            run: String::new(),
            at: Time::now(),
        };
        self.finished.insert(key.clone(), memo);
    }
}
