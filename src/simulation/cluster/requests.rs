//! What the API server answers.

use super::{Actor, Cluster, FIRST_VERSION, Kind, fields, is_terminating, items, kubelet, name, text};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::Arc;

pub struct Request {
    pub method: http::Method,
    pub path: String,
    pub query: BTreeMap<String, String>,
    pub content_type: String,
    pub wants_metadata: bool,
    pub body: Value,
}

/// A `Status` that is a failure.
#[derive(Debug)]
pub struct Refusal(pub Value);

type Answer = Result<Arc<Value>, Refusal>;

impl Refusal {
    pub fn new(code: u16, message: &str) -> Self {
        Self(json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "message": message}))
    }

    pub(super) fn invalid(field: &str) -> Self {
        let mut refusal = Self::new(422, "it is invalid");
        refusal.0["details"] = json!({"causes": [{"field": field, "message": "Invalid value"}]});
        refusal
    }

    fn not_found() -> Self {
        Self::new(404, "not found")
    }

    fn conflict() -> Self {
        Self::new(409, "the object has been modified")
    }

    pub fn code(&self) -> u16 {
        self.0["code"].as_u64().unwrap() as u16
    }
}

impl Request {
    pub fn new(method: http::Method, uri: &str, content_type: &str, body: Value) -> Self {
        let (path, query) = uri.split_once('?').unwrap_or((uri, ""));
        let query = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        Self { method, path: path.into(), query, content_type: content_type.into(), wants_metadata: false, body }
    }

    pub fn parameter(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    /// The kind, the name and the subresource. The last two may be empty.
    pub fn target(&self) -> Option<(Kind, &str, &str)> {
        let mut steps = self.path.split_once("/namespaces/")?.1.split('/').skip(1);
        Some((Kind::by_plural(steps.next()?)?, steps.next().unwrap_or_default(), steps.next().unwrap_or_default()))
    }

    pub fn is_write(&self) -> bool {
        self.method != http::Method::GET && !self.is_dry_run()
    }

    fn is_dry_run(&self) -> bool {
        !self.parameter("dryRun").is_empty()
            || [&self.body, &self.body["deleteOptions"]].iter().any(|it| it.get("dryRun").is_some())
    }

    pub(super) fn selects(&self, object: &Value) -> bool {
        let holds = |term: &str| {
            let label = |key: &str| object["metadata"]["labels"][key].as_str();
            match (term.split_once(" in "), term.split_once('='), term.strip_prefix('!')) {
                (Some((key, values)), ..) => label(key) == Some(values.trim_matches(['(', ')'])),
                (_, Some((key, value)), _) => label(key) == Some(value),
                (.., Some(key)) => label(key).is_none(),
                _ => label(term).is_some(),
            }
        };
        self.parameter("labelSelector").split_terminator(',').all(holds)
            && self.parameter("fieldSelector").strip_prefix("metadata.name=").is_none_or(|it| it == name(object))
    }

    /// As it is sent.
    pub fn show(&self, object: &Value) -> String {
        match self.wants_metadata && object["items"].is_null() {
            true => format!(
                r#"{{"apiVersion":"meta.k8s.io/v1","kind":"PartialObjectMetadata","metadata":{}}}"#,
                object["metadata"]
            ),
            false => object.to_string(),
        }
    }
}

fn meets(preconditions: &Value, live: &Value) -> Result<(), Refusal> {
    let holds =
        |field: &&str| text(&preconditions[field]).is_empty() || preconditions[field] == live["metadata"][field];
    if ["uid", "resourceVersion"].iter().all(holds) { Ok(()) } else { Err(Refusal::conflict()) }
}

impl Cluster {
    /// A list from the server's cache misses the last `lag` writes.
    pub fn answer(&mut self, by: Actor, request: &Request, lag: usize) -> Answer {
        let Some((kind, name, subresource)) = request.target() else {
            let api_version = request.path.splitn(3, '/').nth(2).unwrap_or_default();
            return Kind::discovery(api_version).map(Arc::new).ok_or_else(Refusal::not_found);
        };
        let live = self.get(kind, name).ok_or_else(Refusal::not_found);
        match (request.method.as_str(), name, subresource) {
            ("GET", "", _) => Ok(self.list(kind, request, lag)),
            ("GET", _, "log") => live.map(|_| Arc::new("output".into())),
            ("GET", ..) => live,
            ("POST", _, "eviction") => self.remove(by, kind, request, &request.body["deleteOptions"], live?),
            ("POST", ..) if self.get(kind, super::name(&request.body)).is_some() => {
                kind.validate(&Value::Null, &request.body).and(Err(Refusal::new(409, "it exists")))
            }
            ("POST", ..) => self.admit(by, kind, request, &Value::Null, request.body.clone()),
            ("DELETE", ..) => self.remove(by, kind, request, &request.body, live?),
            ("PUT", ..) => self.admit(by, kind, request, &*live?, request.body.clone()),
            _ if request.content_type.contains("apply-patch") => {
                let live = live.unwrap_or_default();
                if live.is_null() && !request.body["metadata"]["uid"].is_null() {
                    return Err(Refusal::conflict());
                }
                let applied = fields::apply(&live, &request.body, request.parameter("fieldManager"));
                self.admit(by, kind, request, &live, applied)
            }
            _ => {
                let live = live?;
                let mut patched = Value::clone(&live);
                match serde_json::from_value::<json_patch::Patch>(request.body.clone()) {
                    Ok(patch) => json_patch::patch(&mut patched, &patch).map_err(|_| Refusal::new(422, "bad patch"))?,
                    Err(_) => json_patch::merge(&mut patched, &request.body),
                }
                self.admit(by, kind, request, &live, patched)
            }
        }
    }

