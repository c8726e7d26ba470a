//! Runs an operation once. Each change to its run is stored before anything acts on it.

use super::{Flow, Scratch, Wait, blame};
use crate::action::RUN_LABEL;
use crate::api::{Fate, OpsPhase, OpsRequestSpec, OpsStatus, Remembered, RequestType, StepState, Time};
use crate::cluster::Resource;
use crate::digest::Digest;
use crate::engine::Result;
use crate::engine::worker::Worker;
use crate::git::CommitId;
use crate::json::{Json, to_json};
use crate::ledger::Operation;
use crate::object::{Key, Object};
use crate::ops::{Driver, Run, Tick};
use crate::plan::{self, Definition, Step};
use crate::text;
use serde_json::json;
use std::time::Duration;

impl Worker {
    fn open_commit(&self) -> String {
        self.ledger.head.open.iter().map(|open| open.commit.to_string()).collect()
    }

    fn memo(&self, key: &Key, state: Fate, commit: String) -> Remembered {
        let run = self.ledger.head.operations.get(key).map(|operation| operation.run.id.clone()).unwrap_or_default();
        let (namespace, name, git_sync) = (key.namespace().into(), key.name().into(), self.scope.name.clone());
        Remembered { namespace, name, state, git_sync, commit, run, at: Time::now() }
    }

    /// A person's word on an operation, which stands unless it is finished already.
    pub async fn remember(&self, key: &Key, state: Fate, commit: CommitId) -> Result<()> {
        self.scope.memory().note(self.memo(key, state, commit.to_string()), |_| true).await?;
        Ok(())
    }

    /// Tells the memory how this GitSync's own run has ended.
    async fn remember_end(&self, key: &Key, state: Fate) -> Result<()> {
        let memo = self.memo(key, state, self.open_commit());
        self.scope.memory().note(memo.clone(), |old| old.run == memo.run || state == Fate::Skipped).await?;
        Ok(())
    }

    /// Returns another run's memory of the operation, if that stands in the way.
    async fn claim(&self, key: &Key, run: &Run) -> Result<Option<Remembered>> {
        let may_replace = |old: &Remembered| old.run == run.id || run.overrules;
        let standing = self.scope.memory().note(self.memo(key, Fate::Started, self.open_commit()), may_replace).await?;
        Ok(Some(standing).filter(|standing| standing.run != run.id || standing.state.is_finished()))
    }

    async fn store(&mut self, key: &Key, operation: &Operation) -> Result<()> {
        self.ledger.head.operations.insert(key.clone(), operation.clone());
        Ok(self.ledger.save().await?)
    }

    pub(super) async fn pass_finished(
        &mut self,
        step: &Step,
        request: &Object,
        remembered: &Remembered,
    ) -> Result<Flow> {
        // Upstream's controller would run a request that is applied again. A skipped one may well be refused.
        if plan::native_request(request).is_some() && self.apply_one(request).await?.is_none() {
            let place = Resource::OPS_REQUEST.of(&request.key);
            let phase = if remembered.state == Fate::Skipped { OpsPhase::Skipped } else { OpsPhase::Succeed };
            let live = self.scope.own.get(&place).await?.unwrap_or_default();
            if live.at("status.phase") != &to_json(&phase) {
                let status = OpsStatus { phase, commit: remembered.commit.clone(), ..OpsStatus::default() };
                let patch = if live["status"].is_null() { to_json(&status) } else { json!({"phase": phase}) };
                self.scope.own.merge_status(&place, &json!({"status": patch})).await?;
            }
        }
        self.settle(request);
        // The step that a person skipped is on record as such.
        let told = self.ledger.head.open.iter().flat_map(|open| &open.story.steps).find(|it| it.title == step.title());
        Ok(match told.filter(|told| matches!(told.state, StepState::Skipped | StepState::Done)) {
            Some(told) => Flow::Done { state: told.state, detail: told.detail.clone(), log: told.log.clone() },
            None => Flow::done(step.detail()),
        })
    }

