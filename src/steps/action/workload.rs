//! Work in a Job or a Pod of its own.

use super::env::Secrets;
use super::outcome::{self, Outcome};
use super::{OUTPUT_BYTES, Pending};
use crate::api::WorkloadType;
use crate::destination::{Cluster, Place, Resource, Result};
use crate::model::{Json, PodPhase, Suspect, View, entries_mut, pod, text};
use crate::plan::Env;
use crate::state::{Armed, Task, Verdict};
use serde_json::{Value, json};
use std::time::Duration;

/// On the Jobs and Pods of one run of an operation.
pub const RUN_LABEL: &str = "lockstep.dev/run";
const GATE: &str = "lockstep.dev/release";
/// Keeps a Job or Pod that Kubernetes cleans up until its outcome is stored.
const FINALIZER: &str = "lockstep.dev/run-outcome";
const SCRIPT_ANNOTATION: &str = "lockstep.dev/patch-extras-status";
const SCRIPT_VOLUME: &str = "lockstep-scripts";

/// The kubelet copies the termination message into the pod's status, so the script needs no client and no rights.
const EXTRAS_SCRIPT: &str = r#"#!/bin/sh
[ "${#1}" -le 4000 ] || { echo "patch-extras-status.sh: more than 4000 characters" >&2; exit 1; }
printf 'extras:%s' "$1" >"${LOCKSTEP_TERMINATION_LOG:-/dev/termination-log}"
"#;

pub struct Workload {
    pub kind: WorkloadType,
    pub run: String,
    pub pod_spec: Value,
    /// Wins over the containers' own.
    pub env: Env,
    pub backoff_limit: u32,
}

fn resource(kind: WorkloadType) -> Resource {
    match kind {
        WorkloadType::Job => Resource::JOB,
        WorkloadType::Pod => Resource::POD,
    }
}

impl Workload {
    /// The Job or Pod, in a form that does not start.
    pub fn manifest(&self, namespace: &str, name: &str) -> (Place, Value) {
        let place = resource(self.kind).at(namespace, name);
        let mut manifest = place.manifest();
        manifest.put("metadata.labels", RUN_LABEL, self.run.as_str());
        let mut spec = self.spec();
        match self.kind {
            WorkloadType::Pod => {
                spec.push("schedulingGates", json!({"name": GATE}));
                manifest.put("metadata.annotations", SCRIPT_ANNOTATION, EXTRAS_SCRIPT);
                manifest.set("spec", spec);
            }
            WorkloadType::Job => {
                let metadata =
                    json!({"labels": {RUN_LABEL: self.run}, "annotations": {SCRIPT_ANNOTATION: EXTRAS_SCRIPT}});
                let job = json!({
                    "suspend": true,
                    "backoffLimit": self.backoff_limit,
                    "podReplacementPolicy": "Failed",
                    "template": {"metadata": metadata, "spec": spec},
                });
                manifest.set("spec", job);
                if self.backoff_limit == 0 {
                    manifest.set("spec.podFailurePolicy", outcome::failure_policy());
                }
            }
        }
        (place, manifest)
    }

    fn spec(&self) -> Value {
        let mut spec = self.pod_spec.clone();
        spec.set("restartPolicy", "Never");
        // A pod that names its node cannot wait behind a scheduling gate.
        if let Some(node) = spec.unset("nodeName") {
            let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
            let required = "affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms";
            spec.set(required, json!([term]));
        }
        let field = json!({"fieldPath": format!("metadata.annotations['{SCRIPT_ANNOTATION}']")});
        let script = json!({"path": "patch-extras-status.sh", "mode": 0o555, "fieldRef": field});
        spec.push("volumes", json!({"name": SCRIPT_VOLUME, "downwardAPI": {"items": [script]}}));
        for list in ["initContainers", "containers"] {
            entries_mut(&mut spec, list).iter_mut().for_each(|container| self.equip(container));
        }
        spec
    }

