//! The operation that must succeed after each batch.

use super::rollout::Course;
use super::{Scratch, Wait};
use crate::api::{self, CustomComponent, CustomOps, OpsPhase, OpsRequestSpec, Time};
use crate::engine::Result;
use crate::engine::worker::Worker;
use crate::ledger::Rolling;
use crate::object::Key;
use crate::ops::{Driver, Run, Tick};
use crate::rollout::{self, Census, Workload};

impl Worker {
    /// Stops the `afterBatch` of a release that was cancelled, or that another template has replaced.
    pub(super) async fn stop_stale_check(&mut self, key: &Key, current: &Rolling) -> Result<()> {
        let Some(stored) = self.ledger.head.releases.get_mut(key) else { return Ok(()) };
        let is_stale = stored.release.goal != current.release.goal || stored.release.stage == rollout::Stage::Cancelled;
        if let Some(run) = stored.check.as_mut().filter(|_| is_stale) {
            run.stop(&self.scope.cluster, &mut self.runner, key.namespace(), true).await?;
        }
        Ok(())
    }

    /// Runs `afterBatch`. `None` once it has ended and the release knows how.
    pub(super) async fn check_batch(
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
        let (request_key, place) = (
            key.sibling(api::GROUP, "OpsRequest", &format!("{}-batch-{batch}", key.name())),
            Workload::place(&key.sibling("apps", key.kind(), &course.spec.workload_ref.name)),
        );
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
