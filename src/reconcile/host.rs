//! What the GitSyncs of one process share.

use super::outside::Outside;
use super::publish::Backlog;
use super::turnstile::Turnstile;
use crate::destination::{Cluster, Lease, Watches};
use crate::ledger::Newcomers;
use crate::source::git::Remotes;
use std::sync::Arc;

/// It lasts as long as its Lease.
pub struct Host {
    /// Fenced by the Lease.
    pub cluster: Cluster,
    pub namespace: String,
    pub lease: Lease,
    pub remotes: Arc<Remotes>,
    pub watches: Arc<Watches>,
    pub newcomers: Newcomers,
    pub backlog: Backlog,
    pub turnstile: Turnstile,
    pub outside: Arc<dyn Outside>,
}
