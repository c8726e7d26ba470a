//! The kinds that the model serves, with the defaults and the validation that lockstep meets.

use super::requests::Refusal;
use super::{number, text};
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    ConfigMap,
    Pod,
    Claim,
    Event,
    Deployment,
    ReplicaSet,
    StatefulSet,
    Job,
    Lease,
    Autoscaler,
    GitSync,
    Ledger,
    CommitRecord,
    OpsDefinition,
    OpsRequest,
    BatchRollout,
    /// An operator's resource, which owns a claim.
    Database,
    OpsSchedule,
    Secret,
    ComponentDefinition,
}

use Kind::*;

const LOCKSTEP: &str = "lockstep.dev/v1alpha1";
/// In the order of [`Kind`].
const SERVED: [(Kind, &str, &str, &str); 20] = [
    (ConfigMap, "v1", "ConfigMap", "configmaps"),
    (Pod, "v1", "Pod", "pods"),
    (Claim, "v1", "PersistentVolumeClaim", "persistentvolumeclaims"),
    (Event, "v1", "Event", "events"),
    (Deployment, "apps/v1", "Deployment", "deployments"),
    (ReplicaSet, "apps/v1", "ReplicaSet", "replicasets"),
    (StatefulSet, "apps/v1", "StatefulSet", "statefulsets"),
    (Job, "batch/v1", "Job", "jobs"),
    (Lease, "coordination.k8s.io/v1", "Lease", "leases"),
    (Autoscaler, "autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers"),
    (GitSync, LOCKSTEP, "GitSync", "gitsyncs"),
    (Ledger, LOCKSTEP, "Ledger", "ledgers"),
    (CommitRecord, LOCKSTEP, "CommitRecord", "commitrecords"),
    (OpsDefinition, LOCKSTEP, "OpsDefinition", "opsdefinitions"),
    (OpsRequest, LOCKSTEP, "OpsRequest", "opsrequests"),
    (BatchRollout, LOCKSTEP, "BatchRollout", "batchrollouts"),
    (Database, "example.com/v1", "Database", "databases"),
    (OpsSchedule, LOCKSTEP, "OpsSchedule", "opsschedules"),
    (Secret, "v1", "Secret", "secrets"),
    (ComponentDefinition, LOCKSTEP, "ComponentDefinition", "componentdefinitions"),
];

fn default(slot: &mut Value, value: impl Into<Value>) {
    if slot.is_null() {
        *slot = value.into();
    }
}

impl Kind {
    pub fn api_version(self) -> &'static str {
        SERVED[self as usize].1
    }

    pub fn name(self) -> &'static str {
        SERVED[self as usize].2
    }

    pub fn path(self, namespace: &str) -> String {
        let root = if self.api_version() == "v1" { "api" } else { "apis" };
        format!("/{root}/{}/namespaces/{namespace}/{}", self.api_version(), SERVED[self as usize].3)
    }

    pub(super) fn by_plural(plural: &str) -> Option<Self> {
        SERVED.iter().find(|it| it.3 == plural).map(|it| it.0)
    }

    /// `None` if nothing is served there.
    pub(super) fn discovery(api_version: &str) -> Option<Value> {
        let mut resources = Vec::new();
        for (kind, _, name, plural) in SERVED.iter().filter(|it| it.1 == api_version) {
            resources.push(json!({"name": plural, "kind": name, "namespaced": true}));
            resources.extend(kind.has_generation().then(|| json!({"name": format!("{plural}/status")})));
            resources.extend(kind.is_workload().then(|| json!({"name": format!("{plural}/scale")})));
        }
        (!resources.is_empty()).then(|| json!({"resources": resources}))
    }

    pub fn is_workload(self) -> bool {
        matches!(self, Deployment | StatefulSet)
    }

    pub(super) fn has_generation(self) -> bool {
        !matches!(self, ConfigMap | Secret | Claim | Event | Lease)
    }

    /// Nothing reads who owns the fields of the others, and working that out is most of what a write costs.
    pub(super) fn has_managers(self) -> bool {
        !matches!(self, Pod | Event | Lease | ReplicaSet | GitSync | Ledger | CommitRecord)
    }

    pub(super) fn count_generation(self, old: &Value, new: &mut Value) {
        if self.has_generation() && old["spec"] != new["spec"] {
            new["metadata"]["generation"] = (number(&old["metadata"]["generation"]) + 1).into();
        }
    }

    pub(super) fn fill_defaults(self, object: &mut Value) {
        let uid = object["metadata"]["uid"].clone();
        let Some(spec) = object.get_mut("spec") else { return };
        match self {
            Deployment => {
                default(&mut spec["replicas"], 1);
                default(&mut spec["progressDeadlineSeconds"], 600);
                default(&mut spec["strategy"]["type"], "RollingUpdate");
                if spec["strategy"]["type"] == "RollingUpdate" {
                    default(&mut spec["strategy"]["rollingUpdate"]["maxSurge"], "25%");
                    default(&mut spec["strategy"]["rollingUpdate"]["maxUnavailable"], "25%");
                }
            }
            StatefulSet => {
                default(&mut spec["replicas"], 1);
                let strategy = &mut spec["updateStrategy"];
                if strategy["type"].is_null() {
                    strategy["type"] = "RollingUpdate".into();
                    default(&mut strategy["rollingUpdate"], json!({}));
                }
                if strategy["type"] == "RollingUpdate" && strategy["rollingUpdate"].is_object() {
                    default(&mut strategy["rollingUpdate"]["partition"], 0);
                }
            }
            Job => {
                default(&mut spec["suspend"], false);
                default(&mut spec["selector"], json!({"matchLabels": {"controller-uid": uid}}));
                default(&mut spec["template"]["metadata"]["labels"]["controller-uid"], uid);
            }
            _ => {}
        }
    }

    pub(super) fn validate(self, old: &Value, object: &Value) -> Result<(), Refusal> {
        let spec = &object["spec"];
        let has_idle_rolling_update = |strategy: &Value| {
            matches!(text(&strategy["type"]), "OnDelete" | "Recreate") && strategy["rollingUpdate"].is_object()
        };
        let bad_key = object["data"].as_object().into_iter().flatten().find(|(key, _)| key.contains(' '));
        match bad_key {
            Some((key, _)) => Err(Refusal::invalid(&format!("data[{key}]"))),
            _ if self.is_workload() && number(&spec["replicas"]) < 0 => Err(Refusal::invalid("spec.replicas")),
            _ if has_idle_rolling_update(&spec["strategy"]) => Err(Refusal::invalid("spec.strategy.rollingUpdate")),
            _ if has_idle_rolling_update(&spec["updateStrategy"]) => {
                Err(Refusal::invalid("spec.updateStrategy.rollingUpdate"))
            }
            _ if !old.is_null() && old["spec"]["volumeClaimTemplates"] != spec["volumeClaimTemplates"] => {
                Err(Refusal::invalid("spec"))
            }
            _ => Ok(()),
        }
    }
}