    pub(super) async fn operate(
        &mut self,
        request: &Object,
        definition: Option<&Definition>,
        scratch: &mut Scratch,
    ) -> Result<Flow> {
        let (key, native) = (&request.key, plan::native_request(request));
        let definition = definition.map(Definition::as_ref);
        let content = Digest::of(&json!([request.body["spec"], definition]));
        let fresh = || native.as_ref().map_or_else(Run::bare, |spec| Run::new(spec, definition));
        if native.is_some() && !scratch.done.contains(key) {
            if let Some(failure) = self.apply_one(request).await? {
                return Ok(failure);
            }
            scratch.done.insert(key.clone());
        }
        loop {
            let known = self.ledger.head.operations.get(key).cloned();
            let mut operation =
                known.unwrap_or_else(|| Operation { run: fresh(), content, claimed: None, sent: false });
            operation.notice(content);
            self.store(key, &operation).await?;
            if operation.run.again {
                if self.stop_run(key, &mut operation, true, scratch).await? {
                    return Ok(Flow::Wait(Wait::briefly("stopping the last attempt")));
                }
                operation = Operation { run: operation.run.resumed_as(fresh()), content, sent: false, ..operation };
                self.store(key, &operation).await?;
            }
            let run = &operation.run;
            if run.started.is_some() && run.ending.is_none() && operation.claimed != Some(run.attempt) {
                match self.claim(key, run).await? {
                    Some(other) if other.state.is_finished() => {
                        self.ledger.head.operations.remove(key);
                        self.settle(request);
                        return Ok(Flow::done(format!("nothing runs: GitSync {} has finished it", other.git_sync)));
                    }
                    Some(Remembered { state, git_sync, commit, .. }) => {
                        let fate = if state == Fate::Failed { "failed" } else { "was started" };
                        let message = format!(
                            "it {fate} in {} of GitSync {git_sync}, and runs again only by retry",
                            text::short(&commit)
                        );
                        operation.run.contested = true;
                        operation.run.end(OpsPhase::Failed, message);
                    }
                    None => operation.claimed = Some(run.attempt),
                }
                self.store(key, &operation).await?;
            }
            let tick = match &native {
                Some(spec) => {
                    if let Some(definition) = definition {
                        self.label_roles_for(key, spec, definition, &operation.run).await?;
                    }
                    let driver =
                        Driver { cluster: &self.scope.cluster, key, request: spec, definition, workload: None };
                    driver.tick(&mut operation.run, &mut self.runner).await.map_err(Into::into)
                }
                None => self.pass_through(request, &mut operation).await,
            };
            self.store(key, &operation).await?;
            if native.is_some() && !matches!(tick, Ok(Tick::Changed)) {
                let status = to_json(&operation.run.status(self.open_commit()));
                self.show_status(scratch, &Resource::OPS_REQUEST, key, status).await?;
            }
            match (tick?, &native) {
                (Tick::Waiting { detail, stuck, look_again_in }, _) => {
                    return Ok(Flow::Wait(self.await_run(
                        request,
                        &operation.run,
                        detail,
                        stuck,
                        look_again_in,
                        scratch,
                    )));
                }
                (Tick::Native(index), Some(spec)) => {
                    if let Some(wait) = self.run_native(request, spec, index, &mut operation, scratch).await? {
                        return Ok(Flow::Wait(wait));
                    }
                    self.store(key, &operation).await?;
                }
                (Tick::Ended, _) => {
                    self.stop_firing().await?;
                    return self.conclude(request, &operation).await;
                }
                _ => {}
            }
        }
    }

    async fn run_native(
        &mut self,
        request: &Object,
        spec: &OpsRequestSpec,
        index: usize,
        operation: &mut Operation,
        scratch: &mut Scratch,
    ) -> Result<Option<Wait>> {
        let flow = match spec.kind {
            RequestType::Switchover => self.switch_over(request, spec, index, scratch).await?,
            _ => self.restart(request, spec, index, &operation.run, scratch).await?,
        };
        let (verdict, log) = match flow {
            Flow::Wait(wait) => {
                let left = operation
                    .run
                    .started
                    .filter(|_| spec.timeout_seconds > 0)
                    .and_then(|at| at.left_of(spec.timeout_seconds, Time::now()));
                return Ok(Some(Wait { look_again_in: wait.look_again_in.into_iter().chain(left).min(), ..wait }));
            }
            Flow::Done { log, .. } => (crate::action::Verdict::Succeeded, log),
            Flow::Failed { problems, log } => {
                (crate::action::Verdict::Failed(problems.into_iter().map(|problem| problem.message).collect()), log)
            }
        };
        operation.run.report(index, verdict, log.join("\n"));
        Ok(None)
    }

