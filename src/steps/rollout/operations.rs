//! The operations of a rollout: one before its first batch, and one after each.

use super::course::Course;
use super::workload::Workload;
use crate::api::{self, CustomComponent, CustomOps, OpsPhase, OpsRequestSpec, Parameter, StepState};
use crate::destination::{Resource, Result};
use crate::model::{GROUP, Key, Object, Suspect, View, pod};
use crate::plan::Definition;
use crate::queue::{Progress, Report, Wait};
use crate::state::{Census, Rolling, Run, Stage, Stance};
use crate::steps::context::Context;
use crate::steps::lifecycle::label_roles_for;
use crate::steps::operation::{Advance, Driver, await_run, stop_run};
use serde_json::Value;

/// One of them. Its run is the release's `check`.
struct Errand<'a> {
    /// Ends the name of its request.
    occasion: String,
    title: String,
    request: OpsRequestSpec,
    definition: &'a Definition,
    subject: &'a Object,
}

fn request(definition: &str, component: &str, parameters: &[Parameter], timeout_seconds: u64) -> OpsRequestSpec {
    let components = vec![CustomComponent { component_name: component.into(), parameters: parameters.into() }];
    let custom = CustomOps { ops_definition_name: definition.into(), components, ..CustomOps::default() };
    OpsRequestSpec { custom: Some(custom), timeout_seconds, ..OpsRequestSpec::default() }
}

impl Errand<'_> {
    /// Gives the run once it has ended. The caller stores what follows from that.
    async fn run(
        &self,
        cx: &mut Context<'_>,
        course: &Course<'_>,
        rolling: &mut Rolling,
    ) -> Result<std::result::Result<Run, Wait>> {
        let (key, cluster, definition) = (course.key, cx.cluster(), Some(self.definition.as_ref()));
        let request_key = key.sibling(GROUP, "OpsRequest", &format!("{}-{}", key.name(), self.occasion));
        let place = Resource::workload(&key.sibling("apps", key.kind(), &course.spec.workload_ref.name));
        let driver = Driver { cluster, key: &request_key, request: &self.request, definition, workload: Some(&place) };
        let fresh = || Run::bare(cluster.ambient.random(), cluster.now()).of(&self.request, definition);
        // Work that could not start makes way for its correction.
        if let Some(run) =
            rolling.check.as_mut().filter(|run| run.stuck && run.ending.is_none() && !run.is_like(&fresh()))
        {
            stop_run(run, cluster, cx.runner, key.namespace(), true).await?;
            rolling.check = None;
        }
        loop {
            let run = rolling.check.get_or_insert_with(fresh);
            label_roles_for(&driver, Some(&cx.wanted()), run).await?;
            let advance = driver.advance(run, cx.runner).await;
            let run = run.clone();
            cx.store(Progress::Release(key, rolling)).await?;
            match advance? {
                Advance::Waiting { detail, stuck, look_again_in } => {
                    return Ok(Err(await_run(
                        cx,
                        self.subject,
                        &run,
                        format!("{}: {detail}", self.title),
                        stuck,
                        look_again_in,
                    )));
                }
                Advance::Ended => return Ok(Ok(run)),
                Advance::Changed | Advance::Native(_) => {}
            }
        }
    }
}

/// Stops the operation of a release that was cancelled, or that another template has replaced.
pub async fn stop_stale_check(cx: &mut Context<'_>, key: &Key, current: &Rolling) -> Result<()> {
    let Some(mut stored) = cx.head().releases.get(key).cloned() else { return Ok(()) };
    let is_stale = stored.release.goal != current.release.goal || stored.release.stage == Stage::Cancelled;
    if let Some(run) = stored.check.as_mut().filter(|_| is_stale) {
        stop_run(run, cx.cluster(), cx.runner, key.namespace(), true).await?;
        cx.note(Progress::Release(key, &stored));
    }
    Ok(())
}

/// Whether pods run this template already, which a restored ledger may not know.
async fn has_begun(cx: &Context<'_>, object: &Object) -> Result<bool> {
    let Some(workload) = Workload::look(cx.cluster(), &object.key).await? else { return Ok(false) };
    let is_written = |result: &Value| result.as_workload().template() == workload.live.as_workload().template();
    Ok(!workload.updated.is_empty() && cx.destination.dry_run(object, true).await?.is_some_and(|it| is_written(&it.1)))
}

