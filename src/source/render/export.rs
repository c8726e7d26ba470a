//! What `kubectl get` prints of an object, and nobody wrote.

use crate::model::{Json, View};
use serde_json::Value;

const SERVER_METADATA: [&str; 7] =
    ["uid", "resourceVersion", "creationTimestamp", "deletionTimestamp", "generation", "managedFields", "selfLink"];

/// A new claim that has these is taken for one that has lost its volume.
const BINDING_ANNOTATIONS: [&str; 3] =
    ["pv.kubernetes.io/bind-completed", "pv.kubernetes.io/bound-by-controller", "volume.kubernetes.io/selected-node"];

fn remove(body: &mut Value, pointer: &str, keys: &[&str]) {
    if let Some(map) = body.pointer_mut(pointer).and_then(Value::as_object_mut) {
        map.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

/// What this leaves is what an object's digest covers, so it never changes.
pub fn strip_server_fields(body: &mut Value) {
    body.unset("status");
    if let Some(metadata) = body.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|field, value| !value.is_null() && !SERVER_METADATA.contains(&field.as_str()));
    }
    let written_by_others = ["kubectl.kubernetes.io/last-applied-configuration", "deployment.kubernetes.io/revision"];
    remove(body, "/metadata/annotations", &written_by_others);
}

/// Drops what ties an exported object to the very objects of the cluster that it came from. With an owner that is not
/// there, Kubernetes would delete it at once. A Service's address and a claim's volume stay: clients and data depend on them.
pub fn strip_ties(body: &mut Value) {
    remove(body, "/metadata", &["ownerReferences", "deletionGracePeriodSeconds"]);
    match (body.api_version(), body.kind()) {
        // Its selector names the Job that it was made for. Only so can it both make another, and stay on that one.
        ("batch/v1", "Job") if body.as_workload().selector().is_object() => body.set("spec.manualSelector", true),
        ("v1", "PersistentVolumeClaim") => remove(body, "/metadata/annotations", &BINDING_ANNOTATIONS),
        _ => {}
    }
}
