//! Moves each wave on as far as its members have come.

use super::faults;
use super::obstacle::Conditions;
use super::survey::{Survey, WaveRules};
use crate::api::{self, Check, MemberHealth, Outcome, Record, StepState};
use crate::model::{CommitId, Problem, Time};
use crate::queue::machine::Queue;
use crate::state::{FaultKind, Fleet, Reading, Soak, Wave};
use std::time::Duration;

/// With more, the newest takes in the next.
const MOST_SOAKS: usize = 100;

pub fn advance(queue: &mut Queue, survey: &Survey, now: Time) {
    let (is_suspended, fleet) = (queue.head.suspended.is_some(), queue.head.fleet.get_or_insert_default());
    renew_waves(fleet, survey);
    gather_required_fixes(fleet, survey);
    follow_members(fleet, survey);
    let mut records = Vec::new();
    for (place, rules) in survey.waves.iter().enumerate().filter(|_| !is_suspended && survey.is_staged()) {
        faults::review(fleet, survey, place);
        begin_soak(fleet, survey, place, now);
        if let Some((fault, wave)) = faults::find(fleet, survey, place, now).zip(fleet.waves.get_mut(place)) {
            let soak = wave.soaks.iter().find(|it| it.changes).or(wave.soaks.last());
            let record = soak.map(|soak| Record {
                problems: vec![Problem::new(format!("{}: {}", rules.title(), fault.cause), "")],
                ..record_of(survey, rules, soak, fault.commit, Outcome::Failed)
            });
            records.extend(record.filter(|_| fault.kind != FaultKind::Unwell));
            wave.fault = Some(fault);
        }
        faults::follow_doubt(fleet, survey, place, now);
        let outcome = if place + 1 == survey.waves.len() { Outcome::Applied } else { Outcome::Passed };
        let passed = pass(fleet, survey, place, now);
        records
            .extend(passed.iter().filter(|it| it.changes).map(|it| record_of(survey, rules, it, it.commit, outcome)));
    }
    if survey.members.values().all(|it| it.status.reached.is_some()) && !survey.members.is_empty() {
        fleet.start = None;
    }
    records.into_iter().for_each(|record| queue.head.append(&queue.config.name, record, now));
}

fn record_of(survey: &Survey, rules: &WaveRules, soak: &Soak, id: CommitId, outcome: Outcome) -> Record {
    let (commit, log) = (survey.order.commit(id), soak.tallies.summary().collect());
    let state = if outcome == Outcome::Failed { StepState::Failed } else { StepState::Done };
    let detail = crate::model::text::list(&rules.members);
    Record {
        commit: id.to_string(),
        subject: commit.map(|it| it.subject.clone()).unwrap_or_default(),
        author: commit.map(|it| it.author.clone()).unwrap_or_default(),
        committed_at: commit.map(|it| it.committed_at),
        outcome,
        started_at: soak.since,
        steps: vec![api::Step { title: rules.title(), state, detail, log, ..Default::default() }],
        ..Record::default()
    }
}

/// Brings what is stored in line with the stages and the branch.
fn renew_waves(fleet: &mut Fleet, survey: &Survey) {
    let (order, mut old): (_, Vec<_>) = (&survey.order, fleet.waves.drain(..).enumerate().collect());
    fleet.edition += u64::from(fleet.specs.replace(survey.specs) != Some(survey.specs));
    for rules in &survey.waves {
        let new = || Wave { stage: rules.stage.clone(), batch: rules.batch, ..Wave::default() };
        let is_it = |(_, it): &mut (usize, Wave)| (&it.stage, it.batch) == (&rules.stage, rules.batch);
        let mut wave = old.extract_if(.., is_it).next().map_or_else(new, |(_, it)| it);
        // A force-push may have removed them.
        wave.passed.take_if(|it| order.place(*it).is_none());
        wave.soaks.retain(|it| order.place(it.commit).is_some());
        wave.fault.take_if(|it| order.place(it.commit).is_none());
        // Suspects before the one that was removed may be left.
        let start = wave.passed.or(order.base());
        wave.doubt = wave.doubt.and_then(|it| order.place(it).map_or(start, |_| Some(it)));
        fleet.waves.push(wave);
    }
    // What a stage has shown still holds after it is renamed or removed.
    for (place, gone) in old {
        let place = place.min(fleet.waves.len().saturating_sub(1));
        let Some(heir) = fleet.waves.get_mut(place) else { continue };
        heir.doubt = heir.doubt.or(gone.doubt.filter(|it| order.place(*it).is_some()));
        heir.edited = heir.edited.max(if gone.edited > gone.passed_edition { gone.edited } else { 0 });
    }
}

/// The fixes that members have needed, and those that people have declared.
fn gather_required_fixes(fleet: &mut Fleet, survey: &Survey) {
    let order = &survey.order;
    // A person may find fault with a commit that every member takes well.
    let last = survey.members.values().map(|it| order.place(it.status.reached)).min().flatten();
    for required in order.declared.iter().filter(|it| order.place(it.first) > last) {
        fleet.required_fixes.extend(Some(*required).filter(|it| !fleet.required_fixes.contains(it)));
    }
    for required in survey.members.values().flat_map(|it| &it.status.required_fixes) {
        if order.place(required.fix) > Some(0) && !fleet.required_fixes.contains(required) {
            fleet.required_fixes.push(*required);
        }
    }
    // The order begins where the last member is, so all have had an older fix.
    fleet.required_fixes.retain(|it| order.place(it.fix) > Some(0));
}

