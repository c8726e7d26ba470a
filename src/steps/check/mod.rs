//! Measures checks against Prometheus. `state::Tallies` decides what follows from them.

mod prometheus;

use crate::api::Check;
use crate::destination::Destination;
use crate::model::template::{self, Missing};
use crate::source::network::Network;
use crate::state::Reading;
use serde_json::Value;
use std::sync::Arc;
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(10);

/// Each check's name with its reading. They are measured side by side, with the GitSync's rights and within its reach.
pub async fn measure(
    destination: &Destination,
    network: &Arc<Network>,
    checks: Vec<&Check>,
    variables: &Value,
) -> Vec<(String, Reading)> {
    let mut readings = Vec::new();
    for check in checks {
        readings.push(async move {
            let answer = async {
                let query = template::render(&check.prometheus.query, variables, Missing::Error)?;
                let answer = prometheus::ask(destination, network, &check.prometheus, &query);
                tokio::time::timeout(TIMEOUT, answer)
                    .await
                    .map_err(|_| format!("no answer in {} s", TIMEOUT.as_secs()))?
            };
            (check.name.clone(), Reading::of(check, answer.await))
        });
    }
    futures::future::join_all(readings).await
}
