//! What keeps a commit that a wave has had from going on.

use super::survey::{Sighting, Survey, WaveRules};
use crate::api::MemberHealth;
use crate::model::Time;
use crate::state::{Fault, Fleet, Judgement, Soak};
use std::time::Duration;

pub enum Obstacle<'a> {
    Fault(&'a Fault),
    /// This member is not known to be healthy.
    Health(&'a String, &'a Sighting),
    Time(Duration),
    Check(String),
    Gate,
}

/// What is the same for all soaks of one wave.
pub struct Conditions<'a> {
    rules: &'a WaveRules,
    fault: Option<&'a Fault>,
    unhealthy: Option<(&'a String, &'a Sighting)>,
    healthy_since: Option<Time>,
}

impl<'a> Conditions<'a> {
    pub fn of(fleet: &'a Fleet, survey: &'a Survey, place: usize) -> Option<Self> {
        let (rules, wave) = survey.waves.get(place).zip(fleet.waves.get(place))?;
        let members = || survey.counted(rules, &fleet.skipped);
        let unhealthy = members().filter(|(_, it)| it.health() != MemberHealth::Healthy);
        Some(Self {
            rules,
            fault: wave.fault.as_ref(),
            unhealthy: unhealthy.min_by_key(|(_, it)| it.health() == MemberHealth::Unknown),
            healthy_since: members().filter_map(|(_, it)| it.status.healthy_since).max(),
        })
    }

    pub fn obstacle(&self, soak: &Soak, now: Time) -> Option<Obstacle<'a>> {
        if soak.is_approved {
            return None;
        }
        if let Some(fault) = self.fault {
            return Some(Obstacle::Fault(fault));
        }
        if !soak.changes {
            return None;
        }
        if let Some((name, member)) = self.unhealthy {
            return Some(Obstacle::Health(name, member));
        }
        let WaveRules { soak_seconds, checks, deadline_seconds, is_gated, .. } = self.rules;
        let left = soak.since.max(self.healthy_since.unwrap_or_default()).left_of(*soak_seconds, now);
        match (left, soak.tallies.judge(checks, *deadline_seconds, now)) {
            (Some(left), _) => Some(Obstacle::Time(left)),
            (_, Judgement::Open(what) | Judgement::Failed(what) | Judgement::Blind(what)) => {
                Some(Obstacle::Check(what))
            }
            (_, Judgement::Passed) => is_gated.then_some(Obstacle::Gate),
        }
    }
}
