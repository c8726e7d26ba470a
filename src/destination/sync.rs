//! A cluster as one GitSync may use it.

use super::client::Cluster;
use super::error::{Error, Result};
use super::fence::Fence;
use super::link::{Home, Link};
use super::resource::{Place, Resource};
use crate::api::foreign::values::entries;
use crate::api::{GitSync, GitSyncSpec, Layout, SecretRef, local_path};
use crate::model::{Object, Role, Time, ownership};
use crate::state::Config;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

fn acting(cluster: &Cluster, account: Option<(&str, &str)>) -> Result<Cluster> {
    account.map_or(Ok(cluster.clone()), |(namespace, name)| cluster.acting_as(namespace, name))
}

#[derive(Clone)]
pub struct Destination {
    pub config: Arc<Config>,
    /// The field manager of what it applies.
    pub manager: String,
    /// With lockstep's own rights, for the ledger.
    pub own: Cluster,
    /// With the GitSync's rights, for all that Git asks for.
    pub cluster: Cluster,
    /// The cluster that the GitSync itself is in, with lockstep's own rights.
    pub home: Arc<Home>,
    /// Set if the two are not the same, with the fence of the Lease there.
    remote: Option<(Arc<Link>, Option<Fence>)>,
}

impl Destination {
    pub fn new(home: &Home, daemons: &str, namespace: &str, name: &str, spec: GitSyncSpec) -> Result<Self> {
        let labels = Default::default();
        Self::of(home, Config { namespace: namespace.into(), name: name.into(), home: daemons.into(), spec, labels })
    }

    pub fn of(home: &Home, config: Config) -> Result<Self> {
        Self::through(home, home.link(&config)?.map(|link| (link, None)), config)
    }

    pub fn through(here: &Home, remote: Option<(Arc<Link>, Option<Fence>)>, config: Config) -> Result<Self> {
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
        let home = here.with(here.cluster.apart());
        let (mut own, mut cluster) = (home.cluster.clone(), acting(&home.cluster, config.account())?);
        if let Some((link, fence)) = &remote {
            let there = fence.iter().fold(link.cluster.apart(), |it, fence| it.fenced(fence.clone()));
            // A tenant has the rights of its kubeconfig there, unless it names an account.
            let theirs = acting(&there, config.account().filter(|_| config.spec.service_account_name.is_some()))?;
            (own, cluster) = match config.spec.layout {
                Layout::Plain => (there, theirs),
                _ => (there.keeping_git_syncs_in(&own), theirs.keeping_git_syncs_in(&cluster)),
            };
        }
        let manager = ownership::manager(namespace, name);
        Ok(Self { manager, config: Arc::new(config), own, cluster, home: Arc::new(home), remote })
    }

    /// The cluster that the GitSync itself is in, with its rights. Its Secrets are there.
    pub fn beside(&self) -> Result<Cluster> {
        if self.remote.is_some() { acting(&self.home.cluster, self.config.account()) } else { Ok(self.cluster.clone()) }
    }

    /// For another spec or another GitSync.
    pub fn with(&self, config: Config) -> Result<Self> {
        if (&config.spec.cluster, &config.namespace) != (&self.config.spec.cluster, &self.config.namespace) {
            return Self::of(&self.home, config);
        }
        if config.account() != self.config.account() {
            return Self::through(&self.home, self.remote.clone(), config);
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

    /// In the cluster of [`Self::home`].
    pub fn git_sync(&self) -> Place {
        match self.config.set_name() {
            Some(name) => Resource::GIT_SYNC_SET.at(&self.config.namespace, name),
            None => Resource::GIT_SYNC.at(&self.config.namespace, &self.config.name),
        }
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
        let listed = match self.home.cluster.list(&Resource::GIT_SYNC, &self.config.namespace, selector).await {
            Err(error) if error.is_not_found() => Vec::new(),
            listed => listed?,
        };
        Ok(listed.into_iter().filter_map(|it| serde_json::from_value(it).ok()).collect())
    }

    /// The values of a Secret, read with the GitSync's rights.
    pub async fn secret(&self, secret: &SecretRef) -> Result<BTreeMap<String, String>> {
        let (namespace, name) = (secret.namespace.as_ref().unwrap_or(&self.config.namespace), &secret.name);
        let missing = || Error::refusal(&format!("namespace {namespace} has no Secret {name}"));
        Ok(entries(&self.beside()?.get(&Resource::SECRET.at(namespace, name)).await?.ok_or_else(missing)?))
    }
}