    /// For people and accidents, which do not mind the answer.
    pub fn send(&mut self, method: http::Method, kind: Kind, rest: &str, body: Value) {
        let request = Request::new(method, &format!("{}{rest}", kind.path(&self.namespace)), "application/json", body);
        drop(self.answer(Actor::Other, &request, 0));
    }

    fn list(&self, kind: Kind, request: &Request, lag: usize) -> Arc<Value> {
        let writes = self.log.len().saturating_sub(if request.parameter("resourceVersion") == "0" { lag } else { 0 });
        let shown = |it: &Arc<Value>| {
            if request.wants_metadata { json!({"metadata": it["metadata"]}) } else { Value::clone(it) }
        };
        let mut list = json!({"metadata": {"resourceVersion": (FIRST_VERSION + writes).to_string()}});
        list["items"] = self.all_as_of(kind, writes).iter().filter(|it| request.selects(it)).map(shown).collect();
        Arc::new(list)
    }

    fn remove(&mut self, by: Actor, kind: Kind, request: &Request, options: &Value, live: Arc<Value>) -> Answer {
        meets(&options["preconditions"], &live)?;
        if !request.is_dry_run() {
            self.delete_with(by, kind, name(&live), options["propagationPolicy"] == "Orphan");
        }
        Ok(live)
    }

    /// Stores `new` in the place of `old`, which is null for a creation.
    fn admit(&mut self, by: Actor, kind: Kind, request: &Request, old: &Value, mut new: Value) -> Answer {
        if old.is_null() {
            self.enrol(kind, &mut new);
            if let Some(Value::Array(managers)) = new["metadata"].get_mut("managedFields") {
                managers.iter_mut().for_each(|entry| entry["time"] = self.clock().into());
            }
        } else {
            meets(&json!({"resourceVersion": new["metadata"]["resourceVersion"]}), old)?;
            meets(&json!({"uid": new["metadata"]["uid"]}), old).map_err(|_| Refusal::invalid("metadata.uid"))?;
            if request.path.ends_with("/status") {
                let status = new["status"].take();
                new = old.clone();
                new["status"] = status;
                return Ok(self.store(by, kind, name(old), Some(new)).unwrap());
            }
            for field in ["uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp", "namespace"]
            {
                old["metadata"].get(field).into_iter().for_each(|kept| new["metadata"][field] = kept.clone());
            }
        }
        new.as_object_mut().unwrap().remove("status");
        old.get("status").into_iter().for_each(|status| new["status"] = status.clone());
        drop_empty(&mut new);
        kind.fill_defaults(&mut new);
        if !kind.has_managers() {
            new["metadata"].as_object_mut().unwrap().remove("managedFields");
        } else if !request.content_type.contains("apply-patch") {
            fields::note_update(old, &mut new, request.parameter("fieldManager"));
        }
        kind.validate(old, &new)?;
        if !old.is_null() {
            kind.count_generation(old, &mut new);
        }
        let is_let_go =
            is_terminating(&new) && items(&new["metadata"]["finalizers"]).is_empty() && !kubelet::runs(&new);
        let name = name(&new).to_string();
        Ok(match () {
            () if request.is_dry_run() => Arc::new(new),
            () if is_let_go => self.store(by, kind, &name, None).unwrap_or(Arc::new(new)),
            () => self.store(by, kind, &name, Some(new)).unwrap(),
        })
    }
}

/// Kubernetes' own types leave these out when they are empty.
fn drop_empty(object: &mut Value) {
    let is_empty = |value: &Value| value.is_null() || *value == json!({}) || *value == json!([]);
    for (parent, fields) in [
        ("", &["data"][..]),
        ("/metadata", &["labels", "annotations", "finalizers"]),
        ("/spec", &["minReadySeconds", "progressDeadlineSeconds"]),
        ("/spec/updateStrategy", &["rollingUpdate"]),
    ] {
        if let Some(Value::Object(map)) = object.pointer_mut(parent) {
            map.retain(|field, value| !fields.contains(&field.as_str()) || !(is_empty(value) || *value == 0));
        }
    }
}
