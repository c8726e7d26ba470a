//! What the GitSyncs of one process share.

use super::clearances::Clearances;
use super::outside::Outside;
use super::publish::Backlog;
use super::site::{Site, Sites};
use crate::api::GitSync;
use crate::destination::{Home, Result};
use crate::source::git::Remotes;
use crate::state::Config;
use kube::ResourceExt;
use std::sync::Arc;

/// It lasts as long as its Lease.
pub struct Host {
    /// Fenced by the Lease.
    pub home: Home,
    pub namespace: String,
    pub local: Arc<Site>,
    pub sites: Sites,
    pub lease_seconds: u64,
    pub remotes: Arc<Remotes>,
    pub backlog: Backlog,
    pub clearances: Clearances,
    pub outside: Arc<dyn Outside>,
}

impl Host {
    /// How a status names this process.
    pub fn holder(&self) -> String {
        self.local.lease.holder()
    }

    pub fn config_of(&self, sync: &GitSync) -> Config {
        let (namespace, name, home) = (sync.namespace().unwrap_or_default(), sync.name_any(), self.namespace.clone());
        Config { namespace, name, home, spec: sync.spec.clone(), labels: sync.labels().clone() }
    }

    pub async fn site_of(&self, sync: &GitSync) -> Result<Arc<Site>> {
        let Some(link) = self.home.link(&self.config_of(sync))? else { return Ok(self.local.clone()) };
        self.sites.get(link, &sync.namespace().unwrap_or_default(), self.lease_seconds).await
    }
}
