//! One GitSync's names and spec.

use super::settings::Settings;
use crate::api::{Dependency, GitSyncSpec, Layout, Parent, SET_LABEL, SET_PREFIX, Start};
use crate::model::{CommitId, Digest, to_json};
use std::collections::BTreeMap;

#[derive(Clone)]
pub struct Config {
    pub namespace: String,
    pub name: String,
    /// The daemon's namespace.
    pub home: String,
    pub spec: GitSyncSpec,
    /// Its children get them too, so that the same daemon serves them.
    pub labels: BTreeMap<String, String>,
}

impl Config {
    /// The folder of manifests, with no `.` and no slash at either end.
    pub fn path(&self) -> String {
        let parts = self.spec.path.as_deref().unwrap_or_default().split('/');
        parts.filter(|part| !matches!(*part, "" | ".")).collect::<Vec<_>>().join("/")
    }

    pub fn target_namespace(&self) -> &str {
        self.spec.target_namespace.as_deref().unwrap_or(&self.namespace)
    }

    pub fn health_timeout(&self) -> u64 {
        self.spec.health_timeout_seconds.unwrap_or(600)
    }

    pub fn settings(&self) -> Settings {
        let spec = &self.spec;
        let mut settings = Settings {
            path: self.path(),
            target_namespace: self.target_namespace().into(),
            upstream: spec.upstream,
            helm: spec.helm.clone(),
            layout: spec.layout,
            parent: spec.parent.clone().map(|parent| Parent { since: None, is_new: false, ..parent }),
            heritage: None,
        };
        let mut heritage = (spec.layout != Layout::Plain).then(|| spec.heritage());
        if let Some((parent, heritage)) =
            settings.parent.as_mut().zip(heritage.as_mut()).filter(|_| spec.is_defined_in_git())
        {
            // The commit decides these.
            (settings.path, settings.target_namespace, parent.definition) = Default::default();
            (heritage.service_account_name, heritage.service_account_namespace, heritage.prune_limit) =
                Default::default();
        }
        Settings { heritage: heritage.map(|it| Digest::of(&to_json(&it))), ..settings }
    }

    /// Whether it may use what this process has of its own, such as an SSH agent or an age key.
    pub fn is_trusted(&self) -> bool {
        self.namespace == self.home && self.spec.service_account_name.is_none()
    }

    /// A command line that acts on this GitSync. A set's name has its prefix, since a GitSync may have the bare one.
    pub fn command(&self, verb: &str, arguments: &str) -> String {
        format!("lockstep {verb} {} -n {} {arguments}", self.name, self.namespace).trim_end().into()
    }

    /// The namespace and name of the ServiceAccount that it acts as.
    pub fn account(&self) -> Option<(&str, &str)> {
        let name = self.spec.service_account_name.as_deref().or(self.is_tenant().then_some("default"))?;
        Some((self.spec.service_account_namespace.as_deref().unwrap_or(&self.namespace), name))
    }

    /// The names from the top of its tree to its own, if it is a child.
    pub fn chain(&self) -> Option<Box<str>> {
        self.spec.parent.as_ref().map(|parent| format!("{} → {}", parent.names.join(" → "), self.name).into())
    }

    /// The commit that brought it, if it is a child of the same branch.
    pub fn since(&self) -> Option<CommitId> {
        self.spec.parent.as_ref().filter(|it| it.top.is_some())?.since.clone()?.try_into().ok()
    }

    /// Whether a first sync at this commit knows that its operations are due.
    pub fn is_new_at(&self, commit: CommitId) -> bool {
        self.since() == Some(commit) && self.spec.parent.as_ref().is_some_and(|it| it.is_new)
    }

    /// The GitSyncs that go first: its parent, and those that it names.
    pub fn dependencies(&self) -> Vec<(String, String)> {
        let parent = self.spec.parent.iter().map(|it| Dependency { name: it.name().into(), namespace: None });
        parent.chain(self.spec.depends_on.clone()).map(|it| it.resolve(&self.namespace)).collect()
    }

    /// What a set reads with, and keeps its ledger under. Of `spec`, only the repository and the rights count.
    pub fn of_set(home: &str, namespace: &str, set: &str, spec: GitSyncSpec) -> Self {
        let (name, labels) = (format!("{SET_PREFIX}{set}"), [(SET_LABEL.into(), set.into())].into());
        Self { namespace: namespace.into(), name, home: home.into(), spec, labels }
    }

    /// Set if it is no GitSync's, and stands for a set.
    pub fn set_name(&self) -> Option<&str> {
        self.name.strip_prefix(SET_PREFIX).filter(|name| self.labels.get(SET_LABEL).is_some_and(|it| it == name))
    }

    pub fn is_staged(&self) -> bool {
        self.spec.member.as_ref().is_some_and(|it| it.is_staged)
    }

    /// Where its set has it begin.
    pub fn start(&self) -> Option<&Start> {
        self.spec.member.as_ref()?.start.as_ref()
    }

    pub fn is_tenant(&self) -> bool {
        self.namespace != self.home
    }
}
