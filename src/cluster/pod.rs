//! Facts read from pods and the workloads that own them.

use crate::api::Time;
use crate::json::Json;
use serde_json::Value;
use std::collections::BTreeSet;

pub const ROLE_LABEL: &str = "kubeblocks.io/role";

pub fn is_ready(pod: &Value) -> bool {
    !pod.is_terminating() && pod.condition("Ready", "True").is_some()
}

pub fn role(pod: &Value) -> &str {
    pod.label(ROLE_LABEL).unwrap_or_default()
}

pub fn is_primary(pod: &Value) -> bool {
    crate::api::is_primary_role(role(pod))
}

/// The number that ends a StatefulSet pod's name.
pub fn ordinal(pod: &Value) -> Option<u32> {
    pod.name().rsplit('-').next()?.parse().ok()
}

pub fn container_statuses(pod: &Value) -> impl Iterator<Item = &Value> {
    pod.list("status.initContainerStatuses").iter().chain(pod.list("status.containerStatuses"))
}

/// The containers that run for as long as the pod does, native sidecars included.
pub fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    let sidecars = pod.list("spec.initContainers").iter().filter(|it| it.text("restartPolicy") == "Always");
    pod.list("spec.containers").iter().chain(sidecars)
}

/// The named container, or the first.
pub fn container<'a>(pod: &'a Value, name: &str) -> Option<&'a Value> {
    containers(pod).find(|container| name.is_empty() || container.text("name") == name)
}

/// Why the pod cannot start, if it has shown that it cannot.
pub fn trouble(pod: &Value) -> Option<String> {
    if pod.is_terminating() {
        return None;
    }
    let of_container = container_statuses(pod).find_map(|container| {
        let reason = container.text("state.waiting.reason");
        let image = container.text("image");
        match reason {
            "ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" => Some(format!("cannot pull image {image}")),
            "CrashLoopBackOff" => Some(format!("container {} keeps crashing", container.text("name"))),
            _ if reason.ends_with("Error") || reason == "InvalidImageName" => {
                Some(container.text("state.waiting.message").into())
            }
            _ => None,
        }
    });
    // Waiting for a volume that is being provisioned is no trouble.
    let unscheduled = pod.condition("PodScheduled", "False").filter(|condition| {
        condition.text("reason") == "Unschedulable" && !condition.text("message").contains("unbound immediate")
    });
    let cause = of_container.or(unscheduled.map(|condition| condition.text("message").into()))?;
    Some(format!("pod {} cannot start: {cause}", pod.name()))
}

/// The label selector of a workload, as a query.
pub fn selector(workload: &Value) -> String {
    let labels = workload.at("spec.selector.matchLabels").as_object().into_iter().flatten();
    let equal = labels.map(|(key, value)| format!("{key}={}", value.as_str().unwrap_or_default()));
    let expressions = workload.list("spec.selector.matchExpressions").iter().map(|expression| {
        let key = expression.text("key");
        let values = expression.list("values").iter().filter_map(Value::as_str).collect::<Vec<_>>().join(",");
        match expression.text("operator") {
            "In" => format!("{key} in ({values})"),
            "NotIn" => format!("{key} notin ({values})"),
            "Exists" => key.into(),
            _ => format!("!{key}"),
        }
    });
    equal.chain(expressions).collect::<Vec<_>>().join(",")
}

pub fn is_owned_by(object: &Value, owner: &Value) -> bool {
    object.list("metadata.ownerReferences").iter().any(|reference| reference.text("uid") == owner.uid())
}

pub fn replicas(workload: &Value) -> u32 {
    u32::try_from(workload.int("spec.replicas").unwrap_or(1)).unwrap_or(0)
}

/// Whether the workload's controller has seen its latest spec.
pub fn is_observed(workload: &Value) -> bool {
    workload.int("status.observedGeneration") >= workload.int("metadata.generation")
}

/// The kind and name of each object of its namespace that a pod spec needs.
pub fn references(spec: &Value) -> BTreeSet<(&'static str, &str)> {
    let containers = || spec.list("initContainers").iter().chain(spec.list("containers"));
    let env = containers().flat_map(|container| container.list("env")).map(|var| &var["valueFrom"]);
    let env_from = containers().flat_map(|container| container.list("envFrom"));
    let volumes = spec.list("volumes").iter();
    let projected = volumes.clone().flat_map(|volume| volume.list("projected.sources"));
    let fields = [
        ("ConfigMap", ["configMap.name", "configMapRef.name", "configMapKeyRef.name"].as_slice()),
        ("Secret", &["secret.secretName", "secret.name", "secretRef.name", "secretKeyRef.name"]),
        ("PersistentVolumeClaim", &["persistentVolumeClaim.claimName"]),
        ("ServiceAccount", &["serviceAccountName"]),
    ];
    let mut found = BTreeSet::new();
    for source in env.chain(env_from).chain(volumes).chain(projected).chain([spec]) {
        found.extend(fields.iter().flat_map(|(kind, paths)| paths.iter().map(|path| (*kind, source.text(path)))));
    }
    found.extend(spec.list("imagePullSecrets").iter().map(|secret| ("Secret", secret.text("name"))));
    found.retain(|(_, name)| !name.is_empty());
    found
}

/// Ready, and for at least `seconds`.
pub fn is_available(pod: &Value, seconds: u64, now: Time) -> bool {
    let since = pod.condition("Ready", "True").and_then(|ready| ready.text("lastTransitionTime").parse().ok());
    is_ready(pod) && since.is_none_or(|since| Time(since).left_of(seconds, now).is_none())
}

pub fn is_running(pod: &Value, container: &str) -> bool {
    let mut statuses = container_statuses(pod).chain(pod.list("status.ephemeralContainerStatuses"));
    statuses.any(|status| status.text("name") == container && status.at("state.running").is_object())
}

/// The cluster and component names on a workload's pods.
pub fn component_of(workload: &Value) -> Option<(&str, &str)> {
    let pods = workload.at("spec.template");
    let name = pods.label("apps.kubeblocks.io/component-name").or(pods.label("app.kubernetes.io/component"));
    pods.label("app.kubernetes.io/instance").zip(name)
}
