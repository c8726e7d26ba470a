//! What the GitSyncs of one cluster share: a Lease there, and the watches.

use super::turnstile::Turnstile;
use crate::destination::{Cluster, Fence, Lease, Link, Resource, Result, Route, Watches, crds};
use crate::ledger::Newcomers;
use parking_lot::Mutex as Locked;
use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;
use tokio::time::Instant;

/// For this long a cluster that could not be reached is not tried again, however many GitSyncs ask.
const REMEMBERED: Duration = Duration::from_secs(1);

pub struct Site {
    /// Fenced by the Lease.
    pub cluster: Cluster,
    pub lease: Lease,
    /// `None` for the process's own cluster.
    pub link: Option<Arc<Link>>,
    pub watches: Arc<Watches>,
    pub newcomers: Newcomers,
    pub turnstile: Turnstile,
}

impl Site {
    pub fn new(cluster: &Cluster, lease: Lease, link: Option<Arc<Link>>, is_cluster_wide: bool) -> Self {
        let (watches, (newcomers, turnstile)) =
            (Arc::new(Watches::new(cluster.clone(), is_cluster_wide)), Default::default());
        Self { cluster: cluster.fenced(lease.fence()), lease, link, watches, newcomers, turnstile }
    }

    /// The ledgers there need lockstep's kinds, and a namespace of the GitSync's name.
    async fn open(link: Arc<Link>, namespace: &str, lease_seconds: u64) -> Result<Self> {
        let (cluster, place) = (&link.cluster.clone(), Resource::NAMESPACE.at("", namespace));
        link.check().await?;
        // Credentials that may not see the CRDs are unlikely to reach every namespace.
        let is_cluster_wide = crds::ensure(cluster).await?;
        if matches!(cluster.get_metadata(&place).await, Ok(None)) {
            cluster.create_or_adopt(&place, &place.manifest()).await?;
        }
        Ok(Self::new(cluster, Lease::take(cluster, namespace, lease_seconds).await?, Some(link), is_cluster_wide))
    }

    pub fn remote(&self) -> Option<(Arc<Link>, Option<Fence>)> {
        self.link.clone().map(|link| (link, Some(self.lease.fence())))
    }

    /// Whether it is another cluster, and does not answer.
    pub fn is_away(&self) -> bool {
        self.link.is_some() && self.lease.fence().has_lapsed()
    }

    fn has_ended(&self) -> bool {
        self.lease.fence().is_lost() || self.link.as_ref().is_some_and(|it| it.retired().is_cancelled())
    }

    /// Ends when another cluster's Lease is lost, or its Secret names another server.
    pub async fn end(&self) {
        let Some(link) = &self.link else { return std::future::pending().await };
        link.retired().run_until_cancelled(self.lease.fence().lost()).await;
    }
}

#[derive(Default)]
struct Slot {
    site: Locked<Weak<Site>>,
    /// Held by the one that connects for all. It has the last failure.
    opening: tokio::sync::Mutex<Option<(Instant, crate::destination::Error)>>,
}

/// The other clusters that are in use.
#[derive(Default)]
pub struct Sites(Locked<HashMap<Route, Arc<Slot>>>);

impl Sites {
    pub async fn get(&self, link: Arc<Link>, namespace: &str, lease_seconds: u64) -> Result<Arc<Site>> {
        let slot = self.0.lock().entry(link.route().clone()).or_default().clone();
        let mut failure = slot.opening.lock().await;
        if let Some(site) = slot.site.lock().upgrade().filter(|it| !it.has_ended()) {
            return Ok(site);
        }
        if let Some((_, error)) = failure.as_ref().filter(|(at, _)| at.elapsed() < REMEMBERED) {
            return Err(error.clone());
        }
        let opened = Box::pin(Site::open(link, namespace, lease_seconds)).await.map(Arc::new);
        *failure = opened.as_ref().err().map(|error| (Instant::now(), error.clone()));
        opened.inspect(|site| *slot.site.lock() = Arc::downgrade(site))
    }

    pub fn all(&self) -> Vec<Arc<Site>> {
        self.0.lock().values().filter_map(|slot| slot.site.lock().upgrade()).collect()
    }
}
