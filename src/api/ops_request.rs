use super::{Amount, Condition};
use crate::model::{Time, is_default};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// One run of an operation, in the first commit that holds it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "lockstep.dev", version = "v1alpha1", kind = "OpsRequest", namespaced, status = "OpsStatus")]
#[kube(category = "lockstep", doc = "One run of an operation")]
#[kube(printcolumn = r#"{"name": "Type", "type": "string", "jsonPath": ".spec.type"}"#)]
#[kube(printcolumn = r#"{"name": "Cluster", "type": "string", "jsonPath": ".spec.clusterName"}"#)]
#[kube(printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#)]
#[kube(printcolumn = r#"{"name": "Progress", "type": "string", "jsonPath": ".status.progress"}"#)]
#[kube(printcolumn = r#"{"name": "Actions", "type": "string", "jsonPath": ".status.summary"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[serde(rename_all = "camelCase")]
pub struct OpsRequestSpec {
    /// The pods' `app.kubernetes.io/instance` label.
    pub cluster_name: String,
    /// What is asked for.
    #[serde(rename = "type", default)]
    pub kind: RequestType,
    /// With the type Custom, the definition to run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub custom: Option<CustomOps>,
    /// With the type Restart, the components to restart.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restart: Vec<Restart>,
    /// With the type Switchover, the components whose primary is to move.
    #[serde(default, skip_serializing_if = "is_default")]
    pub switchover: Vec<Switchover>,
    /// Seconds to wait for the preconditions. Default: 0, which fails at once.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pre_condition_deadline_seconds: u64,
    /// Skips the preconditions.
    #[serde(default, skip_serializing_if = "is_default")]
    pub force: bool,
    /// Seconds until the work is stopped, from when the first component has passed its preconditions. Default: 0, no limit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeout_seconds: u64,
    /// The request lapses unless it has started by then.
    #[serde(default, skip_serializing_if = "is_default")]
    pub not_after: Option<Time>,
}

impl OpsRequestSpec {
    pub fn components_field(&self) -> &'static str {
        match self.kind {
            RequestType::Custom => "spec.custom.components",
            RequestType::Restart => "spec.restart",
            RequestType::Switchover => "spec.switchover",
        }
    }

    pub fn definition_name(&self) -> Option<&str> {
        self.custom.as_ref().filter(|_| self.kind == RequestType::Custom).map(|it| &*it.ops_definition_name)
    }

    pub fn component_names(&self) -> Vec<&str> {
        match self.kind {
            RequestType::Custom => self.custom.iter().flat_map(|c| &c.components).map(|c| &*c.component_name).collect(),
            RequestType::Restart => self.restart.iter().map(|c| &*c.component_name).collect(),
            RequestType::Switchover => self.switchover.iter().map(|c| &*c.component_name).collect(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[value(rename_all = "verbatim")]
pub enum RequestType {
    #[default]
    Custom,
    Restart,
    Switchover,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CustomOps {
    /// The OpsDefinition to run.
    pub ops_definition_name: String,
    /// For workload actions. Default: the action's own, else the component's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service_account_name: String,
    /// Default, and 0: all at once.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_concurrent_components: Option<Amount>,
    /// The components to run it on.
    pub components: Vec<CustomComponent>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CustomComponent {
    /// The pods' `app.kubernetes.io/component` label.
    pub component_name: String,
    /// The values of the definition's parameters.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parameters: Vec<Parameter>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Parameter {
    /// The parameter's name.
    pub name: String,
    /// Wins over `valueFrom` unless it is empty.
    #[serde(default)]
    pub value: String,
    /// Where its value is kept, if not in Git.
    #[serde(default, skip_serializing_if = "is_default")]
    pub value_from: Option<ValueFrom>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ValueFrom {
    /// A key of a Secret. Its value is never shown.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_key_ref: Option<KeyRef>,
    /// A key of a ConfigMap.
    #[serde(default, skip_serializing_if = "is_default")]
    pub config_map_key_ref: Option<KeyRef>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KeyRef {
    /// The object's name.
    pub name: String,
    /// The key in it.
    pub key: String,
    /// Whether it may be missing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Restart {
    /// The pods' `app.kubernetes.io/component` label.
    pub component_name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Switchover {
    /// The pods' `app.kubernetes.io/component` label.
    pub component_name: String,
    /// The pod that is expected to be the primary now. Default: whichever is.
    #[serde(default, skip_serializing_if = "is_default")]
    pub instance_name: String,
    /// The pod to promote. Default: any ready follower.
    #[serde(default, skip_serializing_if = "is_default")]
    pub candidate_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct OpsStatus {
    pub phase: OpsPhase,
    /// Finished actions out of all, such as `1/3`.
    pub progress: String,
    /// Each component's actions on one line.
    pub summary: String,
    pub message: String,
    pub commit: String,
    pub start_timestamp: Option<Time>,
    pub completion_timestamp: Option<Time>,
    pub components: BTreeMap<String, ComponentStatus>,
    /// What the last call of `/scripts/patch-extras-status.sh` passed.
    pub extras: Vec<BTreeMap<String, String>>,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum OpsPhase {
    #[default]
    Pending,
    Running,
    Succeed,
    Failed,
    Aborted,
    Cancelled,
    Skipped,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ComponentStatus {
    pub phase: Progress,
    pub pre_check: Option<PreCheck>,
    pub progress_details: Vec<ActionStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PreCheck {
    pub pass: bool,
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ActionStatus {
    pub action_name: String,
    pub status: Progress,
    pub message: String,
    pub start_time: Option<Time>,
    pub end_time: Option<Time>,
    pub action_tasks: Vec<TaskStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TaskStatus {
    pub object_key: String,
    pub status: Progress,
    pub target_pod_name: String,
    pub retries: u32,
    /// The end of what it printed.
    pub output: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Progress {
    #[default]
    Pending,
    Processing,
    Succeed,
    Failed,
}
