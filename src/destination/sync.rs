//! A cluster as one GitSync may use it.

use super::client::Cluster;
use super::error::{Error, Result};
use super::resource::{Place, Resource};
use crate::api::foreign::values::entries;
use crate::api::{GitSync, GitSyncSpec, SecretRef, local_path};
use crate::model::{Object, Role, Time, ownership};
use crate::state::Config;
use std::borrow::Cow;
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
        let labels = Default::default();
        Self::of(own, Config { namespace: namespace.into(), name: name.into(), home: home.into(), spec, labels })
    }

    pub fn of(own: Cluster, config: Config) -> Result<Self> {
        let Config { home, namespace, name, .. } = &config;
        if config.is_tenant() && config.account().is_some_and(|(there, _)| there != namespace) {
            return Err(Error::refusal(&format!(
                "only a GitSync in namespace {home} may act as another namespace's account"
            )));
        }
        if config.is_tenant() && local_path(&config.spec.repo).is_some() {
            return Err(Error::refusal(&format!("only a GitSync in namespace {home} may name a local path")));
        }
        if config.spec.prune_limit.as_ref().is_some_and(|limit| limit.of(1).is_none()) {
            return Err(Error::refusal("pruneLimit is neither a number from 0 nor a percentage; 100% lifts the limit"));
        }
        let own = own.apart();
        let cluster = match config.account() {
            Some((namespace, account)) => own.acting_as(namespace, account)?,
            None => own.clone(),
        };
        Ok(Self { manager: ownership::manager(namespace, name), config: Arc::new(config), own, cluster })
    }

    /// The same cluster, for another spec or another GitSync.
    pub fn with(&self, config: Config) -> Result<Self> {
        if (config.account(), &config.namespace) != (self.config.account(), &self.config.namespace) {
            return Self::of(self.own.clone(), config);
        }
        Ok(Self {
            manager: ownership::manager(&config.namespace, &config.name),
            config: Arc::new(config),
            ..self.clone()
        })
    }

    /// With the rights that this object is written with. The right to make a GitSync is more than a child may have.
    pub fn acting_for(&self, object: &Object) -> Cow<'_, Self> {
        match object.role {
            Role::Child => Cow::Owned(Self { cluster: self.own.clone(), ..self.clone() }),
            _ => Cow::Borrowed(self),
        }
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

    /// Whether any of these objects is in the cluster.
    pub async fn has_any(&self, objects: Vec<Arc<Object>>) -> Result<bool> {
        let exists = |object: Arc<Object>| async move {
            let Some(place) = self.own.place_of(&object.key, object.api_version()).await? else { return Ok(false) };
            Ok(self.own.get_metadata(&place).await?.is_some())
        };
        Ok(super::each(objects, exists).await.into_iter().collect::<Result<Vec<_>>>()?.contains(&true))
    }

    /// The GitSyncs of its namespace that have these labels, and that can be read.
    pub async fn git_syncs(&self, selector: &str) -> Result<Vec<GitSync>> {
        let listed = match self.own.list(&Resource::GIT_SYNC, &self.config.namespace, selector).await {
            Err(error) if error.is_not_found() => Vec::new(),
            listed => listed?,
        };
        Ok(listed.into_iter().filter_map(|it| serde_json::from_value(it).ok()).collect())
    }

    /// The values of a Secret, read with the GitSync's rights.
    pub async fn secret(&self, secret: &SecretRef) -> Result<BTreeMap<String, String>> {
        let (namespace, name) = (secret.namespace.as_ref().unwrap_or(&self.config.namespace), &secret.name);
        let missing = || Error::refusal(&format!("namespace {namespace} has no Secret {name}"));
        Ok(entries(&self.cluster.get(&Resource::SECRET.at(namespace, name)).await?.ok_or_else(missing)?))
    }
}