/// Notes which waves a new template changes, takes back the doubts of a head that was lost, and ends the skips that are over.
fn follow_members(fleet: &mut Fleet, survey: &Survey) {
    let order = &survey.order;
    for (place, rules) in survey.waves.iter().enumerate() {
        let (edition, may_edit) = (fleet.edition, fleet.may_edit(place));
        let Some(wave) = fleet.waves.get_mut(place) else { continue };
        if may_edit && survey.members_of(rules).any(|(_, it)| it.is_outdated) {
            wave.edited = edition;
        }
        if wave.reached().is_none() {
            let remembered = survey.members_of(rules).map(|(_, it)| order.place(it.status.doubt)).max().flatten();
            wave.doubt = wave.doubt.or(order.at(remembered.filter(|it| *it > 0)));
        }
        for (name, member) in survey.members_of(rules) {
            let Some(up_to) = fleet.skipped.get(name).map(|it| order.place(*it)) else { continue };
            let reached = order.place(member.status.reached);
            let is_back = reached > up_to || (reached == up_to && member.health() == MemberHealth::Healthy);
            if is_back || (order.place(wave.passed) >= up_to && wave.passed_edition == edition) {
                fleet.skipped.remove(name);
            }
        }
    }
    fleet.skipped.retain(|name, _| survey.members.contains_key(name));
}

/// Notes it when all members of the wave have come further.
fn begin_soak(fleet: &mut Fleet, survey: &Survey, place: usize, now: Time) {
    let (order, may_edit) = (&survey.order, fleet.may_edit(place));
    let Some(rules) = survey.waves.get(place) else { return };
    if may_edit && survey.counted(rules, &fleet.skipped).any(|(_, it)| it.is_outdated || !it.is_observed) {
        return;
    }
    let skipped_to = |name| order.place(fleet.skipped.get(name).copied()).min(survey.cleared(fleet, place));
    let reached = survey.members_of(rules).map(|(name, it)| order.place(it.status.reached).max(skipped_to(name))).min();
    let reached = order.whole(reached.flatten(), &fleet.required_fixes);
    let changed = survey.counted(rules, &fleet.skipped).map(|(_, it)| order.place(it.status.changed)).max().flatten();
    // After the set's head was lost, what later waves have already needs no second soak.
    let mut later = survey.waves.iter().skip(place + 1).flat_map(|it| survey.members_of(it));
    let is_moot = place + 1 < survey.waves.len()
        && later.all(|(_, it)| order.place(it.status.reached) >= reached && !it.is_outdated);
    let Some((commit, wave)) = order.at(reached).zip(fleet.waves.get_mut(place)) else { return };
    let (before, last_edition) =
        (order.place(wave.reached()), wave.soaks.last().map_or(wave.passed_edition, |it| it.edition));
    let edition = if may_edit { fleet.edition } else { last_edition };
    if reached < before || (reached == before && edition == last_edition) {
        return;
    }
    let is_edited = (last_edition + 1..=edition).contains(&wave.edited);
    let changes = if before.is_none() { !is_moot } else { (reached > before && changed > before) || is_edited };
    let is_full = wave.soaks.len() >= MOST_SOAKS;
    let taken_in = wave.soaks.pop_if(|last| is_full || !(last.changes || changes));
    let changes = changes || taken_in.is_some_and(|it| it.changes);
    wave.soaks.push(Soak { commit, edition, since: now, changes, tallies: Default::default(), is_approved: false });
}

/// Returns the soaks that are over.
fn pass(fleet: &mut Fleet, survey: &Survey, place: usize, now: Time) -> Vec<Soak> {
    let Some((conditions, wave)) = Conditions::of(fleet, survey, place).zip(fleet.waves.get(place)) else {
        return Vec::new();
    };
    let count = wave.soaks.iter().take_while(|it| conditions.obstacle(it, now).is_none()).count();
    let Some(wave) = fleet.waves.get_mut(place) else { return Vec::new() };
    let over: Vec<_> = wave.soaks.drain(..count).collect();
    if let Some(last) = over.last() {
        (wave.passed, wave.passed_edition) = (Some(last.commit), last.edition);
    }
    over
}

pub fn note_readings(queue: &mut Queue, place: usize, readings: &[(String, Reading)], now: Time) {
    let waves = queue.head.fleet.iter_mut().filter_map(|fleet| fleet.waves.get_mut(place));
    for soak in waves.flat_map(|wave| &mut wave.soaks).filter(|it| it.changes) {
        readings.iter().for_each(|(name, reading)| soak.tallies.note(name, reading.clone(), now));
    }
}

impl Fleet {
    /// Each check of the wave at this place that is being measured, with how long it is until that is due.
    pub fn measurements<'a>(&self, survey: &'a Survey, place: usize, now: Time) -> Vec<(&'a Check, Duration)> {
        let wave = self.waves.get(place).filter(|it| it.fault.as_ref().is_none_or(|it| it.kind == FaultKind::Unwell));
        let oldest = wave.and_then(|wave| wave.soaks.iter().find(|it| it.changes));
        let Some((soak, rules)) = oldest.zip(survey.waves.get(place)) else { return Vec::new() };
        rules.checks.iter().map(|check| (check, soak.tallies.due_in(check, soak.since, now))).collect()
    }
}
