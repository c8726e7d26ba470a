//! A command's connection to the cluster.

use super::args::{Global, Source};
use super::{Exit, Result, Stop};
use crate::api::{GitSync, GitSyncSet, GitSyncSpec, SET_PREFIX};
use crate::destination::{Cluster, Destination, Home, Place, Resource};
use crate::model::{Json, text, to_json};
use crate::source::network::{self, Network};
use crate::state::Config;
use futures::stream::{BoxStream, StreamExt};
use kube::ResourceExt;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::runtime::{WatchStreamExt, watcher};
use serde::de::DeserializeOwned;
use std::path::PathBuf;
use std::sync::Arc;

pub struct Session {
    pub cluster: Cluster,
    pub home: Home,
    pub namespace: String,
    pub cache: PathBuf,
    /// The way to the API server, without credentials.
    server: kube::Config,
}

async fn config(global: &Global) -> Result<kube::Config> {
    let options = KubeConfigOptions { context: global.context.clone(), ..KubeConfigOptions::default() };
    Ok(match &global.kubeconfig {
        Some(path) => kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
        None if global.context.is_some() => kube::Config::from_kubeconfig(&options).await?,
        None => kube::Config::infer()
            .await
            .map_err(|_| Stop::failed("no usable kubeconfig; set KUBECONFIG, or pass --kubeconfig"))?,
    })
}

pub fn cache(global: &Global) -> PathBuf {
    global.cache_dir.clone().unwrap_or_else(|| dirs::cache_dir().unwrap_or_else(std::env::temp_dir).join("lockstep"))
}

impl Session {
    pub async fn open(global: &Global) -> Result<Self> {
        Self::within(global, Arc::default()).await
    }

    /// `network` says where tenants may go.
    pub async fn within(global: &Global, network: Arc<Network>) -> Result<Self> {
        let mut server = config(global).await?;
        let cluster = Cluster::new(server.clone())?;
        server.auth_info = Default::default();
        let namespace = global.namespace.clone().unwrap_or_else(|| cluster.default_namespace().into());
        let home = Home::new(cluster.clone(), network::permissions(network, global.allow_kubeconfig_programs));
        Ok(Self { cluster, home, namespace, cache: cache(global), server })
    }

    pub fn anonymous(&self) -> Result<Cluster> {
        Ok(Cluster::new(self.server.clone())?)
    }

    /// A GitSync as a process in its own namespace would run it.
    pub fn destination(&self, name: &str, spec: GitSyncSpec) -> Result<Destination> {
        Ok(Destination::new(&self.home, &self.namespace, &self.namespace, name, spec)?)
    }

    pub fn place(&self, name: &str) -> Place {
        Resource::GIT_SYNC.at(&self.namespace, name)
    }

    pub async fn find(&self, name: &str) -> Result<Option<GitSync>> {
        Ok(self.cluster.get(&self.place(name)).await?.map(serde_json::from_value).transpose()?)
    }

    /// A name is a set's only if no GitSync has it, or if it is written as that set's ledger is.
    pub async fn find_set(&self, name: &str) -> Result<Option<GitSyncSet>> {
        let place = Resource::GIT_SYNC_SET.at(&self.namespace, name.strip_prefix(SET_PREFIX).unwrap_or(name));
        let found = match self.cluster.get(&place).await {
            // Whoever may not read sets has none.
            Err(error) if error.is_refusal() => None,
            found => found?,
        };
        match found {
            Some(set) if self.find(name).await?.is_none() => Ok(Some(serde_json::from_value(set)?)),
            _ => Ok(None),
        }
    }

    pub fn of_set(&self, set: &str) -> Result<Destination> {
        Ok(Destination::of(&self.home, Config::of_set(&self.namespace, &self.namespace, set, Default::default()))?)
    }

    /// Where the ledger of a GitSync or a set is. One that is gone is looked for in this cluster.
    pub async fn ledger(&self, name: &str) -> Result<Destination> {
        if let Some(set) = self.find_set(name).await? {
            return self.of_set(&set.name_any());
        }
        self.ledger_for(name, &self.find(name).await?.map(|it| it.spec).unwrap_or_default())
    }

    /// It takes only the cluster from `spec`, so that no other setting can keep the ledger from being read.
    pub fn ledger_for(&self, name: &str, spec: &GitSyncSpec) -> Result<Destination> {
        self.destination(name, GitSyncSpec { cluster: spec.cluster.clone(), ..Default::default() })
    }

    pub async fn git_sync(&self, name: &str) -> Result<GitSync> {
        if let Some(sync) = self.find(name).await? {
            return Ok(sync);
        }
        let others = self.cluster.list_metadata(&Resource::GIT_SYNC, &self.namespace, "").await.unwrap_or_default();
        let hint = match others.is_empty() {
            true => "Name its namespace with -n.".into(),
            false => text::suggest(name, others.iter().map(Json::name)),
        };
        Err(Stop::failed(format!("namespace {} has no GitSync {name}. {hint}", self.namespace)))
    }

    /// The spec that the flags make of the GitSync's own.
    pub fn spec(&self, name: &str, existing: Option<&GitSync>, source: &Source) -> Result<GitSyncSpec> {
        let spec = source.over(existing.map(|sync| sync.spec.clone()).unwrap_or_default());
        if spec.repo.is_empty() {
            return Err(Stop(
                Exit::Usage,
                format!("namespace {} has no GitSync {name} yet, so give --repo", self.namespace),
            ));
        }
        Ok(spec)
    }

    /// A GitSync or a set, now and after each change; `None` while there is none.
    pub fn follow<T: DeserializeOwned + Send + 'static>(&self, place: &Place) -> BoxStream<'static, Option<T>> {
        let config = watcher::Config::default().fields(&format!("metadata.name={}", place.name));
        let events = watcher::watcher(self.cluster.api(&place.resource, &self.namespace), config)
            .backoff(self.cluster.ambient.backoff_for_watches());
        let mut is_listed = false;
        let mut read = move |event| match event {
            Ok(watcher::Event::InitDone) => (!std::mem::take(&mut is_listed)).then_some(None),
            Ok(watcher::Event::Apply(object) | watcher::Event::InitApply(object)) => {
                is_listed = true;
                Some(serde_json::from_value(to_json(&object)).ok())
            }
            Ok(watcher::Event::Delete(_)) => Some(None),
            _ => None,
        };
        events.filter_map(move |event| std::future::ready(read(event))).boxed()
    }
}
