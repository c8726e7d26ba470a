use crate::model::{Time, is_default};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A piece of lockstep's own state: a queue's head, a page of its inventory, or the memory of an operation.
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(group = "lockstep.dev", version = "v1alpha1", kind = "Ledger", namespaced)]
#[kube(doc = "lockstep's own state. Do not edit or delete it")]
#[kube(printcolumn = r#"{"name": "Operation", "type": "string", "jsonPath": ".spec.operation.name"}"#)]
#[kube(printcolumn = r#"{"name": "State", "type": "string", "jsonPath": ".spec.operation.state"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
pub struct LedgerSpec {
    pub format: u32,
    /// A head or a page: JSON, gzipped, in base64.
    #[serde(default, skip_serializing_if = "is_default")]
    pub data: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub operation: Option<Remembered>,
}

/// An operation that has started, or that a person skipped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Remembered {
    pub namespace: String,
    pub name: String,
    pub state: Fate,
    pub git_sync: String,
    pub commit: String,
    /// Names the run that claimed the operation.
    pub run: String,
    pub at: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Fate {
    Started,
    Succeeded,
    Failed,
    Skipped,
}

impl Fate {
    /// Whether a queue may pass the operation without running it.
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Succeeded | Self::Skipped)
    }
}
