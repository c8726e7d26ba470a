//! A model of one namespace of a Kubernetes cluster. It shares no code with lockstep, and `conformance` holds it
//! against the real one.

mod conformance;
mod controllers;
mod deployments;
mod fields;
mod kinds;
mod kubelet;
mod requests;
mod stateful_sets;
mod volumes;
mod watch;

pub use controllers::Controllers;
pub use kinds::Kind;
pub use kubelet::{is_ready, is_terminating};
pub use requests::{Refusal, Request};
pub use volumes::{PROCESS, resize_pending_since};
pub use watch::Watch;

use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// The resource version of an empty cluster.
const FIRST_VERSION: usize = 100;
/// 2030-01-01.
const EPOCH_SECONDS: i64 = 1_893_456_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Actor {
    Daemon {
        number: usize,
        /// The request was held up on its way.
        is_late: bool,
        /// How many writes the log had when the daemon last read the pods.
        looked: usize,
    },
    Controller,
    /// A person, or an accident.
    Other,
}

pub struct Write {
    pub by: Actor,
    pub kind: Kind,
    pub name: String,
    pub before: Option<Arc<Value>>,
    pub after: Option<Arc<Value>>,
}

pub struct Cluster {
    pub namespace: String,
    /// Since the run began.
    pub now: Duration,
    pub log: Vec<Write>,
    objects: BTreeMap<Kind, BTreeMap<String, Arc<Value>>>,
}

pub fn timestamp(since_start: Duration) -> jiff::Timestamp {
    jiff::Timestamp::from_second(EPOCH_SECONDS).unwrap() + since_start
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn number(value: &Value) -> i64 {
    value.as_i64().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// In GiB, of a claim or a template for one.
pub fn requested(claim: &Value) -> i64 {
    gibibytes(&claim["spec"]["resources"]["requests"]["storage"])
}

pub fn gibibytes(quantity: &Value) -> i64 {
    text(quantity).trim_end_matches("Gi").parse().unwrap_or_default()
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// Null owns nothing.
fn ownership_by(owner: &Value) -> Value {
    let reference = json!({
        "apiVersion": owner["apiVersion"], "kind": owner["kind"],
        "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"],
    });
    if owner.is_null() { Value::Null } else { json!([reference]) }
}

impl Cluster {
    pub fn new(namespace: &str) -> Self {
        Self { namespace: namespace.into(), now: Duration::ZERO, log: Vec::new(), objects: BTreeMap::new() }
    }

    pub fn get(&self, kind: Kind, name: &str) -> Option<Arc<Value>> {
        self.objects.get(&kind)?.get(name).cloned()
    }

    pub fn all(&self, kind: Kind) -> Vec<Arc<Value>> {
        self.objects.get(&kind).into_iter().flat_map(BTreeMap::values).cloned().collect()
    }

    /// As they were when the log had so many writes.
    fn all_as_of(&self, kind: Kind, writes: usize) -> Vec<Arc<Value>> {
        let mut objects = self.objects.get(&kind).cloned().unwrap_or_default();
        for write in self.log[writes..].iter().rev().filter(|write| write.kind == kind) {
            match &write.before {
                Some(before) => objects.insert(write.name.clone(), before.clone()),
                None => objects.remove(&write.name),
            };
        }
        objects.into_values().collect()
    }

    fn owned_by(&self, kind: Kind, owner: &Value) -> Vec<Arc<Value>> {
        let is_its = |it: &Arc<Value>| it["metadata"]["ownerReferences"][0]["uid"] == owner["metadata"]["uid"];
        self.all(kind).into_iter().filter(is_its).collect()
    }

    /// To the second, as Kubernetes stores times.
    fn clock(&self) -> String {
        timestamp(Duration::from_secs(self.now.as_secs())).to_string()
    }

    /// Gives a new object what the server adds.
    fn enrol(&self, kind: Kind, object: &mut Value) {
        (object["apiVersion"], object["kind"]) = (kind.api_version().into(), kind.name().into());
        let metadata = &mut object["metadata"];
        metadata["uid"] = format!("uid-{}", self.log.len()).into();
        metadata["creationTimestamp"] = self.clock().into();
        metadata["namespace"] = self.namespace.as_str().into();
        metadata.as_object_mut().unwrap().remove("resourceVersion");
        if kind.has_generation() {
            metadata["generation"] = 1.into();
        }
    }

    /// The one way in which anything changes. `None` removes the object.
    fn store(&mut self, by: Actor, kind: Kind, name: &str, object: Option<Value>) -> Option<Arc<Value>> {
        let (version, objects) = (FIRST_VERSION + self.log.len() + 1, self.objects.entry(kind).or_default());
        let before = objects.get(name).cloned();
        if before.as_deref() == object.as_ref() {
            return before;
        }
        let after = object.map(|mut object| {
            object["metadata"]["resourceVersion"] = version.to_string().into();
            Arc::new(object)
        });
        match &after {
            Some(after) => objects.insert(name.into(), after.clone()),
            None => objects.remove(name),
        };
        self.log.push(Write { by, kind, name: name.into(), before, after: after.clone() });
        after
    }

    /// For controllers and accidents, which need no request.
    pub fn edit(&mut self, by: Actor, kind: Kind, name: &str, edit: impl FnOnce(&mut Value)) {
        let Some(old) = self.get(kind, name) else { return };
        let mut new = Value::clone(&old);
        edit(&mut new);
        kind.count_generation(&old, &mut new);
        self.store(by, kind, name, Some(new));
    }

    fn report(&mut self, kind: Kind, object: &Value, status: Value) {
        if self.get(kind, name(object)).is_some_and(|live| live["status"] != status) {
            self.edit(Actor::Controller, kind, name(object), |it| {
                it["status"] = status;
                fields::note_status(it);
            });
        }
    }

    fn spawn(&mut self, kind: Kind, name: &str, owner: &Value, mut object: Value) {
        (object["metadata"]["name"], object["metadata"]["ownerReferences"]) = (name.into(), ownership_by(owner));
        self.enrol(kind, &mut object);
        self.store(Actor::Controller, kind, name, Some(object));
    }

    pub fn delete(&mut self, by: Actor, kind: Kind, name: &str) {
        self.delete_with(by, kind, name, false);
    }

    /// A pod that runs, an object with a finalizer, and one that `orphans` what it owns, only begin to go.
    fn delete_with(&mut self, by: Actor, kind: Kind, name: &str, orphans: bool) {
        let Some(object) = self.get(kind, name) else { return };
        if !orphans
            && items(&object["metadata"]["finalizers"]).is_empty()
            && !(kind == Kind::Pod && kubelet::runs(&object))
        {
            self.store(by, kind, name, None);
        } else if !is_terminating(&object) {
            let now = self.clock();
            self.edit(by, kind, name, |it| {
                it["metadata"]["deletionTimestamp"] = now.into();
                if orphans {
                    it["metadata"]["finalizers"] = json!(["orphan"]);
                }
                it["metadata"].get_mut("generation").into_iter().for_each(|it| *it = (number(it) + 1).into());
            });
        }
    }
}
