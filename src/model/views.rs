//! Typed views of the Kubernetes kinds that lockstep reads. They borrow the JSON, so an object keeps the fields that they do not
//! name, and one that a person has written wrongly reads as empty instead of failing as a whole.

use super::json::Json;
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PodPhase {
    Pending,
    Running,
    Succeeded,
    Failed,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Strategy {
    RollingUpdate,
    Recreate,
    OnDelete,
}

trait Field<'a> {
    fn read(value: &'a Value) -> Self;
}

macro_rules! fields {
    ($($type:ty: $read:expr;)*) => {
        $(impl<'a> Field<'a> for $type {
            fn read(value: &'a Value) -> Self {
                let read: fn(&'a Value) -> Self = $read;
                read(value)
            }
        })*
    };
}

fields! {
    &'a Value: |value| value;
    &'a str: |value| value.as_str().unwrap_or_default();
    &'a [Value]: |value| value.as_array().map_or(&[], Vec::as_slice);
    bool: |value| *value == true;
    Option<i64>: Value::as_i64;
    PodPhase: |value| match value.as_str() {
        Some("Pending") => Self::Pending,
        Some("Running") => Self::Running,
        Some("Succeeded") => Self::Succeeded,
        Some("Failed") => Self::Failed,
        _ => Self::Unknown,
    };
    Strategy: |value| match value.as_str() {
        Some("Recreate") => Self::Recreate,
        Some("OnDelete") => Self::OnDelete,
        _ => Self::RollingUpdate,
    };
}

macro_rules! views {
    ($($(#[$doc:meta])* $method:ident -> $view:ident { $($field:ident: $type:ty = $path:literal,)* })*) => {
        pub trait View {
            $($(#[$doc])* fn $method(&self) -> $view<'_>;)*
        }

        impl View for Value {
            $(fn $method(&self) -> $view<'_> {
                $view(self)
            })*
        }

        $(#[derive(Clone, Copy)]
        pub struct $view<'a>(&'a Value);

        impl<'a> $view<'a> {
            $(pub fn $field(self) -> $type {
                Field::read(self.0.at($path))
            })*
        })*
    };
}

views! {
    /// What all objects have.
    meta -> Meta {
        namespace: &'a str = "metadata.namespace",
        generate_name: &'a str = "metadata.generateName",
        generation: Option<i64> = "metadata.generation",
        created_at: &'a str = "metadata.creationTimestamp",
        deleted_at: &'a str = "metadata.deletionTimestamp",
        grace_seconds: Option<i64> = "metadata.deletionGracePeriodSeconds",
        finalizers: &'a [Value] = "metadata.finalizers",
        owners: &'a [Value] = "metadata.ownerReferences",
        managers: &'a [Value] = "metadata.managedFields",
        labels: &'a Value = "metadata.labels",
        annotations: &'a Value = "metadata.annotations",
        conditions: &'a [Value] = "status.conditions",
    }
    /// A pod, or a template of one.
    as_pod -> Pod {
        phase: PodPhase = "status.phase",
        reason: &'a str = "status.reason",
        address: &'a str = "status.podIP",
        node: &'a str = "spec.nodeName",
        restart_policy: &'a str = "spec.restartPolicy",
        containers: &'a [Value] = "spec.containers",
        init_containers: &'a [Value] = "spec.initContainers",
        ephemeral_containers: &'a [Value] = "spec.ephemeralContainers",
        container_statuses: &'a [Value] = "status.containerStatuses",
        init_container_statuses: &'a [Value] = "status.initContainerStatuses",
        ephemeral_container_statuses: &'a [Value] = "status.ephemeralContainerStatuses",
        volumes: &'a [Value] = "spec.volumes",
        tolerations: &'a [Value] = "spec.tolerations",
        scheduling_gates: &'a [Value] = "spec.schedulingGates",
    }
    /// A container, or its status.
    as_container -> Container {
        name: &'a str = "name",
        image: &'a str = "image",
        env: &'a [Value] = "env",
        env_from: &'a [Value] = "envFrom",
        mounts: &'a [Value] = "volumeMounts",
        ports: &'a [Value] = "ports",
        waiting_reason: &'a str = "state.waiting.reason",
        waiting_message: &'a str = "state.waiting.message",
        running: &'a Value = "state.running",
        exit_code: Option<i64> = "state.terminated.exitCode",
        exit_reason: &'a str = "state.terminated.reason",
        exit_message: &'a str = "state.terminated.message",
        ended_at: &'a str = "state.terminated.finishedAt",
    }
    /// A Deployment, StatefulSet, DaemonSet or ReplicaSet.
    as_workload -> Workload {
        replicas: Option<i64> = "spec.replicas",
        written_replicas: &'a Value = "spec.replicas",
        template: &'a Value = "spec.template",
        pod_spec: &'a Value = "spec.template.spec",
        selector: &'a Value = "spec.selector",
        min_ready_seconds: Option<i64> = "spec.minReadySeconds",
        is_paused: bool = "spec.paused",
        strategy: Strategy = "spec.strategy.type",
        update_strategy: Strategy = "spec.updateStrategy.type",
        partition: Option<i64> = "spec.updateStrategy.rollingUpdate.partition",
        service_name: &'a str = "spec.serviceName",
        first_ordinal: Option<i64> = "spec.ordinals.start",
        claim_templates: &'a [Value] = "spec.volumeClaimTemplates",
        claims_when_deleted: &'a str = "spec.persistentVolumeClaimRetentionPolicy.whenDeleted",
        claims_when_scaled: &'a str = "spec.persistentVolumeClaimRetentionPolicy.whenScaled",
        observed_generation: Option<i64> = "status.observedGeneration",
        current_revision: &'a str = "status.currentRevision",
        update_revision: &'a str = "status.updateRevision",
        desired_on_nodes: Option<i64> = "status.desiredNumberScheduled",
    }
    /// A Job.
    as_job -> Job {
        is_suspended: bool = "spec.suspend",
        time_to_live: Option<i64> = "spec.ttlSecondsAfterFinished",
        failures: Option<i64> = "status.failed",
    }
    /// A CustomResourceDefinition.
    as_crd -> Crd {
        group: &'a str = "spec.group",
        kind: &'a str = "spec.names.kind",
        scope: &'a str = "spec.scope",
    }
    /// A Service.
    as_service -> Service {
        ports: &'a [Value] = "spec.ports",
    }
    /// An OpsRequest, ours or upstream's.
    as_request -> Request {
        kind: &'a str = "spec.type",
    }
    /// A PersistentVolumeClaim.
    as_claim -> Claim {
        class: &'a str = "spec.storageClassName",
        phase: &'a str = "status.phase",
        capacity: &'a str = "status.capacity.storage",
    }
    /// A Lease.
    as_lease -> Lease {
        renewed_at: &'a str = "spec.renewTime",
        seconds: Option<i64> = "spec.leaseDurationSeconds",
    }
    /// An entry of `status.conditions`.
    as_condition -> Condition {
        reason: &'a str = "reason",
        message: &'a str = "message",
        since: &'a str = "lastTransitionTime",
    }
}

impl Pod<'_> {
    pub fn has_ended(self) -> bool {
        matches!(self.phase(), PodPhase::Succeeded | PodPhase::Failed)
    }
}
