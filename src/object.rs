//! A Kubernetes object as Git holds it.

use crate::api::{self, Problem};
use crate::component::Binding;
use crate::digest::Digest;
use crate::directives::{HookPhase, Treatment, treatment};
use crate::json::Json;
use git2::Oid;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

pub type Objects = BTreeMap<Key, Arc<Object>>;

/// What makes an object the same object across commits and API versions: `group/kind/namespace/name`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key(Arc<str>);

impl Key {
    /// The namespace is empty for a cluster-scoped object.
    pub fn new(group: &str, kind: &str, namespace: &str, name: &str) -> Self {
        Self(format!("{group}/{kind}/{namespace}/{name}").into())
    }

    fn part(&self, index: usize) -> &str {
        self.0.splitn(4, '/').nth(index).unwrap_or_default()
    }

    pub fn group(&self) -> &str {
        self.part(0)
    }

    pub fn kind(&self) -> &str {
        self.part(1)
    }

    pub fn namespace(&self) -> &str {
        self.part(2)
    }

    pub fn name(&self) -> &str {
        self.part(3)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.kind() == kind && self.group() == group
    }

    pub fn is_ours(&self, kind: &str) -> bool {
        self.is(api::GROUP, kind)
    }

    pub fn is_crd(&self) -> bool {
        self.is("apiextensions.k8s.io", "CustomResourceDefinition")
    }

    /// An operation: our OpsRequest, or upstream's where it is passed through.
    pub fn is_request(&self) -> bool {
        self.kind() == "OpsRequest" && (self.group() == api::GROUP || api::upstream::GROUPS.contains(&self.group()))
    }

    /// Something that keeps pods or modules running.
    pub fn is_workload(&self) -> bool {
        let built_in = matches!(self.kind(), "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet");
        (built_in && self.group() == "apps") || self.is("", "Pod") || self.is_ours("ModuleDeployment")
    }

    /// Another object of the same namespace.
    pub fn sibling(&self, group: &str, kind: &str, name: &str) -> Self {
        Self::new(group, kind, self.namespace(), name)
    }
}

impl AsRef<str> for Key {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.namespace() {
            "" => write!(f, "{} {}", self.kind(), self.name()),
            namespace => write!(f, "{} {namespace}/{}", self.kind(), self.name()),
        }
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The entries of one kind, found without a look at the others.
pub fn of_kind<'a, T>(
    map: &'a BTreeMap<Key, T>,
    group: &'a str,
    kind: &'a str,
) -> impl Iterator<Item = (&'a Key, &'a T)> {
    map.range(Key(format!("{group}/{kind}/").into())..).take_while(move |(key, _)| key.is(group, kind))
}

/// Each entry of one map with the other's for its key, in one walk of both.
pub fn beside<'a, K: Ord + AsRef<str>, A, B>(
    one: &'a BTreeMap<K, A>,
    other: &'a BTreeMap<K, B>,
) -> impl Iterator<Item = (&'a K, &'a A, Option<&'a B>)> {
    let mut other = other.iter().peekable();
    one.iter().map(move |(key, value)| {
        loop {
            // Most keys are clones of each other, and need not be read.
            match other
                .peek()
                .map(|(it, _)| if std::ptr::eq(it.as_ref(), key.as_ref()) { Ordering::Equal } else { (*it).cmp(key) })
            {
                Some(Ordering::Less) => drop(other.next()),
                Some(Ordering::Equal) => return (key, value, other.next().map(|(_, value)| value)),
                _ => return (key, value, None),
            }
        }
    })
}

pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

#[derive(Clone, Debug)]
pub struct Origin {
    pub file: Arc<str>,
    /// 0 where a tool made the object.
    pub line: u32,
    /// The file's content, to find a field's line in when there is an error to report.
    pub blob: Option<Oid>,
}

/// Something wrong with an object, not yet tied to a file.
#[derive(Clone, Debug, PartialEq)]
pub struct Flaw {
    pub field: String,
    pub message: String,
    pub hint: String,
}

impl Flaw {
    pub fn new(field: impl Into<String>, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { field: field.into(), message: message.into(), hint: hint.into() }
    }
}

#[derive(Clone, Debug)]
pub struct Object {
    pub key: Key,
    /// The manifest without `metadata.namespace`, which the key holds.
    pub body: Arc<Value>,
    pub digest: Digest,
    pub origin: Origin,
    /// An object with flaws rejects its commit.
    pub flaws: Vec<Flaw>,
    pub warnings: Vec<String>,
    /// Why it is neither applied nor pruned, if its annotations say so.
    pub ignored: Option<&'static str>,
    /// The phases that it runs in, if it is a hook.
    pub hook: Vec<HookPhase>,
    /// It was decrypted, so all that it says is secret.
    pub is_decrypted: bool,
    /// The paths of single values that are secret, such as a password that a chart made.
    pub hidden: Vec<String>,
    /// What its ComponentDefinition and service version came to, if it names one.
    pub component: Option<Arc<Binding>>,
    /// The object as written, if it was converted from one of upstream's groups.
    pub upstream: Option<Arc<Object>>,
}

