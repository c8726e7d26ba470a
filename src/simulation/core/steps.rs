//! The checks and the steps, at their simplest. An operation runs in an instant.

use super::{Core, Result};
use crate::api::{Fate, Remembered};
use crate::model::{Flaw, Json, Key, Object, Problem, Suspect, pod};
use crate::plan::health::{Health, assess};
use crate::plan::{Stake, Step};
use crate::queue::{Event, Gate, Progress, Report, Wait};
use crate::simulation::cast::kind_of;
use crate::simulation::cluster::Kind;
use crate::simulation::{GIT_SYNC, NAMESPACE};
use crate::state::Stance;
use crate::steps::judge;
use http::Method;
use serde_json::{Value, json};
use std::sync::Arc;

fn kind(key: &Key) -> Kind {
    kind_of(key.name()).unwrap_or(Kind::OpsDefinition)
}

impl Core {
    fn note(&mut self, progress: Progress) {
        self.tell(Event::Step(progress));
    }

    /// Returns the problem, if the server refuses it.
    fn apply(&mut self, object: &Object, more: &str) -> Option<Problem> {
        let path = format!("/{}?fieldManager=lockstep{more}", object.key.name());
        let refusal = self.send(Method::PATCH, kind(&object.key), &path, object.manifest()).err()?;
        let field = refusal.0["details"]["causes"][0].text("field");
        Some(object.problem(Flaw::new(field, "it is invalid", "")).suspecting(Suspect::Field(field.into())))
    }

    pub(super) fn remember(&mut self, request: &Key, state: Fate) -> Result<()> {
        self.connect()?;
        self.write_memory(request, state, String::new());
        self.await_reply()
    }

    fn write_memory(&mut self, request: &Key, state: Fate, run: String) {
        let (namespace, name, git_sync) = (NAMESPACE.into(), request.name().into(), GIT_SYNC.into());
        let memory = Remembered { namespace, name, state, git_sync, commit: String::new(), run, at: self.now() };
        if !self.memory.get(request).is_some_and(|old| old.state.is_finished()) {
            self.put(request.name(), json!({"operation": memory}));
            self.memory.insert(request.clone(), memory);
        }
    }

    pub(super) fn check(&mut self) -> Result<()> {
        let (mut plan, open) = (self.queue.attempt().unwrap().planned.plan.clone(), self.queue.open().unwrap());
        let requests: Vec<_> = plan.steps.iter().filter_map(Step::runs).map(|it| it.key.clone()).collect();
        if open.stance == Stance::Skip && !open.written && !requests.is_empty() {
            requests.iter().try_for_each(|key| self.remember(key, Fate::Skipped))?;
            self.tell(Event::Outdated);
            return Ok(());
        }
        let mut problems = plan.problems.clone();
        for object in plan.objects().filter(|_| plan.problems.is_empty()) {
            self.connect()?;
            problems.extend(self.apply(object, "&dryRun=All"));
        }
        let stake = |key: &Key| match kind(key) {
            Kind::Database | Kind::Claim => Stake::Data { with: Vec::new(), perhaps: Vec::new(), doubt: None },
            _ => Stake::Harmless,
        };
        let staked: Vec<_> = plan.deletions.iter().map(|it| (it.clone(), stake(&it.key))).collect();
        plan.guard(&staked, &self.queue.approved());
        self.tell(if problems.is_empty() { Event::Checked(plan) } else { Event::Rejected(problems) });
        Ok(())
    }

    pub(super) fn run(&mut self, step: &Step) -> Result<Report> {
        match step {
            Step::Apply { objects, .. } => objects.iter().try_for_each(|object| self.write(object))?,
            Step::Prune(groups) => groups.iter().flatten().try_for_each(|key| self.prune(key))?,
            Step::Health(objects) => return self.await_health(objects),
            Step::Operation { request, finished: None, .. } => return self.operate(request),
            Step::Operation { request, .. } => self.note(Progress::Settled(request)),
            Step::Approval(objection) if objection.losses.iter().any(|key| !self.queue.approved().contains(key)) => {
                self.note(Progress::Unapproved(&objection.losses));
                return Ok(Report::Wait(Wait { gate: Some(Gate::Deletion), ..Wait::briefly(&objection.reason) }));
            }
            Step::Approval(_) | Step::Withdraw(_) | Step::Settings(_) | Step::Leave { .. } => {}
            Step::Unwind(_)
            | Step::Hooks { .. }
            | Step::DropHooks(_)
            | Step::Rollout { .. }
            | Step::Grow { .. }
            | Step::Lifecycle { .. } => unreachable!("the core's stories have no such step"),
        }
        Ok(Report::done(""))
    }

    fn write(&mut self, object: &Object) -> Result<()> {
        self.connect()?;
        assert_eq!(self.apply(object, ""), None);
        self.await_reply()?;
        if !object.is_assessed() {
            self.note(Progress::Settled(object));
        }
        Ok(())
    }

    fn prune(&mut self, key: &Key) -> Result<()> {
        if self.queue.inventory().contains_key(key) {
            self.note(Progress::Pruning(key));
            self.save().and_then(|()| self.connect())?;
            drop(self.send(Method::DELETE, kind(key), &format!("/{}", key.name()), Value::Null));
            self.await_reply()?;
            self.note(Progress::Pruned(key));
        }
        Ok(())
    }

    fn health(&self, object: &Object) -> Health {
        let live = self.world.cluster.get(kind(&object.key), object.key.name()).unwrap();
        let is_its =
            |pod: &&Arc<Value>| pod["spec"]["containers"][0]["image"] == live["metadata"]["annotations"]["version"];
        match assess(&object.key, &live) {
            Health::Healthy if live["status"].is_null() => Health::unobserved(),
            Health::Progressing(why) => {
                let hindrance =
                    self.world.cluster.all(Kind::Pod).iter().filter(is_its).find_map(|it| pod::hindrance(it));
                hindrance.map_or(Health::Progressing(why), |(why, suspect)| Health::Stuck(why, suspect))
            }
            health => health,
        }
    }

    fn await_health(&mut self, objects: &[Arc<Object>]) -> Result<Report> {
        self.connect()?;
        let is_dirty = |object: &&Arc<Object>| self.queue.inventory()[&object.key].dirty;
        let found: Vec<_> = objects.iter().filter(is_dirty).map(|object| (object, self.health(object))).collect();
        for (object, _) in found.iter().filter(|(_, health)| *health == Health::Healthy) {
            self.note(Progress::Settled(object));
        }
        let left = self.queue.attempt().unwrap().step_began.left_of(600, self.now());
        Ok(judge(objects, &found.into_iter().map(|(object, health)| (object.key.clone(), health)).collect(), 600, left))
    }

    fn operate(&mut self, request: &Object) -> Result<Report> {
        let (key, work) = (&request.key, request.body["metadata"]["annotations"].text("version"));
        let fails = work.starts_with("bad");
        if self.memory.get(key).is_none_or(|last| last.run != work && !last.state.is_finished()) {
            self.connect()?;
            let event = json!({"metadata": {"name": self.world.cluster.log.len().to_string()}, "command": work});
            self.send(Method::POST, Kind::Event, "", event).unwrap();
            self.write_memory(key, if fails { Fate::Failed } else { Fate::Succeeded }, work.into());
            self.await_reply()?;
        }
        if fails {
            return Ok(Report::failed(vec![request.problem(Flaw::new("", "it exits with 1", ""))]));
        }
        self.note(Progress::Settled(request));
        Ok(Report::done(""))
    }
}
