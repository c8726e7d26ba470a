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
    /// What must hold before the first action starts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pre_conditions: Vec<PreCondition>,
    /// Ways to choose target pods and to take variables from them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pod_info_extractors: Vec<Extractor>,
    /// What the actions need to know of each kind of component.
    #[serde(default, skip_serializing_if = "is_default")]
    pub component_infos: Vec<ComponentInfo>,
    /// The parameters that a request may give.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parameters_schema: Option<ParametersSchema>,
    /// The work to do, in order.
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
    /// The condition.
    pub rule: Rule,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rule {
    /// A Go template over `.cluster`, `.component` and `.parameters`. It passes only on `true`.
    pub expression: String,
    /// What is shown while it does not hold.
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Extractor {
    /// What an action calls it.
    pub name: String,
    /// Which of the component's pods it picks.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pod_selector: PodSelector,
    /// Variables for the action, with values from the picked pod.
    #[serde(default, skip_serializing_if = "is_default")]
    pub env: Vec<ExtractedVar>,
    /// Volumes of the target pod to mount into a workload action, which then runs on the same node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub volume_mounts: Vec<VolumeMount>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VolumeMount {
    /// The name of the picked pod's volume.
    pub name: String,
    /// Where the action sees it.
    pub mount_path: String,
    /// Only this folder of the volume.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sub_path: String,
    /// Keeps the action from writing to it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub read_only: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodSelector {
    /// Only pods with this value of the label `kubeblocks.io/role`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub role: String,
    /// Whether the action is for one of the pods that match, or for each.
    #[serde(default, skip_serializing_if = "is_default")]
    pub multi_pod_selection_policy: Selection,
    /// Whether a pod has to be ready.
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
    /// The variable's name.
    pub name: String,
    /// Leaves the variable out, instead of failing, where the pod lacks it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
    /// Where its value comes from.
    pub value_from: VarSource,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VarSource {
    /// A variable of one of the pod's containers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub env_ref: Option<EnvRef>,
    /// A field of the pod.
    #[serde(default, skip_serializing_if = "is_default")]
    pub field_path: Option<FieldPath>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EnvRef {
    /// The name of that variable.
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
    /// The account whose name and password the actions get.
    #[serde(default, skip_serializing_if = "is_default")]
    pub account_name: String,
    /// The Service whose address the actions get.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service_name: String,
    /// Other images for the actions, by the version of the database.
    #[serde(default, skip_serializing_if = "is_default")]
    pub image_mappings: Vec<ImageMapping>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ImageMapping {
    /// The versions that it is for.
    pub service_versions: Vec<String>,
    /// Images by container name.
    pub images: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ParametersSchema {
    /// An OpenAPI schema of an object, with a property for each parameter.
    #[serde(rename = "openAPIV3Schema")]
    #[schemars(schema_with = "any_object")]
    pub schema: Value,
}

/// One step of an operation. It has exactly one of `workload`, `exec` and `resourceModifier`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OpsAction {
    /// What the status and the record call it.
    pub name: String,
    /// Whether the operation goes on if this action fails.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failure_policy: FailurePolicy,
    /// The parameters that the action receives. Default: all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parameters: Option<Vec<String>>,
    /// Runs a Job or a Pod.
    #[serde(default, skip_serializing_if = "is_default")]
    pub workload: Option<WorkloadAction>,
    /// Runs a command in a pod of the component.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exec: Option<ExecAction>,
    /// Patches an object, and waits for the result.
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
    /// What is made to run it.
    #[serde(rename = "type")]
    pub kind: WorkloadType,
    /// The extractor that picks the pods which it is about.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pod_info_extractor_name: String,
    /// How many times a failure is tried again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub backoff_limit: u32,
    /// The pod to run, as in a Job's template.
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
    /// The program and its arguments.
    pub command: Vec<String>,
    /// Default: the first container.
    #[serde(default, skip_serializing_if = "is_default")]
    pub container_name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceModifier {
    /// The object to patch.
    pub resource: ResourceRef,
    /// The changes, as a JSON Patch.
    pub json_patches: Vec<PatchOperation>,
    /// How to tell that the change has taken effect.
    #[serde(default, skip_serializing_if = "is_default")]
    pub completion_probe: Option<CompletionProbe>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceRef {
    /// The object's API group.
    #[serde(default, skip_serializing_if = "is_default")]
    pub api_group: String,
    /// The object's kind.
    pub kind: String,
    /// The object's name.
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
    /// What to do at the path.
    pub op: PatchVerb,
    /// A JSON Pointer.
    pub path: String,
    /// The value to write.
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
    /// Templates that are tried on the object.
    pub match_expressions: MatchExpressions,
}

/// Go templates over the patched object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MatchExpressions {
    /// The action has succeeded once this gives `true`.
    pub success: String,
    /// It has failed once this gives `true`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failure: String,
}
