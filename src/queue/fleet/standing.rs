//! What a set's status says: where each wave is, what it waits for, and the commands that go on.

use super::asked::Offers;
use super::obstacle::{Conditions, Obstacle};
use super::survey::{Sighting, Survey, WaveRules};
use crate::api::{BatchStatus, FleetStatus, MemberHealth, Phase, Verb, WayOn};
use crate::model::{CommitId, Time, text};
use crate::queue::machine::Queue;
use crate::queue::standing::Standing;
use crate::state::{FaultKind, Fleet};
use std::time::Duration;

pub struct Overview {
    pub standing: Standing,
    pub status: FleetStatus,
    /// When a soak ends by itself.
    pub look_again_in: Option<Duration>,
}

/// What one wave waits for.
#[derive(Default)]
struct Wait {
    /// Synced if it waits for nothing, or only for an earlier wave.
    phase: Phase,
    what: String,
    is_moving: bool,
    /// Those of the member that it waits for.
    ways_on: Vec<WayOn>,
    left: Option<Duration>,
}

fn urgency(phase: Phase) -> usize {
    [Phase::Halted, Phase::Waiting, Phase::Applying].iter().position(|it| *it == phase).unwrap_or(9)
}

fn for_member(name: &str, member: &Sighting) -> Wait {
    let (phase, what) = match (member.health(), member.phase) {
        _ if !member.is_served => (Phase::Applying, format!("no daemon serves {name} yet")),
        (_, Phase::Halted) => (Phase::Halted, format!("{name} is Halted: {}", member.message)),
        (MemberHealth::Unreachable, _) => {
            (Phase::Waiting, format!("{name} cannot be reached: {}", member.status.cause))
        }
        (_, phase @ (Phase::Waiting | Phase::Suspended)) => {
            (Phase::Waiting, format!("{name} is {phase:?}: {}", member.message))
        }
        (_, Phase::Applying) if member.status.rests_at.is_none() => {
            (Phase::Applying, format!("{name}: {}", member.message))
        }
        (MemberHealth::Healthy, _) => (Phase::Applying, format!("{name} has yet to begin")),
        _ => (Phase::Applying, format!("{name} is not known to be healthy: {}", member.status.cause)),
    };
    let ways_on = member.ways_on.iter().filter(|_| member.is_stopped());
    let ways_on = ways_on.map(|way| WayOn { member: Some(name.into()), ..way.clone() }).collect();
    Wait { is_moving: phase == Phase::Applying, phase, what, ways_on, left: None }
}

fn for_soak(obstacle: Obstacle, commit: CommitId, now: Time) -> Wait {
    let (commit, wait) =
        (commit.short(), |phase, what| Wait { phase, what, is_moving: phase == Phase::Applying, ..Wait::default() });
    match obstacle {
        Obstacle::Fault(it) => {
            let phase = if it.kind == FaultKind::Unwell { Phase::Waiting } else { Phase::Halted };
            wait(phase, format!("with {}, {}", it.commit.short(), it.cause))
        }
        Obstacle::Health(name, member) => for_member(name, member),
        Obstacle::Time(left) => {
            let end = now.0.checked_add(left).map_or("for ever".into(), |end| format!("until {}", Time(end)));
            Wait { left: Some(left), ..wait(Phase::Applying, format!("{commit} soaks {end}")) }
        }
        Obstacle::Check(what) => wait(Phase::Applying, format!("with {commit}, {what}")),
        Obstacle::Gate => wait(Phase::Waiting, format!("{commit} waits for approval to go on")),
    }
}

/// The members that have work to do, or that are stopped.
fn for_members(survey: &Survey, rules: &WaveRules, cleared: Option<CommitId>, may_make: bool) -> Option<Wait> {
    let (order, is_staged) = (&survey.order, !rules.stage.is_empty());
    let is_at_rest = |it: &Sighting| {
        let has_rested = if is_staged { it.status.rests_at == cleared } else { it.phase != Phase::Applying };
        it.is_served && it.is_observed && (has_rested || it.health() == MemberHealth::Unreachable)
    };
    let is_behind = |it: &Sighting| is_staged && order.place(it.status.reached) < order.place(cleared);
    let open = survey.members_of(rules).filter(|(_, it)| !is_at_rest(it) || it.is_stopped() || is_behind(it));
    let open: Vec<_> = open.filter(|(name, _)| may_make || survey.members.contains_key(*name)).collect();
    let is_moving = open.iter().any(|(_, it)| !is_at_rest(it));
    let first = open.iter().map(|(name, it)| for_member(name, it)).min_by_key(|it| urgency(it.phase))?;
    let more =
        if open.len() > 1 { format!(" (and {})", text::count(open.len() - 1, "other member")) } else { String::new() };
    // With `upTo`, a member rests short of its clearance.
    let phase = if is_moving || first.phase != Phase::Applying { first.phase } else { Phase::Waiting };
    Some(Wait { phase, what: first.what + &more, is_moving, ..first })
}