    fn equip(&self, container: &mut Value) {
        // Ours come first, so that the container's own can refer to them.
        let mut env = self.env.for_container();
        env.extend(
            container.as_container().env().iter().filter(|var| !self.env.0.contains_key(var.text("name"))).cloned(),
        );
        if let Some(path) = container.get("terminationMessagePath") {
            env.push(json!({"name": "LOCKSTEP_TERMINATION_LOG", "value": path}));
        }
        container.set("env", env);
        // A file cannot be mounted into a read-only volume.
        let taken =
            container.as_container().mounts().iter().any(|it| it.text("mountPath").trim_end_matches('/') == "/scripts");
        let path = format!("{}/patch-extras-status.sh", if taken { "/lockstep" } else { "/scripts" });
        container.push(
            "volumeMounts",
            json!({"name": SCRIPT_VOLUME, "mountPath": path, "subPath": "patch-extras-status.sh"}),
        );
    }

    pub(super) async fn arm(&self, cluster: &Cluster, namespace: &str, task: &mut Task) -> Result<()> {
        let (place, manifest) = self.manifest(namespace, &task.attempt_name());
        if let Some(retries) = task.retries.checked_sub(1) {
            let earlier = place.resource.at(namespace, &Task { retries, ..task.clone() }.attempt_name());
            let_go(cluster, &earlier, cluster.get_metadata(&earlier).await?).await?;
        }
        let created = cluster.create_or_adopt(&place, &manifest).await?;
        task.armed = Some(Armed::Object { kind: self.kind, uid: created.uid().into() });
        Ok(())
    }
}

/// Releases the armed object, and reads its outcome once it has one.
pub(super) async fn follow(
    cluster: &Cluster,
    namespace: &str,
    task: &mut Task,
    kind: WorkloadType,
    uid: &str,
    retry_limit: u32,
) -> Result<Pending> {
    let place = resource(kind).at(namespace, &task.attempt_name());
    let Some(object) = cluster.get(&place).await?.filter(|object| object.uid() == uid) else {
        task.verdict = Some(Verdict::Unknown(format!("{kind:?} {} vanished before its outcome was read", place.name)));
        return Ok(Pending::default());
    };
    if let Some(patch) = release(kind, &object) {
        cluster.merge(&place, &patch).await?;
    }
    let pods = pods_of(cluster, namespace, kind, &object).await?;
    let last = pods.last().unwrap_or(&Value::Null);
    let Some(outcome) = outcome::of(kind, &object, last) else {
        let unstarted = pods.last().filter(|pod| pod.as_pod().phase() == PodPhase::Pending);
        let hindrance = cluster.hindrance(namespace, unstarted.map_or(&[], std::slice::from_ref)).await?;
        let trouble = hindrance.filter(|(_, suspect)| *suspect != Suspect::Nothing).map(|(cause, _)| cause);
        return Ok(Pending { trouble, look_again_in: Some(Duration::from_secs(5)) });
    };

    collect(cluster, namespace, task, last).await?;
    if kind == WorkloadType::Job {
        let retries = object.as_job().failures().unwrap_or(0) - i64::from(outcome != Outcome::Succeeded);
        task.output.insert_str(0, &if retries > 0 { format!("(attempt {})\n", retries + 1) } else { String::new() });
    }
    match outcome {
        Outcome::Succeeded => task.verdict = Some(Verdict::Succeeded),
        // A Job has made its own retries.
        Outcome::Failed(cause) => task.fail(cause, if kind == WorkloadType::Job { 0 } else { retry_limit }),
        Outcome::Interrupted(cause) => task.verdict = Some(Verdict::Unknown(cause)),
    }
    Ok(Pending::default())
}

/// The patch that lets an armed object start, and keeps it from being cleaned up unread. `None` once both hold.
fn release(kind: WorkloadType, object: &Value) -> Option<Value> {
    let mut patch = Value::Null;
    match kind {
        // A Job that a person suspended later stays so.
        WorkloadType::Job if object.meta().generation() <= Some(1) && object.as_job().is_suspended() => {
            patch.set("spec.suspend", false);
        }
        WorkloadType::Pod if object.named("spec.schedulingGates", GATE).is_some() => {
            let others = object.as_pod().scheduling_gates().iter().filter(|gate| gate.text("name") != GATE);
            patch.set("spec.schedulingGates", others.cloned().collect::<Vec<_>>());
        }
        _ => {}
    }
    // A finalizer outlasts a GitSync that is deleted meanwhile, so a Job gets one only if a webhook gave it a lifetime.
    let is_at_risk = kind == WorkloadType::Pod || object.as_job().time_to_live().is_some();
    let finalizers = object.meta().finalizers();
    if is_at_risk && !finalizers.contains(&FINALIZER.into()) {
        patch.set("metadata.finalizers", [finalizers, &[FINALIZER.into()]].concat());
    }
    if patch.is_null() || object.is_terminating() {
        return None;
    }
    patch.set("metadata.resourceVersion", object.version());
    Some(patch)
}

