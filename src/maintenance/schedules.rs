//! Runs OpsSchedules. A slot is taken in the head, and then on the schedule's own object, before any work is done for it.

use super::context::Context;
use crate::api::{OpsPhase, OpsScheduleStatus, ScheduleStanding};
use crate::destination::{Resource, Trigger};
use crate::model::{GROUP, Json, Key, Objects, Time, text, to_json};
use crate::prepare::find_definition;
use crate::queue::{Event, Queue, SideWork};
use crate::source::Result;
use crate::state::{Head, Run, Schedule, ScheduledRun};
use crate::steps::{Advance, Driver, RUN_LABEL, Runner, label_roles_for, stop_run};
use serde::Deserialize;
use serde_json::json;
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::time::Instant;

/// How soon to look again at a slot that waits, or after an error.
const SOON: Duration = Duration::from_secs(2);
/// The clock may be set while lockstep sleeps, so it does not sleep to a far slot in one go.
const LONGEST_SLEEP: Duration = Duration::from_secs(300);
/// How long a commit that could move is kept by a request that hangs.
const WHILE_QUEUED: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Schedules {
    runner: Option<Runner>,
    watches: BTreeMap<Key, Watch>,
}

/// What this process knows of one schedule.
#[derive(Default)]
struct Watch {
    message: String,
    shown: Option<ScheduleStanding>,
    triggers: Vec<Trigger>,
    stuck_since: Option<Time>,
    /// After an error, the queue gets its turn before the next attempt.
    not_before: Option<Instant>,
}

async fn store(cx: &mut Context<'_>, key: &Key, schedule: Option<&Schedule>) -> Result<()> {
    cx.ledger.tell(Event::Side(SideWork::Scheduled(key, schedule)));
    Ok(cx.ledger.save().await?)
}

/// The definitions of this name as lockstep has applied them. Without Git, the cluster has them.
fn applied_definitions(queue: &Queue, name: &str) -> Objects {
    let trees = queue.applied().into_iter().map(|it| &*it.objects).chain(queue.attempt().map(|it| it.wanted()));
    let all = trees.flat_map(|tree| crate::model::of_kind(tree, GROUP, "OpsDefinition"));
    let applied = all.filter(|(key, it)| {
        key.name() == name && queue.inventory().get(*key).is_some_and(|entry| entry.digest == Some(it.digest))
    });
    applied.map(|(key, it)| (key.clone(), it.clone())).collect()
}

impl Schedules {
    /// Those that fail first.
    pub fn standings(&self, head: &Head) -> Vec<ScheduleStanding> {
        let message = |key| self.watches.get(key).map(|it| it.message.clone()).unwrap_or_default();
        let mut all: Vec<_> = head.schedules.iter().map(|(key, it)| it.standing(key, message(key))).collect();
        all.sort_by_key(|it| it.failure().is_none());
        all
    }

    /// Returns how soon any is due again.
    pub(super) async fn keep_up(&mut self, cx: &mut Context<'_>) -> Option<Duration> {
        let runner = self.runner.get_or_insert_with(|| Runner::new(cx.feeds.inbox.wake.clone()));
        // Whichever is due for longest goes first, so that none is starved by another on its component.
        let mut keys: Vec<_> =
            cx.ledger.head().schedules.iter().map(|(key, it)| (it.current.is_none(), it.next, key.clone())).collect();
        keys.sort();
        let mut soonest = None;
        for (.., key) in &keys {
            let watch = self.watches.entry(key.clone()).or_default();
            let rest =
                watch.not_before.and_then(|it| it.checked_duration_since(Instant::now())).filter(|it| !it.is_zero());
            let pause = match rest {
                Some(rest) => Some(rest),
                None => watch.keep(cx, key, runner).await.unwrap_or_else(|error| {
                    (watch.message, watch.not_before) =
                        (text::head(&error.to_string(), 300), Some(Instant::now() + SOON));
                    Some(SOON)
                }),
            };
            soonest = soonest.into_iter().chain(pause).min();
        }
        self.watches.retain(|key, _| cx.ledger.head().schedules.contains_key(key));
        soonest
    }
}

