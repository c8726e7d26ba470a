//! A request that upstream's own controller runs. lockstep creates it once, in its turn, and waits.

use crate::api::{OpsPhase, Time};
use crate::engine::Result;
use crate::engine::worker::Worker;
use crate::json::Json;
use crate::ledger::Operation;
use crate::object::{Key, Object};
use crate::ops::Tick;
use serde_json::{Value, json};
use std::time::Duration;

fn ending(live: &Value) -> Option<OpsPhase> {
    let phase = serde_json::from_value(live.at("status.phase").clone()).ok();
    phase
        .filter(|phase| matches!(phase, OpsPhase::Succeed | OpsPhase::Failed | OpsPhase::Aborted | OpsPhase::Cancelled))
}

impl Worker {
    async fn passed_through(&self, key: &Key) -> Result<Option<(crate::cluster::Place, Value)>> {
        let api_version = self.ledger.inventory().get(key).map(|entry| &*entry.api_version).unwrap_or_default();
        let Some(place) = self.scope.own.place_of(key, api_version).await? else { return Ok(None) };
        Ok(self.scope.cluster.get(&place).await?.map(|live| (place, live)))
    }

    pub(super) async fn pass_through(&mut self, request: &Object, operation: &mut Operation) -> Result<Tick> {
        let (key, run) = (&request.key, &mut operation.run);
        if run.ending.is_some() {
            return self.stop_passed_through(key, operation, false).await.map(|_| Tick::Ended);
        }
        if run.started.is_none() {
            run.started = Some(Time::now());
            return Ok(Tick::Changed);
        }
        let Some((_, live)) = self.passed_through(key).await? else {
            if std::mem::replace(&mut operation.sent, true) {
                run.contested = true;
                run.end(OpsPhase::Failed, "the request vanished before its outcome was read");
                return Ok(Tick::Changed);
            }
            self.ledger.head.operations.insert(key.clone(), operation.clone());
            // Until the apply is tried, nothing has been sent.
            self.ledger.save().await.inspect_err(|_| operation.sent = false)?;
            match self.scope.apply(request, None, &self.approved()).await? {
                Ok(print) => self.note_write(request, print),
                Err(refusal) => operation
                    .run
                    .end(OpsPhase::Failed, refusal.flaws.into_iter().map(|it| it.message).collect::<String>()),
            }
            self.watch_inventory().await;
            return Ok(Tick::Changed);
        };
        operation.sent = true;
        let said = live.list("status.conditions").last().map_or("", |condition| condition.text("message"));
        let phase = Some(live.text("status.phase")).filter(|phase| !phase.is_empty()).unwrap_or("nothing yet");
        let detail = format!("its controller reports {phase}{}{said}", if said.is_empty() { "" } else { ": " });
        let Some(phase) = ending(&live) else {
            return Ok(Tick::Waiting { detail, stuck: false, look_again_in: Some(Duration::from_secs(5)) });
        };
        run.end(phase, detail);
        Ok(Tick::Changed)
    }

    /// Asks the controller to cancel. To run `again` the request is deleted; returns whether it has yet to go.
    pub(super) async fn stop_passed_through(&self, key: &Key, operation: &Operation, again: bool) -> Result<bool> {
        let Some((place, live)) = self.passed_through(key).await?.filter(|_| operation.sent) else { return Ok(false) };
        if again {
            self.scope.cluster.delete(&place, live.uid()).await?;
            return Ok(self.passed_through(key).await?.is_some());
        }
        if ending(&live).is_none() && live.at("spec.cancel") != true {
            match self.scope.cluster.merge(&place, &json!({"spec": {"cancel": true}})).await {
                // Upstream cancels only some types.
                Err(error) if error.code().is_none() => return Err(error.into()),
                _ => {}
            }
        }
        Ok(false)
    }
}
