//! From a commit to its plan. A real run and a preview both come this way, so they decide alike.

use super::neighbours::Neighbours;
use super::survey::survey;
use crate::destination::Destination;
use crate::model::{BuiltRelease, CommitId, Json, Problem, Role};
use crate::plan::{self, BranchOrder, Desired, Facts, Input, Plan};
use crate::source::{Result, Source};
use crate::state::{Head, Inventory, Pins, Rendering, Stance};
use std::collections::BTreeSet;
use std::sync::Arc;

/// Where the queue stands before a commit.
pub struct Ground<'a> {
    pub head: &'a Head,
    pub inventory: &'a Inventory,
    pub previous: &'a Desired,
}

/// What a commit wants, and how it was rendered.
pub struct Wanted {
    pub desired: Desired,
    pub rendering: Rendering,
    /// Without those of skipped objects that the commit changes.
    pub pins: Pins,
    installs: BTreeSet<String>,
    steady: BTreeSet<String>,
}

impl Ground<'_> {
    pub async fn render(&self, destination: &Destination, source: &mut Source, commit: CommitId) -> Result<Wanted> {
        source.stand_at(self.head);
        source.follow_releases(&self.previous.tree.build.releases);
        let (settings, mut pins) = (source.settings_at(commit).await?, self.head.pins.clone());
        let mut desired = desired_with(source, commit, &mut pins).await?;
        if settings.layout != crate::api::Layout::Plain {
            let has_its_turn = match &self.head.open {
                Some(open) => open.stance == Stance::Run,
                None => self.head.applied.is_some() || destination.config.is_new_at(commit),
            };
            let is_steady =
                self.head.rendering.as_ref().is_none_or(|it| settings.changes_since(&it.settings).is_none());
            date_children(&mut desired, commit, has_its_turn && is_steady);
        }
        let (releases, mut installs) =
            (desired.tree.build.releases.clone(), self.installs(destination, &desired).await?);
        let is_steady =
            |(name, built): &(&String, &BuiltRelease)| self.previous.tree.build.releases.get(*name) == Some(built);
        let (steady, changed): (Vec<_>, Vec<_>) = releases.iter().partition(is_steady);
        installs.extend(changed.into_iter().filter(|(_, it)| !it.is_upgrade).map(|(name, _)| name.clone()));
        let steady = steady.into_iter().map(|(name, _)| name.clone()).collect();
        Ok(Wanted { desired, pins, installs, steady, rendering: Rendering { settings, releases } })
    }

    /// Where Git holds what Helm printed, a release is installed if any of its objects was applied from here, or is in the cluster already.
    async fn installs(&self, destination: &Destination, desired: &Desired) -> Result<BTreeSet<String>> {
        let (head, mut installs) = (&self.head, BTreeSet::new());
        for release in desired.printed_releases() {
            let members = desired.members_of(&release);
            let is_install = if head.installing.as_ref().map_or(head.is_first_under_way(), |it| it.contains(&release)) {
                true
            } else if members.iter().any(|it| self.inventory.contains_key(&it.key)) {
                false
            } else {
                !destination.has_any(members.into_iter().cloned().collect()).await?
            };
            installs.extend(is_install.then_some(release));
        }
        Ok(installs)
    }

    /// `adjust` has the last word on the facts. `diffs` is how many changes get one.
    pub async fn plan(
        &self,
        neighbours: &Neighbours<'_>,
        source: &mut Source,
        wanted: &Wanted,
        diffs: usize,
        adjust: impl FnOnce(&mut Facts),
    ) -> Result<(Facts, Plan)> {
        let only = self.head.open.iter().flat_map(|open| open.urgent.clone()).collect();
        let input = Input::new(self.inventory, &self.previous.objects, &wanted.desired, &only, diffs);
        let mut facts = survey(neighbours, &input, self.head).await?;
        (facts.installs, facts.steady) = (wanted.installs.clone(), wanted.steady.clone());
        facts.new_settings = self
            .head
            .applied
            .and(self.head.rendering.as_ref())
            .and_then(|old| wanted.rendering.settings.changes_since(&old.settings));
        let application =
            neighbours.destination.config.spec.parent.as_ref().filter(|it| it.definition.kind() == "Application");
        let is_removed = application.is_some_and(|it| it.removed);
        facts.outlasting = input
            .dropped()
            .map(|(key, _)| key)
            .filter(|key| self.previous.outlasts(key, is_removed))
            .cloned()
            .collect();
        if !facts.never_prunes && facts.moving.is_empty() {
            facts.uninstall_hooks = self.previous.uninstall_hooks(&wanted.desired);
            facts
                .uninstall_hooks
                .retain(|hook| hook.role == Role::Ordinary && !self.previous.outlasts(&hook.key, false));
        }
        let may_be_emptied = application
            .is_none_or(|it| it.removed || *it.definition.at("spec.syncPolicy.automated.allowEmpty") == true);
        if !may_be_emptied && wanted.desired.objects.is_empty() {
            facts.prune_limit = Some(crate::api::Amount::Count(0));
        }
        adjust(&mut facts);
        let mut plan = plan::plan(&input, &facts);
        // A first sync or a jump has no order to keep.
        if plan.problems.is_empty() && !facts.is_written && facts.order.is_empty() && self.head.applied.is_some() {
            plan.problems = reorderings(source, neighbours.commit, &plan, self.previous, &wanted.desired).await?;
        }
        Ok((facts, plan))
    }
}

/// Where the plan of a merge would not keep the order of the branch that it brings in.
pub async fn reorderings(
    source: &mut Source,
    id: CommitId,
    plan: &Plan,
    previous: &Desired,
    wanted: &Desired,
) -> Result<Vec<Problem>> {
    if plan.steps.iter().all(|step| step.runs().is_none()) {
        return Ok(Vec::new());
    }
    let read = source.remote.read(|history| {
        let Some((parent, tip)) = history.commit(id)?.parent.zip(history.resolve(&format!("{id}^2"))) else {
            return Ok(Vec::new());
        };
        let line = history.after(history.merge_base(parent, tip), tip)?.unwrap_or_default();
        line.into_iter().map(|id| history.commit(id)).collect()
    });
    let (branch, mut order) = (read.await?, BranchOrder::default());
    if branch.len() < 2 {
        return Ok(Vec::new());
    }
    if let Some(fork) = branch[0].parent {
        order.add(&source.tree(fork).await?.objects, None);
    }
    for commit in branch {
        order.add(&source.tree(commit.id).await?.objects, (commit.ids.len() == 1).then_some(commit.id));
    }
    Ok(order.problems(plan, &previous.objects, wanted))
}

/// This is no part of a child's digest, and one that exists keeps its own.
fn date_children(desired: &mut Desired, commit: CommitId, are_new: bool) {
    for child in Arc::make_mut(&mut desired.objects).values_mut().filter(|it| it.is_child()) {
        let body = Arc::make_mut(&mut Arc::make_mut(child).body);
        body.set("spec.parent.since", commit.to_string());
        body.set("spec.parent.isNew", are_new);
    }
}

async fn desired_with(source: &mut Source, commit: CommitId, pins: &mut Pins) -> Result<Desired> {
    let tree = source.tree_with(commit, &pins.files).await?;
    pins.end_changed(&tree);
    let mut desired = source.overlay(tree, pins).await?;
    if desired.tree.files.is_empty() && source.folder(commit).await?.is_none() {
        desired.problems.push(source.missing_folder());
    }
    Ok(desired)
}
