//! One file's bytes become objects.

use super::{export, kinds, locate, yaml};
use crate::model::directives::{self, Treatment};
use crate::model::{Flaw, Json, Object, Origin, Problem, View, template, text};
use git2::Oid;
use serde_json::Value;
use std::cell::LazyCell;
use std::iter::repeat;
use std::sync::Arc;

pub const EMPTY: &str = "it is empty";

pub enum Content {
    Objects(Vec<Arc<Object>>),
    /// Not a manifest, and why.
    Other(&'static str),
    Broken(Problem),
    /// The file as it is, for sops.
    Encrypted(Vec<u8>),
    /// Jsonnet that has yet to be evaluated.
    Program,
}

impl Content {
    pub fn objects(&self) -> &[Arc<Object>] {
        if let Self::Objects(objects) = self { objects } else { &[] }
    }
}

/// `blob` is `None` for what was decrypted, whose lines are not the file's.
pub fn read(file: &Arc<str>, blob: Option<Oid>, bytes: &[u8], namespace: &str, is_lenient: bool) -> Content {
    // A file that is all comments was emptied on purpose. This one may have been cut short.
    if bytes.trim_ascii().is_empty() {
        return Content::Other(EMPTY);
    }
    if bytes.split(|byte| *byte == b'\n').any(|line| line.trim_ascii_end() == b"# +argocd:skip-file-rendering") {
        return Content::Other("it is marked +argocd:skip-file-rendering");
    }
    let documents = match if is_lenient { yaml::printed::<Value>(bytes) } else { yaml::documents(bytes) } {
        Ok(documents) => documents,
        Err(bad) => return Content::Broken(Problem::new(bad.message, bad.hint).in_file(file, bad.line)),
    };
    let documents: Vec<_> = documents.into_iter().filter(|document| !document.value.is_null()).collect();
    if !documents.is_empty() && !documents.iter().any(|document| resembles_manifest(&document.value)) {
        return Content::Other("no apiVersion and kind");
    }
    if blob.is_some() && documents.iter().any(|document| is_encrypted(&document.value)) {
        return Content::Encrypted(bytes.into());
    }
    let (mut objects, item_lines) = (Vec::new(), LazyCell::new(|| locate::item_lines(bytes)));
    for document in documents {
        let line = yaml::line(&document.referenced);
        let placed: Vec<_> = match items(document.value) {
            Ok(items) => {
                (*item_lines).get(&line).into_iter().flatten().copied().chain(repeat(line)).zip(items).collect()
            }
            Err(single) => vec![(line, single)],
        };
        for (line, body) in placed {
            let line = if blob.is_some() { line } else { 0 };
            match objects_of(body, namespace, &Origin { file: file.clone(), line, blob }, blob.is_none()) {
                Ok(found) => objects.extend(found),
                Err(problem) => return Content::Broken(problem.in_file(file, Some(line))),
            }
        }
    }
    Content::Objects(objects)
}

pub fn is_encrypted(document: &Value) -> bool {
    document.at("sops.mac").is_string()
}

/// The object, or the items of a list.
pub fn objects_of(
    document: Value,
    namespace: &str,
    origin: &Origin,
    is_decrypted: bool,
) -> Result<Vec<Arc<Object>>, Box<Problem>> {
    let read = |body| Ok(Arc::new(Object { is_decrypted, ..object(body, namespace, origin.clone())? }));
    flatten(document).into_iter().map(read).collect()
}

/// Two of the three keys are enough, so that a misspelt third is an error and not a reason to prune.
fn resembles_manifest(document: &Value) -> bool {
    match document {
        Value::Array(items) => items.iter().any(resembles_manifest),
        _ => ["apiVersion", "kind", "metadata"].iter().filter(|key| document.get(key).is_some()).count() >= 2,
    }
}

/// The objects of a document, out of any lists that they are in.
pub fn flatten(document: Value) -> Vec<Value> {
    match items(document) {
        Ok(items) => items.into_iter().flat_map(flatten).collect(),
        Err(Value::Null) => Vec::new(),
        Err(single) => vec![single],
    }
}

/// The items of a list, or else the document back. A custom resource's kind may end in `List` too, but it has a name.
fn items(mut document: Value) -> Result<Vec<Value>, Value> {
    if let Value::Array(items) = document {
        return Ok(items);
    }
    let Some(kind) = document.kind().strip_suffix("List").map(String::from) else { return Err(document) };
    let is_nameless = document.name().is_empty() && document.meta().generate_name().is_empty();
    let mut items = match document.get_mut("items") {
        Some(Value::Array(items)) => std::mem::take(items),
        Some(Value::Null) if is_nameless => Vec::new(),
        _ => return Err(document),
    };
    // The API server leaves these out of the items of a typed list.
    let is_bare = |item: &&mut Value| item.is_object() && item["kind"].is_null() && item["apiVersion"].is_null();
    for item in items.iter_mut().filter(|item| !kind.is_empty() && is_bare(item)) {
        item.set("kind", kind.as_str());
        item.set("apiVersion", document.api_version());
    }
    Ok(items)
}

fn object(mut body: Value, namespace: &str, origin: Origin) -> Result<Object, Box<Problem>> {
    let refuse = |message: String, hint: &str| Err(Box::new(Problem::new(message, hint)));
    for field in ["apiVersion", "kind"] {
        if body.text(field).is_empty() {
            return refuse(format!("this document has no {field}"), "Add it, or correct its spelling.");
        }
    }
    if body.api_version().starts_with("kustomize.config.k8s.io/") {
        return refuse("this is Kustomize's own input, and no object".into(), "Name the file kustomization.yaml.");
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
    let is_exported = !body.uid().is_empty();
    export::strip_server_fields(&mut body);
    let treatment = directives::treatment(&body);
    let prefix = body.meta().generate_name();
    if treatment != Treatment::Ordinary && body.name().is_empty() && !prefix.is_empty() {
        body.set("metadata.name", format!("{prefix}*"));
    }
    let mut object = kinds::interpret(body, namespace, origin);
    match treatment {
        Treatment::Hook(_) if object.key.is_request() => {
            object.flaws.push(Flaw::new(
                "metadata.annotations",
                "an OpsRequest cannot be a hook",
                "Order it with sync-wave.",
            ));
        }
        Treatment::Hook(phases) => object.hook = phases,
        Treatment::Unknown(phase) => {
            let hint = text::suggest(&phase, ["PreSync", "Sync", "PostSync", "SyncFail", "Skip"]);
            object.flaws.push(Flaw::new("metadata.annotations", format!("there is no hook {phase}"), hint));
        }
        Treatment::Ordinary | Treatment::Ignored(_) => {}
    }
    if object.key.name().is_empty() {
        return refuse(
            format!("this {} has no metadata.name", object.key.kind()),
            "Give it a name. Only a hook or a request may have a generateName.",
        );
    }
    check_metadata(&mut object);
    // The digest is of the object as written, and ledgers hold it.
    if is_exported {
        export::strip_ties(Arc::make_mut(&mut object.body));
    }
    Ok(object)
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
    for name in ["healthy-when", "failed-when"] {
        if let Some(error) = object.directive(name).and_then(|expression| template::parse(expression).err()) {
            let hint = "Write a Go template that prints true or false.";
            object.flaws.push(Flaw::new(format!("metadata.annotations.lockstep.dev/{name}"), error, hint));
        }
    }
    let is_cipher = |value: &Value| {
        value
            .as_str()
            .is_some_and(|text| text.starts_with("ENC[AES256_GCM,") || text.starts_with("RU5DW0FFUzI1Nl9HQ00s"))
    };
    if ["data", "stringData"]
        .iter()
        .any(|field| object.body[field].as_object().is_some_and(|values| values.values().any(is_cipher)))
    {
        object.flaws.push(Flaw::new(
            "data",
            "a value is still encrypted",
            "Encrypt the whole Secret, or a secretGenerator's input. That of a configMapGenerator stays encrypted.",
        ));
    }
    if let Some(wave) = object.directive("sync-wave").filter(|wave| wave.trim().parse::<i32>().is_err()) {
        object.warnings.push(format!("sync-wave {wave:?} is not a whole number, so it counts as 0"));
    }
}