impl Object {
    pub fn new(mut body: Value, default_namespace: &str, origin: Origin) -> Self {
        let written = body.unset("metadata.namespace");
        let namespace = written.as_ref().and_then(Value::as_str).filter(|n| !n.is_empty());
        let group = group_of(body.text("apiVersion"));
        let key = Key::new(group, body.text("kind"), namespace.unwrap_or(default_namespace), body.name());
        let digest = Digest::of(&body);
        let ignored = if let Treatment::Ignored(why) = treatment(&body) { Some(why) } else { None };
        Self {
            key,
            body: Arc::new(body),
            digest,
            origin,
            flaws: Vec::new(),
            warnings: Vec::new(),
            ignored,
            hook: Vec::new(),
            is_decrypted: false,
            hidden: Vec::new(),
            component: None,
            upstream: None,
        }
    }

    pub fn api_version(&self) -> &str {
        self.body.text("apiVersion")
    }

    /// The whole manifest, namespace included.
    pub fn manifest(&self) -> Value {
        let mut manifest = Value::clone(&self.body);
        if !self.key.namespace().is_empty() {
            manifest.set("metadata.namespace", self.key.namespace());
        }
        manifest
    }

    /// The spec of one of our kinds. `None` if the object is flawed.
    pub fn spec<T: DeserializeOwned>(&self) -> Option<T> {
        T::deserialize(self.body.at("spec")).ok()
    }

    /// An annotation that Argo CD defines and that `lockstep.dev/` spells the same.
    pub fn directive(&self, name: &str) -> Option<&str> {
        directive(&self.body, name)
    }

    pub fn wave(&self) -> i32 {
        let written = [self.directive("sync-wave"), self.body.annotation("helm.sh/hook-weight")];
        written.into_iter().find_map(|wave| wave?.trim().parse().ok()).unwrap_or(0)
    }

    pub fn is_secret(&self) -> bool {
        self.is_decrypted || self.key.kind().eq_ignore_ascii_case("Secret") || !self.body["stringData"].is_null()
    }

    /// Whether words that quote it may give a secret away.
    pub fn has_secrets(&self) -> bool {
        self.is_secret() || !self.hidden.is_empty()
    }

    /// Whether there is anything to wait for once it is applied.
    pub fn is_assessed(&self) -> bool {
        crate::cluster::health::is_assessed(&self.key)
            || self.directive("healthy-when").or(self.directive("failed-when")).is_some()
    }

    pub fn runs_once(&self) -> bool {
        self.key.is("batch", "Job")
            || (self.key.is("", "Pod") && matches!(self.body.text("spec.restartPolicy"), "Never" | "OnFailure"))
    }

    /// A hook with only a `generateName` is known by that and a `*`. Each run has a name of its own.
    pub fn is_generated(&self) -> bool {
        !self.hook.is_empty() && self.key.name().ends_with('*')
    }

    pub fn renamed(&self, name: &str) -> Self {
        let mut object = Self { key: self.key.sibling(self.key.group(), self.key.kind(), name), ..self.clone() };
        Arc::make_mut(&mut object.body).set("metadata.name", name);
        object
    }

    pub fn template_digest(&self) -> Option<Digest> {
        self.key.is_workload().then(|| Digest::of(self.body.at("spec.template")))
    }

    /// Whether the two differ in more than labels and annotations.
    pub fn differs_in_substance(&self, other: &Self) -> bool {
        let mut fields = [self, other].into_iter().filter_map(|object| object.body.as_object()).flatten();
        fields.any(|(field, _)| field != "metadata" && self.body[field] != other.body[field])
    }

    pub fn problem(&self, flaw: Flaw) -> Problem {
        Problem {
            file: Some(self.origin.file.to_string()),
            line: Some(self.origin.line).filter(|line| *line > 0),
            object: Some(self.key.to_string()),
            field: Some(flaw.field).filter(|field| !field.is_empty()),
            key: Some(self.key.clone()),
            blob: self.origin.blob,
            ..Problem::new(flaw.message, flaw.hint)
        }
    }
}

pub fn directive<'a>(object: &'a Value, name: &str) -> Option<&'a str> {
    let annotations = object.at("metadata.annotations").as_object()?;
    [api::GROUP, "argocd.argoproj.io"].iter().find_map(|prefix| annotations.get(&format!("{prefix}/{name}"))?.as_str())
}
