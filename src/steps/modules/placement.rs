//! Which base pods get a module, and which lose one. Pure.

use crate::api::{ModuleDeploymentSpec, SchedulingPolicy, UpgradePolicy};

/// How a module's version stands to the rollout.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Age {
    Latest,
    /// The version that was last completed.
    Stable,
    /// One that was never completed.
    Superseded,
}

#[derive(Clone, Debug)]
pub struct Slot {
    /// An index into the pods.
    pub pod: usize,
    pub age: Age,
    pub is_active: bool,
    /// Active for long enough, and done replacing what its pod had.
    pub is_ready: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Host {
    /// Whether its arklet answers, and no other ModuleDeployment has a module of this name in it.
    pub is_usable: bool,
    /// The modules of other ModuleDeployments.
    pub others: usize,
    pub capacity: Option<usize>,
    /// It runs a version of the module already, though no Module says so.
    pub has_it: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Placement {
    /// Pods that get the latest version, or the stable one.
    pub add: Vec<(usize, Age)>,
    /// Indices into the slots.
    pub remove: Vec<usize>,
    /// How many modules are due and have no pod to go to.
    pub homeless: usize,
}

pub struct Floor<'a> {
    pub spec: &'a ModuleDeploymentSpec,
    pub replicas: usize,
    pub hosts: &'a [Host],
    pub slots: &'a [Slot],
    /// Whether an earlier version was completed, and can fill what the latest is not due to.
    pub has_stable: bool,
    /// Whether the base is about to have more pods.
    pub expects_pods: bool,
    /// Whether a latest module has failed to start.
    pub is_troubled: bool,
}

impl Floor<'_> {
    fn indices(&self, pick: impl Fn(&Slot) -> bool) -> Vec<usize> {
        (0..self.slots.len()).filter(|i| pick(&self.slots[*i])).collect()
    }

    /// Lower is better for a new module.
    fn rank(&self, pod: usize) -> i64 {
        let others = self.hosts[pod].others as i64;
        if self.spec.scheduling_strategy.scheduling_policy == SchedulingPolicy::Stacking { -others } else { others }
    }

    fn is_replaced(&self, slot: &Slot) -> bool {
        slot.age != Age::Latest && self.slots.iter().any(|other| other.pod == slot.pod && other.age == Age::Latest)
    }

    fn free_pods(&self) -> Vec<usize> {
        let has_room = |host: &Host| host.is_usable && host.capacity.is_none_or(|capacity| host.others < capacity);
        let is_free = |pod: &usize| has_room(&self.hosts[*pod]) && self.slots.iter().all(|slot| slot.pod != *pod);
        let mut pods: Vec<_> = (0..self.hosts.len()).filter(is_free).collect();
        pods.sort_by_key(|pod| (!self.hosts[*pod].has_it, self.rank(*pod)));
        pods
    }

