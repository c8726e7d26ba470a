//! A command's connection to the cluster.

use super::args::{Global, Source};
use super::{Exit, Result, Stop};
use crate::api::{GitSync, GitSyncSpec};
use crate::destination::{Cluster, Destination, Place, Resource};
use crate::model::{Json, text, to_json};
use futures::stream::{BoxStream, StreamExt};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::runtime::{WatchStreamExt, watcher};
use std::path::PathBuf;

pub struct Session {
    pub cluster: Cluster,
    pub namespace: String,
    pub cache: PathBuf,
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
        let cluster = Cluster::new(config(global).await?)?;
        let namespace = global.namespace.clone().unwrap_or_else(|| cluster.default_namespace().into());
        Ok(Self { cluster, namespace, cache: cache(global) })
    }

    /// A GitSync as a process in its own namespace would run it.
    pub fn destination(&self, name: &str, spec: GitSyncSpec) -> Result<Destination> {
        Ok(Destination::new(self.cluster.clone(), &self.namespace, &self.namespace, name, spec)?)
    }

    pub fn place(&self, name: &str) -> Place {
        Resource::GIT_SYNC.at(&self.namespace, name)
    }

    pub async fn find(&self, name: &str) -> Result<Option<GitSync>> {
        Ok(self.cluster.get(&self.place(name)).await?.map(serde_json::from_value).transpose()?)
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

    /// The GitSync now and after each change; `None` while there is none.
    pub fn follow(&self, name: &str) -> BoxStream<'static, Option<GitSync>> {
        let config = watcher::Config::default().fields(&format!("metadata.name={name}"));
        let events = watcher::watcher(self.cluster.api(&Resource::GIT_SYNC, &self.namespace), config)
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
