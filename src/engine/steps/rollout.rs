//! Rolls a workload out in batches: holds it, writes the change, and follows the batch state machine.

use super::{Flow, Gate, Scratch, Wait, blame};
use crate::api::{
    self, BatchRolloutSpec, CustomComponent, CustomOps, OnFailure, OpsPhase, OpsRequestSpec, Problem, StepState, Time,
};
use crate::cluster::{Error, Resource, ownership, pod};
use crate::digest::Digest;
use crate::engine::Result;
use crate::engine::worker::Worker;
use crate::json::{Json, to_json};
use crate::ledger::{Held, Rolling};
use crate::object::{Key, Object};
use crate::ops::{Driver, Run, Tick};
use crate::plan::Definition;
use crate::rollout::{self, Census, Hold, Next, Release, Rules, Workload};
use serde_json::Value;
use std::sync::Arc;
use std::time::Duration;

/// What gives a workload a new pod template.
#[derive(Clone)]
pub enum Edit {
    Apply(Arc<Object>),
    /// Sets or removes the restart annotation.
    Stamp(Option<String>),
}

pub struct Course<'a> {
    pub key: &'a Key,
    /// The BatchRollout, which shows the status.
    pub owner: Option<&'a Key>,
    pub spec: &'a BatchRolloutSpec,
    pub check: Option<&'a Definition>,
    pub edit: Edit,
    /// What undoes the edit, if that is known.
    pub back: Option<Edit>,
    /// The object in Git that asks for this.
    pub subject: Option<&'a Object>,
    pub gated: bool,
}

impl Edit {
    fn goal(&self) -> Digest {
        match self {
            Self::Apply(object) => object.template_digest().unwrap_or(object.digest),
            Self::Stamp(stamp) => Digest::of(&to_json(stamp)),
        }
    }

    fn digest(&self) -> Digest {
        if let Self::Apply(object) = self { object.digest } else { self.goal() }
    }

    fn manifest(&self) -> Option<&Value> {
        if let Self::Apply(object) = self { Some(&object.body) } else { None }
    }
}

impl Course<'_> {
    fn rules(&self) -> Rules<'_> {
        let spec = self.spec;
        Rules {
            strategy: &spec.operation_strategy,
            deadline_seconds: spec.progress_deadline_seconds,
            checked: spec.after_batch.is_some(),
        }
    }

    fn problem(&self, message: impl Into<String>) -> Problem {
        match self.subject {
            Some(subject) => blame(subject, message),
            None => Problem::new(message, "").about(self.key),
        }
    }
}

impl Worker {
    pub(super) async fn roll_out(
        &mut self,
        workload: &Arc<Object>,
        owner: Option<&Key>,
        spec: &BatchRolloutSpec,
        check: Option<&Definition>,
        scratch: &mut Scratch,
    ) -> Result<Flow> {
        let key = &workload.key;
        let back = self.baseline().await?.objects.get(key).cloned().map(Edit::Apply);
        let gated = !self.is_way_back(workload).await?;
        let course = Course {
            key,
            owner,
            spec,
            check,
            edit: Edit::Apply(workload.clone()),
            back,
            subject: Some(workload),
            gated,
        };
        match self.roll(&course, scratch).await {
            Err(crate::engine::Error::Cluster(error)) if error.code().is_some_and(|code| code != 409) => {
                Ok(Flow::failed(error.into_flaws(false)?.into_iter().map(|flaw| workload.problem(flaw)).collect()))
            }
            flow => flow,
        }
    }

    /// Whether this is the template that was last completed, or one that the open commit's revert brings back.
    async fn is_way_back(&mut self, workload: &Object) -> Result<bool> {
        let template = workload.template_digest();
        let Some((entry, open)) = self.ledger.inventory().get(&workload.key).zip(self.ledger.head.open.as_ref()) else {
            return Ok(false);
        };
        let (is_completed, is_earlier, commit) =
            (entry.template == template, entry.earlier_template == template, open.commit);
        Ok(is_completed || (is_earlier && !self.commit(commit).await?.reverts.is_empty()))
    }

