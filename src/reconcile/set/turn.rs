//! One turn of a set: its generators, people's requests, its waves, its members, its checks, and its status.

use super::conductor::{Conductor, LEASE_PERIOD};
use super::members::bring_in_line;
use crate::api::{self, GitSyncSet, GitSyncStatus, Request};
use crate::destination;
use crate::maintenance::Retention;
use crate::model::{Digest, Problem, text};
use crate::plan::stage_variables;
use crate::queue::fleet::{News, Overview, Survey};
use crate::queue::{Event, Standing};
use crate::reconcile::publish::Observed;
use crate::reconcile::status::{LISTED_COMMITS, conditions, queued};
use crate::source::members::Unknown;
use crate::source::{Error, Result};
use crate::steps::measure;
use futures::FutureExt;
use kube::ResourceExt;
use serde_json::json;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;

/// Members that report together are looked at together. Each hundred of them makes it longer by as much.
const GATHERING: Duration = Duration::from_millis(20);

/// Why a turn ended early.
enum Setback {
    Generators(Unknown),
    Other(Error),
}

/// Returns once another process has taken over.
pub async fn take_turns(conductor: &mut Conductor, sets: &mut watch::Receiver<Arc<GitSyncSet>>) {
    let (mut backoff, mut members) =
        (conductor.host.home.cluster.ambient.backoff(10), conductor.roll.members.subscribe());
    let (mut passed_on, mut away_since) =
        (conductor.set.status.as_ref().and_then(|it| it.observed_refresh.clone()), None);
    loop {
        conductor.set = sets.borrow_and_update().clone();
        members.mark_unchanged();
        let now = conductor.destination.now();
        let pause = match Box::pin(take_turn(conductor, &mut passed_on)).await {
            Ok(pause) => {
                (away_since, ()) = (None, backoff.reset());
                pause
            }
            Err(Setback::Other(Error::Cluster(destination::Error::Deposed))) => return,
            Err(Setback::Other(Error::Cluster(error))) if error.is_conflict() => Some(backoff.pause()),
            Err(setback) => {
                let (problem, is_outage) = match setback {
                    Setback::Generators(Unknown { flaw, is_outage }) => {
                        (Problem { field: Some(flaw.field), ..Problem::new(flaw.message, flaw.hint) }, is_outage)
                    }
                    Setback::Other(error) => (Problem::new(error.to_string(), ""), !error.needs_a_person()),
                };
                if !conductor.publisher.latest().problems.contains(&problem) {
                    tracing::info!(set = conductor.set.name_any(), %problem, "cannot go on");
                }
                let standing = match is_outage {
                    true => Standing::retrying(&problem.to_string(), *away_since.get_or_insert(now)),
                    false => Standing::halted(problem, Vec::new()),
                };
                // It can be suspended and resumed all the same.
                let blank = Survey {
                    waves: Vec::new(),
                    members: Default::default(),
                    order: Arc::default(),
                    specs: Digest::of_text(""),
                };
                drop(answer(conductor, &blank).await);
                let mut fleet = conductor.publisher.latest().fleet.map(|it| *it).unwrap_or_default();
                (fleet.suspended, fleet.is_moving) = (conductor.ledger.head().suspended.clone(), is_outage);
                show(conductor, Overview { standing, status: fleet, look_again_in: None }, None);
                Some(backoff.pause())
            }
        };
        let Conductor { history, lookout, .. } = conductor;
        let fetched = history.as_mut().map_or(std::future::pending().left_future(), |it| it.news().right_future());
        tokio::select! {
            biased;
            () = lookout.news.notified() => conductor.roster = None,
            Ok(()) = sets.changed() => {}
            () = fetched => {}
            Ok(()) = members.changed() => {
                let count = members.borrow().as_ref().map_or(0, |it| it.len() as u32);
                tokio::time::sleep(GATHERING + GATHERING * count / 100).await
            }
            () = tokio::time::sleep(pause.unwrap_or(Duration::from_secs(3600))) => {}
        }
    }
}

