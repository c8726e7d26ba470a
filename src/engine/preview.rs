//! The plans of the commits that wait, made as the engine makes them. Nothing is written.

use super::check::Checker;
use super::follow::{missing_branch, resolve};
use super::neighbours::Neighbours;
use super::source::Source;
use super::survey::survey;
use super::{Result, Scope};
use crate::api::{self, Change, Fate, Problem, Remembered, Time};
use crate::git::{self, CommitId, Remotes};
use crate::ledger::{Head, Stored};
use crate::object::{Key, Objects};
use crate::plan::{self, Desired, Input, Inventory, Step};
use crate::text;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Serialize, Deserialize)]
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
    let mut source = Source::new(scope, remotes);
    let stored = Stored::read(&scope.own, &scope.namespace, &scope.name).await?;
    let (mut head, remote) = (stored.head().clone(), source.remote.clone());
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
    let previous = match head.applied {
        Some(applied) => source.desired(applied, head.applied_pins()).await?,
        None => Desired::default(),
    };
    head.open = None;
    let (inventory, pending, finished) = (stored.inventory, Objects::new(), BTreeMap::new());
    let mut rehearsal = Rehearsal { scope, remotes, source, head, inventory, previous, pending, finished };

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

impl Rehearsal<'_> {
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
        let input = Input {
            inventory: &self.inventory,
            previous: &self.previous.objects,
            wanted: &wanted,
            only: &BTreeSet::new(),
        };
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
        let steps = plan.steps.iter().flat_map(|step| step.told(&self.previous.objects, &wanted.objects)).collect();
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
