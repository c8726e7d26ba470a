use super::{any_object, any_value};
use crate::model::is_default;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;

/// A reusable operation: its parameters, preconditions and actions.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "lockstep.dev", version = "v1alpha1", kind = "OpsDefinition", namespaced)]
#[kube(category = "lockstep", doc = "A reusable operation")]
#[kube(printcolumn = r#"{"name": "First action", "type": "string", "jsonPath": ".spec.actions[0].name"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[serde(rename_all = "camelCase")]
pub struct OpsDefinitionSpec {
    #[serde(default, skip_serializing_if = "is_default")]
    pub pre_conditions: Vec<PreCondition>,
    /// Ways to choose target pods and to take variables from them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pod_info_extractors: Vec<Extractor>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub component_infos: Vec<ComponentInfo>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub parameters_schema: Option<ParametersSchema>,
    pub actions: Vec<OpsAction>,
}

impl OpsDefinitionSpec {
    pub fn extractor(&self, name: &str) -> Option<&Extractor> {
        self.pod_info_extractors.iter().find(|extractor| extractor.name == name)
    }

    /// The schema of each declared parameter.
    pub fn parameters(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.parameters_schema.iter().filter_map(|schema| schema.schema["properties"].as_object()).flatten()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PreCondition {
    pub rule: Rule,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rule {
    /// A Go template over `.cluster`, `.component` and `.parameters`. It passes only on `true`.
    pub expression: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Extractor {
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pod_selector: PodSelector,
    #[serde(default, skip_serializing_if = "is_default")]
    pub env: Vec<ExtractedVar>,
    /// Volumes of the target pod to mount into a workload action, which then runs on the same node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub volume_mounts: Vec<VolumeMount>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VolumeMount {
    pub name: String,
    pub mount_path: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sub_path: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub read_only: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodSelector {
    /// Only pods with this value of the label `kubeblocks.io/role`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub role: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub multi_pod_selection_policy: Selection,
    #[serde(default, skip_serializing_if = "is_default")]
    pub availability: Availability,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Selection {
    #[default]
    Any,
    All,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Availability {
    Available,
    #[default]
    PreferredAvailable,
    None,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExtractedVar {
    pub name: String,
    /// Leaves the variable out, instead of failing, where the pod lacks it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
    pub value_from: VarSource,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VarSource {
    #[serde(default, skip_serializing_if = "is_default")]
    pub env_ref: Option<EnvRef>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub field_path: Option<FieldPath>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EnvRef {
    pub env_name: String,
    /// Default: the first container.
    #[serde(default, skip_serializing_if = "is_default")]
    pub target_container_name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FieldPath {
    /// A JSONPath into the pod, such as `.status.podIP`.
    pub field_path: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ComponentInfo {
    /// A name, a prefix or a regular expression.
    pub component_definition_name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub account_name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub service_name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub image_mappings: Vec<ImageMapping>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ImageMapping {
    pub service_versions: Vec<String>,
    /// Images by container name.
    pub images: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ParametersSchema {
    #[serde(rename = "openAPIV3Schema")]
    #[schemars(schema_with = "any_object")]
    pub schema: Value,
}

/// One step of an operation. It has exactly one of `workload`, `exec` and `resourceModifier`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OpsAction {
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub failure_policy: FailurePolicy,
    /// The parameters that the action receives. Default: all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parameters: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub workload: Option<WorkloadAction>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub exec: Option<ExecAction>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub resource_modifier: Option<ResourceModifier>,
}

impl OpsAction {
    pub fn extractor_name(&self) -> Option<&str> {
        let of_workload = self.workload.as_ref().map(|workload| &workload.pod_info_extractor_name);
        let name = of_workload.or(self.exec.as_ref().map(|exec| &exec.pod_info_extractor_name));
        name.map(String::as_str).filter(|name| !name.is_empty())
    }

    pub fn receives(&self, parameter: &str) -> bool {
        self.parameters.as_ref().is_none_or(|names| names.iter().any(|name| name == parameter))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum FailurePolicy {
    #[default]
    Fail,
    Ignore,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadAction {
    #[serde(rename = "type")]
    pub kind: WorkloadType,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pod_info_extractor_name: String,
    /// How many times a failure is tried again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub backoff_limit: u32,
    #[schemars(schema_with = "any_object")]
    pub pod_spec: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum WorkloadType {
    Job,
    Pod,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExecAction {
    /// Default: any one pod, a ready one if there is one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pod_info_extractor_name: String,
    /// How many times a failure is tried again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub backoff_limit: u32,
    pub command: Vec<String>,
    /// Default: the first container.
    #[serde(default, skip_serializing_if = "is_default")]
    pub container_name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceModifier {
    pub resource: ResourceRef,
    pub json_patches: Vec<PatchOperation>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub completion_probe: Option<CompletionProbe>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceRef {
    #[serde(default, skip_serializing_if = "is_default")]
    pub api_group: String,
    pub kind: String,
    pub name: String,
}

impl ResourceRef {
    /// People also write a version after the group, and `core` or `v1` for none.
    pub fn group(&self) -> &str {
        self.api_group.split('/').next().filter(|group| !matches!(*group, "core" | "v1")).unwrap_or("")
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PatchOperation {
    pub op: PatchVerb,
    pub path: String,
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(schema_with = "any_value")]
    pub value: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PatchVerb {
    Add,
    Remove,
    Replace,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CompletionProbe {
    /// Default: 5.
    #[serde(default, skip_serializing_if = "is_default")]
    pub initial_delay_seconds: Option<u64>,
    /// Default: 5.
    #[serde(default, skip_serializing_if = "is_default")]
    pub period_seconds: Option<u64>,
    /// Default: 60.
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeout_seconds: Option<u64>,
    pub match_expressions: MatchExpressions,
}

/// Go templates over the patched object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MatchExpressions {
    pub success: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub failure: String,
}