    pub(super) fn await_run(
        &self,
        subject: &Object,
        run: &Run,
        detail: String,
        stuck: bool,
        look_again_in: Option<Duration>,
        scratch: &mut Scratch,
    ) -> Wait {
        self.watch_run(subject.key.namespace(), run, scratch);
        let on = vec![blame(subject, &detail)];
        let (stuck, is_operating) = (if stuck { on.clone() } else { Vec::new() }, run.started.is_some());
        Wait { detail, log: run.log(), on, stuck, gate: None, is_operating, look_again_in }
    }

    fn watch_run(&self, namespace: &str, run: &Run, scratch: &mut Scratch) {
        for resource in [Resource::JOB, Resource::POD].iter().filter(|_| run.has_objects()) {
            self.watch(scratch, resource, namespace, &format!("{RUN_LABEL}={}", run.id));
        }
    }

    async fn conclude(&mut self, request: &Object, operation: &Operation) -> Result<Flow> {
        let (key, run) = (&request.key, &operation.run);
        let (message, log) = (run.ending.iter().map(|ending| &*ending.message).collect::<String>(), run.log());
        let (fate, state) = match run.phase() {
            OpsPhase::Succeed => (Fate::Succeeded, StepState::Done),
            OpsPhase::Skipped => (Fate::Skipped, StepState::Skipped),
            _ => {
                if operation.claimed.is_some() {
                    self.remember_end(key, Fate::Failed).await?;
                }
                let mut problem = blame(request, message);
                if run.is_unknown() {
                    problem.hint = "It may or may not have taken effect. Find out, then retry or skip.".into();
                }
                return Ok(Flow::Failed { problems: vec![problem], log });
            }
        };
        // If this process dies here, the step's output is in the story already.
        let (title, finished_at) = (format!("run {key}"), Some(Time::now()));
        let told = crate::api::Step {
            title,
            state,
            detail: message.clone(),
            log: log.clone(),
            started_at: Some(run.began),
            finished_at,
            pods: Vec::new(),
        };
        self.ledger.head.open.iter_mut().for_each(|open| open.story.add_step(told.clone(), ""));
        self.ledger.save().await?;
        self.remember_end(key, fate).await?;
        self.ledger.head.operations.remove(key);
        self.settle(request);
        Ok(Flow::Done { state, detail: message, log })
    }

    /// Stops all that may be running. Returns whether any of it has yet to end.
    async fn stop_run(
        &mut self,
        key: &Key,
        operation: &mut Operation,
        again: bool,
        scratch: &mut Scratch,
    ) -> Result<bool> {
        if key.group() != crate::api::GROUP {
            return self.stop_passed_through(key, operation, again).await;
        }
        self.watch_run(key.namespace(), &operation.run, scratch);
        Ok(operation.run.stop(&self.scope.cluster, &mut self.runner, key.namespace(), true).await?)
    }

    pub(super) async fn withdraw(&mut self, key: &Key, scratch: &mut Scratch) -> Result<Flow> {
        let Some(mut operation) = self.ledger.head.operations.get(key).cloned() else { return Ok(Flow::done("")) };
        operation.run.end(OpsPhase::Cancelled, "given up");
        let lingers = self.stop_run(key, &mut operation, false, scratch).await?;
        self.store(key, &operation).await?;
        if lingers {
            return Ok(Flow::Wait(Wait::briefly("stopping its pods")));
        }
        if operation.claimed.is_some() {
            self.remember_end(
                key,
                if operation.run.phase() == OpsPhase::Succeed { Fate::Succeeded } else { Fate::Failed },
            )
            .await?;
        }
        self.ledger.head.operations.remove(key);
        Ok(Flow::done(""))
    }
}