/// Returns how soon to look again. `passed_on` is the last refresh that the members were told of.
async fn take_turn(
    conductor: &mut Conductor,
    passed_on: &mut Option<String>,
) -> std::result::Result<Option<Duration>, Setback> {
    let roster = conductor.roster().await.map_err(Setback::Generators)?;
    let work = async {
        let mut survey = conductor.survey(&roster).await?;
        if let Some(left) = conductor.awaits_members(&survey) {
            return Ok(Some(left));
        }
        conductor.ledger.tell(Event::Fleet(News::Surveyed(&survey)));
        answer(conductor, &survey).await?;
        let measure_in = take_measurements(conductor, &survey).await;
        conductor.ledger.tell(Event::Fleet(News::Surveyed(&survey)));
        // No member hears of anything that is not stored.
        conductor.ledger.save().await?;
        let refresh = conductor.observed.1.clone();
        let is_suspended = conductor.ledger.head().suspended.is_some();
        if !is_suspended
            && bring_in_line(conductor, &roster, &survey, refresh.as_deref().filter(|_| refresh != *passed_on)).await?
        {
            survey = conductor.survey(&roster).await?;
            conductor.ledger.tell(Event::Fleet(News::Surveyed(&survey)));
            conductor.ledger.save().await?;
        }
        *passed_on = refresh;
        let overview = conductor.ledger.queue().overview(&survey, conductor.destination.now());
        let daemons_in = Some(LEASE_PERIOD)
            .filter(|_| conductor.has_other_daemons() && overview.standing.phase != api::Phase::Synced);
        let pause = [overview.look_again_in, measure_in, daemons_in].into_iter().flatten().min();
        show(conductor, overview, Some(&survey));
        drop(Retention::of(&Default::default()).tidy(&mut conductor.ledger, 0).await);
        Ok(pause)
    };
    work.await.map_err(Setback::Other)
}

async fn answer(conductor: &mut Conductor, survey: &Survey) -> Result<()> {
    let Conductor { set, ledger, destination, .. } = conductor;
    let start = api::start_request(&set.metadata);
    let mut requests: Vec<(String, Request)> =
        set.status.iter().flat_map(|it| it.requests.clone()).chain(start.clone()).collect();
    requests.retain(|(id, _)| !ledger.head().handled.contains(id));
    requests.sort_by_key(|(_, request)| request.intervention.at);
    for (id, mut request) in requests {
        request.sign(destination.home.cluster.checks_names(&destination.config.namespace).await?);
        ledger.tell(Event::Fleet(News::Asked(id, request, survey)));
        ledger.save().await?;
    }
    if start.is_some() {
        let patch = json!({"metadata": {"annotations": {api::START: null}}});
        destination.home.cluster.merge(&destination.git_sync(), &patch).await?;
        Arc::make_mut(set).annotations_mut().remove(api::START);
    }
    Ok(())
}

/// Returns how soon the next is due.
async fn take_measurements(conductor: &mut Conductor, survey: &Survey) -> Option<Duration> {
    let Conductor { set, ledger, destination, host, .. } = conductor;
    let mut next = Vec::new();
    for (place, wave) in survey.waves.iter().enumerate().filter(|(_, it)| !it.checks.is_empty()) {
        let fleet = ledger.head().fleet.as_ref().filter(|_| ledger.head().suspended.is_none())?;
        let (due, later): (Vec<_>, Vec<_>) =
            fleet.measurements(survey, place, destination.now()).into_iter().partition(|(_, left)| left.is_zero());
        next.extend(
            later.iter().map(|(_, left)| *left).chain(due.iter().map(|(it, _)| Duration::from_secs(it.interval()))),
        );
        let members: Vec<_> = wave.members.iter().map(String::as_str).collect();
        let variables = stage_variables(&set.name_any(), &wave.stage, wave.batch, &members);
        let due = due.into_iter().map(|(check, _)| check).collect();
        let readings = measure(destination, &host.remotes.network, due, &variables).await;
        ledger.tell(Event::Fleet(News::Measured(place, readings)));
    }
    next.into_iter().min()
}

fn show(conductor: &Conductor, overview: Overview, survey: Option<&Survey>) {
    let (Conductor { set, ledger, publisher, .. }, old) = (conductor, conductor.publisher.latest());
    let (Standing { phase, message, problems, ways_on, retrying_since }, head) = (overview.standing, ledger.head());
    let message = text::head(&message, 500);
    let conditions = conditions(phase, &message, &[], conductor.destination.now());
    let mut status = GitSyncStatus {
        conditions: conditions.into_iter().take(3).map(|it| it.following(&old.conditions)).collect(),
        phase,
        message,
        problems,
        ways_on,
        retrying_since,
        records: ledger.published(),
        holder: conductor.host.holder(),
        ticket: head.ticket,
        observed_generation: conductor.observed.0,
        observed_refresh: conductor.observed.1.clone(),
        refusals: head.refusals.clone(),
        warnings: conductor.history.iter().filter(|_| survey.is_some()).filter_map(|it| it.trouble.clone()).collect(),
        fleet: Some(Box::new(overview.status)),
        ..old
    };
    if let Some(Survey { order, members, .. }) = survey {
        let everywhere = members.values().map(|it| order.place(it.status.reached)).min().flatten();
        let waiting = order.between(everywhere, order.place(order.tip()));
        status.queue = waiting.iter().filter_map(|id| order.commit(*id)).take(LISTED_COMMITS).map(queued).collect();
        (status.applied_commit, status.queued) = (order.at(everywhere).map(String::from), waiting.len());
    }
    publisher.show(
        status,
        ledger.handled(),
        Observed { metadata: &set.metadata, status: set.status.as_ref(), spec: None },
    );
}
