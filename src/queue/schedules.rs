//! Keeps scheduled runs and the open commit off each other's components. Whichever has begun goes first.

use super::machine::Queue;
use crate::api::{Intervention, OpsPhase, OpsRequestSpec, Outcome, Record};
use crate::model::{Key, Object, Time, text};
use crate::plan::{self, Step};
use crate::state::{Run, Schedule, Stage};

/// The components of a schedule.
struct Target<'a> {
    schedule: &'a Key,
    request: &'a OpsRequestSpec,
}

impl Target<'_> {
    fn is_shared_with(&self, key: &Key, request: &OpsRequestSpec) -> bool {
        (key.namespace(), &request.cluster_name) == (self.schedule.namespace(), &self.request.cluster_name)
            && request.component_names().iter().any(|name| self.request.component_names().contains(name))
    }

    /// Whether the object is one of its workloads, or a request on one. Upstream's requests are known by their cluster.
    fn meets(&self, object: &Object) -> bool {
        match plan::native_request(object) {
            Some(request) => self.is_shared_with(&object.key, &request),
            None if object.key.is_request() => {
                let names = |field: &str| object.body["spec"][field] == *self.request.cluster_name;
                object.key.namespace() == self.schedule.namespace() && (names("clusterName") || names("clusterRef"))
            }
            None => plan::acts_on(self.schedule, self.request, object),
        }
    }
}

impl Queue {
    /// Without Git, anything in its namespace may be the target.
    fn may_meet(&self, target: &Target, key: &Key) -> bool {
        let trees = self.attempt.iter().flat_map(|it| [&it.planned.desired, &it.planned.previous]).chain(&self.applied);
        let mut versions = trees.filter_map(|tree| tree.objects.get(key)).peekable();
        key.namespace() == target.schedule.namespace()
            && (key.is_workload() || key.is_request())
            && (versions.peek().is_none() || versions.any(|it| target.meets(it)))
    }

    fn is_about(&self, target: &Target, step: &Step) -> bool {
        step.runs().is_some_and(|it| target.meets(it)) || step.subjects().iter().any(|key| self.may_meet(target, key))
    }

    /// Whether the step's rollout is at one of these stages.
    fn rolls_at(&self, step: &Step, stages: &[Stage]) -> bool {
        let is_its = |key: &Key, goal| match step {
            Step::Rollout { workload, .. } => workload.key == *key && workload.template_digest() == Some(goal),
            _ => step.runs().is_some_and(|it| {
                self.head.holds.get(key).is_some_and(|held| held.restarted_by.as_ref() == Some(&it.key))
            }),
        };
        self.head.releases.iter().any(|(key, it)| stages.contains(&it.release.stage) && is_its(key, it.release.goal))
    }

    /// Why a run of this schedule cannot start now, if it cannot.
    pub fn obstacle_to(&self, schedule: &Key, request: &OpsRequestSpec) -> Option<String> {
        let (head, target) = (&self.head, &Target { schedule, request });
        if self.suspension().is_some() {
            return Some("the GitSync is suspended".into());
        } else if head.restored.is_some() || self.lag_behind_notes().is_some() {
            return Some("the ledger was restored".into());
        } else if head.freed.contains(schedule) {
            return Some("its reconcile is disabled".into());
        }
        let is_rival = |(key, other): &(&Key, &Schedule)| {
            *key != schedule && other.working().is_some_and(|it| target.is_shared_with(key, &it.request))
        };
        let is_restart = |key: &Key| head.holds.values().any(|held| held.restarted_by.as_ref() == Some(key));
        let is_halted = self.open().is_none_or(|open| open.failure.is_some());
        // The work of a cancelled run goes on until its step has stopped it, and only then does the commit halt.
        let is_stopping = |run: &Run| !is_halted && run.has_unfinished_tasks();
        let is_busy =
            |run: &Run| run.started.is_some() && (run.ending.is_none() || run.is_unknown() || is_stopping(run));
        let operations = head.operations.iter().filter(|(key, it)| is_busy(&it.run) && !is_restart(key));
        let batches = head.releases.iter().filter(|(_, it)| {
            it.check.as_ref().is_some_and(is_busy)
                || (!is_halted && !it.is_preparing && it.release.stage == Stage::Updating)
        });
        let actions = head.firing.iter().filter(|it| it.is_running()).map(|it| &it.workload);
        let mut busy =
            operations.map(|(key, _)| key).chain(batches.map(|(key, _)| key)).chain(actions).chain(head.remakes.keys());
        let at_work =
            head.schedules.iter().find(is_rival).map(|(key, _)| key).or(busy.find(|key| self.may_meet(target, key)));
        let waiting =
            self.attempt.iter().filter(|it| it.wait.is_some() && !is_halted).find_map(|it| it.remaining().first());
        let step =
            waiting.filter(|step| self.is_about(target, step) && !self.rolls_at(step, &[Stage::Gate, Stage::Gray]));
        step.map(|step| format!("it waits for the step \"{}\"", step.title()))
            .or(at_work.map(|key| format!("it waits for {key}")))
    }

