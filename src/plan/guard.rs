//! Puts a plan's deletions before the gate.

use super::deletion::{Deletion, Limit, Means, Stake, objection};
use super::step::Step;
use super::{Facts, Input, Plan};
use crate::api::{Change, ChangeAction};
use crate::model::Key;
use crate::model::directives::deletes_hook;
use std::collections::BTreeSet;

/// What the plan's own steps delete. A dry run may find more.
pub(super) fn planned(input: &Input, facts: &Facts, steps: &[Step]) -> (Vec<Deletion>, Limit) {
    let before = |key: &Key| input.previous.get(key);
    let is_lasting = |key: &Key| !key.is_request() && before(key).is_none_or(|object| object.hook.is_empty());
    let pruned =
        input.dropped().filter(|(key, _)| !facts.keeps(key) && !before(key).is_some_and(|it| it.is_never_pruned()));
    let mut deletions: Vec<_> =
        pruned.map(|(key, entry)| Deletion::new(key, &entry.api_version, Means::Prune)).collect();
    let counted: BTreeSet<_> = deletions.iter().map(|it| it.key.clone()).filter(is_lasting).collect();
    // Without what this commit adds, which is in the inventory from its first write on.
    let is_applied = |(key, entry): &(&Key, &super::Entry)| entry.digest.is_some() && is_lasting(key);
    let total = if counted.is_empty() { 0 } else { input.inventory.iter().filter(is_applied).count() };
    let most = facts.prune_limit.as_ref().and_then(|limit| limit.of(u32::try_from(total).ok()?));

    let hooks = steps.iter().filter(|step| matches!(step, Step::Hooks { .. })).flat_map(Step::writes);
    let spent = hooks.filter(|hook| hook.runs_once() || deletes_hook(&hook.body, "HookSucceeded"));
    deletions.extend(spent.map(|hook| Deletion::of(hook, Means::Hook)));
    (deletions, Limit { most: most.map_or((total / 2).max(5), |most| most as usize), total, counted })
}

impl Plan {
    /// Lists each deletion among the changes, and has the commit wait for a person where one needs that.
    pub fn guard(&mut self, staked: &[(Deletion, Stake)], approved: &BTreeSet<Key>) {
        let mut deleted = Vec::new();
        for (deletion, stake) in staked {
            let is_shown = match deletion.means {
                Means::Replace | Means::ReplaceAtOnce => true,
                Means::Hook => matches!(stake, Stake::Data { .. }),
                Means::Prune | Means::Shrink(_) => false,
            };
            deleted.extend(is_shown.then_some(&deletion.key));
            if let Stake::Data { with, .. } = stake {
                deleted.extend(with);
            }
        }
        let change = |key: &Key| Change { action: ChangeAction::Delete, object: key.to_string(), ..Change::default() };
        self.changes.splice(..0, deleted.into_iter().map(change));
        if let Some(objection) = objection(staked, &self.limit, approved) {
            let first_write =
                self.steps.iter().take_while(|step| matches!(step, Step::Withdraw(_) | Step::Unwind(_))).count();
            self.steps.insert(first_write, Step::Approval(objection));
        }
    }
}
