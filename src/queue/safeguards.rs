//! A workload that moves up does not pass the commit that gave it batches or a backup. Pure.

use super::delta::Later;
use super::fix::{Lift, Situation};
use crate::api::BatchRolloutSpec;
use crate::model::{GROUP, Key, Objects, of_kind};
use crate::plan::{references, rollout_for};
use crate::state::{Content, Pins};

impl Situation<'_> {
    /// `tree` is that of the commit at `index`.
    pub fn with_safeguards(&self, mut lift: Lift, tree: &Objects, queue: &[Later], index: usize) -> Lift {
        let taken = lift.objects.keys().chain(lift.in_files(&queue[index].delta).map(|it| &it.key));
        // A rollout that has broken pods goes on as it began, since a backup of those could keep their fix out.
        let untouched = taken.filter(|key| self.in_checks || !self.keys_at_fault.contains(key));
        let safeguards: Vec<_> = untouched.flat_map(|workload| self.later_safeguards(workload, tree)).collect();
        lift.objects.extend(safeguards.into_iter().map(|key| (key, true)));
        self.without_regress(lift, queue, index)
    }

    /// The workload's BatchRollout and the definitions that it names, where `tree` has others than the open commit.
    fn later_safeguards(&self, workload: &Key, tree: &Objects) -> Vec<Key> {
        let Some((rollout, later)) = rollout_for(tree, workload) else { return Vec::new() };
        let is_news = match rollout_for(self.wanted, workload) {
            // A confirmation moves up by itself.
            Some((own, spec)) => {
                own.key == rollout.key
                    && rollout.flaws.is_empty()
                    && BatchRolloutSpec { confirm_batch_num: spec.confirm_batch_num, ..later } != spec
            }
            None => true,
        };
        if !is_news || self.pins.objects.get(&rollout.key).is_some_and(|pin| pin.until.commit().is_none()) {
            return Vec::new();
        }
        let differs =
            |key: &Key| tree.get(key).is_some_and(|it| self.wanted.get(key).is_none_or(|own| own.digest != it.digest));
        // The open commit's own operations run as it defines them.
        let is_in_use = |key: &Key| self.operations.iter().any(|request| references(request).contains(key));
        let definitions = references(rollout).into_iter().filter(|key| key.is_ours("OpsDefinition"));
        definitions.filter(|key| differs(key) && !is_in_use(key)).chain([rollout.key.clone()]).collect()
    }
}

/// A workload that comes back does not do so without the batches that an earlier fix dropped with it.
pub(super) fn bring_back_batches(pins: &mut Pins, tree: &Objects, lift: &Lift) {
    for (key, rollout) in of_kind(tree, GROUP, "BatchRollout") {
        if references(rollout).iter().any(|workload| lift.objects.get(workload) == Some(&true)) {
            pins.objects.retain(|pinned, pin| pinned != key || pin.content != Content::Absent);
        }
    }
}
