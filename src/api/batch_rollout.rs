use super::{Amount, Check, Condition, Parameter};
use crate::model::is_default;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Rolls changes to a workload's pod template out in batches.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "lockstep.dev", version = "v1alpha1", kind = "BatchRollout", namespaced, status = "RolloutStatus")]
#[kube(category = "lockstep", doc = "How a workload is rolled out in batches")]
#[kube(printcolumn = r#"{"name": "Workload", "type": "string", "jsonPath": ".spec.workloadRef.name"}"#)]
#[kube(printcolumn = r#"{"name": "Progress", "type": "string", "jsonPath": ".status.releaseStatus.progress"}"#)]
#[kube(printcolumn = r#"{"name": "Updated", "type": "integer", "jsonPath": ".status.updatedReplicas"}"#)]
#[kube(printcolumn = r#"{"name": "Replicas", "type": "integer", "jsonPath": ".status.replicas"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[serde(rename_all = "camelCase")]
pub struct BatchRolloutSpec {
    /// The workload whose updates go in batches.
    pub workload_ref: WorkloadRef,
    /// The sizes of the batches, and what comes between them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub operation_strategy: OperationStrategy,
    /// Changing this in Git to the batch just done opens that batch's gate.
    #[serde(default, skip_serializing_if = "is_default")]
    pub confirm_batch_num: u32,
    /// An operation that must succeed before the first batch, such as a backup.
    #[serde(default, skip_serializing_if = "is_default")]
    pub before_rollout: Option<BeforeRollout>,
    /// An operation that must succeed after each batch.
    #[serde(default, skip_serializing_if = "is_default")]
    pub after_batch: Option<AfterBatch>,
    /// Metrics that must stay within their bounds after each batch.
    #[serde(default, skip_serializing_if = "is_default")]
    pub checks: Vec<Check>,
    /// Seconds that one batch may take. Default: 600.
    #[serde(default, skip_serializing_if = "is_default")]
    pub progress_deadline_seconds: Option<u64>,
    /// What happens to the pods that were updated when a batch fails.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_failure: OnFailure,
}

impl BatchRolloutSpec {
    /// For a StatefulSet that has no BatchRollout.
    pub fn one_at_a_time(workload: &str, replicas: u32) -> Self {
        let batch_count = i32::try_from(replicas).unwrap_or(i32::MAX);
        Self {
            workload_ref: WorkloadRef { api_version: None, kind: WorkloadKind::StatefulSet, name: workload.into() },
            operation_strategy: OperationStrategy { batch_count, ..OperationStrategy::default() },
            confirm_batch_num: 0,
            before_rollout: None,
            after_batch: None,
            checks: Vec::new(),
            progress_deadline_seconds: None,
            on_failure: OnFailure::Halt,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadRef {
    /// It may be left out, since the kind says enough.
    #[serde(default, skip_serializing_if = "is_default")]
    pub api_version: Option<String>,
    /// The workload's kind.
    pub kind: WorkloadKind,
    /// The workload's name, in the same namespace.
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum WorkloadKind {
    StatefulSet,
    Deployment,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OperationStrategy {
    /// How many batches of even size. Default: 1.
    #[serde(default, skip_serializing_if = "is_default")]
    pub batch_count: i32,
    /// Instead of `batchCount`: how many members are updated after each batch.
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
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AfterBatch {
    /// The OpsDefinition to run.
    pub ops_definition_name: String,
    /// The values of its parameters.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parameters: Vec<Parameter>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BeforeRollout {
    /// The OpsDefinition to run.
    pub ops_definition_name: String,
    /// The values of its parameters.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parameters: Vec<Parameter>,
    /// It is left out if one of that definition has succeeded on the workload within this many seconds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unless_within_seconds: u64,
    /// Default, and 0: no limit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeout_seconds: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum OnFailure {
    #[default]
    Halt,
    Rollback,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RolloutStatus {
    pub replicas: u32,
    pub updated_replicas: u32,
    pub updated_ready_replicas: u32,
    pub release_status: ReleaseStatus,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ReleaseStatus {
    /// The batch under way or at whose gate the rollout waits; one past the last when it is complete.
    pub current_batch: u32,
    pub real_batch_count: u32,
    pub progress: ReleaseProgress,
    pub last_transition_time: Option<super::Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ReleaseProgress {
    #[default]
    Executing,
    WaitingForConfirmation,
    Completed,
    Failed,
    RollingBack,
    RolledBack,
}
