//! What is sent for an object, where that is not quite what Git has. Pure.

use super::health;
use crate::model::ownership::MANAGED_LABEL;
use crate::model::{Flaw, Json, Key, Object, View, entries_mut, pod};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

/// On a Job: the `ttlSecondsAfterFinished` that it gets back once its outcome is stored.
pub const TIME_TO_LIVE: &str = "lockstep.dev/ttl-seconds";
/// Until then. It ends by itself, so a Job that lockstep never returns to is still cleaned up.
const LONG_LIFE: i64 = 30 * 24 * 3600;

pub fn as_sent(object: &Object) -> Value {
    let mut manifest = object.manifest();
    manifest.put("metadata.labels", MANAGED_LABEL, "true");
    // The server turns `stringData` into `data` that nobody owns, so neither an edit nor a dropped key would show.
    let is_text = |values: &serde_json::Map<_, Value>| values.values().all(Value::is_string);
    if object.key.is("", "Secret")
        && manifest["stringData"].as_object().is_some_and(is_text)
        && let Some(Value::Object(values)) = manifest.unset("stringData")
    {
        for (name, value) in values {
            manifest.put("data", &name, BASE64_STANDARD.encode(value.as_str().unwrap_or_default()));
        }
    }
    drop_placeholders(&object.key, &mut manifest);
    manifest
}

/// `Cg==` is a line break, which stands in for a certificate where none may be empty.
pub fn is_placeholder(value: &Value) -> bool {
    value.is_null() || *value == "" || *value == "Cg==" || *value == json!([])
}

/// Manifests often name a field that a controller fills. Applying the placeholder would empty it again and again.
fn drop_placeholders(key: &Key, manifest: &mut Value) {
    let annotations = manifest.meta().annotations().as_object();
    let is_injected = annotations.is_some_and(|it| it.keys().any(|name| name.starts_with("cert-manager.io/inject-")));
    let drop_at = |within: &mut Value, path: &str| {
        if is_placeholder(within.at(path)) || (is_injected && path.ends_with("caBundle")) {
            within.unset(path);
        }
    };
    match (key.group(), key.kind()) {
        ("admissionregistration.k8s.io", _) => {
            entries_mut(manifest, "webhooks").iter_mut().for_each(|it| drop_at(it, "clientConfig.caBundle"))
        }
        ("apiextensions.k8s.io", _) => drop_at(manifest, "spec.conversion.webhook.clientConfig.caBundle"),
        ("apiregistration.k8s.io", _) => drop_at(manifest, "spec.caBundle"),
        ("rbac.authorization.k8s.io", _) if manifest["aggregationRule"].is_object() => drop(manifest.unset("rules")),
        ("", "ServiceAccount") => ["secrets", "imagePullSecrets"].iter().for_each(|path| drop_at(manifest, path)),
        ("", "PersistentVolumeClaim") => drop_at(manifest, "spec.volumeName"),
        ("", "Service") => {
            drop_at(manifest, "spec.clusterIP");
            entries_mut(manifest, "spec.ports").iter_mut().for_each(|port| drop_at(port, "nodePort"));
        }
        ("apps", _) => drop_at(manifest, "spec.replicas"),
        _ => {}
    }
}

/// `kept` has what to send in place of Git's values, by JSON pointer. Null leaves a field out.
pub fn with_kept(mut manifest: Value, kept: &[(String, Value)]) -> Value {
    for (pointer, value) in kept {
        let Some(pointer) = jsonptr::Pointer::parse(pointer).ok().filter(|it| !it.is_root()) else { continue };
        let is_field = pointer.parent().and_then(|it| it.resolve(&manifest).ok()).is_some_and(Value::is_object);
        match value {
            // An entry that left a list would move the others.
            Value::Null if is_field => drop(pointer.delete(&mut manifest)),
            Value::Null => {}
            value if is_field || pointer.resolve(&manifest).is_ok() => {
                drop(pointer.assign(&mut manifest, value.clone()))
            }
            _ => {}
        }
    }
    manifest
}

/// How long Kubernetes would keep this Job once it has finished, if its outcome could be gone before it is read.
pub fn short_life(key: &Key, job: &Value) -> Option<i64> {
    let seconds = job.as_job().time_to_live().filter(|seconds| *seconds < LONG_LIFE);
    seconds.filter(|_| key.is("batch", "Job") && health::outcome(job).is_none())
}

pub fn lengthen_life(manifest: &mut Value, seconds: i64) {
    manifest.put("metadata.annotations", TIME_TO_LIVE, seconds.to_string());
    manifest.set("spec.ttlSecondsAfterFinished", LONG_LIFE);
}

pub fn deletes_claims_when_scaled(set: &Value) -> bool {
    set.as_workload().claims_when_scaled() == "Delete"
}

/// The claims of the members that a StatefulSet has now and would not have.
pub fn claims_left(key: &Key, live: &Value, wanted: &Value) -> Vec<Key> {
    let leaving = pod::ordinals(live).filter(|ordinal| !pod::ordinals(wanted).contains(ordinal));
    let claims = |ordinal| {
        live.as_workload().claim_templates().iter().map(move |it| format!("{}-{}-{ordinal}", it.name(), key.name()))
    };
    leaving.flat_map(claims).map(|name| key.sibling("", "PersistentVolumeClaim", &name)).collect()
}

/// An apply cannot remove a field that it does not own, such as a default or a person's. Where that field rules one of
/// Git's out, this gives what a merge patch must remove: the refused field if Git lacks it, or else its rivals.
/// Lists need nothing, since a merge replaces them whole. `owned` adds what Git has dropped, so that pods restart once.
pub fn removals(manifest: &Value, live: &Value, owned: Option<&Value>, flaws: &[Flaw]) -> Value {
    fn dropped(owned: &Value, manifest: &Value) -> Value {
        let fields =
            owned.as_object().into_iter().flatten().filter_map(|(name, owned)| Some((name.strip_prefix("f:")?, owned)));
        let removal = |(name, owned): (&str, &Value)| match &manifest[name] {
            Value::Null if *owned == json!({}) => Some((name.to_string(), Value::Null)),
            kept @ (Value::Null | Value::Object(_)) => {
                Some((name.into(), dropped(owned, kept))).filter(|(_, it)| *it != json!({}))
            }
            _ => None,
        };
        Value::Object(fields.filter_map(removal).collect())
    }
    let mut patch = json!({});
    let template = dropped(&owned.unwrap_or(&Value::Null)["f:spec"]["f:template"], manifest.as_workload().template());
    if template != json!({}) {
        patch.set("spec.template", template);
    }
    for path in flaws.iter().map(|flaw| &flaw.field).filter(|path| !path.contains('[')) {
        let parent = path.rsplit_once('.').map_or("", |(parent, _)| parent);
        if manifest.at(path).is_null() && !live.at(path).is_null() {
            patch.set(path, Value::Null);
        } else if parent.contains('.') {
            let rivals = live
                .at(parent)
                .as_object()
                .into_iter()
                .flatten()
                .filter(|(name, _)| manifest.at(parent)[*name].is_null());
            rivals.for_each(|(name, _)| patch.put(parent, name, Value::Null));
        }
    }
    patch
}

/// The manifest as a merge patch that also makes these removals.
pub fn with_removals(mut manifest: Value, removals: &Value) -> Value {
    for (name, removal) in removals.as_object().into_iter().flatten() {
        if !manifest.is_object() {
            manifest = json!({});
        }
        manifest[name] = if removal.is_null() { Value::Null } else { with_removals(manifest[name].take(), removal) };
    }
    manifest
}
