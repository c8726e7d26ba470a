//! One file's bytes become objects.

use super::{kinds, locate, yaml};
use crate::api::Problem;
use crate::json::Json;
use crate::object::{Flaw, Object, Origin};
use git2::Oid;
use serde_json::Value;
use std::sync::Arc;

/// What the API server adds, and so what an exported manifest carries.
const SERVER_METADATA: [&str; 7] =
    ["uid", "resourceVersion", "creationTimestamp", "deletionTimestamp", "generation", "managedFields", "selfLink"];

pub enum Content {
    Objects(Vec<Arc<Object>>),
    /// Not a manifest, and why.
    Other(&'static str),
    Broken(Problem),
}

impl Content {
    pub fn objects(&self) -> &[Arc<Object>] {
        if let Self::Objects(objects) = self { objects } else { &[] }
    }
}

pub fn read(file: &Arc<str>, blob: Oid, bytes: &[u8], namespace: &str) -> Content {
    let documents = match yaml::documents::<Value>(bytes) {
        Ok(documents) => documents,
        Err(bad) => return Content::Broken(Problem::new(bad.message, bad.hint).in_file(file, bad.line)),
    };
    let documents: Vec<_> = documents.into_iter().filter(|document| !document.value.is_null()).collect();
    if !documents.is_empty() && !documents.iter().any(|document| resembles_manifest(&document.value)) {
        return Content::Other("no apiVersion and kind");
    }
    let mut objects = Vec::new();
    for document in documents {
        for (line, body) in unpack(document.value, yaml::line(&document.referenced), bytes) {
            match object(body, namespace, Origin { file: file.clone(), line, blob: Some(blob) }) {
                Ok(object) => objects.push(Arc::new(object)),
                Err(problem) => return Content::Broken(problem.in_file(file, Some(line))),
            }
        }
    }
    Content::Objects(objects)
}

/// Two of the three keys are enough, so that a misspelt third is an error and not a reason to prune.
fn resembles_manifest(document: &Value) -> bool {
    match document {
        Value::Array(items) => items.iter().any(resembles_manifest),
        _ => ["apiVersion", "kind", "metadata"].iter().filter(|key| document.get(key).is_some()).count() >= 2,
    }
}

/// The items of a list with their lines, or else the document itself.
fn unpack(mut document: Value, line: u32, bytes: &[u8]) -> Vec<(u32, Value)> {
    if document.text("kind").ends_with("List") && document["items"].is_array() {
        document = document["items"].take();
    }
    match document {
        Value::Array(items) => {
            locate::item_lines(bytes, line).into_iter().chain(std::iter::repeat(line)).zip(items).collect()
        }
        document => vec![(line, document)],
    }
}

fn object(mut body: Value, namespace: &str, origin: Origin) -> Result<Object, Box<Problem>> {
    let refuse = |message: String, hint: &str| Err(Box::new(Problem::new(message, hint)));
    for field in ["apiVersion", "kind"] {
        if body.text(field).is_empty() {
            return refuse(format!("this document has no {field}"), "Add it, or correct its spelling.");
        }
    }
    if body.text("apiVersion").starts_with("kustomize.config.k8s.io/") {
        return refuse("lockstep reads plain manifests, not a kustomization".into(), "Commit what it builds.");
    }
    for field in ["metadata.name", "metadata.generateName", "metadata.namespace"] {
        if !matches!(body.at(field), Value::Null | Value::String(_)) {
            return refuse(format!("{field} is not text"), "Put it in quotes.");
        }
    }
    for field in ["kind", "metadata.name", "metadata.generateName", "metadata.namespace"] {
        if body.text(field).contains(['/', '%']) || matches!(body.text(field), "." | "..") {
            return refuse(format!("{field} cannot be {:?}", body.text(field)), "Leave out `/` and `%`.");
        }
    }
    strip_server_fields(&mut body);
    let mut object = kinds::interpret(body, namespace, origin);
    if object.key.name().is_empty() {
        return refuse(format!("this {} has no metadata.name", object.key.kind()), "Give it a name.");
    }
    check_metadata(&mut object);
    Ok(object)
}

fn strip_server_fields(body: &mut Value) {
    body.unset("status");
    if let Some(metadata) = body.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|field, value| !value.is_null() && !SERVER_METADATA.contains(&field.as_str()));
        if let Some(annotations) = metadata.get_mut("annotations").and_then(Value::as_object_mut) {
            annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
            annotations.remove("deployment.kubernetes.io/revision");
        }
    }
}

fn check_metadata(object: &mut Object) {
    for place in ["metadata.labels", "metadata.annotations"] {
        let entries = object.body.at(place);
        if !entries.is_null() && !entries.is_object() {
            object.flaws.push(Flaw::new(place, "this is not a map", "Write `key: value` lines."));
        }
        for (key, value) in entries.as_object().into_iter().flatten() {
            if !value.is_string() && !value.is_null() {
                object.flaws.push(Flaw::new(format!("{place}.{key}"), "the value is not text", "Put it in quotes."));
            }
        }
    }
    if let Some(wave) = object.directive("sync-wave").filter(|wave| wave.trim().parse::<i32>().is_err()) {
        object.warnings.push(format!("sync-wave {wave:?} is not a whole number, so it counts as 0"));
    }
}
