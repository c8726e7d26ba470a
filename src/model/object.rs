//! A Kubernetes object as Git holds it.

use super::digest::Digest;
use super::directives::{self, HookPhase, Treatment, treatment};
use super::json::Json;
use super::key::{Key, group_of};
use super::problem::Problem;
use super::views::View;
use git2::Oid;
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::collections::BTreeMap;
use std::sync::Arc;

pub type Objects = BTreeMap<Key, Arc<Object>>;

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

/// What a workload's annotations came to.
#[derive(Clone, Debug, Default)]
pub struct Binding {
    /// As it was when the workload was bound. Only a definition without flaws counts.
    pub definition: Option<Arc<Object>>,
    /// By the name of a container or an action.
    pub images: BTreeMap<String, Image>,
    /// Something that it names, and that these files do not hold.
    pub absent: Option<Flaw>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Image {
    pub written: String,
    pub resolved: String,
    pub release: String,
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
    /// Set if a chart has printed it.
    pub member: Option<Arc<Member>>,
    pub role: Role,
}

#[derive(Debug, PartialEq)]
pub struct Member {
    /// The release's namespace and name.
    pub release: String,
    /// Set for a chart among other objects. Its objects' waves count from there, and its hooks run around it.
    pub wave: Option<i32>,
}

/// What lockstep itself knows of an object. Unlike an annotation, Git cannot write it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Role {
    #[default]
    Ordinary,
    /// The GitSync that a Kustomization or an Application has become. It is written with lockstep's own rights.
    Child,
    NeverPruned,
    /// Never pruned either.
    OnlyCreated,
}

impl Object {
    pub fn new(mut body: Value, default_namespace: &str, origin: Origin) -> Self {
        let written = body.unset("metadata.namespace");
        let namespace = written.as_ref().and_then(Value::as_str).filter(|n| !n.is_empty());
        let group = group_of(body.api_version());
        let key = Key::new(group, body.kind(), namespace.unwrap_or(default_namespace), body.name());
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
            member: None,
            role: Role::Ordinary,
        }
    }

    pub fn api_version(&self) -> &str {
        self.body.api_version()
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
        directives::directive(&self.body, name)
    }

    pub fn wave(&self) -> i32 {
        self.release_wave().unwrap_or(0).saturating_add(self.own_wave())
    }

    pub fn release_wave(&self) -> Option<i32> {
        self.member.as_ref()?.wave
    }

    pub fn is_never_pruned(&self) -> bool {
        matches!(self.role, Role::NeverPruned | Role::OnlyCreated) || directives::is_never_pruned(&self.body)
    }

    pub fn is_only_created(&self) -> bool {
        self.role == Role::OnlyCreated || directives::is_only_created(&self.body)
    }

    fn own_wave(&self) -> i32 {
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

    /// A GitSync that stands for a definition. A set has the same role, and is none.
    pub fn is_child(&self) -> bool {
        self.role == Role::Child && self.key.is_ours("GitSync")
    }

    /// Whether there is anything to wait for once it is applied.
    pub fn is_assessed(&self) -> bool {
        self.key.is_assessed() || self.directive("healthy-when").or(self.directive("failed-when")).is_some()
    }

    pub fn runs_once(&self) -> bool {
        self.key.is("batch", "Job")
            || (self.key.is("", "Pod") && matches!(self.body.as_pod().restart_policy(), "Never" | "OnFailure"))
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
        self.key.is_workload().then(|| Digest::of(self.body.as_workload().template()))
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
