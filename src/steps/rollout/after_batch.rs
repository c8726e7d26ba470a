//! The operation that must succeed after each batch.

use super::course::Course;
use crate::api::{CustomComponent, CustomOps, OpsPhase, OpsRequestSpec};
use crate::destination::{Resource, Result};
use crate::model::{GROUP, Key};
use crate::queue::{Progress, Wait};
use crate::state::{Census, Rolling, Run, Stage};
use crate::steps::context::Context;
use crate::steps::operation::{Advance, Driver, await_run, stop_run};

/// Stops the `afterBatch` of a release that was cancelled, or that another template has replaced.
pub async fn stop_stale_check(cx: &mut Context<'_>, key: &Key, current: &Rolling) -> Result<()> {
    let Some(mut stored) = cx.head().releases.get(key).cloned() else { return Ok(()) };
    let is_stale = stored.release.goal != current.release.goal || stored.release.stage == Stage::Cancelled;
    if let Some(run) = stored.check.as_mut().filter(|_| is_stale) {
        stop_run(run, cx.cluster(), cx.runner, key.namespace(), true).await?;
        cx.note(Progress::Release(key, &stored));
    }
    Ok(())
}

/// Runs `afterBatch`. `None` once it has ended and the release knows how.
pub async fn check_batch(
    cx: &mut Context<'_>,
    course: &Course<'_>,
    rolling: &mut Rolling,
    census: &Census,
) -> Result<Option<Wait>> {
    let (key, batch) = (course.key, rolling.release.batch);
    let (Some((check, definition)), Some(subject)) =
        (course.spec.after_batch.as_ref().zip(course.check), course.subject)
    else {
        rolling.release.fail("the definition that afterBatch names is gone".into(), cx.now());
        return cx.store(Progress::Release(key, rolling)).await.map(|()| None);
    };
    let name = &check.ops_definition_name;
    let components = vec![CustomComponent { component_name: key.name().into(), parameters: check.parameters.clone() }];
    let request = OpsRequestSpec {
        custom: Some(CustomOps { ops_definition_name: name.clone(), components, ..CustomOps::default() }),
        timeout_seconds: course.spec.progress_deadline_seconds.unwrap_or(600),
        ..OpsRequestSpec::default()
    };
    let (request_key, place) = (
        key.sibling(GROUP, "OpsRequest", &format!("{}-batch-{batch}", key.name())),
        Resource::workload(&key.sibling("apps", key.kind(), &course.spec.workload_ref.name)),
    );
    let (cluster, definition) = (cx.cluster(), Some(definition.as_ref()));
    let driver = Driver { cluster, key: &request_key, request: &request, definition, workload: Some(&place) };
    loop {
        let mut run = rolling
            .check
            .take()
            .unwrap_or_else(|| Run::bare(cluster.ambient.random(), cx.now()).of(&request, definition));
        let tick = driver.tick(&mut run, cx.runner).await;
        rolling.check = Some(run.clone());
        if let Ok(Advance::Ended) = tick {
            if run.phase() == OpsPhase::Succeed {
                rolling.check = None;
                rolling.release.say(format!("{name} succeeded after batch {batch}"));
                match course.spec.checks.is_empty() {
                    true => rolling.release.pass(&course.rules(), census, cx.now()),
                    false => (rolling.tallies, rolling.release.since) = (Some(Default::default()), cx.now()),
                }
            } else {
                let cause: String = run.ending.iter().map(|ending| &*ending.message).collect();
                rolling.release.fail(format!("{name} failed after batch {batch}: {cause}"), cx.now());
            }
        }
        cx.store(Progress::Release(key, rolling)).await?;
        match tick? {
            Advance::Waiting { detail, stuck, look_again_in } => {
                let wait =
                    await_run(cx, subject, &run, format!("{name} after batch {batch}: {detail}"), stuck, look_again_in);
                return Ok(Some(Wait { log: rolling.release.log.clone(), ..wait }));
            }
            Advance::Ended => return Ok(None),
            Advance::Changed | Advance::Native(_) => {}
        }
    }
}
