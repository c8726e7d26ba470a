//! One GitSync's settings, and the rights that it acts with.

use super::Result;
use crate::api::GitSyncSpec;
use crate::cluster::{Cluster, ownership};
use crate::digest::Digest;
use crate::git;
use crate::ledger::Memory;
use serde_json::json;

pub struct Scope {
    pub namespace: String,
    pub name: String,
    /// The daemon's namespace.
    pub home: String,
    pub spec: GitSyncSpec,
    /// The field manager of what it applies.
    pub manager: String,
    /// With lockstep's own rights, for the ledger and for status.
    pub own: Cluster,
    /// With the GitSync's rights, for all that Git asks for.
    pub cluster: Cluster,
}

impl Scope {
    pub fn new(own: Cluster, home: &str, namespace: &str, name: &str, spec: GitSyncSpec) -> Result<Self> {
        let is_tenant = namespace != home;
        if is_tenant && git::local_path(&spec.repo).is_some() {
            return Err(git::Error::Refused(format!("only a GitSync in namespace {home} may name a local path")).into());
        }
        let cluster = match spec.service_account_name.as_deref().or(is_tenant.then_some("default")) {
            Some(account) => own.acting_as(namespace, account)?,
            None => own.clone(),
        };
        let manager = ownership::manager(namespace, name);
        Ok(Self { namespace: namespace.into(), name: name.into(), home: home.into(), spec, manager, own, cluster })
    }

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

    /// Of the settings that decide what a commit renders to.
    pub fn settings(&self) -> Digest {
        Digest::of(&json!([self.path(), self.target_namespace(), self.spec.upstream]))
    }

    pub fn memory(&self) -> Memory<'_> {
        Memory { cluster: &self.own, namespace: &self.namespace }
    }

    /// A command line that acts on this GitSync.
    pub fn command(&self, verb: &str, arguments: &str) -> String {
        format!("lockstep {verb} {} -n {} {arguments}", self.name, self.namespace).trim_end().into()
    }
}
