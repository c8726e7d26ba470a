use super::{KeyRef, any_object, any_value};
use crate::model::is_default;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;

/// The actions that make changes to a kind of database safe.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "lockstep.dev", version = "v1alpha1", kind = "ComponentDefinition", namespaced)]
#[kube(category = "lockstep", doc = "The roles and lifecycle actions of a kind of database")]
#[kube(printcolumn = r#"{"name": "Version", "type": "string", "jsonPath": ".spec.serviceVersion"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[serde(rename_all = "camelCase")]
pub struct ComponentDefinitionSpec {
    /// The version that the manifests' own images are of.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service_version: String,
    /// The roles that a pod can have, such as primary and secondary.
    #[serde(default, skip_serializing_if = "is_default")]
    pub roles: Vec<Role>,
    /// Variables for every action.
    #[serde(default, skip_serializing_if = "is_default")]
    pub vars: Vec<DefinedVar>,
    /// The database accounts that `accountProvision` makes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub system_accounts: Vec<SystemAccount>,
    /// By name, such as `roleProbe` or `memberLeave`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lifecycle_actions: BTreeMap<String, LifecycleAction>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Role {
    /// As the role probe prints it.
    pub name: String,
    /// The role with the highest is the primary's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub update_priority: i32,
    /// Marks the primary's role.
    #[serde(default, skip_serializing_if = "is_default")]
    pub writable: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DefinedVar {
    /// The variable's name.
    pub name: String,
    /// Its value.
    #[serde(default, skip_serializing_if = "is_default")]
    pub value: String,
    /// A `secretKeyRef`, a `configMapKeyRef` or a `credentialVarRef`.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(schema_with = "any_object")]
    pub value_from: Value,
    /// lockstep cannot supply a variable that has one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub expression: String,
}

impl DefinedVar {
    pub fn key_ref(&self, kind: &str) -> Option<KeyRef> {
        KeyRef::deserialize(&self.value_from[kind]).ok()
    }
}

/// Its password is in the Secret `<cluster>-<component>-account-<name>`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SystemAccount {
    /// The account's name.
    pub name: String,
    /// The image makes this account itself, so `accountProvision` does not.
    #[serde(default, skip_serializing_if = "is_default")]
    pub init_account: bool,
    /// The statements that manage the account.
    #[serde(default, skip_serializing_if = "is_default")]
    pub statement: Statement,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Statement {
    /// The one that makes it.
    pub create: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LifecycleAction {
    /// The command to run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exec: Option<LifecycleExec>,
    /// Names code inside KubeBlocks, which lockstep does not have.
    #[serde(default, skip_serializing_if = "is_default")]
    pub builtin_handler: String,
    /// Default: the pod that the action is about, else the primary, else any.
    #[serde(default, skip_serializing_if = "is_default")]
    pub target_pod_selector: Option<TargetSelector>,
    /// The role or the ordinal.
    #[serde(default, skip_serializing_if = "is_default")]
    pub matching_key: String,
    /// Default, and 0: 30. Below 0: no limit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeout_seconds: i64,
    /// How often it is tried again after a failure.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retry_policy: RetryPolicy,
    /// For `roleProbe`. Default, and 0: 10.
    #[serde(default, skip_serializing_if = "is_default")]
    pub period_seconds: u64,
    /// For `roleProbe`: how many failures in a row take a pod's role label away. Default, and 0: 3.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failure_threshold: u32,
}

impl LifecycleAction {
    pub fn timeout(&self) -> Option<u64> {
        if self.timeout_seconds == 0 { Some(30) } else { u64::try_from(self.timeout_seconds).ok() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LifecycleExec {
    /// Default: the container's own. A ComponentVersion may set another.
    #[serde(default, skip_serializing_if = "is_default")]
    pub image: String,
    /// The container whose variables and mounts the action gets. Default: the first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub container: String,
    /// The program, and perhaps its first arguments.
    #[serde(default, skip_serializing_if = "is_default")]
    pub command: Vec<String>,
    /// Further arguments.
    #[serde(default, skip_serializing_if = "is_default")]
    pub args: Vec<String>,
    /// As a container's.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(schema_with = "any_value")]
    pub env: Vec<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum TargetSelector {
    Any,
    /// One after the other.
    All,
    Role,
    Ordinal,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RetryPolicy {
    /// How many more attempts follow the first.
    pub max_retries: u32,
    /// The pause between two attempts.
    pub retry_interval_seconds: u64,
}

/// The images of each version of a database, for its containers and its lifecycle actions.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "lockstep.dev", version = "v1alpha1", kind = "ComponentVersion", namespaced)]
#[kube(category = "lockstep", doc = "The images of each version of a database")]
#[kube(
    printcolumn = r#"{"name": "Definitions", "type": "string", "jsonPath": ".spec.compatibilityRules[*].compDefs"}"#
)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[serde(rename_all = "camelCase")]
pub struct ComponentVersionSpec {
    /// Which releases go with which ComponentDefinitions.
    pub compatibility_rules: Vec<CompatibilityRule>,
    /// The versions of the database, each with its images.
    pub releases: Vec<VersionRelease>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CompatibilityRule {
    /// Names, prefixes or regular expressions of ComponentDefinitions.
    pub comp_defs: Vec<String>,
    /// The names of the releases.
    pub releases: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VersionRelease {
    /// What compatibility rules call it.
    pub name: String,
    /// A description, for people.
    #[serde(default, skip_serializing_if = "is_default")]
    pub changes: String,
    /// The version of the database, which a workload asks for.
    pub service_version: String,
    /// By the name of a container, an init container or a lifecycle action.
    pub images: BTreeMap<String, String>,
}
