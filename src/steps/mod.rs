//! Runs the steps of a plan. A step never blocks: it does what can be done now, and reports what it waits for.
//!
//! A folder may use those before it, in the order that `tests/cluster/layers.rs` gives.

mod action;
mod apply;
mod check;
mod context;
mod growth;
mod health;
mod hooks;
mod lifecycle;
mod modules;
mod operation;
mod prune;
mod request;
mod rollout;

pub use action::{RUN_LABEL, Runner};
pub use check::measure;
pub use context::{Context, Scratch};
pub use growth::{claims_of, finish_remakes, place_of_copy, remake_of, successor_of};
pub use health::health_of_live;
#[cfg(test)]
pub use health::judge;
pub use lifecycle::{component_of, keep_roles_labelled, label_roles, label_roles_for, stop_command, stop_firing};
pub use modules::Fleet;
pub use operation::{Advance, Component, Driver, samples, stop_run};
pub use prune::is_due_for_pruning;

use crate::destination::Result;
use crate::plan::Step;
use crate::queue::{Report, Wait};

pub async fn run(cx: &mut Context<'_>, step: &Step) -> Result<Report> {
    if let Some(schedule) = cx.queue().run_in_the_way_of(step) {
        return Ok(Report::Wait(Wait::watched(format!("waiting for the run of {schedule} to end"))));
    }
    Box::pin(cx.fence_off(step.writes())).await?;
    // The rarer steps are boxed, or each of thousands of GitSyncs would keep room for the largest.
    match step {
        Step::Apply { objects, .. } => apply::apply_all(cx, objects).await,
        Step::Health(objects) => health::await_health(cx, objects).await,
        Step::Lifecycle { component, event, members, .. } => {
            Box::pin(lifecycle::run_lifecycle(cx, component, event, *members)).await
        }
        Step::Approval(objection) => Ok(cx.await_approval(objection)),
        Step::Hooks { phase, hooks: objects } => Box::pin(hooks::run_hooks(cx, *phase, objects)).await,
        Step::DropHooks(objects) => Box::pin(hooks::drop_hooks(cx, objects)).await,
        Step::Settings(changes) => Ok(Report::done(changes)),
        Step::Leave { keys, .. } => Box::pin(prune::prune_all(cx, std::slice::from_ref(keys))).await,
        Step::Prune(groups) => Box::pin(prune::prune_all(cx, groups)).await,
        Step::Rollout { workload, owner, spec, check, preparation } => {
            Box::pin(rollout::roll_out(cx, workload, owner.as_ref(), spec, [check.as_ref(), preparation.as_ref()]))
                .await
        }
        Step::Grow { workload, growths } => Box::pin(growth::grow(cx, workload, growths)).await,
        Step::Operation { request: object, finished: Some(remembered), .. } => {
            Box::pin(request::pass_finished(cx, step, object, remembered)).await
        }
        Step::Operation { request: object, definition, .. } => {
            Box::pin(request::operate(cx, object, definition.as_ref())).await
        }
        Step::Withdraw(key) => Box::pin(request::withdraw(cx, key)).await,
        Step::Unwind(workload) => Box::pin(request::unwind(cx, workload)).await,
    }
}
