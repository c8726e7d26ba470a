//! GitSyncs that are made from one template, and that take each commit stage by stage.

use super::{Check, GitSyncStatus, OperationStrategy, any_object, any_objects};
use crate::model::is_default;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Labels a member with its set.
pub const SET_LABEL: &str = "lockstep.dev/set";
/// Before a set's name, it names that set's ledger.
pub const SET_PREFIX: &str = "set.";

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "lockstep.dev", version = "v1alpha1", kind = "GitSyncSet", namespaced, status = "GitSyncStatus")]
#[kube(category = "lockstep", doc = "GitSyncs from one template, which take each commit stage by stage")]
#[kube(printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#)]
#[kube(printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.message"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[serde(rename_all = "camelCase")]
pub struct GitSyncSetSpec {
    /// Each is a list, git, clusters, matrix or merge, and gives the values of some members.
    #[schemars(schema_with = "any_objects")]
    pub generators: Vec<Value>,
    /// The `metadata` and `spec` of a GitSync. Each text in it is a Go template.
    #[schemars(schema_with = "any_object")]
    pub template: Value,
    /// A member is in the first that selects it. With none, no member waits for another.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stages: Vec<Stage>,
    /// The ServiceAccount that generators and checks read with. Default outside the daemon's namespace: `default`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service_account_name: Option<String>,
    /// Set if it stands for an ApplicationSet, whose template is an Application's. Its parent writes this.
    #[serde(default, skip_serializing_if = "is_default")]
    pub application_set: Option<ApplicationSet>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Stage {
    /// What the status and the records call it.
    pub name: String,
    /// An empty one selects all that are left.
    pub selector: LabelSelector,
    /// Seconds that each batch has to stay healthy with a commit before the next gets it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub soak_seconds: u64,
    /// Metrics that must stay within their bounds for that time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub checks: Vec<Check>,
    /// Splits its members into batches, in the order of their names.
    #[serde(default, skip_serializing_if = "is_default")]
    pub operation_strategy: OperationStrategy,
    /// Seconds that a check may have no value. Default: 600.
    #[serde(default, skip_serializing_if = "is_default")]
    pub progress_deadline_seconds: Option<u64>,
    /// The most members in one batch, as a number or a percentage that is rounded down. With 0, each commit waits for `approve`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_update: Option<super::Amount>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ApplicationSet {
    /// The namespace of the ApplicationSet.
    pub namespace: String,
    pub go_template: bool,
    pub missing_key_is_error: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub template_patch: String,
    /// The spec that each member starts from.
    #[schemars(schema_with = "any_object")]
    pub heritage: Value,
}
