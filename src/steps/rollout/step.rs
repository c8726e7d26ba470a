//! Follows the batch state machine for a StatefulSet, a Deployment or a ModuleDeployment.

use super::course::{Course, Edit, Engaged, Target};
use super::held::{engage_modules, engage_workload, lift, put_back_followed};
use super::measuring::measure_batch;
use super::operations::{check_batch, prepare, stop_stale_check};
use super::roles::order_by_role;
use crate::api::{BatchRolloutSpec, OnFailure};
use crate::destination::{Resource, Result};
use crate::model::{Key, Object, Suspect, to_json};
use crate::plan::Definition;
use crate::queue::{Progress, Queue, Report};
use crate::state::{Census, Judgement, Next, Release, Rolling, Run};
use crate::steps::context::Context;
use crate::steps::lifecycle::stop_firing;
use crate::steps::modules::Headway;
use std::sync::Arc;

pub async fn roll_out(
    cx: &mut Context<'_>,
    workload: &Arc<Object>,
    owner: Option<&Key>,
    spec: &BatchRolloutSpec,
    [check, preparation]: [Option<&Definition>; 2],
) -> Result<Report> {
    let key = &workload.key;
    let back = cx.previous().get(key).cloned().map(Edit::Apply);
    let gated = !is_way_back(cx.queue(), workload);
    // Once members have moved, a backup is too late, and a broken one must not keep its fix out.
    let is_untouched = !cx.head().holds.contains_key(key)
        && cx.ledger.inventory().get(key).is_none_or(|entry| entry.template != workload.template_digest());
    let preparation = preparation.filter(|_| is_untouched);
    let course = Course {
        key,
        owner,
        spec,
        check,
        preparation,
        edit: Edit::Apply(workload.clone()),
        back,
        subject: Some(workload),
        gated,
    };
    match roll(cx, &course).await {
        Err(error) if error.is_verdict() => Ok(Report::failed(
            error.into_flaws(workload.has_secrets())?.into_iter().map(|flaw| workload.problem(flaw)).collect(),
        )),
        Ok(report @ Report::Done { .. }) if !workload.is_assessed() => {
            cx.note(Progress::Settled(workload));
            Ok(report)
        }
        report => report,
    }
}

/// Whether this is the template that was last completed, or one that the open commit's revert brings back.
fn is_way_back(queue: &Queue, workload: &Object) -> bool {
    let (template, is_revert) = (workload.template_digest(), queue.attempt().is_some_and(|it| it.planned.is_revert));
    queue
        .inventory()
        .get(&workload.key)
        .is_some_and(|entry| entry.template == template || (is_revert && entry.earlier_template == template))
}

pub async fn roll(cx: &mut Context<'_>, course: &Course<'_>) -> Result<Report> {
    let (key, rules) = (course.key, course.rules());
    loop {
        let known = cx.head().releases.get(key).filter(|it| it.release.goal == course.edit.goal()).cloned();
        let start = || Rolling {
            release: Release::new(course.edit.goal(), course.gated, cx.now()),
            is_preparing: course.preparation.is_some(),
            check: None,
            tallies: None,
        };
        let mut rolling = known.unwrap_or_else(start);
        let edit = course.back.as_ref().filter(|_| rolling.release.abandoned.is_some()).unwrap_or(&course.edit);
        stop_stale_check(cx, key, &rolling).await?;
        if rolling.is_preparing {
            match Box::pin(prepare(cx, course, &mut rolling)).await? {
                Some(report) => return Ok(report),
                None => continue,
            }
        }
        if rolling.release.abandoned.is_some() && edit.manifest().is_some() {
            Box::pin(put_back_followed(cx, key)).await?;
        }
        let engaged = match edit {
            Edit::Apply(object) if key.is_ours("ModuleDeployment") => engage_modules(cx, key, object).await?,
            _ => engage_workload(cx, course, &rolling, edit).await?,
        };
        let (mut members, census) = match engaged {
            Engaged::With(members, census) => (members, Census { obstacle: cx.scratch.obstacle.take(), ..census }),
            Engaged::Again => continue,
            Engaged::Over(report) => return Ok(report),
        };
        cx.scratch.pods = members.by_batch(&rules, &census);
        let next = rolling.release.next(&rules, &census, cx.stopwatch, cx.now());
        // A check that failed speaks against the version. A batch that is only late does not.
        let judgement = course.judge(&rolling, cx);
        let is_refuted = rolling.check.is_some() || matches!(judgement, Some(Judgement::Failed(_)));
        let suspect = if is_refuted { Suspect::Anything } else { census.shown_fault() };
        if let Next::Failed(cause) = &next
            && course.spec.on_failure == OnFailure::Rollback
            && course.back.is_some()
            && rolling.release.may_roll_back()
            && !rolling.check.as_ref().is_some_and(Run::is_unknown)
            && !matches!(judgement, Some(Judgement::Blind(_)))
        {
            rolling.release.roll_back(cause.clone(), suspect, cx.now());
            cx.store(Progress::Release(key, &rolling)).await?;
            continue;
        }
        cx.store(Progress::Release(key, &rolling)).await?;
        // A change that replaced nothing leaves the last real rollout's status as it is.
        let is_idle = next == Next::Done && !course.gated && cx.scratch.statuses.is_empty();
        if let Some(owner) = course.owner.filter(|_| next != Next::Changed && !is_idle) {
            let resource = if owner == key { Resource::MODULE_DEPLOYMENT } else { Resource::BATCH_ROLLOUT };
            cx.show_status(&resource, owner, to_json(&rolling.release.status(&rules, &census))).await?;
        }
        return Ok(match next {
            Next::Changed => continue,
            Next::Update(..) | Next::Gate | Next::Pause(_) => {
                // Also between batches, since an autoscaler may change what the share so far comes to.
                let target = rolling.release.target(&rules, census.replicas).0;
                if let Target::Workload(workload, _) = &mut members
                    && let Some(report) =
                        order_by_role(cx, workload, &census, target, course.rests_after(target, &census)).await?
                {
                    return Ok(report);
                }
                let headway = match &mut members {
                    Target::Workload(workload, _) => {
                        let obstacle = workload.advance(&census, target).await;
                        cx.scratch.moves.clone_from(&workload.moves);
                        Headway { moved: false, obstacle: obstacle? }
                    }
                    Target::Modules(fleet) => fleet.advance(Some(target)).await?,
                };
                cx.scratch.obstacle = headway.obstacle.clone();
                if headway.moved {
                    cx.feeds.inbox.wake.notify_one();
                }
                Report::Wait(course.wait(&rolling.release, &next, census, headway))
            }
            Next::Check if rolling.tallies.is_some() || course.spec.after_batch.is_none() => {
                match Box::pin(measure_batch(cx, course, &mut rolling, &census)).await? {
                    Some(wait) => Report::Wait(wait),
                    None => continue,
                }
            }
            Next::Check => match check_batch(cx, course, &mut rolling, &census).await? {
                Some(wait) => Report::Wait(wait),
                None => continue,
            },
            Next::Done => {
                match &members {
                    Target::Workload(workload, hold) => lift(cx, workload, hold, edit).await?,
                    Target::Modules(fleet) => fleet.complete().await?,
                }
                course.end(&rolling.release)
            }
            Next::Failed(message) => {
                stop_firing(cx).await?;
                let log = rolling.release.log.iter().cloned().chain(rolling.check.iter().flat_map(Run::log)).collect();
                Report::Failed { problems: vec![course.problem(message).suspecting(suspect)], log }
            }
        });
    }
}
