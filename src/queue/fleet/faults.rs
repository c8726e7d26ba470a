//! A wave shows that something is wrong with the commits that it soaks. They then go on only with what put that right.

use super::obstacle::{Conditions, Obstacle};
use super::order::Place;
use super::survey::{Survey, WaveRules};
use crate::api::{MemberHealth, MoveCause, RequiredFix};
use crate::model::Time;
use crate::state::{Fault, FaultKind, Fleet, Judgement};

/// The newest commit that has changed any member of the wave.
fn last_change(fleet: &Fleet, survey: &Survey, rules: &WaveRules) -> Place {
    survey.counted(rules, &fleet.skipped).map(|(_, it)| survey.order.place(it.status.changed)).max().flatten()
}

fn unwell(fleet: &Fleet, survey: &Survey, rules: &WaveRules) -> Option<String> {
    let mut members = survey.counted(rules, &fleet.skipped);
    let (name, member) = members.find(|(_, it)| it.health() == MemberHealth::Unwell)?;
    Some(format!("{name} is not healthy: {}", member.status.cause))
}

/// One that the wave does not have yet, and that is graver than any that it has.
pub fn find(fleet: &Fleet, survey: &Survey, place: usize, now: Time) -> Option<Fault> {
    let ((rules, wave), order) = (survey.waves.get(place).zip(fleet.waves.get(place))?, &survey.order);
    let known = wave.fault.as_ref().map(|it| it.kind);
    let (last, changing) = (wave.soaks.last()?, || wave.soaks.iter().filter(|it| it.changes && !it.is_approved));
    let fault = |kind, cause| Fault { kind, commit: last.commit, edition: last.edition, cause };
    let (settled, reached) = (order.place(wave.passed).max(order.place(wave.forgiven)), order.place(last.commit));
    // A member that is ahead hides what it gave up before, so the whole wave waits.
    let given_up = survey.members_of(rules).filter_map(|(name, it)| Some((name, it.status.given_up?)));
    let given_up = given_up.filter(|(_, commit)| order.place(*commit) > settled).max_by_key(|it| order.place(it.1));
    let protects_any = place + 1 < survey.waves.len() && reached > settled;
    if let Some((name, commit)) = given_up.filter(|_| protects_any && known != Some(FaultKind::GivenUp)) {
        let cause = format!("{name} skipped a part of {}, or jumped to it", commit.short());
        return Some(Fault { commit, ..fault(FaultKind::GivenUp, cause) });
    }
    if known.is_some_and(|it| it != FaultKind::Unwell) {
        return None;
    }
    let of_checks = changing().find_map(|it| match it.tallies.judge(&rules.checks, rules.deadline_seconds, now) {
        Judgement::Failed(cause) => Some(fault(FaultKind::CheckFailed, cause)),
        Judgement::Blind(cause) => Some(fault(FaultKind::CheckBlind, cause)),
        _ => None,
    });
    let is_open = known.is_none() && changing().next().is_some();
    let found =
        of_checks.or_else(|| Some(fault(FaultKind::Unwell, unwell(fleet, survey, rules).filter(|_| is_open)?)))?;
    // The commits at fault are still those that were soaking when it began.
    Some(wave.fault.iter().fold(found, |new, old| Fault { commit: old.commit, edition: old.edition, ..new }))
}

/// Has the commits in doubt go on only together with the changes since.
fn bind_to_later_changes(fleet: &mut Fleet, survey: &Survey, place: usize) {
    let (Some((rules, wave)), order) = (survey.waves.get(place).zip(fleet.waves.get(place)), &survey.order) else {
        return;
    };
    // A member may have been at work on the next commit when it showed.
    let blamed = order.place(wave.doubt).max(Some(order.place(wave.passed).map_or(0, |it| it + 1)));
    let suspects = order.between(order.place(wave.passed), blamed);
    let Some((&first, &last)) = suspects.first().zip(suspects.last()) else { return };
    for &fix in order.between(blamed, last_change(fleet, survey, rules)) {
        let required = RequiredFix { first, last, fix, cause: MoveCause::Stage };
        fleet.required_fixes.extend(Some(required).filter(|it| !fleet.required_fixes.contains(it)));
    }
}

/// From the first sign of trouble until the wave has shown that it is well, each change may be the one that is needed.
pub fn follow_doubt(fleet: &mut Fleet, survey: &Survey, place: usize, now: Time) {
    let (Some((rules, wave)), order) = (survey.waves.get(place).zip(fleet.waves.get(place)), &survey.order) else {
        return;
    };
    let unwell = survey.counted(rules, &fleet.skipped).filter(|(_, it)| it.health() == MemberHealth::Unwell);
    let of_members = unwell.map(|(_, it)| order.place(it.status.changed)).filter(|it| *it > order.place(wave.passed));
    let of_fault = wave.fault.iter().filter(|it| it.kind != FaultKind::CheckBlind).map(|it| order.place(it.commit));
    let old = order.place(wave.doubt);
    // It stays at the first sign, so that the commit which showed it takes all later changes along.
    let Some(doubt) = order.at(old.or(of_members.chain(of_fault).max().flatten())) else { return };
    let soak = Conditions::of(fleet, survey, place).zip(wave.soaks.iter().find(|it| it.changes));
    let is_well = soak.is_some_and(|(all, soak)| matches!(all.obstacle(soak, now), None | Some(Obstacle::Gate)));
    fleet.waves.get_mut(place).into_iter().for_each(|wave| wave.doubt = Some(doubt));
    bind_to_later_changes(fleet, survey, place);
    fleet.waves.get_mut(place).filter(|_| is_well).into_iter().for_each(|wave| wave.doubt = None);
}

/// Ends a fault that is over.
pub fn review(fleet: &mut Fleet, survey: &Survey, place: usize) {
    let Some((rules, wave)) = survey.waves.get(place).zip(fleet.waves.get(place)) else { return };
    // A member that is at work on a commit may be well again because of it.
    let is_calm = survey.counted(rules, &fleet.skipped).all(|(_, it)| it.health() == MemberHealth::Healthy);
    let Some(&Fault { kind, commit, edition, .. }) = wave.fault.as_ref() else { return };
    if kind == FaultKind::GivenUp || (kind == FaultKind::Unwell && !is_calm) {
        return;
    }
    let has_changed = survey.order.place(commit) < last_change(fleet, survey, rules) || wave.edited > edition;
    if let Some(wave) = fleet.waves.get_mut(place).filter(|_| has_changed || kind == FaultKind::Unwell) {
        wave.fault = None;
        wave.soaks.retain(|_| !has_changed);
    }
}
