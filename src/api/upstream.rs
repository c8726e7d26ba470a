//! Upstream's spellings of our kinds. Real files mix API generations, so each field is converted on its own.

use crate::model::{Json, UPSTREAM_GROUPS};
use serde_json::{Value, json};

/// Where a field is (`*` is each entry of a list), its old name, and ours. Applied in order.
type Rename = (&'static str, &'static str, &'static str);

const OPS_DEFINITION: &[Rename] = &[
    ("", "targetPodTemplates", "podInfoExtractors"),
    ("podInfoExtractors.*", "vars", "env"),
    ("podInfoExtractors.*.podSelector", "selectionPolicy", "multiPodSelectionPolicy"),
    ("podInfoExtractors.*.env.*.valueFrom.envRef", "containerName", "targetContainerName"),
    ("", "componentDefinitionRefs", "componentInfos"),
    ("componentInfos.*", "name", "componentDefinitionName"),
    ("actions.*.workload", "targetPodTemplate", "podInfoExtractorName"),
    ("actions.*.exec", "targetPodTemplate", "podInfoExtractorName"),
];

const OPS_REQUEST: &[Rename] = &[
    ("", "clusterRef", "clusterName"),
    ("", "customSpec", "custom"),
    ("", "ttlSecondsBeforeAbort", "preConditionDeadlineSeconds"),
    ("custom", "opsDefinitionRef", "opsDefinitionName"),
    ("custom", "parallelism", "maxConcurrentComponents"),
    ("custom.components.*", "name", "componentName"),
];

const MODULE_DEPLOYMENT: &[Rename] = &[
    ("operationStrategy", "upgradeType", "upgradePolicy"),
    ("schedulingStrategy", "schedulingType", "schedulingPolicy"),
];

/// Whether a kind of this group is converted to our kind of the same name.
pub fn is_converted(group: &str, kind: &str) -> bool {
    match kind {
        "OpsDefinition" | "OpsRequest" | "ComponentDefinition" | "ComponentVersion" => {
            UPSTREAM_GROUPS[..2].contains(&group)
        }
        "ModuleDeployment" => UPSTREAM_GROUPS[2..].contains(&group),
        _ => false,
    }
}

/// Moves an object into our group, without the finalizers that only upstream's controllers would remove.
pub fn adopt(object: &mut Value) {
    object.set("apiVersion", super::API_VERSION);
    let is_upstreams = |name: &str| ["kubeblocks.io", "alipay.com", "koupleless.io"].iter().any(|d| name.contains(d));
    if let Some(Value::Array(mut finalizers)) = object.unset("metadata.finalizers") {
        finalizers.retain(|finalizer| !finalizer.as_str().is_some_and(is_upstreams));
        if !finalizers.is_empty() {
            object.set("metadata.finalizers", finalizers);
        }
    }
}

/// Rewrites old spellings in a spec. Returns the pairs of names that are both set and disagree.
pub fn respell(kind: &str, spec: &mut Value) -> Vec<(&'static str, &'static str)> {
    let renames = match kind {
        "OpsDefinition" => OPS_DEFINITION,
        "OpsRequest" => OPS_REQUEST,
        "ModuleDeployment" => MODULE_DEPLOYMENT,
        _ => &[],
    };
    let mut conflicts = Vec::new();
    for &(place, old, new) in renames {
        each(spec, place, &mut |parent| {
            let Some(value) = parent.unset(old) else { return };
            if parent[new].is_null() {
                parent.set(new, value);
            } else if parent[new] != value {
                conflicts.push((old, new));
            }
        });
    }
    if kind == "OpsDefinition" {
        each(spec, "podInfoExtractors.*.env.*.valueFrom.fieldPath", &mut |path| {
            if path.is_string() {
                *path = json!({"fieldPath": path});
            }
        });
    }
    if kind == "ComponentDefinition" {
        let actions = spec.get_mut("lifecycleActions").and_then(Value::as_object_mut).into_iter().flatten();
        actions.for_each(|(name, action)| respell_action(name, action));
        each(spec, "systemAccounts.*.statement", &mut |statement| {
            if statement.is_string() {
                *statement = json!({"create": statement});
            }
        });
    }
    conflicts
}

/// Up to KubeBlocks 0.9 an action's fields are inside a handler, and beside `exec` instead of in it.
fn respell_action(name: &str, action: &mut Value) {
    // lockstep always names a candidate.
    let handlers = ["customHandler", "withCandidate", "withoutCandidate"].map(|handler| action.unset(handler));
    if let Some(Value::Object(fields)) = handlers.into_iter().flatten().next() {
        fields.into_iter().for_each(|(field, value)| action.set(&field, value));
        // In this shape no timeout means no limit.
        if action["timeoutSeconds"].as_i64().unwrap_or(0) == 0 && !name.ends_with("Probe") {
            action.set("timeoutSeconds", -1);
        }
    }
    for field in ["image", "container", "env"] {
        action.unset(field).into_iter().for_each(|value| action.put("exec", field, value));
    }
    for field in ["targetPodSelector", "matchingKey"] {
        if let Some(value) = action.unset(&format!("exec.{field}")).filter(|_| action[field].is_null()) {
            action.set(field, value);
        }
    }
    let nanoseconds = action.unset("retryPolicy.retryInterval").and_then(|interval| interval.as_u64());
    if let Some(nanoseconds) = nanoseconds.filter(|_| action.at("retryPolicy.retryIntervalSeconds").is_null()) {
        action.set("retryPolicy.retryIntervalSeconds", nanoseconds.div_ceil(1_000_000_000));
    }
}

/// The names that a field of ours may have in a file, ours first.
pub fn spellings(field: &str) -> impl Iterator<Item = &str> {
    let renames = OPS_DEFINITION.iter().chain(OPS_REQUEST).chain(MODULE_DEPLOYMENT);
    [field].into_iter().chain(renames.filter(move |(_, _, new)| *new == field).map(|(_, old, _)| *old))
}

fn each(value: &mut Value, place: &str, visit: &mut impl FnMut(&mut Value)) {
    let (first, rest) = place.split_once('.').unwrap_or((place, ""));
    match (first, value) {
        ("", value) => visit(value),
        ("*", Value::Array(entries)) => entries.iter_mut().for_each(|entry| each(entry, rest, visit)),
        (field, value) => value.get_mut(field).into_iter().for_each(|inner| each(inner, rest, visit)),
    }
}