impl Watch {
    async fn keep(&mut self, cx: &mut Context<'_>, key: &Key, runner: &mut Runner) -> Result<Option<Duration>> {
        let Some(mut schedule) = cx.ledger.head().schedules.get(key).cloned() else { return Ok(None) };
        if !cx.ledger.inventory().contains_key(key) && schedule.working().is_none() {
            return store(cx, key, None).await.map(|()| None);
        }
        self.message.clear();
        if schedule.current.is_none() && schedule.is_due(cx.destination.now()) {
            self.take_slot(cx, key, &mut schedule).await?;
        }
        let pause = match schedule.current.is_some() {
            true => self.follow(cx, key, &mut schedule, runner).await?,
            false if schedule.is_due(cx.destination.now()) => Some(SOON),
            false => schedule.next.map(|next| next.since(cx.destination.now()).min(LONGEST_SLEEP)),
        };
        let standing = schedule.standing(key, self.message.clone());
        if self.shown.as_ref() != Some(&standing) {
            let patch = json!({"status": to_json(&standing)});
            match cx.destination.own.merge_status(&Resource::OPS_SCHEDULE.of(key), &patch).await {
                Err(error) if !error.is_refusal() => return Err(error.into()),
                _ => self.shown = Some(standing),
            }
        }
        Ok(pause)
    }

    async fn take_slot(&mut self, cx: &mut Context<'_>, key: &Key, schedule: &mut Schedule) -> Result<()> {
        let (queue, request, now) = (cx.ledger.queue(), schedule.spec.request.clone(), cx.destination.now());
        let obstacle = queue.obstacle_to(key, &request);
        self.message = obstacle.clone().unwrap_or_default();
        let may_lapse = schedule.spec.starting_deadline_seconds.is_some() && queue.head().restored.is_none();
        let Some(slot) = (obstacle.is_none() || may_lapse).then(|| schedule.due_slot(now)).flatten() else {
            return Ok(());
        };
        if schedule.is_too_late_for(slot, now) {
            let why = obstacle.unwrap_or("lockstep was away, or the run before had not ended".into());
            schedule.note_end(slot, OpsPhase::Skipped, &format!("it could not start in time: {why}"), Vec::new(), now);
        } else if obstacle.is_some() {
            return Ok(());
        } else {
            let name = request.definition_name().unwrap_or_default();
            match find_definition(cx.destination, &applied_definitions(queue, name), key, name).await? {
                Some(definition) => {
                    let run = Run::bare(cx.destination.own.ambient.random(), now).of(&request, Some(&definition));
                    schedule.current = Some(ScheduledRun { slot, definition: (*definition).clone(), request, run });
                }
                None => schedule.note_end(
                    slot,
                    OpsPhase::Failed,
                    &format!("there is no OpsDefinition {name}"),
                    Vec::new(),
                    now,
                ),
            }
        }
        self.message.clear();
        schedule.take(slot);
        store(cx, key, Some(schedule)).await
    }

