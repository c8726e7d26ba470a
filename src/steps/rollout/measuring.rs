//! The checks that must pass after each batch.

use super::course::Course;
use crate::destination::Result;
use crate::plan::batch_variables;
use crate::queue::{Progress, Wait};
use crate::state::{Census, Judgement, Rolling};
use crate::steps::check::measure;
use crate::steps::context::Context;

impl Course<'_> {
    pub fn judge(&self, rolling: &Rolling, cx: &Context) -> Option<Judgement> {
        let deadline = self.spec.progress_deadline_seconds.unwrap_or(600);
        rolling.tallies.as_ref().map(|it| it.judge(&self.spec.checks, deadline, cx.now()))
    }
}

/// Takes the measurements that are due. `None` once the release knows how they have ended.
pub async fn measure_batch(
    cx: &mut Context<'_>,
    course: &Course<'_>,
    rolling: &mut Rolling,
    census: &Census,
) -> Result<Option<Wait>> {
    let (checks, batch, since) = (&course.spec.checks, rolling.release.batch, rolling.release.since);
    let tallies = rolling.tallies.get_or_insert_default();
    let due = checks.iter().filter(|it| tallies.due_in(it, since, cx.now()).is_zero()).collect();
    let updated: Vec<_> = cx.scratch.pods.iter().filter(|it| it.batch.is_some()).map(|it| &*it.name).collect();
    let variables = batch_variables(course.key.namespace(), &course.spec.workload_ref.name, batch, &updated);
    for (name, reading) in measure(cx.destination, cx.network, due, &variables).await {
        rolling.release.say(format!("check {name} after batch {batch}: {}", reading.text()));
        tallies.note(&name, reading, cx.now());
    }
    let (look_again_in, mut wait) = (checks.iter().map(|it| tallies.due_in(it, since, cx.now())).min(), None);
    match course.judge(rolling, cx) {
        Some(Judgement::Open(what)) => {
            let (detail, log) = (format!("after batch {batch}: {what}"), rolling.release.log.clone());
            wait = Some(Wait { detail, log, look_again_in, ..Wait::default() });
        }
        Some(Judgement::Failed(cause) | Judgement::Blind(cause)) => {
            rolling.release.fail(format!("after batch {batch}, {cause}"), cx.now())
        }
        Some(Judgement::Passed) | None => {
            rolling.tallies = None;
            rolling.release.pass(&course.rules(), census, cx.now());
        }
    }
    cx.store(Progress::Release(course.key, rolling)).await.map(|()| wait)
}
