//! All that a set decides from, besides its head.

use super::order::{Order, Place};
use crate::api::{Check, MemberHealth, MemberStatus, Phase, Stage, Start, WayOn, batch_title};
use crate::model::{CommitId, Digest};
use crate::state::{Fleet, Wave, batch_ends};
use std::collections::BTreeMap;
use std::sync::Arc;

pub struct Survey {
    pub waves: Vec<WaveRules>,
    /// One that does not exist yet is missing.
    pub members: BTreeMap<String, Arc<Sighting>>,
    /// Empty in a set with no stages.
    pub order: Arc<Order>,
    /// Stands for the specs that the members are to have.
    pub specs: Digest,
}

#[derive(Clone, Default)]
pub struct WaveRules {
    pub stage: String,
    pub batch: u32,
    pub batches: u32,
    pub members: Vec<String>,
    pub soak_seconds: u64,
    pub checks: Vec<Check>,
    pub deadline_seconds: u64,
    /// A person has to let each change go on from it.
    pub is_gated: bool,
}

/// A member, as its status shows it.
#[derive(Clone, Default, PartialEq)]
pub struct Sighting {
    pub status: MemberStatus,
    pub phase: Phase,
    pub message: String,
    pub ways_on: Vec<WayOn>,
    /// Its spec, or what it has applied, is not what the template gives.
    pub is_outdated: bool,
    /// Its status takes its spec into account, and all that was asked of it.
    pub is_observed: bool,
    /// The process that wrote the status is alive.
    pub is_served: bool,
}

impl WaveRules {
    pub fn of(stage: &Stage, members: &[String]) -> Vec<Self> {
        let (strategy, count) = (&stage.operation_strategy, u32::try_from(members.len()).unwrap_or(u32::MAX));
        let ends: Vec<u32> = match stage.max_update.as_ref().and_then(|it| it.of_rounded_down(count)) {
            Some(most @ 1..) => (1..=count.div_ceil(most)).map(|batch| batch.saturating_mul(most).min(count)).collect(),
            _ => batch_ends(strategy, count),
        };
        let (batches, starts) = (ends.len() as u32, [0].into_iter().chain(ends.iter().copied()));
        let wave = |(batch, (start, end)): (u32, (u32, &u32))| {
            let is_gated = batch < batches && (strategy.need_confirm || (strategy.use_beta && batch == 1));
            let pause = if batch < batches && !is_gated { strategy.gray_time_between_batch_seconds } else { 0 };
            Self {
                stage: stage.name.clone(),
                batch,
                batches,
                members: members.get(start as usize..*end as usize).unwrap_or_default().into(),
                soak_seconds: stage.soak_seconds.max(pause),
                checks: stage.checks.clone(),
                deadline_seconds: stage.progress_deadline_seconds.unwrap_or(600),
                is_gated,
            }
        };
        (1..).zip(starts.zip(&ends)).map(wave).filter(|it| !it.members.is_empty()).collect()
    }

    /// The only one of a set with no stages.
    pub fn of_all(members: Vec<String>) -> Self {
        Self { batch: 1, batches: 1, members, ..Self::default() }
    }

    pub fn title(&self) -> String {
        batch_title(&self.stage, self.batch, self.batches)
    }
}

impl Sighting {
    /// What a process that has died last said of it counts for nothing.
    pub fn health(&self) -> MemberHealth {
        if self.is_served { self.status.health } else { MemberHealth::Unknown }
    }

    /// Whether it goes no further by itself.
    pub fn is_stopped(&self) -> bool {
        let is_at_rest = matches!(self.phase, Phase::Halted | Phase::Waiting | Phase::Suspended);
        self.is_served && (is_at_rest || self.status.health == MemberHealth::Unreachable)
    }
}

impl Survey {
    pub fn is_staged(&self) -> bool {
        self.waves.iter().any(|it| !it.stage.is_empty())
    }

    pub fn members_of<'a>(&'a self, rules: &'a WaveRules) -> impl Iterator<Item = (&'a String, &'a Sighting)> {
        static UNMADE: std::sync::LazyLock<Sighting> = std::sync::LazyLock::new(Sighting::default);
        rules.members.iter().map(|name| (name, self.members.get(name).map_or(&*UNMADE, Arc::as_ref)))
    }

    /// Without those that a person has skipped.
    pub(super) fn counted<'a>(
        &'a self,
        rules: &'a WaveRules,
        skipped: &'a BTreeMap<String, CommitId>,
    ) -> impl Iterator<Item = (&'a String, &'a Sighting)> {
        self.members_of(rules).filter(|(name, _)| !skipped.contains_key(*name))
    }

    /// The last commit that the wave at this place may apply.
    pub(super) fn cleared(&self, fleet: &Fleet, place: usize) -> Place {
        let earlier = fleet.waves.iter().take(place).map(|it| self.order.place(it.passed)).min();
        self.order.whole(earlier.unwrap_or(self.order.place(self.order.tip())), &fleet.required_fixes)
    }

    /// A new member has the newest template, so it waits until that is through the waves before its own.
    pub fn may_make(&self, fleet: &Fleet, place: usize) -> bool {
        let is_through = |(rules, wave): (&WaveRules, &Wave)| {
            wave.edited <= wave.passed_edition && !self.counted(rules, &fleet.skipped).any(|(_, it)| it.is_outdated)
        };
        self.waves.iter().zip(&fleet.waves).take(place).all(is_through)
    }

    /// Where a new member of the wave at this place begins. With `None`, it asks about any operations that it finds.
    pub fn start(&self, fleet: &Fleet, place: usize) -> Option<Start> {
        // A new wave has reached nothing, and those before it have.
        let is_under_way = fleet.waves.iter().any(|it| it.reached().is_some());
        let reached = self.order.place(fleet.waves.get(place)?.reached());
        let reached = self.order.whole(reached, &fleet.required_fixes).or(self.cleared(fleet, place));
        match self.order.at(reached).filter(|_| is_under_way) {
            Some(commit) => Some(Start { rev: commit.to_string(), operations: crate::api::OnTheWay::Skip }),
            None => fleet.start.clone(),
        }
    }
}

impl Fleet {
    /// The commits that the order has to reach back to, for these members.
    pub fn landmarks<'a>(&'a self, members: &'a BTreeMap<String, Arc<Sighting>>) -> impl Iterator<Item = CommitId> {
        let of_waves = self.waves.iter().flat_map(|it| [it.passed, it.doubt, it.soaks.first().map(|it| it.commit)]);
        // A new head may not have heard yet from the members that a doubt is to protect.
        let of_members = members.values().flat_map(|it| [it.status.reached.or(it.status.begun), it.status.doubt_base]);
        of_members.chain(of_waves).flatten()
    }

    /// Whether the members of the wave at this place may be given their newest specs.
    pub fn may_edit(&self, place: usize) -> bool {
        self.waves.iter().take(place).all(|it| it.passed_edition == self.edition)
    }
}
