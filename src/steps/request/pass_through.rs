//! A request that upstream's own controller runs. lockstep creates it once, in its turn, and waits.

use super::next::{self, ending};
use crate::api::OpsPhase;
use crate::destination::Result;
use crate::model::{Json, Key, Object};
use crate::queue::Progress;
use crate::state::Operation;
use crate::steps::context::Context;
use crate::steps::operation::Advance;
use serde_json::{Value, json};

async fn passed_through(cx: &Context<'_>, key: &Key) -> Result<Option<(crate::destination::Place, Value)>> {
    let api_version = cx.ledger.inventory().get(key).map(|entry| &*entry.api_version).unwrap_or_default();
    let Some(place) = cx.destination.own.place_of(key, api_version).await? else { return Ok(None) };
    Ok(cx.cluster().get(&place).await?.map(|live| (place, live)))
}

pub async fn follow_upstream(cx: &mut Context<'_>, request: &Object, operation: &mut Operation) -> Result<Advance> {
    let key = &request.key;
    if operation.run.ending.is_some() {
        return stop_passed_through(cx, key, operation, false).await.map(|_| Advance::Ended);
    }
    let live = passed_through(cx, key).await?.map(|(_, live)| live);
    if let Some(advance) = next::of_upstream(operation, live.as_ref(), cx.now()) {
        return Ok(advance);
    }
    // Until the apply is tried, nothing has been sent.
    cx.store(Progress::Operation(key, Some(operation))).await.inspect_err(|_| operation.sent = false)?;
    match cx.destination.apply(request, None, &cx.queue().approved()).await? {
        Ok(print) => cx.note_write(request, print),
        Err(refusal) => operation.run.end(OpsPhase::Failed, refusal.words(), cx.now()),
    }
    cx.watch_inventory().await;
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