    pub(super) async fn roll(&mut self, course: &Course<'_>, scratch: &mut Scratch) -> Result<Flow> {
        let (key, cluster, rules) = (course.key, self.scope.cluster.clone(), course.rules());
        loop {
            let known = self.ledger.head.releases.get(key).filter(|it| it.release.goal == course.edit.goal()).cloned();
            let start =
                || Rolling { release: Release::new(course.edit.goal(), course.gated, Time::now()), check: None };
            let mut rolling = known.unwrap_or_else(start);
            let edit = course.back.as_ref().filter(|_| rolling.release.abandoned.is_some()).unwrap_or(&course.edit);
            let Some(mut workload) = Workload::look(&cluster, key).await? else {
                return self.roll_nothing(course).await;
            };
            if ownership::is_freed(&workload.live) {
                return Ok(Flow::done("left alone: its reconcile is disabled"));
            }
            self.stop_stale_check(key, &rolling).await?;
            let is_over = rolling.release.stage == rollout::Stage::Done && !self.ledger.head.holds.contains_key(key);
            if is_over {
                return Ok(self.end_of(course, &rolling.release));
            }
            let hold = self.hold(course, &workload, &rolling).await?;
            let is_written = scratch.written == Some(edit.digest()) && rollout::is_held(key, &workload.live);
            if !is_written && !rolling.release.is_stopped() && rolling.release.stage != rollout::Stage::Done {
                self.write_held(&mut workload, edit).await?;
                scratch.written = Some(edit.digest());
                continue;
            }
            self.watch(scratch, &Resource::POD, key.namespace(), &pod::selector(&workload.live));
            self.watch_inventory().await?;
            if !pod::is_observed(&workload.live) {
                return Ok(Flow::Wait(Wait {
                    look_again_in: Some(Duration::from_millis(200)),
                    ..Wait::briefly("waiting for its controller")
                }));
            }
            let census = workload.census(hold.min_ready_seconds(&workload.live, edit.manifest())).await?;
            let next = rolling.release.next(&rules, &census, Time::now());
            if let Next::Failed(cause) = &next
                && course.spec.on_failure == OnFailure::Rollback
                && course.back.is_some()
                && rolling.release.may_roll_back()
                && !rolling.check.as_ref().is_some_and(Run::is_unknown)
            {
                rolling.release.roll_back(cause.clone(), Time::now());
                self.store_release(key, &rolling).await?;
                continue;
            }
            self.store_release(key, &rolling).await?;
            if let Some(owner) = course.owner.filter(|_| next != Next::Changed) {
                self.show_status(
                    scratch,
                    &Resource::BATCH_ROLLOUT,
                    owner,
                    to_json(&rolling.release.status(&rules, &census)),
                )
                .await?;
            }
            let (target, count) = rolling.release.target(&rules, census.replicas);
            let batch = rolling.release.batch;
            let progress = format!("batch {batch} of {count}, {} of {} updated", census.ready, census.replicas);
            let wait = Wait { log: rolling.release.log.clone(), ..Wait::briefly(&progress) };
            return Ok(Flow::Wait(match next {
                Next::Changed => continue,
                Next::Update(target, left) => {
                    let obstacle = workload.advance(&census, target).await?;
                    let stuck = census.trouble.iter().map(|trouble| course.problem(trouble)).collect();
                    let way = if rolling.release.abandoned.is_some() { "rolling back, " } else { "" };
                    let why: String = census.trouble.or(obstacle).iter().map(|why| format!(": {why}")).collect();
                    Wait {
                        detail: format!("{way}{progress}{why}"),
                        stuck,
                        look_again_in: wait.look_again_in.min(Some(left)),
                        ..wait
                    }
                }
                Next::Check => match self.check_batch(course, &mut rolling, &census, scratch).await? {
                    Some(wait) => wait,
                    None => continue,
                },
                Next::Gate | Next::Pause(_) => {
                    // An autoscaler may have changed what the batch's share comes to.
                    workload.advance(&census, target).await?;
                    let stuck = census.trouble.iter().map(|trouble| course.problem(trouble)).collect();
                    match next {
                        Next::Pause(left) => {
                            Wait { detail: format!("{progress}; pausing"), look_again_in: Some(left), stuck, ..wait }
                        }
                        _ => {
                            let gate = Some(Gate { owner: course.owner.cloned(), workload: key.clone(), batch });
                            Wait {
                                detail: format!("{progress}; waiting for approval"),
                                gate,
                                look_again_in: None,
                                stuck,
                                ..wait
                            }
                        }
                    }
                }
                Next::Done => {
                    self.lift(&workload, &hold, edit).await?;
                    return Ok(self.end_of(course, &rolling.release));
                }
                Next::Failed(message) => {
                    let log =
                        rolling.release.log.iter().cloned().chain(rolling.check.iter().flat_map(Run::log)).collect();
                    return Ok(Flow::Failed { problems: vec![course.problem(message)], log });
                }
            }));
        }
    }