fn wait_of(fleet: &Fleet, survey: &Survey, place: usize, rules: &WaveRules, now: Time) -> Wait {
    let cleared = survey.order.at(survey.cleared(fleet, place));
    let soak = fleet.waves.get(place).and_then(|it| it.soaks.first());
    let of_soak =
        soak.and_then(|it| Some(for_soak(Conditions::of(fleet, survey, place)?.obstacle(it, now)?, it.commit, now)));
    let may_make = survey.may_make(fleet, place);
    let is_of_template = fleet.waves.get(place).is_some_and(|it| it.edited > it.passed_edition);
    let cause = if is_of_template { "after a change of the template, " } else { "" };
    let of_soak = of_soak.map(|it| Wait { what: format!("{cause}{}", it.what), ..it });
    let waits: Vec<_> = of_soak.into_iter().chain(for_members(survey, rules, cleared, may_make)).collect();
    // One that has its new spec already says itself whether it is at work on it.
    let lacks_spec = |it: &Sighting| it.is_outdated && !it.status.has_new_settings;
    let is_edited = fleet.may_edit(place) && survey.members_of(rules).any(|(_, it)| lacks_spec(it));
    let (is_moving, left) = (is_edited || waits.iter().any(|it| it.is_moving), waits.iter().find_map(|it| it.left));
    let is_behind =
        cleared != survey.order.tip() || !may_make || survey.members_of(rules).any(|(_, it)| it.is_outdated);
    let idle = || Wait {
        phase: Phase::Synced,
        what: if is_behind { "it waits for the stages before it" } else { "" }.into(),
        ..Wait::default()
    };
    Wait { is_moving, left, ..waits.into_iter().min_by_key(|it| urgency(it.phase)).unwrap_or_else(idle) }
}

fn halted_at(fleet: &Fleet, survey: &Survey, place: usize, rules: &WaveRules) -> Option<CommitId> {
    let (order, halted) = (&survey.order, survey.members_of(rules).filter(|(_, it)| it.phase == Phase::Halted));
    let next = halted.filter_map(|(_, it)| Some(order.place(it.status.reached)? + 1)).min();
    let fault = fleet.waves.get(place)?.fault.as_ref().filter(|it| it.kind != FaultKind::Unwell);
    fault.map(|it| it.commit).or(order.at(next))
}

impl Queue {
    pub fn overview(&self, survey: &Survey, now: Time) -> Overview {
        let (nothing, order) = (Fleet::default(), &survey.order);
        let fleet = self.head.fleet.as_deref().unwrap_or(&nothing);
        let waits: Vec<_> =
            survey.waves.iter().enumerate().map(|(place, it)| wait_of(fleet, survey, place, it, now)).collect();
        let batch = |(place, (rules, wait)): (usize, (&WaveRules, &Wait))| BatchStatus {
            stage: rules.stage.clone(),
            batch: rules.batch,
            batches: rules.batches,
            members: rules.members.clone(),
            cleared: order.at(survey.cleared(fleet, place)),
            passed: fleet.waves.get(place).and_then(|it| it.passed),
            halted_at: halted_at(fleet, survey, place, rules),
            doubt: fleet.waves.get(place).and_then(|it| it.doubt),
            waits_for: text::head(&wait.what, 500),
        };
        let status = FleetStatus {
            batches: survey.waves.iter().zip(&waits).enumerate().map(batch).collect(),
            required_fixes: fleet.required_fixes.clone(),
            base: order.base(),
            suspended: self.head.suspended.clone(),
            is_moving: self.head.suspended.is_none() && waits.iter().any(|it| it.is_moving),
        };
        let first = survey
            .waves
            .iter()
            .zip(&waits)
            .filter(|(_, it)| !it.what.is_empty())
            .min_by_key(|(_, it)| urgency(it.phase));
        let standing = match (&self.head.suspended, first) {
            (Some(suspension), _) => self.suspended_by(suspension),
            (_, Some((rules, wait))) => Standing {
                ways_on: wait
                    .ways_on
                    .iter()
                    .cloned()
                    .chain(self.ways_on(Offers::of(fleet, survey, now), survey))
                    .collect(),
                ..Standing::new(
                    if wait.phase == Phase::Synced { Phase::Applying } else { wait.phase },
                    if survey.is_staged() { format!("{}: {}", rules.title(), wait.what) } else { wait.what.clone() },
                )
            },
            (_, None) => {
                let at = order.tip().map(|tip| format!("at {} ", tip.short())).unwrap_or_default();
                let count = survey.waves.iter().map(|it| it.members.len()).sum();
                Standing::new(Phase::Synced, format!("{at}in {}", text::count(count, "member")))
            }
        };
        Overview { standing, status, look_again_in: waits.iter().filter_map(|it| it.left).min() }
    }

    fn ways_on(&self, offers: Offers, survey: &Survey) -> impl Iterator<Item = WayOn> {
        let title = |place: usize| survey.waves.get(place).map(WaveRules::title).unwrap_or_default();
        let reason = |is_needed| if is_needed { "--reason TEXT" } else { "" };
        let retry = offers.retry.map(|place| WayOn {
            commit: self.head.fleet.as_ref().and_then(|it| Some(it.waves.get(place)?.fault.as_ref()?.commit)),
            ..self.way(Verb::Retry, "", &format!("measures {} again", title(place)))
        });
        let approve = offers.approval.map(|it| {
            let anyway = if it.is_gate { "" } else { " all the same" };
            let effect = format!("lets {} go on from {}{anyway}", it.commit.short(), title(it.place));
            WayOn { commit: Some(it.commit), ..self.way(Verb::Approve, reason(!it.is_gate), &effect) }
        });
        let skip = offers.skip.map(|(names, is_failure)| {
            let effect = format!("lets the commits so far go on to later stages without {}", text::list(names));
            WayOn { commit: survey.order.tip(), ..self.way(Verb::Skip, reason(is_failure), &effect) }
        });
        [retry, approve, skip].into_iter().flatten()
    }
}
