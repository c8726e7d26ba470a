//! Objects of our own kinds are converted from upstream's spellings, typed, and written back in one form.

use crate::api::{self, BatchRolloutSpec, OpsDefinitionSpec, OpsRequestSpec, upstream};
use crate::model::{Digest, Flaw, GROUP, Json, Object, Origin, View, entries_mut, group_of, text, to_json};
use crate::plan::check_request_type;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::sync::Arc;

/// The kinds of our group that Git may hold.
const IN_GIT: [&str; 10] = [
    "Chart",
    "GitSync",
    "GitSyncSet",
    "OpsDefinition",
    "OpsRequest",
    "OpsSchedule",
    "BatchRollout",
    "ModuleDeployment",
    "ComponentDefinition",
    "ComponentVersion",
];

pub fn interpret(mut body: Value, namespace: &str, origin: Origin) -> Object {
    let (group, kind) = (group_of(body.api_version()).to_string(), body.kind().to_string());
    let mut original = upstream::is_converted(&group, &kind).then(|| body.clone());
    if group != GROUP && original.is_none() {
        return Object::new(body, namespace, origin);
    }
    if original.is_some() {
        upstream::adopt(&mut body);
    }

    let (mut flaws, mut warnings, mut unknown_fields) = (Vec::new(), Vec::new(), Vec::new());
    match normalise(&group, &kind, &mut body) {
        Err(flaw) => flaws.push(flaw),
        Ok(unknown) if unknown.is_empty() => {}
        Ok(unused) if original.is_some() => {
            warnings.push(format!("lockstep does not use {}", without_indices(&unused)))
        }
        Ok(unknown) => {
            flaws.extend(unknown.iter().map(|field| Flaw::new(field, "unknown field", "Correct or remove it.")));
            unknown_fields = unknown;
        }
    }
    if kind == "OpsRequest" && body.name().is_empty() && !body.meta().generate_name().is_empty() {
        let name = format!("{}{}", body.meta().generate_name(), identity(body.at("spec")).short());
        for form in original.iter_mut().chain([&mut body]) {
            form.set("metadata.name", name.as_str());
        }
    }
    let upstream = original.map(|original| Arc::new(Object::new(original, namespace, origin.clone())));
    let mut object = Object { flaws, warnings, upstream, ..Object::new(body, namespace, origin) };
    if !unknown_fields.is_empty() {
        // The body has lost them, and a commit that only removes them must still count as a change.
        object.digest = Digest::of(&json!([object.digest, unknown_fields]));
    }
    object
}

/// Each field once, however many entries of a list have it.
fn without_indices(fields: &[String]) -> String {
    let mut fields: Vec<String> = fields.iter().map(|field| field.split(['[', ']']).step_by(2).collect()).collect();
    fields.sort();
    fields.dedup();
    fields.join(", ")
}

/// A request of a type that only upstream runs is known by its whole spec.
fn identity(spec: &Value) -> Digest {
    serde_json::from_value(spec.clone()).map_or_else(|_| Digest::of(spec), |spec| api::identity(&spec))
}

/// Returns the fields that were left out because our types do not have them.
fn normalise(group: &str, kind: &str, body: &mut Value) -> Result<Vec<String>, Flaw> {
    if body.api_version() != api::API_VERSION {
        return Err(Flaw::new("apiVersion", "unknown version", format!("Write {}.", api::API_VERSION)));
    }
    let mut spec = body.at("spec").clone();
    if let Some((old, new)) = upstream::respell(kind, &mut spec).first() {
        return Err(Flaw::new("spec", format!("{old} and {new} are both set and differ"), format!("Remove {old}.")));
    }
    let (spec, mut unknown) = match kind {
        "GitSync" => retype::<api::GitSyncSpec>(spec)?,
        "GitSyncSet" => retype::<api::GitSyncSetSpec>(spec)?,
        "Chart" => {
            // A null among the values removes a default.
            let values = spec.unset("values").unwrap_or_default();
            let (mut spec, unknown) = retype::<api::ChartSpec>(spec)?;
            spec.set("values", values);
            (spec, unknown)
        }
        "BatchRollout" => retype::<BatchRolloutSpec>(spec)?,
        "ModuleDeployment" => retype::<api::ModuleDeploymentSpec>(spec)?,
        "ComponentDefinition" => retype::<api::ComponentDefinitionSpec>(spec)?,
        "ComponentVersion" => retype::<api::ComponentVersionSpec>(spec)?,
        "OpsDefinition" => retype::<OpsDefinitionSpec>(spec)?,
        "OpsSchedule" => {
            spec.get_mut("request").into_iter().for_each(|request| drop(upstream::respell("OpsRequest", request)));
            retype::<api::OpsScheduleSpec>(spec)?
        }
        "OpsRequest" => {
            check_request_type(&spec)?;
            if group == "apps.kubeblocks.io" {
                entries_mut(&mut spec, "switchover").iter_mut().for_each(name_the_candidate);
            }
            retype::<OpsRequestSpec>(spec)?
        }
        _ => return Err(Flaw::new("kind", format!("Git cannot hold a {kind}"), text::suggest(kind, IN_GIT))),
    };
    body.set("spec", spec);
    if let Some(fields) = body.as_object_mut() {
        let is_known = |field: &str| ["apiVersion", "kind", "metadata", "spec"].contains(&field);
        unknown.extend(fields.keys().filter(|field| !is_known(field)).cloned());
        fields.retain(|field, _| is_known(field));
    }
    Ok(unknown)
}

/// Through KubeBlocks 0.9 `instanceName` is the pod to promote, or `*` for any.
fn name_the_candidate(switchover: &mut Value) {
    if switchover["candidateName"].is_null()
        && let Some(candidate) = switchover.unset("instanceName").filter(|name| name != "*")
    {
        switchover.set("candidateName", candidate);
    }
}

pub fn retype<T: Serialize + DeserializeOwned>(mut spec: Value) -> Result<(Value, Vec<String>), Flaw> {
    drop_empty_fields(&mut spec);
    let mut unknown = Vec::new();
    let mut note = |path: serde_ignored::Path| unknown.push(format!("spec{}", field_path(&path)));
    let typed: T =
        serde_path_to_error::deserialize(serde_ignored::Deserializer::new(&spec, &mut note)).map_err(|e| {
            let (field, message) = (format!("spec.{}", e.path()), e.inner().to_string());
            let hint = match &message {
                message if message.ends_with("expected a string") => "Put the value in quotes.",
                message if message.starts_with("missing field") => "Add it, or correct its spelling.",
                _ => "Correct the value.",
            };
            Flaw::new(field.trim_end_matches('.'), message, hint)
        })?;
    Ok((to_json(&typed), unknown))
}

/// `key:` with nothing after it means the same as no key, as it does to Kubernetes.
fn drop_empty_fields(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(drop_empty_fields);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_empty_fields),
        _ => {}
    }
}

fn field_path(path: &serde_ignored::Path) -> String {
    use serde_ignored::Path;
    match path {
        Path::Root => String::new(),
        Path::Seq { parent, index } => format!("{}[{index}]", field_path(parent)),
        Path::Map { parent, key } => format!("{}.{key}", field_path(parent)),
        Path::Some { parent } | Path::NewtypeStruct { parent } | Path::NewtypeVariant { parent } => field_path(parent),
    }
}
