use super::{
    AfterBatch, Amount, BatchRolloutSpec, Check, OnFailure, OperationStrategy, RolloutStatus, WorkloadKind, WorkloadRef,
};
use crate::model::{Time, is_default};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A module that is installed, in batches, into the running pods of a base Deployment.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "lockstep.dev", version = "v1alpha1", kind = "ModuleDeployment", namespaced, status = "RolloutStatus")]
#[kube(category = "lockstep", doc = "A module, installed in batches into the pods of a base Deployment")]
#[kube(printcolumn = r#"{"name": "Version", "type": "string", "jsonPath": ".spec.template.spec.module.version"}"#)]
#[kube(printcolumn = r#"{"name": "Progress", "type": "string", "jsonPath": ".status.releaseStatus.progress"}"#)]
#[kube(printcolumn = r#"{"name": "Ready", "type": "integer", "jsonPath": ".status.updatedReadyReplicas"}"#)]
#[kube(printcolumn = r#"{"name": "Replicas", "type": "integer", "jsonPath": ".status.replicas"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[serde(rename_all = "camelCase")]
pub struct ModuleDeploymentSpec {
    /// The Deployment whose pods the module is installed into.
    pub base_deployment_name: String,
    /// The module to install.
    pub template: ModuleTemplate,
    /// -1 is one for each pod of the base.
    #[serde(default)]
    pub replicas: i32,
    /// The sizes of the batches, and what comes between them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub operation_strategy: ModuleStrategy,
    /// Which of the base's pods get the module.
    #[serde(default, skip_serializing_if = "is_default")]
    pub scheduling_strategy: SchedulingStrategy,
    /// Changing this in Git to the batch just done opens that batch's gate.
    #[serde(default, skip_serializing_if = "is_default")]
    pub confirm_batch_num: u32,
    /// An operation on the base that must succeed after each batch.
    #[serde(default, skip_serializing_if = "is_default")]
    pub after_batch: Option<AfterBatch>,
    /// Metrics that must stay within their bounds after each batch.
    #[serde(default, skip_serializing_if = "is_default")]
    pub checks: Vec<Check>,
    /// Seconds that one batch may take. Default: 600.
    #[serde(default, skip_serializing_if = "is_default")]
    pub progress_deadline_seconds: Option<u64>,
    /// What happens to the modules that were updated when a batch fails.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_failure: OnFailure,
    /// Seconds that a module must be active to count.
    #[serde(default, skip_serializing_if = "is_default")]
    pub min_ready_seconds: u64,
    /// How many empty ModuleReplicaSets are kept. Default: 10.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision_history_limit: Option<usize>,
}

impl ModuleDeploymentSpec {
    pub fn module(&self) -> &ModuleInfo {
        &self.template.spec.module
    }

    /// The part that it shares with workloads.
    pub fn batches(&self) -> BatchRolloutSpec {
        let strategy = &self.operation_strategy;
        BatchRolloutSpec {
            workload_ref: WorkloadRef {
                api_version: None,
                kind: WorkloadKind::Deployment,
                name: self.base_deployment_name.clone(),
            },
            operation_strategy: OperationStrategy {
                batch_count: strategy.batch_count,
                batches: strategy.batches.clone(),
                use_beta: strategy.use_beta,
                need_confirm: strategy.need_confirm,
                gray_time_between_batch_seconds: strategy.gray_time_between_batch_seconds,
            },
            confirm_batch_num: self.confirm_batch_num,
            before_rollout: None,
            after_batch: self.after_batch.clone(),
            checks: self.checks.clone(),
            progress_deadline_seconds: self.progress_deadline_seconds.filter(|seconds| *seconds > 0),
            on_failure: self.on_failure,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ModuleTemplate {
    /// What each installed module is to be.
    pub spec: ModuleSpec,
}

/// One module in one base pod. lockstep makes these.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "lockstep.dev", version = "v1alpha1", kind = "Module", namespaced, status = "ModuleStatus")]
#[kube(category = "lockstep", doc = "One module in one base pod")]
#[kube(printcolumn = r#"{"name": "Version", "type": "string", "jsonPath": ".spec.module.version"}"#)]
#[kube(printcolumn = r#"{"name": "Pod", "type": "string", "jsonPath": ".metadata.annotations.lockstep\\.dev/pod"}"#)]
#[kube(printcolumn = r#"{"name": "Status", "type": "string", "jsonPath": ".status.status"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
pub struct ModuleSpec {
    /// The module's jar.
    pub module: ModuleInfo,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ModuleInfo {
    /// The name that the jar gives itself.
    pub name: String,
    /// The version that the jar gives itself.
    pub version: String,
    /// Where the base pod downloads it from. Changing only this installs nothing again.
    pub url: String,
}

impl ModuleInfo {
    pub fn is(&self, other: &Self) -> bool {
        self.name == other.name && self.version == other.version
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ModuleStatus {
    pub status: ModulePhase,
    /// Why the last attempt to install it failed.
    pub message: String,
    /// The URL that gave another module, or another version.
    #[serde(skip_serializing_if = "is_default")]
    pub wrong_url: String,
    pub last_transition_time: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ModulePhase {
    #[default]
    Pending,
    Upgrading,
    Available,
}

/// The modules of one version. lockstep makes these.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "lockstep.dev", version = "v1alpha1", kind = "ModuleReplicaSet", namespaced)]
#[kube(category = "lockstep", doc = "The modules of one version")]
#[kube(printcolumn = r#"{"name": "Version", "type": "string", "jsonPath": ".spec.template.spec.module.version"}"#)]
#[kube(printcolumn = r#"{"name": "Replicas", "type": "integer", "jsonPath": ".spec.replicas"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[serde(rename_all = "camelCase")]
pub struct ModuleReplicaSetSpec {
    pub replicas: usize,
    pub template: ModuleTemplate,
    /// When a rollout to this version was last completed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub completed_at: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ModuleStrategy {
    /// How many batches of even size. Default: 1.
    #[serde(default, skip_serializing_if = "is_default")]
    pub batch_count: i32,
    /// Instead of `batchCount`: how many modules are updated after each batch.
    #[serde(default, skip_serializing_if = "is_default")]
    pub batches: Vec<Amount>,
    /// Puts a gated batch of one first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub use_beta: bool,
    /// Puts a gate after each batch but the last.
    #[serde(default, skip_serializing_if = "is_default")]
    pub need_confirm: bool,
    /// Seconds to wait after a batch that has no gate.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gray_time_between_batch_seconds: u64,
    /// How many modules of a batch are replaced at once. Default, and 0: all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_unavailable: Option<Amount>,
    /// The order in which the old version goes and the new one comes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub upgrade_policy: UpgradePolicy,
    /// The Service that leads to the pods which have the module.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service_strategy: ServiceStrategy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum UpgradePolicy {
    #[default]
    #[serde(alias = "installAndUninstall", alias = "")]
    InstallThenUninstall,
    #[serde(alias = "uninstallAndInstall")]
    UninstallThenInstall,
    ScaleupThenScaledown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ServiceStrategy {
    /// Makes a NodePort Service `<module>-service` for the pods in which the module is active.
    pub enable_module_service: bool,
    /// The Service's port.
    pub port: u16,
    /// A number or a port's name. Default: `port`.
    #[serde(skip_serializing_if = "is_default")]
    pub target_port: Option<Amount>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SchedulingStrategy {
    /// Whether modules are spread over the pods, or packed into few.
    pub scheduling_policy: SchedulingPolicy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SchedulingPolicy {
    /// The pod with the fewest modules.
    #[default]
    Scatter,
    /// The pod with the most.
    Stacking,
}