    fn end_of(&self, course: &Course<'_>, release: &Release) -> Flow {
        let log = release.log.clone();
        let Some(cause) = &release.abandoned else {
            return Flow::Done { state: StepState::Done, detail: String::new(), log };
        };
        let message = format!("rolled back, so Git and the cluster differ: {cause}");
        Flow::Failed { problems: vec![course.problem(message)], log }
    }

    /// A workload that is not there has no pods to spare.
    async fn roll_nothing(&mut self, course: &Course<'_>) -> Result<Flow> {
        self.ledger.head.holds.remove(course.key);
        if let Edit::Apply(object) = &course.edit {
            match self.scope.apply(object, None).await? {
                Ok(print) => self.note_write(object, print),
                Err(refusal) => {
                    return Ok(Flow::failed(refusal.flaws.into_iter().map(|flaw| object.problem(flaw)).collect()));
                }
            }
        }
        Ok(Flow::done("it was not there, so it needs no batches"))
    }

    async fn store_release(&mut self, key: &Key, rolling: &Rolling) -> Result<()> {
        self.ledger.head.releases.insert(key.clone(), rolling.clone());
        Ok(self.ledger.save().await?)
    }

    /// Stores what the workload had, before anything changes it.
    async fn hold(&mut self, course: &Course<'_>, workload: &Workload<'_>, rolling: &Rolling) -> Result<Hold> {
        let restarted_by = course.subject.map(|subject| subject.key.clone()).filter(Key::is_request);
        let owned =
            ownership::owned_fields(&workload.live, &self.scope.manager).filter(|_| course.edit.manifest().is_some());
        let first = || Held {
            hold: Hold::of(course.key, &workload.live, owned),
            spec: course.spec.clone(),
            restarted_by: None,
        };
        let held = self.ledger.head.holds.entry(course.key.clone()).or_insert_with(first);
        if course.subject.is_some() {
            (held.spec, held.restarted_by) = (course.spec.clone(), restarted_by);
        }
        let hold = held.hold.clone();
        self.store_release(course.key, rolling).await.map(|()| hold)
    }

    async fn write_held(&mut self, workload: &mut Workload<'_>, edit: &Edit) -> Result<()> {
        workload.prepare().await?;
        let is_held = rollout::is_held(workload.key, &workload.live);
        let object = match edit {
            Edit::Stamp(stamp) if is_held && workload.stamp() == stamp.as_deref() => return Ok(()),
            Edit::Stamp(stamp) => return Ok(workload.restamp(stamp.as_deref(), true).await?),
            Edit::Apply(object) => object,
        };
        let (examined, result) =
            self.scope.dry_run(object, true).await?.ok_or_else(|| Error::refusal("its kind is gone"))?;
        let mut manifest = rollout::as_held(&object.key, examined.manifest(object));
        // A successor must leave a Deployment's split as it is.
        if is_held
            && object.key.kind() == "Deployment"
            && result.at("spec.template") == workload.live.at("spec.template")
        {
            manifest.set("spec.strategy", workload.live.at("spec.strategy").clone());
        }
        let examined = examined.expecting(&workload.live);
        let print = self.scope.write(&examined, manifest).await?;
        self.note_write(object, print);
        Ok(())
    }

