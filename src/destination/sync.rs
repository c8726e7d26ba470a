//! A cluster as one GitSync may use it.

use super::client::Cluster;
use super::error::{Error, Result};
use super::resource::{Place, Resource};
use crate::api::{GitSyncSpec, local_path};
use crate::model::{Time, ownership};
use crate::state::Config;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone)]
pub struct Destination {
    pub config: Arc<Config>,
    /// The field manager of what it applies.
    pub manager: String,
    /// With lockstep's own rights, for the ledger and for status.
    pub own: Cluster,
    /// With the GitSync's rights, for all that Git asks for.
    pub cluster: Cluster,
}

impl Destination {
    pub fn new(own: Cluster, home: &str, namespace: &str, name: &str, spec: GitSyncSpec) -> Result<Self> {
        let config = Config { namespace: namespace.into(), name: name.into(), home: home.into(), spec };
        if config.is_tenant() && local_path(&config.spec.repo).is_some() {
            return Err(Error::refusal(&format!("only a GitSync in namespace {home} may name a local path")));
        }
        if config.spec.prune_limit.as_ref().is_some_and(|limit| limit.of(1).is_none()) {
            return Err(Error::refusal("pruneLimit is neither a number from 0 nor a percentage; 100% lifts the limit"));
        }
        let own = own.apart();
        let cluster = match config.spec.service_account_name.as_deref().or(config.is_tenant().then_some("default")) {
            Some(account) => own.acting_as(namespace, account)?,
            None => own.clone(),
        };
        Ok(Self { config: Arc::new(config), manager: ownership::manager(namespace, name), own, cluster })
    }

    /// The same, for side work whose requests must not hold up the queue's.
    pub fn aside(&self) -> Self {
        Self { own: self.own.apart(), cluster: self.cluster.apart(), ..self.clone() }
    }

    pub fn now(&self) -> Time {
        self.own.now()
    }

    pub fn git_sync(&self) -> Place {
        Resource::GIT_SYNC.at(&self.config.namespace, &self.config.name)
    }

    /// The values of a Secret of its namespace, read with its own rights.
    pub async fn secret(&self, name: &str) -> Result<BTreeMap<String, String>> {
        let missing = || Error::refusal(&format!("namespace {} has no Secret {name}", self.config.namespace));
        let secret = self.cluster.get(&Resource::SECRET.at(&self.config.namespace, name)).await?.ok_or_else(missing)?;
        let decode = |value: &Value| String::from_utf8(BASE64_STANDARD.decode(value.as_str()?).ok()?).ok();
        Ok(secret["data"]
            .as_object()
            .into_iter()
            .flatten()
            .filter_map(|(key, value)| Some((key.clone(), decode(value)?)))
            .collect())
    }
}
