//! How a step waits for a run.

use crate::destination::Resource;
use crate::model::Object;
use crate::queue::Wait;
use crate::state::Run;
use crate::steps::action::RUN_LABEL;
use crate::steps::context::{Context, blame};
use std::time::Duration;

pub fn await_run(
    cx: &mut Context<'_>,
    subject: &Object,
    run: &Run,
    detail: String,
    stuck: bool,
    look_again_in: Option<Duration>,
) -> Wait {
    watch_run(cx, subject.key.namespace(), run);
    let on = vec![blame(subject, &detail)];
    let (stuck, is_operating) = (if stuck { on.clone() } else { Vec::new() }, run.started.is_some());
    Wait { detail, log: run.log(), on, stuck, gate: None, is_operating, look_again_in }
}

pub fn watch_run(cx: &mut Context<'_>, namespace: &str, run: &Run) {
    for resource in [Resource::JOB, Resource::POD].iter().filter(|_| run.has_objects()) {
        cx.watch(resource, namespace, &format!("{RUN_LABEL}={}", run.id));
    }
}
