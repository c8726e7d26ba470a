//! One GitSync's settings, and the rights that it acts with.

use super::Result;
use crate::api::GitSyncSpec;
use crate::cluster::{self, Cluster, Resource, ownership};

use crate::git::{self, Access, Credentials, Remote, Remotes};

use crate::ledger::{Memory, Records, Settings};

use crate::network::{Network, Reach};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone)]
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
        if spec.prune_limit.as_ref().is_some_and(|limit| limit.of(1).is_none()) {
            return Err(cluster::Error::refusal(
                "pruneLimit is neither a number from 0 nor a percentage; 100% lifts the limit",
            )
            .into());
        }
        let own = own.apart();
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

    pub fn settings(&self) -> Settings {
        let (upstream, helm) = (self.spec.upstream, self.spec.helm.clone());
        Settings { path: self.path(), target_namespace: self.target_namespace().into(), upstream, helm }
    }

    /// The same, for side work whose requests must not hold up the queue's.
    pub fn aside(&self) -> Self {
        Self { own: self.own.apart(), cluster: self.cluster.apart(), ..self.clone() }
    }

    /// Whether it may use what this process has of its own, such as an SSH agent or an age key.
    pub fn is_trusted(&self) -> bool {
        self.namespace == self.home && self.spec.service_account_name.is_none()
    }

    /// Where the addresses that it names may lead.
    pub fn reach(&self, network: &Arc<Network>) -> Reach {
        if self.namespace == self.home { Reach::Anywhere } else { Reach::Tenant(network.clone()) }
    }

    /// The values of a Secret of its namespace, read with its own rights.
    pub async fn secret(&self, name: &str) -> cluster::Result<BTreeMap<String, String>> {
        let missing = || cluster::Error::refusal(&format!("namespace {} has no Secret {name}", self.namespace));
        let secret = self.cluster.get(&Resource::SECRET.at(&self.namespace, name)).await?.ok_or_else(missing)?;
        let decode = |value: &Value| String::from_utf8(BASE64_STANDARD.decode(value.as_str()?).ok()?).ok();
        Ok(secret["data"]
            .as_object()
            .into_iter()
            .flatten()
            .filter_map(|(key, value)| Some((key.clone(), decode(value)?)))
            .collect())
    }

    /// Takes the keys of lockstep, Flux and Argo CD alike.
    pub async fn credentials(&self) -> git::Result<Credentials> {
        let Some(secret) = &self.spec.secret_ref else {
            return Ok(Credentials { ambient: self.is_trusted(), ..Credentials::default() });
        };
        let values = self.secret(&secret.name).await.map_err(|error| match error {
            cluster::Error::Refused(_) => git::Error::Refused(error.to_string()),
            _ => git::Error::Away(error.to_string()),
        })?;
        let first = |keys: &[&str]| keys.iter().find_map(|key| values.get(*key).cloned());
        Ok(Credentials {
            ambient: false,
            username: first(&["username"]).map(|name| name.trim().into()),
            password: first(&["password", "token"]),
            ssh_key: first(&["identity", "sshPrivateKey", "ssh-privatekey"]),
            known_hosts: first(&["known_hosts"]),
            ca: first(&["ca.crt", "caFile"]),
        })
    }

    /// Its clone, which it shares only with GitSyncs that have the same access.
    pub fn remote(&self, remotes: &Remotes) -> Arc<Remote> {
        let (spec, owner) = (&self.spec, Arc::new(self.clone()));
        let tenant = json!([self.namespace, spec.service_account_name, spec.secret_ref]).to_string();
        let access: Access = Box::new(move || {
            let owner = owner.clone();
            Box::pin(async move { owner.credentials().await })
        });
        remotes.get(&spec.repo, &tenant, self.reach(&remotes.network), access)
    }

    pub fn records(&self) -> Records<'_> {
        Records { cluster: &self.own, namespace: &self.namespace, git_sync: &self.name }
    }

    pub fn memory(&self) -> Memory<'_> {
        Memory { cluster: &self.own, namespace: &self.namespace }
    }

    /// A command line that acts on this GitSync.
    pub fn command(&self, verb: &str, arguments: &str) -> String {
        format!("lockstep {verb} {} -n {} {arguments}", self.name, self.namespace).trim_end().into()
    }
}
