//! Runs an operation once. Each change to its run is stored before anything acts on it.

mod next;
mod once;
mod pass_through;
mod restart;
mod switchover;

pub use restart::unwind;

use super::context::{Context, blame};
use super::lifecycle::{label_roles_for, stop_firing};
use super::operation::{Advance, Driver, await_run, stop_run, watch_run};
use crate::api::{Fate, OpsDefinitionSpec, OpsPhase, OpsRequestSpec, OpsStatus, Remembered, RequestType, StepState};
use crate::destination::{Resource, Result};
use crate::model::{GROUP, Json, Key, Object, to_json};
use crate::plan::{self, Definition, Step};
use crate::queue::{Progress, Report, Wait};
use crate::state::{Operation, Run, Verdict};
use next::Move;
use once::{claim, remember_end};
use pass_through::{follow_upstream, stop_passed_through};
use restart::restart_pods;
use serde_json::json;
use switchover::switch_over;

pub async fn pass_finished(
    cx: &mut Context<'_>,
    step: &Step,
    request: &Object,
    remembered: &Remembered,
) -> Result<Report> {
    // Upstream's controller would run a request that is applied again. A skipped one may well be refused.
    if plan::native_request(request).is_some() && cx.apply(request).await?.is_none() {
        let place = Resource::OPS_REQUEST.of(&request.key);
        let phase = if remembered.state == Fate::Skipped { OpsPhase::Skipped } else { OpsPhase::Succeed };
        let live = cx.destination.own.get(&place).await?.unwrap_or_default();
        if live.at("status.phase") != &to_json(&phase) {
            let status = OpsStatus { phase, commit: remembered.commit.clone(), ..OpsStatus::default() };
            let patch = if live["status"].is_null() { to_json(&status) } else { json!({"phase": phase}) };
            cx.destination.own.merge_status(&place, &json!({"status": patch})).await?;
        }
    }
    cx.note(Progress::Settled(request));
    // The step that a person skipped is on record as such.
    let told = cx.head().open.iter().flat_map(|open| &open.story.steps).find(|it| it.title == step.title());
    Ok(match told.filter(|told| matches!(told.state, StepState::Skipped | StepState::Done)) {
        Some(told) => Report::Done { state: told.state, detail: told.detail.clone(), log: told.log.clone() },
        None => Report::done(step.detail()),
    })
}

pub async fn operate(cx: &mut Context<'_>, request: &Object, definition: Option<&Definition>) -> Result<Report> {
    let (key, native) = (&request.key, plan::native_request(request));
    let definition = definition.map(Definition::as_ref);
    let content = Operation::content_of(request, definition);
    let cluster = cx.cluster();
    let fresh = || {
        let run = Run::bare(cluster.ambient.random(), cluster.now());
        if let Some(spec) = &native { run.of(spec, definition) } else { run }
    };
    if native.is_some() && !cx.scratch.done.contains(key) {
        if let Some(refusal) = cx.apply(request).await? {
            return Ok(Report::failed(refusal.problems(request)));
        }
        cx.scratch.done.insert(key.clone());
    }
    loop {
        let known = cx.head().operations.get(key).cloned();
        let mut operation = known.unwrap_or_else(|| Operation { run: fresh(), content, claimed: None, sent: false });
        operation.notice(content, cx.now());
        cx.store(Progress::Operation(key, Some(&operation))).await?;
        match next::next(&operation) {
            Move::StartAgain if stop_all(cx, key, &mut operation, true).await? => {
                return Ok(Report::Wait(Wait::briefly("stopping the last attempt")));
            }
            Move::StartAgain => {
                operation = Operation { run: operation.run.resumed_as(fresh()), content, sent: false, ..operation }
            }
            Move::Claim => match claim(cx, key, &operation.run).await? {
                Some(other) if other.state.is_finished() => {
                    cx.note(Progress::Operation(key, None));
                    cx.note(Progress::Settled(request));
                    return Ok(Report::done(format!("nothing runs: GitSync {} has finished it", other.git_sync)));
                }
                other => next::note_claim(&mut operation, other.as_ref(), cx.now()),
            },
            Move::Advance => {
                if let Some(report) = advance(cx, request, native.as_ref(), definition, &mut operation).await? {
                    return Ok(report);
                }
            }
        }
        cx.store(Progress::Operation(key, Some(&operation))).await?;
    }
}

