//! One GitSync's names and spec.

use super::settings::Settings;
use crate::api::GitSyncSpec;

#[derive(Clone)]
pub struct Config {
    pub namespace: String,
    pub name: String,
    /// The daemon's namespace.
    pub home: String,
    pub spec: GitSyncSpec,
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
        let (upstream, helm) = (self.spec.upstream, self.spec.helm.clone());
        Settings { path: self.path(), target_namespace: self.target_namespace().into(), upstream, helm }
    }

    /// Whether it may use what this process has of its own, such as an SSH agent or an age key.
    pub fn is_trusted(&self) -> bool {
        self.namespace == self.home && self.spec.service_account_name.is_none()
    }

    /// A command line that acts on this GitSync.
    pub fn command(&self, verb: &str, arguments: &str) -> String {
        format!("lockstep {verb} {} -n {} {arguments}", self.name, self.namespace).trim_end().into()
    }

    pub fn is_tenant(&self) -> bool {
        self.namespace != self.home
    }
}
