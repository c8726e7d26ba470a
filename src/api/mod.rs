//! Our kinds as Rust types. The CRDs are generated from them.

mod batch_rollout;
mod chart;
mod check;
mod cluster;
mod commit_record;
mod component;
pub mod foreign;
mod git_sync;
mod git_sync_set;
mod git_sync_status;
mod heritage;
mod identity;
mod layout;
mod ledger;
mod member;
mod module;
mod ops_definition;
mod ops_request;
mod ops_schedule;
mod review;
pub mod upstream;

pub use batch_rollout::*;
pub use chart::*;
pub use check::*;
pub use cluster::*;
pub use commit_record::*;
pub use component::*;
pub use git_sync::*;
pub use git_sync_set::*;
pub use git_sync_status::*;
pub use identity::*;
pub use layout::*;
pub use ledger::*;
pub use member::*;
pub use module::*;
pub use ops_definition::*;
pub use ops_request::*;
pub use ops_schedule::*;
pub use review::*;

use crate::model::{Json, Time, entries_mut, to_json};
use kube::CustomResourceExt;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub const API_VERSION: &str = "lockstep.dev/v1alpha1";
/// Changing this annotation on a GitSync fetches at once.
pub const REFRESH: &str = "lockstep.dev/refresh";
/// Holds what `sync --from` asks for. It comes with the GitSync, so that no daemon starts elsewhere first,
/// and is removed once taken up, so that a copy of the GitSync replays nothing.
pub const START: &str = "lockstep.dev/start";
/// Labels records and ledger objects with their GitSync.
pub const GIT_SYNC_LABEL: &str = "lockstep.dev/gitsync";

/// Those that have a CRD, in the order of [`crds`].
pub const KINDS: [&str; 13] = [
    "GitSync",
    "GitSyncSet",
    "CommitRecord",
    "Ledger",
    "OpsDefinition",
    "OpsRequest",
    "OpsSchedule",
    "BatchRollout",
    "ModuleDeployment",
    "ModuleReplicaSet",
    "Module",
    "ComponentDefinition",
    "ComponentVersion",
];

pub fn crds() -> Vec<Value> {
    let mut git_sync = to_json(&GitSync::crd());
    for version in entries_mut(&mut git_sync, "spec.versions") {
        // A GitSync's name is also a label value.
        let name = json!({"type": "object", "properties": {"name": {"type": "string", "maxLength": 63}}});
        version.set("schema.openAPIV3Schema.properties.metadata", name);
        version.unset("schema.openAPIV3Schema.properties.status.properties.fleet");
        let limit = "schema.openAPIV3Schema.properties.spec.properties.pruneLimit";
        version.put(limit, "minimum", 0.0);
        version.put(limit, "pattern", "^([0-9]+|(100|[0-9]{1,2})%)$");
    }
    let mut set = to_json(&GitSyncSet::crd());
    for version in entries_mut(&mut set, "spec.versions") {
        let name =
            json!({"type": "object", "properties": {"name": {"type": "string", "maxLength": 63 - SET_PREFIX.len()}}});
        version.set("schema.openAPIV3Schema.properties.metadata", name);
    }
    let others = [
        CommitRecord::crd(),
        Ledger::crd(),
        OpsDefinition::crd(),
        OpsRequest::crd(),
        OpsSchedule::crd(),
        BatchRollout::crd(),
        ModuleDeployment::crd(),
        ModuleReplicaSet::crd(),
        Module::crd(),
        ComponentDefinition::crd(),
        ComponentVersion::crd(),
    ];
    [git_sync, set].into_iter().chain(others.iter().map(to_json)).collect()
}

/// A standard Kubernetes condition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Time,
}

impl Condition {
    pub fn new(kind: &str, holds: bool, reason: &str, message: &str, last_transition_time: Time) -> Self {
        let status = if holds { "True" } else { "False" }.into();
        Self { kind: kind.into(), status, reason: reason.into(), message: message.into(), last_transition_time }
    }

    /// Keeps the transition time from `previous` while the status is the same.
    pub fn following(self, previous: &[Self]) -> Self {
        let unchanged = previous.iter().find(|old| old.kind == self.kind && old.status == self.status);
        Self { last_transition_time: unchanged.unwrap_or(&self).last_transition_time, ..self }
    }
}

/// A number, or text such as `25%`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "a whole number, or a percentage such as 25%")]
pub enum Amount {
    Count(u32),
    Percent(String),
}

impl Amount {
    /// The amount out of `total`, rounded up. `None` unless a percentage is from 0% to 100%.
    pub fn of(&self, total: u32) -> Option<u32> {
        match self {
            Self::Count(count) => Some(*count),
            Self::Percent(text) if !text.ends_with('%') => text.parse().ok(),
            Self::Percent(text) => {
                let percent: u64 = text.strip_suffix('%')?.parse().ok().filter(|percent| *percent <= 100)?;
                u32::try_from((percent * u64::from(total)).div_ceil(100)).ok()
            }
        }
    }

    /// The same rounded down, but to no less than one unless it is 0.
    pub fn of_rounded_down(&self, total: u32) -> Option<u32> {
        let hundredfold = self.of(total.saturating_mul(100))?;
        match self {
            Self::Percent(text) if text.ends_with('%') => Some((hundredfold / 100).max(hundredfold.min(1))),
            _ => Some(hundredfold),
        }
    }
}

impl JsonSchema for Amount {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Amount".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true})
    }
}

fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

fn any_objects(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "items": any_object(generator)})
}

fn any_value(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-preserve-unknown-fields": true})
}