/// Takes the finalizer off, if it is there.
async fn let_go(cluster: &Cluster, place: &Place, mut object: Option<Value>) -> Result<()> {
    while let Some(held) = object.filter(|it| it.meta().finalizers().contains(&FINALIZER.into())) {
        let others: Vec<_> = held.meta().finalizers().iter().filter(|it| *it != FINALIZER).collect();
        let patch = json!({"metadata": {"resourceVersion": held.version(), "finalizers": others}});
        object = match cluster.merge(place, &patch).await {
            Err(error) if error.is_conflict() => cluster.get_metadata(place).await?,
            Err(error) if !error.is_not_found() => return Err(error),
            _ => None,
        };
    }
    Ok(())
}

/// Oldest first.
pub async fn pods_of(cluster: &Cluster, namespace: &str, kind: WorkloadType, object: &Value) -> Result<Vec<Value>> {
    let mut pods = match kind {
        WorkloadType::Pod => vec![object.clone()],
        WorkloadType::Job => cluster.list(&Resource::POD, namespace, &pod::selector(object)).await?,
    };
    pods.sort_by(|a, b| a.meta().created_at().cmp(b.meta().created_at()));
    Ok(pods)
}

/// Keeps the end of the pod's output and its extras.
pub async fn collect(cluster: &Cluster, namespace: &str, task: &mut Task, pod: &Value) -> Result<()> {
    let mut secrets = Secrets::default();
    secrets.add_from_pod(cluster, namespace, pod).await?;
    let mut output = String::new();
    for container in pod::container_statuses(pod) {
        output += &cluster.logs(&Resource::POD.at(namespace, pod.name()), container.as_container().name()).await;
        let message = secrets.mask(container.as_container().exit_message());
        match message.strip_prefix("extras:").map(parse_extras) {
            Some(Some(extras)) => task.extras = Some(extras),
            Some(None) => output += "patch-extras-status.sh: its argument is not a JSON list of objects\n",
            None => output += &message,
        }
    }
    task.output = text::tail(&secrets.mask(&output), OUTPUT_BYTES);
    Ok(())
}

fn parse_extras(text: &str) -> Option<Vec<std::collections::BTreeMap<String, String>>> {
    let entries: Vec<serde_json::Map<String, Value>> = serde_json::from_str(text).ok()?;
    let as_text = |value: Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    Some(
        entries
            .into_iter()
            .map(|entry| entry.into_iter().map(|(key, value)| (key, as_text(value))).collect())
            .collect(),
    )
}

pub(super) async fn stop(
    cluster: &Cluster,
    namespace: &str,
    task: &mut Task,
    kind: WorkloadType,
    uid: &str,
) -> Result<()> {
    let place = resource(kind).at(namespace, &task.attempt_name());
    let Some(object) = cluster.get(&place).await? else { return Ok(()) };
    if let Some(pod) = pods_of(cluster, namespace, kind, &object).await?.last() {
        collect(cluster, namespace, task, pod).await?;
    }
    cluster.delete(&place, uid).await
}

/// Deletes a run's Jobs and Pods. Returns whether any pod of it is still running.
pub async fn sweep(cluster: &Cluster, namespace: &str, run: &str) -> Result<bool> {
    let mut running = false;
    for resource in [Resource::JOB, Resource::POD] {
        for object in cluster.list(&resource, namespace, &format!("{RUN_LABEL}={run}")).await? {
            // A container starts before its pod says so.
            running |= !object.as_pod().node().is_empty() && !object.as_pod().has_ended();
            let place = resource.at(namespace, object.name());
            let_go(cluster, &place, Some(object.clone())).await?;
            if !object.is_terminating() {
                cluster.delete(&place, object.uid()).await?;
            }
        }
    }
    Ok(running)
}