/// `None` if there is more to do at once.
async fn advance(
    cx: &mut Context<'_>,
    request: &Object,
    native: Option<&OpsRequestSpec>,
    definition: Option<&OpsDefinitionSpec>,
    operation: &mut Operation,
) -> Result<Option<Report>> {
    let key = &request.key;
    let advance = match native {
        Some(spec) => {
            let driver = Driver { cluster: cx.cluster(), key, request: spec, definition, workload: None };
            label_roles_for(&driver, Some(&cx.wanted()), &operation.run).await?;
            driver.advance(&mut operation.run, cx.runner).await
        }
        None => follow_upstream(cx, request, operation).await,
    };
    cx.store(Progress::Operation(key, Some(operation))).await?;
    if native.is_some() && !matches!(advance, Ok(Advance::Changed)) {
        let status = to_json(&operation.run.status(cx.queue().open_commit().map(String::from).unwrap_or_default()));
        cx.show_status(&Resource::OPS_REQUEST, key, status).await?;
    }
    Ok(match (advance?, native) {
        (Advance::Waiting { detail, stuck, look_again_in }, _) => {
            Some(Report::Wait(await_run(cx, request, &operation.run, detail, stuck, look_again_in)))
        }
        (Advance::Native(index), Some(spec)) => {
            run_native(cx, request, spec, index, operation).await?.map(Report::Wait)
        }
        (Advance::Ended, _) => {
            stop_firing(cx).await?;
            Some(conclude(cx, request, operation).await?)
        }
        _ => None,
    })
}

async fn run_native(
    cx: &mut Context<'_>,
    request: &Object,
    spec: &OpsRequestSpec,
    index: usize,
    operation: &mut Operation,
) -> Result<Option<Wait>> {
    let report = match spec.kind {
        RequestType::Switchover => switch_over(cx, request, spec, index).await?,
        _ => restart_pods(cx, request, spec, index, &operation.run).await?,
    };
    let (verdict, log) = match report {
        Report::Wait(wait) => {
            let left = operation
                .run
                .started
                .filter(|_| spec.timeout_seconds > 0)
                .and_then(|at| at.left_of(spec.timeout_seconds, cx.now()));
            return Ok(Some(Wait { look_again_in: wait.look_again_in.into_iter().chain(left).min(), ..wait }));
        }
        Report::Done { log, .. } => (Verdict::Succeeded, log),
        Report::Failed { problems, log } => {
            (Verdict::Failed(problems.into_iter().map(|problem| problem.message).collect()), log)
        }
    };
    operation.run.report(index, verdict, log.join("\n"), cx.now());
    Ok(None)
}

async fn conclude(cx: &mut Context<'_>, request: &Object, operation: &Operation) -> Result<Report> {
    let (key, run) = (&request.key, &operation.run);
    let (message, log) = (run.cause().to_string(), run.log());
    let (fate, state) = match run.phase() {
        OpsPhase::Succeed => (Fate::Succeeded, StepState::Done),
        OpsPhase::Skipped => (Fate::Skipped, StepState::Skipped),
        _ => {
            if operation.claimed.is_some() {
                remember_end(cx, key, Fate::Failed).await?;
            }
            let mut problem = blame(request, message);
            if run.is_unknown() {
                problem.hint = "It may or may not have taken effect. Find out, then retry or skip.".into();
            }
            return Ok(Report::Failed { problems: vec![problem], log });
        }
    };
    // If this process dies here, the step's output is in the story already.
    let (title, finished_at) = (format!("run {key}"), Some(cx.now()));
    let told = crate::api::Step {
        title,
        state,
        detail: message.clone(),
        log: log.clone(),
        started_at: Some(run.began),
        finished_at,
        ..Default::default()
    };
    if let Some((spec, ending)) =
        plan::native_request(request).zip(run.ending.as_ref()).filter(|_| fate == Fate::Succeeded)
    {
        cx.note(Progress::Succeeded(key.namespace(), &spec, ending.at));
    }
    cx.store(Progress::Told(told, "")).await?;
    remember_end(cx, key, fate).await?;
    cx.note(Progress::Operation(key, None));
    cx.note(Progress::Settled(request));
    Ok(Report::Done { state, detail: message, log })
}

/// Stops all that may be running. Returns whether any of it has yet to end.
async fn stop_all(cx: &mut Context<'_>, key: &Key, operation: &mut Operation, again: bool) -> Result<bool> {
    if key.group() != GROUP {
        return stop_passed_through(cx, key, operation, again).await;
    }
    watch_run(cx, key.namespace(), &operation.run);
    stop_run(&mut operation.run, cx.cluster(), cx.runner, key.namespace(), true).await
}

pub async fn withdraw(cx: &mut Context<'_>, key: &Key) -> Result<Report> {
    let Some(mut operation) = cx.head().operations.get(key).cloned() else { return Ok(Report::done("")) };
    operation.run.end(OpsPhase::Cancelled, "given up", cx.now());
    let lingers = stop_all(cx, key, &mut operation, false).await?;
    cx.store(Progress::Operation(key, Some(&operation))).await?;
    if lingers {
        return Ok(Report::Wait(Wait::briefly("stopping its pods")));
    }
    if operation.claimed.is_some() {
        remember_end(cx, key, if operation.run.phase() == OpsPhase::Succeed { Fate::Succeeded } else { Fate::Failed })
            .await?;
    }
    cx.note(Progress::Operation(key, None));
    Ok(Report::done(""))
}
