//! A request that upstream's own controller runs. lockstep creates it once, in its turn, and waits.

use crate::api::OpsPhase;
use crate::destination::Result;
use crate::model::{Json, Key, Object};
use crate::queue::Progress;
use crate::state::Operation;
use crate::steps::context::Context;
use crate::steps::operation::Advance;
use serde_json::{Value, json};
use std::time::Duration;

fn ending(live: &Value) -> Option<OpsPhase> {
    let phase = serde_json::from_value(live.at("status.phase").clone()).ok();
    phase
        .filter(|phase| matches!(phase, OpsPhase::Succeed | OpsPhase::Failed | OpsPhase::Aborted | OpsPhase::Cancelled))
}

async fn passed_through(cx: &Context<'_>, key: &Key) -> Result<Option<(crate::destination::Place, Value)>> {
    let api_version = cx.ledger.inventory().get(key).map(|entry| &*entry.api_version).unwrap_or_default();
    let Some(place) = cx.destination.own.place_of(key, api_version).await? else { return Ok(None) };
    Ok(cx.cluster().get(&place).await?.map(|live| (place, live)))
}

pub async fn follow_upstream(cx: &mut Context<'_>, request: &Object, operation: &mut Operation) -> Result<Advance> {
    let (key, run) = (&request.key, &mut operation.run);
    if run.ending.is_some() {
        return stop_passed_through(cx, key, operation, false).await.map(|_| Advance::Ended);
    }
    if run.started.is_none() {
        run.started = Some(cx.now());
        return Ok(Advance::Changed);
    }
    let Some((_, live)) = passed_through(cx, key).await? else {
        if std::mem::replace(&mut operation.sent, true) {
            run.contested = true;
            run.end(OpsPhase::Failed, "the request vanished before its outcome was read", cx.now());
            return Ok(Advance::Changed);
        }

        // Until the apply is tried, nothing has been sent.
        cx.store(Progress::Operation(key, Some(operation))).await.inspect_err(|_| operation.sent = false)?;
        match cx.destination.apply(request, None, &cx.queue().approved()).await? {
            Ok(print) => cx.note_write(request, print),
            Err(refusal) => operation.run.end(OpsPhase::Failed, refusal.words(), cx.now()),
        }
        cx.watch_inventory().await;
        return Ok(Advance::Changed);
    };
    operation.sent = true;
    let said = live.list("status.conditions").last().map_or("", |condition| condition.text("message"));
    let phase = Some(live.text("status.phase")).filter(|phase| !phase.is_empty()).unwrap_or("nothing yet");
    let detail = format!("its controller reports {phase}{}{said}", if said.is_empty() { "" } else { ": " });
    let Some(phase) = ending(&live) else {
        return Ok(Advance::Waiting { detail, stuck: false, look_again_in: Some(Duration::from_secs(5)) });
    };
    run.end(phase, detail, cx.now());
    Ok(Advance::Changed)
}

/// Asks the controller to cancel. To run `again` the request is deleted; returns whether it has yet to go.
pub async fn stop_passed_through(cx: &Context<'_>, key: &Key, operation: &Operation, again: bool) -> Result<bool> {
    let Some((place, live)) = passed_through(cx, key).await?.filter(|_| operation.sent) else { return Ok(false) };
    if again {
        cx.cluster().delete(&place, live.uid()).await?;
        return Ok(passed_through(cx, key).await?.is_some());
    }
    if ending(&live).is_none() && live.at("spec.cancel") != true {
        match cx.cluster().merge(&place, &json!({"spec": {"cancel": true}})).await {
            // Upstream cancels only some types.
            Err(error) if !error.is_refusal() => return Err(error),
            _ => {}
        }
    }
    Ok(false)
}
