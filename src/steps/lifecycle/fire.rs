//! Fires a lifecycle action, and stores how far it has come.

use super::firing::{advance_firing, stop_command};
use super::members::Members;
use super::next::FiringAdvance;
use crate::api::{self, StepState};
use crate::destination::Result;
use crate::model::{Problem, Suspect, Time};
use crate::plan::Component;
use crate::queue::{Progress, Report, Wait};
use crate::state::{Firing, Occasion};
use crate::steps::context::{Context, blame};

/// Goes on with the firing that is stored, or begins this one.
pub async fn fire(
    cx: &mut Context<'_>,
    component: &Component,
    pods: &mut Members<'_>,
    event: &Occasion,
) -> Result<Report> {
    let key = component.key();
    if cx.head().firing.as_ref().is_some_and(|firing| firing.workload != *key || firing.event != *event) {
        stop_firing(cx).await?;
    }
    loop {
        let mut firing = cx.head().firing.clone().unwrap_or_else(|| Firing::new(key.clone(), event.clone(), cx.now()));
        let advance = advance_firing(&mut firing, pods, cx.runner, cx.stopwatch).await;
        cx.store(Progress::Firing(Some(&firing).filter(|_| !matches!(advance, Ok(FiringAdvance::Done))))).await?;
        let (is_operating, log) = (firing.is_running(), firing.log);
        return Ok(match advance? {
            FiringAdvance::Changed => continue,
            FiringAdvance::Done => {
                let detail = if firing.image.is_empty() { String::new() } else { format!("in image {}", firing.image) };
                Report::Done { state: StepState::Done, detail, log }
            }
            FiringAdvance::Failed(cause) => {
                Report::Failed { problems: vec![blame_action(component, event, &cause)], log }
            }
            FiringAdvance::Waiting { detail, stuck, look_again_in } => {
                let on = vec![blame_action(component, event, &detail)];
                let stuck = if stuck { on.clone() } else { Vec::new() };
                Report::Wait(Wait {
                    detail,
                    log,
                    on,
                    stuck,
                    gate: None,
                    is_operating,
                    look_again_in: Some(look_again_in),
                })
            }
        });
    }
}

fn blame_action(component: &Component, event: &Occasion, cause: &str) -> Problem {
    blame(
        &component.workload,
        if cause.starts_with(event.action()) { cause.into() } else { format!("{}: {cause}", event.action()) },
    )
    .suspecting(Suspect::Needs)
}

/// Ends a firing that no step wants any more.
pub async fn stop_firing(cx: &mut Context<'_>) -> Result<()> {
    if let Some(mut firing) = cx.head().firing.clone() {
        stop_command(&mut firing, cx.cluster(), cx.runner).await?;
    }
    cx.note(Progress::Firing(None));
    Ok(())
}

/// Puts a firing that is part of a larger step on record as a step of its own.
pub fn tell_firing(
    cx: &mut Context<'_>,
    component: &Component,
    event: &Occasion,
    began: Time,
    detail: String,
    log: Vec<String>,
) {
    let (title, state) = (event.title(component.key()), StepState::Done);
    let step = api::Step {
        title,
        state,
        detail,
        log,
        started_at: Some(began),
        finished_at: Some(cx.now()),
        ..Default::default()
    };
    cx.note(Progress::Told(step, &began.0.to_string()));
}
