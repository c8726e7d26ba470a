//! Runs hooks.

mod next;

use super::context::Context;
use super::health::{health_of, is_early, output_of, restore_time_to_live};
use crate::destination::{Place, Resource, Result};
use crate::model::directives::{HookPhase, deletes_hook, helm_events};
use crate::model::{Json, Object, pod};
use crate::plan::health::Health;
use crate::plan::{Deletion, Means, Objection};
use crate::queue::{Progress, Report};
use crate::state::{HookRun, HookState};
use next::{Move, RUN, Tally, is_of_run, run_of};
use serde_json::Value;
use std::sync::Arc;

async fn live_hook(cx: &Context<'_>, hook: &Object, name: &str) -> Result<Option<(Place, Value)>> {
    let Some(resource) = cx.destination.own.resource(hook.api_version(), hook.key.kind()).await? else {
        return Ok(None);
    };
    let place = resource.at(hook.key.namespace(), name);
    Ok(cx.cluster().get(&place).await?.map(|live| (place, live)))
}

pub async fn run_hooks(cx: &mut Context<'_>, phase: HookPhase, hooks: &[Arc<Object>]) -> Result<Report> {
    let (mut tally, late) = (Tally::default(), cx.is_late().then(|| cx.destination.config.health_timeout()));
    for hook in hooks {
        let Some(mut run) = cx.queue().open().map(|open| run_of(open, phase, hook, cx.cluster().ambient.random()))
        else {
            break;
        };
        let health = match &run.state {
            HookState::Done => continue,
            HookState::Failed(why) => Health::Failed(why.clone()),
            HookState::Planned | HookState::Created => follow(cx, hook, &mut run).await?,
        };
        let has_yet_to_start = run.state == HookState::Planned;
        tally.add(hook, &mut run, health, late);
        cx.store(Progress::Hook(&run)).await?;
        let has_failed = matches!(run.state, HookState::Failed(_));
        if hook.key.is("batch", "Job") && (has_failed || run.state == HookState::Done) {
            restore_time_to_live(cx.destination, &hook.renamed(&run.name).key).await?;
        }
        if has_failed
            && deletes_hook(&hook.body, "HookFailed")
            && let Some(objection) = clean_up(cx, hook, &run).await?
        {
            cx.scratch.log.push(format!("kept {}: nobody has approved that {}", hook.key, objection.reason));
        }
        // The rest may need this one, and Helm runs its hooks one after another.
        if has_yet_to_start || (run.state != HookState::Done && helm_events(&hook.body).is_some()) {
            break;
        }
    }
    Ok(tally.report(&mut cx.scratch.log))
}

async fn follow(cx: &mut Context<'_>, hook: &Object, run: &mut HookRun) -> Result<Health> {
    cx.store(Progress::Hook(run)).await?;
    cx.feeds.note_kind(&hook.key, hook.api_version());
    cx.watch_inventory().await;
    let mut instance = hook.renamed(&run.name);
    Arc::make_mut(&mut instance.body).put("metadata.annotations", RUN, run.id.as_str());
    let mut live = live_hook(cx, hook, &run.name).await?;
    let next_move = next::next(hook, run, live.as_ref().map(|(_, live)| live));
    match (&next_move, &live) {
        (Move::Lost, _) => return Ok(Health::Failed("it was deleted before its outcome was read".into())),
        (Move::Discard { must }, Some((place, old))) => match discard(cx, hook, place, old).await? {
            Some(objection) if *must => return Ok(Health::Failed(objection.to_string())),
            None if live_hook(cx, hook, &run.name).await?.is_some() => {
                return Ok(Health::Progressing("its last run is being deleted".into()));
            }
            _ => {}
        },
        _ => {}
    }
    if next_move != Move::Follow {
        if let Err(refusal) = cx.destination.apply(&instance, None, &cx.queue().approved()).await? {
            let words: String = refusal.flaws.iter().map(|flaw| format!("{} {}", flaw.field, flaw.message)).collect();
            return Ok(Health::Failed(words.trim().into()));
        }
        live = live_hook(cx, hook, &run.name).await?;
    }
    run.state = HookState::Created;
    let health = if instance.is_assessed() {
        health_of(cx.destination, &instance, is_early(cx)).await?
    } else {
        Health::Healthy
    };
    if let Some((_, job)) =
        live.as_ref().filter(|_| hook.key.is("batch", "Job") && matches!(health, Health::Progressing(_)))
    {
        cx.watch(&Resource::POD, hook.key.namespace(), &pod::selector(job));
    }
    if let Some((_, live)) = live.filter(|_| matches!(health, Health::Healthy | Health::Failed(_))) {
        cx.scratch.log.extend(output_of(cx.cluster(), &instance.key, live).await?);
    }
    Ok(health)
}

async fn discard(cx: &Context<'_>, hook: &Object, place: &Place, live: &Value) -> Result<Option<Objection>> {
    let deletion = Deletion { name: place.name.clone(), ..Deletion::of(hook, Means::Hook) };
    match cx.destination.clear(&[deletion], &cx.queue().approved()).await? {
        Ok(clearance) => cx.destination.delete(&clearance, place, live).await.map(|()| None),
        Err(objection) => Ok(Some(objection)),
    }
}

async fn clean_up(cx: &Context<'_>, hook: &Object, run: &HookRun) -> Result<Option<Objection>> {
    match live_hook(cx, hook, &run.name).await?.filter(|(_, live)| is_of_run(live, run)) {
        Some((place, live)) => discard(cx, hook, &place, &live).await,
        None => Ok(None),
    }
}

pub async fn drop_hooks(cx: &mut Context<'_>, hooks: &[Arc<Object>]) -> Result<Report> {
    for run in cx.queue().open().map(|open| open.hooks.clone()).unwrap_or_default() {
        if let Some(hook) = hooks.iter().find(|hook| hook.key == run.key && run.state == HookState::Done)
            && let Some(objection) = clean_up(cx, hook, &run).await?
        {
            return Ok(cx.await_approval(&objection));
        }
    }
    Ok(Report::done(""))
}