    async fn lift(&mut self, workload: &Workload<'_>, hold: &Hold, edit: &Edit) -> Result<()> {
        workload.lift(hold, edit.manifest()).await?;
        if let Edit::Apply(object) = edit {
            let print = self
                .scope
                .apply(object, None)
                .await?
                .map_err(|_| Error::refusal("it was refused once its hold was lifted"))?;
            self.note_write(object, print);
        }
        self.ledger.head.holds.remove(workload.key);
        self.drift.look_at(workload.key);
        Ok(())
    }

    /// Stops the `afterBatch` of a release that was cancelled, or that another template has replaced.
    async fn stop_stale_check(&mut self, key: &Key, current: &Rolling) -> Result<()> {
        let Some(stored) = self.ledger.head.releases.get_mut(key) else { return Ok(()) };
        let is_stale = stored.release.goal != current.release.goal || stored.release.stage == rollout::Stage::Cancelled;
        if let Some(run) = stored.check.as_mut().filter(|_| is_stale) {
            run.stop(&self.scope.cluster, &mut self.runner, key.namespace(), true).await?;
        }
        Ok(())
    }

    /// Runs `afterBatch`. `None` once it has ended and the release knows how.
    async fn check_batch(
        &mut self,
        course: &Course<'_>,
        rolling: &mut Rolling,
        census: &Census,
        scratch: &mut Scratch,
    ) -> Result<Option<Wait>> {
        let (key, batch) = (course.key, rolling.release.batch);
        let (Some((check, definition)), Some(subject)) =
            (course.spec.after_batch.as_ref().zip(course.check), course.subject)
        else {
            rolling.release.fail("the definition that afterBatch names is gone".into(), Time::now());
            return self.store_release(key, rolling).await.map(|()| None);
        };
        let name = &check.ops_definition_name;
        let components =
            vec![CustomComponent { component_name: key.name().into(), parameters: check.parameters.clone() }];
        let request = OpsRequestSpec {
            custom: Some(CustomOps { ops_definition_name: name.clone(), components, ..CustomOps::default() }),
            timeout_seconds: course.spec.progress_deadline_seconds.unwrap_or(600),
            ..OpsRequestSpec::default()
        };
        let (request_key, place) =
            (key.sibling(api::GROUP, "OpsRequest", &format!("{}-batch-{batch}", key.name())), Workload::place(key));
        let (cluster, definition) = (self.scope.cluster.clone(), Some(definition.as_ref()));
        let driver =
            Driver { cluster: &cluster, key: &request_key, request: &request, definition, workload: Some(&place) };
        loop {
            let mut run = rolling.check.take().unwrap_or_else(|| Run::new(&request, definition));
            let tick = driver.tick(&mut run, &mut self.runner).await;
            rolling.check = Some(run.clone());
            if let Ok(Tick::Ended) = tick {
                if run.phase() == OpsPhase::Succeed {
                    rolling.check = None;
                    rolling.release.say(format!("{name} succeeded after batch {batch}"));
                    rolling.release.pass(&course.rules(), census, Time::now());
                } else {
                    let cause: String = run.ending.iter().map(|ending| &*ending.message).collect();
                    rolling.release.fail(format!("{name} failed after batch {batch}: {cause}"), Time::now());
                }
            }
            self.store_release(key, rolling).await?;
            match tick? {
                Tick::Waiting { detail, stuck, look_again_in } => {
                    let wait = self.await_run(
                        subject,
                        &run,
                        format!("{name} after batch {batch}: {detail}"),
                        stuck,
                        look_again_in,
                        scratch,
                    );
                    return Ok(Some(Wait { log: rolling.release.log.clone(), ..wait }));
                }
                Tick::Ended => return Ok(None),
                Tick::Changed | Tick::Native(_) => {}
            }
        }
    }
}