    /// Takes the run as far as it goes now. Returns how soon to look again.
    async fn follow(
        &mut self,
        cx: &mut Context<'_>,
        key: &Key,
        schedule: &mut Schedule,
        runner: &mut Runner,
    ) -> Result<Option<Duration>> {
        cx.ledger.save().await?;
        while let Some(current) = &mut schedule.current {
            if current.run.started.is_none() && current.run.ending.is_none() {
                if let Some(obstacle) = cx.ledger.queue().obstacle_to(key, &current.request) {
                    self.message = obstacle;
                    return Ok(Some(SOON));
                }
                if !claim(cx, key, current).await? {
                    schedule.current = None;
                    break;
                }
            }
            let advance = advance_run(cx, key, current, runner).await;
            let (ScheduledRun { slot, run, .. }, now) = (current, cx.destination.now());
            let mut pause = None;
            match &advance {
                Ok(Advance::Waiting { detail, stuck, look_again_in }) => {
                    // Nobody is asked about a scheduled run, and commits wait for it.
                    self.stuck_since = stuck.then(|| self.stuck_since.unwrap_or(now));
                    if self
                        .stuck_since
                        .is_some_and(|it| it.left_of(cx.destination.config.health_timeout(), now).is_none())
                    {
                        run.end(OpsPhase::Failed, detail, now);
                    }
                    self.watch_work(cx, key, run);
                    (self.message, pause) =
                        (text::head(detail, 300), Some(look_again_in.unwrap_or(LONGEST_SLEEP).min(5 * SOON)));
                }
                Ok(Advance::Ended) => {
                    tracing::info!(gitsync = cx.destination.config.name, schedule = %key, %slot, phase = ?run.phase(), "a scheduled run ended");
                    let (slot, run) = (*slot, run.clone());
                    // The queue learns of the success from the run that it has stored.
                    schedule.note_end(slot, run.phase(), run.cause(), run.log(), now);
                    *self = Self::default();
                }
                Ok(Advance::Changed | Advance::Native(_)) | Err(_) => {}
            }
            store(cx, key, Some(schedule)).await?;
            if advance.map(|_| pause.is_some())? {
                return Ok(pause);
            }
        }
        store(cx, key, Some(schedule)).await.map(|()| Some(Duration::ZERO))
    }

    fn watch_work(&mut self, cx: &Context, key: &Key, run: &Run) {
        if self.triggers.is_empty() && run.has_objects() {
            let (labels, wake) = (format!("{RUN_LABEL}={}", run.id), &cx.feeds.inbox.wake);
            let watch =
                |resource| Trigger::on_labels(&cx.destination.own, &resource, key.namespace(), &labels, wake.clone());
            self.triggers = [Resource::JOB, Resource::POD].map(watch).into();
        }
    }
}

/// Returns false if another run has had the slot: one that a restored ledger has forgotten, or another GitSync's.
async fn claim(cx: &Context<'_>, key: &Key, ScheduledRun { slot, run, .. }: &ScheduledRun) -> Result<bool> {
    let (cluster, place) = (&cx.destination.own, Resource::OPS_SCHEDULE.of(key));
    // Drift repair makes one again that was deleted by hand.
    let Some(live) = cluster.get(&place).await? else { return Ok(true) };
    let status = OpsScheduleStatus::deserialize(&live["status"]).unwrap_or_default();
    if status.last_schedule_time >= Some(*slot) {
        return Ok(status.last_run_id == run.id && status.standing.runs.iter().all(|it| it.slot != *slot));
    }
    let patch = json!({"metadata": {"resourceVersion": live.version()}, "status": {"lastScheduleTime": slot, "lastRunId": run.id}});
    Ok(cluster.merge_status(&place, &patch).await.map(|_| true)?)
}

async fn advance_run(cx: &Context<'_>, key: &Key, current: &mut ScheduledRun, runner: &mut Runner) -> Result<Advance> {
    let (ScheduledRun { slot, request, definition, run }, queue) = (current, cx.ledger.queue());
    let name = key.sibling(GROUP, "OpsRequest", &format!("{}-{}", key.name(), slot.0.strftime("%Y%m%d%H%M")));
    let cluster = &cx.destination.cluster;
    let driver = Driver { cluster, key: &name, request, definition: Some(definition), workload: None };
    let work = async {
        // A command whose end nobody saw must not run on into the next operation.
        if run.ending.is_some() && run.is_unknown() {
            stop_run(run, cluster, runner, key.namespace(), true).await?;
        }
        label_roles_for(&driver, queue.applied().map(|it| &*it.objects), run).await?;
        driver.advance(run, runner).await
    };
    let is_moving =
        queue.line().waiting().len() > 0 && !queue.is_at_fault() && !queue.is_waiting() && !queue.is_blocked();
    let slow = crate::destination::Error::Unavailable("its requests are slow to be answered".into());
    Ok(tokio::time::timeout(if is_moving { WHILE_QUEUED } else { Duration::MAX }, work).await.unwrap_or(Err(slow))?)
}
