//! Facts read from pods and the workloads that own them.

use super::json::Json;
use super::problem::Suspect;
use super::time::Time;
use super::views::View;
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
    is_primary_role(role(pod))
}

/// The number that ends a StatefulSet pod's name.
pub fn ordinal(pod: &Value) -> Option<u32> {
    pod.name().rsplit('-').next()?.parse().ok()
}

pub fn container_statuses(pod: &Value) -> impl Iterator<Item = &Value> {
    pod.as_pod().init_container_statuses().iter().chain(pod.as_pod().container_statuses())
}

/// The node that a pod runs on. A DaemonSet's pod names it in its affinity even before it is scheduled.
pub fn node_of(pod: &Value) -> &str {
    let terms = pod.at("spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms");
    pod["spec"]["nodeName"].as_str().or(terms[0]["matchFields"][0]["values"][0].as_str()).unwrap_or_default()
}

/// The containers that run for as long as the pod does, native sidecars included.
pub fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    let sidecars = pod.as_pod().init_containers().iter().filter(|it| it.text("restartPolicy") == "Always");
    pod.as_pod().containers().iter().chain(sidecars)
}

/// The named container, or the first.
pub fn container<'a>(pod: &'a Value, name: &str) -> Option<&'a Value> {
    containers(pod).find(|container| name.is_empty() || container.as_container().name() == name)
}

/// Why a pod has not started, and what that says against its manifest.
pub fn hindrance(pod: &Value) -> Option<(String, Suspect)> {
    if pod.is_terminating() {
        return None;
    }
    let of_container = container_statuses(pod).find_map(|container| {
        let (reason, message) = (container.as_container().waiting_reason(), container.as_container().waiting_message());
        Some(match reason {
            "ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" => {
                (format!("cannot pull image {}", container.as_container().image()), Suspect::Anything)
            }
            "CrashLoopBackOff" => {
                (format!("container {} keeps crashing", container.as_container().name()), Suspect::Anything)
            }
            "CreateContainerConfigError" if message.contains("not found") || message.contains("find key") => {
                (message.into(), Suspect::Needs)
            }
            _ if reason.ends_with("Error") || reason == "InvalidImageName" => (message.into(), Suspect::Anything),
            _ => return None,
        })
    });
    // A volume that is being provisioned is not worth a word.
    let unscheduled = pod.condition("PodScheduled", "False").filter(|condition| {
        condition.as_condition().reason() == "Unschedulable"
            && !condition.as_condition().message().contains("unbound immediate")
    });
    let (cause, suspect) = of_container.or(unscheduled.map(|it| (it.text("message").into(), Suspect::Nothing)))?;
    let yet = if suspect == Suspect::Nothing { " yet" } else { "" };
    Some((format!("pod {} cannot start{yet}: {cause}", pod.name()), suspect))
}

/// Why the pod cannot start, if it has shown that it cannot. Waiting for a node shows nothing.
pub fn trouble(pod: &Value) -> Option<String> {
    hindrance(pod).filter(|(_, suspect)| *suspect != Suspect::Nothing).map(|(cause, _)| cause)
}

/// The ordinals of a StatefulSet's members.
pub fn ordinals(set: &Value) -> std::ops::Range<u32> {
    let first = u32::try_from(set.as_workload().first_ordinal().unwrap_or(0)).unwrap_or(0);
    first..first.saturating_add(replicas(set))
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
    object.meta().owners().iter().any(|reference| reference.text("uid") == owner.uid())
}

pub fn replicas(workload: &Value) -> u32 {
    u32::try_from(workload.as_workload().replicas().unwrap_or(1)).unwrap_or(0)
}

/// Whether the workload's controller has seen its latest spec.
pub fn is_observed(workload: &Value) -> bool {
    workload.as_workload().observed_generation() >= workload.meta().generation()
}

/// The kind and name of each object of its namespace that a pod spec needs.
pub fn references(spec: &Value) -> BTreeSet<(&'static str, &str)> {
    let containers = || spec.list("initContainers").iter().chain(spec.list("containers"));
    let env = containers().flat_map(|container| container.as_container().env()).map(|var| &var["valueFrom"]);
    let env_from = containers().flat_map(|container| container.as_container().env_from());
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
    let since = pod.condition("Ready", "True").and_then(|ready| ready.as_condition().since().parse().ok());
    is_ready(pod) && since.is_none_or(|since| Time(since).left_of(seconds, now).is_none())
}

pub fn is_running(pod: &Value, container: &str) -> bool {
    let mut statuses = container_statuses(pod).chain(pod.as_pod().ephemeral_container_statuses());
    statuses.any(|status| status.as_container().name() == container && status.as_container().running().is_object())
}

/// The cluster and component names on a workload's pods.
pub fn component_of(workload: &Value) -> Option<(&str, &str)> {
    let pods = workload.as_workload().template();
    let name = pods.label("apps.kubeblocks.io/component-name").or(pods.label("app.kubernetes.io/component"));
    pods.label("app.kubernetes.io/instance").zip(name)
}

pub fn is_primary_role(role: &str) -> bool {
    ["primary", "leader", "master"].iter().any(|name| role.eq_ignore_ascii_case(name))
}