    /// The next additions and removals on the way to `target` modules of the latest version.
    pub fn place(&self, target: usize) -> Placement {
        let mut latest = self.indices(|slot| slot.age == Age::Latest);
        let mut old = self.indices(|slot| slot.age != Age::Latest && !self.is_replaced(slot));
        // The first to go are those that do not work, then those of a version that was never completed.
        let worth = |i: &usize| {
            (self.slots[*i].is_active, self.slots[*i].age != Age::Superseded, -self.rank(self.slots[*i].pod))
        };
        latest.sort_by_key(worth);
        old.sort_by_key(worth);

        let mut remove: Vec<_> = latest.drain(..latest.len().saturating_sub(self.replicas)).collect();
        remove.extend(old.extract_if(.., |i| self.slots[*i].age == Age::Superseded && !self.slots[*i].is_active));
        let ready = latest.iter().filter(|i| self.slots[**i].is_ready).count();
        let replacing = latest.iter().filter(|i| !self.slots[**i].is_ready);
        let in_place =
            replacing.filter(|i| self.slots.iter().any(|it| it.pod == self.slots[**i].pod && it.age != Age::Latest));
        remove.extend(old.drain(..(ready + in_place.count() + old.len()).saturating_sub(self.replicas).min(old.len())));
        if !remove.is_empty() {
            return Placement { remove, ..Placement::default() };
        }

        let strategy = &self.spec.operation_strategy;
        let at_once =
            strategy.max_unavailable.as_ref().and_then(|amount| amount.of(self.replicas as u32)).filter(|it| *it > 0);
        let room = at_once
            .filter(|_| !old.is_empty())
            .map_or(usize::MAX, |it| (it as usize).saturating_sub(latest.len() - ready));
        let due = if self.is_troubled { 0 } else { target.saturating_sub(latest.len()).min(room) };
        let (mut free, mut placement) = (self.free_pods().into_iter(), Placement::default());
        let mut missing = self.replicas.saturating_sub(latest.len() + old.len());
        let mut replaceable = old.iter().map(|i| self.slots[*i].pod).filter(|pod| self.hosts[*pod].is_usable);
        let scales_up = strategy.upgrade_policy == UpgradePolicy::ScaleupThenScaledown;
        for _ in 0..due {
            let spare = if missing > 0 || scales_up { free.next() } else { None };
            // Scaling down frees a pod, so that policy goes in place only where there is none to wait for.
            let awaits_spare = scales_up
                && (self.expects_pods
                    || latest.len() > ready
                    || !placement.add.is_empty() && !self.free_pods().is_empty());
            match spare.or_else(|| if awaits_spare { None } else { replaceable.next() }) {
                Some(pod) => placement.add.push((pod, Age::Latest)),
                None => placement.homeless += usize::from(!awaits_spare),
            }
            missing = missing.saturating_sub(usize::from(spare.is_some()));
        }
        // A pod that is lost in mid-rollout does not let the latest version past its batch.
        let owed = self.replicas.saturating_sub(target.max(latest.len()) + old.len()).min(missing);
        placement.add.extend(free.take(if self.has_stable { owed } else { 0 }).map(|pod| (pod, Age::Stable)));
        placement
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    const POLICIES: &[&str] = &["install_then_uninstall", "uninstall_then_install", "scaleup_then_scaledown"];

    proptest::proptest! {
        #![proptest_config(crate::model::seeded(500))]

        #[test]
        fn each_policy_stops_at_each_target(
            policy in proptest::sample::select(POLICIES),
            (unavailable, count, replicas, spare) in (0..3, 1..5, 1..9usize, 0..3usize),
        ) {
            roll(json!({"upgradePolicy": policy, "maxUnavailable": unavailable, "batchCount": count}), replicas, spare);
        }
    }

    /// Where modules come up at once, any rollout stops at each target, and never has fewer than it began with.
    fn roll(strategy: serde_json::Value, replicas: usize, spare_pods: usize) {
        let template = json!({"spec": {"module": {"name": "m", "version": "2", "url": ""}}});
        let spec = json!({"baseDeploymentName": "", "template": template, "operationStrategy": strategy});
        let spec: ModuleDeploymentSpec = serde_json::from_value(spec).unwrap();
        let hosts = vec![Host { is_usable: true, ..Host::default() }; replicas + spare_pods];
        let slot = |pod, age| Slot { pod, age, is_active: true, is_ready: true };
        let mut slots: Vec<_> = (0..replicas).map(|pod| slot(pod, Age::Stable)).collect();
        for target in crate::state::batch_ends(&spec.batches().operation_strategy, replicas as u32) {
            for round in 0.. {
                let floor = Floor {
                    spec: &spec,
                    replicas,
                    hosts: &hosts,
                    slots: &slots,
                    has_stable: true,
                    expects_pods: false,
                    is_troubled: false,
                };
                let Placement { add, remove, homeless } = floor.place(target as usize);
                assert!(homeless == 0 && round < 50);
                if add.is_empty() && remove.is_empty() {
                    break;
                }
                let is_kept =
                    |(i, slot): &(usize, Slot)| !remove.contains(i) && add.iter().all(|(pod, _)| *pod != slot.pod);
                slots = slots.into_iter().enumerate().filter(is_kept).map(|(_, slot)| slot).collect();
                slots.extend(add.iter().map(|(pod, age)| slot(*pod, *age)));
                assert!(slots.len() >= replicas);
            }
            let latest = slots.iter().filter(|slot| slot.age == Age::Latest).count();
            assert_eq!((latest, slots.len()), (target as usize, replicas));
        }
    }
}