    /// The schedule whose run this step has to wait for. A rollout at its gate moves nothing.
    pub fn run_in_the_way_of(&self, step: &Step) -> Option<&Key> {
        let is_in_the_way = |(schedule, it): &(&Key, &Schedule)| {
            it.working().is_some_and(|it| self.is_about(&Target { schedule, request: &it.request }, step))
        };
        self.head
            .schedules
            .iter()
            .find(is_in_the_way)
            .map(|(key, _)| key)
            .filter(|_| !self.rolls_at(step, &[Stage::Gate]))
    }

    /// The one that the open commit waits for.
    pub(super) fn awaited_run(&self) -> Option<&Key> {
        let is_halted = self.open().is_none_or(|open| open.failure.is_some());
        self.run_in_the_way_of(self.attempt.as_ref().filter(|_| !is_halted)?.remaining().first()?)
    }

    /// What `cancel` would stop in the place of a step.
    pub(super) fn runs_to_cancel(&self) -> Vec<Key> {
        let is_working = self.open().is_some_and(|open| open.failure.is_none());
        let running =
            self.head.schedules.iter().filter(|(_, it)| it.current.as_ref().is_some_and(|it| it.run.ending.is_none()));
        running.map(|(key, _)| key).filter(|key| !is_working || self.awaited_run() == Some(key)).cloned().collect()
    }
}

pub(super) fn apply(queue: &mut Queue, object: &Object, now: Time) {
    let Some(spec) = object.spec() else { return };
    match queue.head.schedules.get_mut(&object.key) {
        Some(schedule) => schedule.respecify(spec, now),
        None => drop(queue.head.schedules.insert(object.key.clone(), Schedule::new(spec, now))),
    }
}

/// `None` is one that Git has dropped.
pub(super) fn note(queue: &mut Queue, key: &Key, schedule: Option<&Schedule>, now: Time) {
    let was_awaited = queue.awaited_run() == Some(key);
    let head = &mut queue.head;
    let old = match schedule {
        Some(schedule) => head.schedules.insert(key.clone(), schedule.clone()),
        None => head.schedules.remove(key),
    };
    let Some(ended) = old.and_then(|it| it.current).filter(|_| schedule.is_none_or(|it| it.current.is_none())) else {
        return;
    };
    if let Some(ending) = ended.run.ending.filter(|it| it.phase == OpsPhase::Succeed) {
        head.successes.note(key.namespace(), &ended.request, ending.at);
    }
    // The wait does not count against the step, and a `cancel` that was meant for the run must not stop that.
    if was_awaited {
        let moving = head.releases.values_mut().filter(|it| it.release.stage == Stage::Updating);
        moving.for_each(|it| it.release.since = now);
        queue.begin_step(now);
        queue.move_on();
    }
}

/// It belongs to no commit, so it has a record of its own.
pub(super) fn cancel(queue: &mut Queue, keys: &[Key], intervention: Intervention, now: Time) {
    let head = &mut queue.head;
    let runs =
        head.schedules.iter_mut().filter(|(key, _)| keys.contains(key)).filter_map(|(_, it)| it.current.as_mut());
    runs.for_each(|it| it.run.end(OpsPhase::Cancelled, format!("cancelled by {}", intervention.by), now));
    let record = Record {
        commit: head.applied.map(String::from).unwrap_or_default(),
        subject: format!("stopped the run of {}", text::list(keys)),
        outcome: Outcome::Cancelled,
        started_at: intervention.at,
        interventions: vec![intervention],
        ..Record::default()
    };
    head.append_aside(&queue.config.name, record, now);
    queue.move_on();
}
