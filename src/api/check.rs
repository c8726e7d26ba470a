//! A metric that has to stay within bounds.

use super::SecretRef;
use crate::model::is_default;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Check {
    /// What the status and the record call it.
    pub name: String,
    /// Where to ask, and what.
    pub prometheus: Prometheus,
    /// No series may be above this.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max: Option<f64>,
    /// No series may be below this.
    #[serde(default, skip_serializing_if = "is_default")]
    pub min: Option<f64>,
    /// Seconds before the first measurement, and between two. Default: 30.
    #[serde(default, skip_serializing_if = "is_default")]
    pub interval_seconds: Option<u64>,
    /// How many measurements have to be within the bounds. Default: 5.
    #[serde(default, skip_serializing_if = "is_default")]
    pub count: Option<u32>,
    /// How many may be outside them. Default: 0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failure_limit: u32,
}

/// It has either `url` or `service`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Prometheus {
    /// The address of a Prometheus that the daemon can reach.
    #[serde(default, skip_serializing_if = "is_default")]
    pub url: String,
    /// Reached through the API server.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service: Option<ServicePort>,
    /// A Secret with a `token`, or a `username` and a `password`, and perhaps a `ca.crt`. It goes with `url`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_ref: Option<SecretRef>,
    /// PromQL, as a Go template.
    pub query: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServicePort {
    /// The Service's namespace.
    pub namespace: String,
    /// The Service's name.
    pub name: String,
    /// The Service's port.
    pub port: u16,
}

impl Check {
    pub fn interval(&self) -> u64 {
        self.interval_seconds.unwrap_or(30).max(1)
    }

    pub fn count(&self) -> u32 {
        self.count.unwrap_or(5).max(1)
    }
}