/// Runs `beforeRollout`. `None` once the release has moved on.
pub async fn prepare(cx: &mut Context<'_>, course: &Course<'_>, rolling: &mut Rolling) -> Result<Option<Report>> {
    let key = course.key;
    let stop = match &rolling.release.stage {
        Stage::Failed(cause) => Some(&**cause),
        Stage::Cancelled => Some("cancelled before the first batch"),
        _ => None,
    };
    if let Some(cause) = stop {
        let problems = vec![course.problem(cause).suspecting(Suspect::Needs)];
        return Ok(Some(Report::Failed { problems, log: rolling.check.iter().flat_map(Run::log).collect() }));
    }
    let is_there = rolling.check.is_some() || cx.cluster().get_metadata(&Resource::workload(key)).await?.is_some();
    let Some(((before, definition), subject)) =
        course.spec.before_rollout.as_ref().zip(course.preparation).zip(course.subject).filter(|_| is_there)
    else {
        if let Some(run) = &mut rolling.check {
            stop_run(run, cx.cluster(), cx.runner, key.namespace(), true).await?;
        }
        return begin_batches(cx, key, rolling).await;
    };
    let (name, (cluster, component)) =
        (&before.ops_definition_name, pod::component_of(&subject.body).unwrap_or(("", key.name())));
    let request = OpsRequestSpec {
        cluster_name: cluster.into(),
        ..request(name, component, &before.parameters, before.timeout_seconds)
    };
    let last = cx
        .head()
        .successes
        .last(key.namespace(), &request)
        .filter(|_| rolling.check.is_none() && before.unless_within_seconds > 0);
    if let Some(at) = last.filter(|at| at.left_of(before.unless_within_seconds, cx.now()).is_some()) {
        rolling.release.say(format!("{name} succeeded at {at}, so it does not run again"));
        return begin_batches(cx, key, rolling).await;
    }
    let skips_operations = cx.head().open.as_ref().is_some_and(|open| open.stance == Stance::Skip);
    if skips_operations && rolling.check.is_none() && has_begun(cx, subject).await? {
        rolling.release.say(format!("pods have been updated already, so {name} does not run again"));
        return begin_batches(cx, key, rolling).await;
    }
    let errand = Errand {
        occasion: "before".into(),
        title: format!("{name} before the first batch"),
        request,
        definition,
        subject,
    };
    let run = match errand.run(cx, course, rolling).await? {
        Ok(run) => run,
        Err(wait) => {
            let stuck = wait.stuck.into_iter().map(|it| it.suspecting(Suspect::Needs)).collect();
            return Ok(Some(Report::Wait(Wait { stuck, ..wait })));
        }
    };
    let Some(ending) = run.ending.as_ref().filter(|it| it.phase == OpsPhase::Succeed) else {
        let doubt = if run.is_unknown() { "; it may or may not have taken effect" } else { "" };
        rolling.release.fail(format!("{name} failed before the first batch: {}{doubt}", run.cause()), cx.now());
        return cx.store(Progress::Release(key, rolling)).await.map(|()| None);
    };
    let told = api::Step {
        title: format!("run {name} before the rollout of {key}"),
        state: StepState::Done,
        log: run.log(),
        started_at: Some(run.began),
        finished_at: Some(ending.at),
        ..api::Step::default()
    };
    cx.note(Progress::Told(told, &run.id));
    cx.note(Progress::Succeeded(key.namespace(), &errand.request, ending.at));
    begin_batches(cx, key, rolling).await
}

async fn begin_batches(cx: &mut Context<'_>, key: &Key, rolling: &mut Rolling) -> Result<Option<Report>> {
    (rolling.is_preparing, rolling.check, rolling.release.since) = (false, None, cx.now());
    cx.store(Progress::Release(key, rolling)).await.map(|()| None)
}

/// Runs `afterBatch`. `None` once it has ended and the release knows how.
pub async fn check_batch(
    cx: &mut Context<'_>,
    course: &Course<'_>,
    rolling: &mut Rolling,
    census: &Census,
) -> Result<Option<Wait>> {
    let (key, batch) = (course.key, rolling.release.batch);
    let Some(((check, definition), subject)) = course.spec.after_batch.as_ref().zip(course.check).zip(course.subject)
    else {
        rolling.release.fail("the definition that afterBatch names is gone".into(), cx.now());
        return cx.store(Progress::Release(key, rolling)).await.map(|()| None);
    };
    let name = &check.ops_definition_name;
    let request = request(name, key.name(), &check.parameters, course.spec.progress_deadline_seconds.unwrap_or(600));
    let errand = Errand {
        occasion: format!("batch-{batch}"),
        title: format!("{name} after batch {batch}"),
        request,
        definition,
        subject,
    };
    match errand.run(cx, course, rolling).await? {
        Err(wait) => return Ok(Some(Wait { log: rolling.release.log.clone(), ..wait })),
        Ok(run) if run.phase() == OpsPhase::Succeed => {
            rolling.check = None;
            rolling.release.say(format!("{name} succeeded after batch {batch}"));
            match course.spec.checks.is_empty() {
                true => rolling.release.pass(&course.rules(), census, cx.now()),
                false => (rolling.tallies, rolling.release.since) = (Some(Default::default()), cx.now()),
            }
        }
        Ok(run) => rolling.release.fail(format!("{name} failed after batch {batch}: {}", run.cause()), cx.now()),
    }
    cx.store(Progress::Release(key, rolling)).await.map(|()| None)
}
