//! What a person can ask of a set.

use super::obstacle::{Conditions, Obstacle};
use super::survey::Survey;
use crate::api::{Intervention, MemberHealth, OnTheWay, Outcome, Phase, Record, Request, Start, Verb};
use crate::model::{CommitId, Digest, Time, text, to_json};
use crate::queue::asked::{note_answer, require};
use crate::queue::machine::Queue;
use crate::state::{FaultKind, Fleet};
use serde::Serialize;

/// What `approve`, `retry` and `skip` would act on.
#[derive(Default, Serialize)]
pub struct Offers {
    pub approval: Option<Approval>,
    /// The place of a wave whose checks have stopped it.
    pub retry: Option<usize>,
    /// The members that hold a wave, and whether a commit has halted any of them.
    pub skip: Option<(Vec<String>, bool)>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Approval {
    pub place: usize,
    /// The last that it lets go on, as a commit and as a count of soaks.
    pub commit: CommitId,
    soaks: usize,
    /// Anything else overrules a fault or a soak, and needs a reason.
    pub is_gate: bool,
}

impl Offers {
    pub fn of(fleet: &Fleet, survey: &Survey, now: Time) -> Self {
        let approval = |(place, wave): (usize, &crate::state::Wave)| {
            let conditions = Conditions::of(fleet, survey, place)
                .filter(|_| place + 1 < fleet.waves.len() || wave.fault.is_some())?;
            let is_through = |it: &&_| matches!(conditions.obstacle(it, now), None | Some(Obstacle::Gate));
            let through = wave.soaks.iter().take_while(is_through).count();
            let soaks = if through > 0 { through } else { wave.soaks.len() };
            let commit = wave.soaks.get(soaks.checked_sub(1)?)?.commit;
            Some((wave.fault.is_some(), Approval { place, commit, soaks, is_gate: through > 0 }))
        };
        let waves = || fleet.waves.iter().enumerate();
        let is_of_checks = |kind| matches!(kind, FaultKind::CheckFailed | FaultKind::CheckBlind);
        Self {
            approval: waves()
                .filter_map(approval)
                .max_by_key(|(is_faulty, it)| (it.is_gate, *is_faulty))
                .map(|it| it.1),
            retry: fleet.waves.iter().position(|it| it.fault.as_ref().is_some_and(|it| is_of_checks(it.kind))),
            skip: (0..fleet.waves.len().saturating_sub(1)).find_map(|place| holders(fleet, survey, place)),
        }
    }
}

fn holders(fleet: &Fleet, survey: &Survey, place: usize) -> Option<(Vec<String>, bool)> {
    let (rules, wave) = survey.waves.get(place).zip(fleet.waves.get(place))?;
    let is_due = survey.order.place(wave.passed) < survey.cleared(fleet, place) || wave.passed_edition < fleet.edition;
    let holders = survey.counted(rules, &fleet.skipped);
    let holders: Vec<_> =
        holders.filter(|(_, it)| is_due && (it.is_stopped() || it.health() == MemberHealth::Unwell)).collect();
    // To go on without a cluster that is away is a much smaller thing than to pass over a failure.
    let is_away = |it: &super::Sighting| it.health() == MemberHealth::Unreachable;
    let has_away = holders.iter().any(|(_, it)| is_away(it));
    let names = holders.iter().filter(|(_, it)| if has_away { is_away(it) } else { it.phase != Phase::Waiting });
    Some((names.map(|(name, _)| name.to_string()).collect::<Vec<_>>(), !has_away))
        .filter(|(names, _)| !names.is_empty())
}

/// A request that was made before the offers changed is no longer meant for them.
pub fn renew_ticket(queue: &mut Queue, survey: &Survey, now: Time) {
    let Some(fleet) = &mut queue.head.fleet else { return };
    let offers = Offers::of(fleet, survey, now);
    let skipped_to = offers.skip.as_ref().and(survey.order.tip());
    let digest = Digest::of(&to_json(&(offers, skipped_to)));
    if fleet.offers.replace(digest) != Some(digest) {
        queue.move_on();
    }
}

pub fn answer(queue: &mut Queue, id: String, request: Request, survey: &Survey, now: Time) {
    let is_aimed = matches!(request.intervention.action, Verb::Approve | Verb::Retry | Verb::Skip);
    let is_meant = !is_aimed || request.ticket == queue.head.ticket;
    let done = require(is_meant, "the set has moved on since this was asked; look at its status again")
        .and_then(|()| perform(queue, &request.intervention, survey, now));
    note_answer(queue, id, request.intervention.action, done);
}

fn perform(queue: &mut Queue, intervention: &Intervention, survey: &Survey, now: Time) -> Result<(), String> {
    let (head, has_reason) = (&mut queue.head, !intervention.reason.trim().is_empty());
    let fleet = head.fleet.get_or_insert_default();
    let offers = Offers::of(fleet, survey, now);
    let (outcome, commit, subject) = match (intervention.action, &intervention.rev) {
        (Verb::Suspend, _) => {
            require(head.suspended.is_none(), "it is suspended already")?;
            head.suspended = Some(intervention.clone());
            (Outcome::Suspended, survey.order.tip(), text::head(&intervention.reason, 200))
        }
        (Verb::Resume, None) => {
            head.suspended.take().ok_or("it is not suspended")?;
            (Outcome::Resumed, survey.order.tip(), text::head(&intervention.reason, 200))
        }
        (Verb::Start, Some(rev)) if rev != "notes" => {
            let operations = if rev == "root" { OnTheWay::Run } else { OnTheWay::Skip };
            fleet.start = Some(Start { rev: rev.clone(), operations });
            (Outcome::Resumed, survey.order.tip(), format!("the first sync starts at {}", text::head(rev, 100)))
        }
        (Verb::Approve, _) => {
            let Approval { place, commit, soaks, is_gate } = offers.approval.ok_or("no stage holds a commit")?;
            require(is_gate || has_reason, "the stage has not passed the commit, so say why with --reason")?;
            let wave = fleet.waves.get_mut(place).ok_or("there is no such stage")?;
            wave.forgiven = wave.fault.take().map(|it| it.commit).or(wave.forgiven);
            wave.soaks.iter_mut().take(soaks).for_each(|it| it.is_approved = true);
            let title = survey.waves.get(place).map(|it| it.title()).unwrap_or_default();
            (Outcome::Resumed, Some(commit), format!("let it go on from {title}"))
        }
        (Verb::Retry, _) => {
            let wave = offers.retry.and_then(|it| fleet.waves.get_mut(it)).ok_or("no check has stopped a stage")?;
            wave.fault = None;
            wave.soaks.iter_mut().for_each(|it| (it.since, it.tallies) = (now, Default::default()));
            (Outcome::Resumed, wave.reached(), format!("measure stage {} again", wave.stage))
        }
        (Verb::Skip, _) => {
            let ((names, is_failure), tip) = offers.skip.zip(survey.order.tip()).ok_or("no member holds a stage")?;
            require(!is_failure || has_reason, "later stages would get what has failed, so say why with --reason")?;
            fleet.skipped.extend(names.iter().map(|name| (name.clone(), tip)));
            (Outcome::Resumed, Some(tip), format!("go on without {}", text::head(&names.join(", "), 20_000)))
        }
        _ => return Err("ask that of a member".into()),
    };
    let (commit, interventions) = (commit.map(String::from).unwrap_or_default(), vec![intervention.clone()]);
    let record = Record { commit, subject, outcome, started_at: intervention.at, interventions, ..Record::default() };
    head.append_aside(&queue.config.name, record, now);
    Ok(())
}
