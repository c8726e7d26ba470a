//! What the engine asks of the world beyond Git and the cluster, and what it lets that see.

use super::publish::Shown;
use crate::api::{Cursor, GitSyncStatus, Record, Reports, Request};
use crate::destination::{self, Destination, Resource};
use crate::ledger::records::Records;
use crate::model::Time;
use crate::prepare::PullRequests;
use crate::source::git::Remotes;
use futures::future::BoxFuture;
use serde_json::json;
use std::sync::Arc;
use tokio::sync::watch;

pub trait Outside: PullRequests {
    /// Tasks to run for as long as this process writes for the GitSync, and its spec stays the same.
    fn companions(&self, subscription: Subscription) -> Vec<BoxFuture<'static, ()>>;

    /// A record has joined the chain.
    fn recorded(&self, namespace: &str, record: &Record);
}

/// A companion's view of its GitSync. Nothing that a companion does holds up the queue.
#[derive(Clone)]
pub struct Subscription {
    pub destination: Destination,
    pub remotes: Arc<Remotes>,
    pub(super) shown: watch::Receiver<Shown>,
    /// Where the companions before had come to. A new one starts at the newest record.
    pub reports: Reports,
    /// Older records were restored from notes, and have been reported before.
    pub created: Time,
}

impl Subscription {
    pub fn status(&mut self) -> GitSyncStatus {
        self.shown.borrow_and_update().status.clone()
    }

    pub async fn changed(&mut self) {
        if self.shown.changed().await.is_err() {
            std::future::pending().await
        }
    }

    /// The commits' records after the cursor, at most 50, and the number that they reach.
    pub async fn unreported(&self, cursor: &Cursor, newest: u64) -> destination::Result<(Vec<Record>, u64)> {
        let reported = cursor.record.unwrap_or(newest);
        let last = newest.min(reported + 50).max(reported);
        let mut records = Records::of(&self.destination).read(reported + 1..=last).await?;
        records.retain(|record| record.outcome.is_of_commit() && record.finished_at >= self.created);
        Ok((records, last))
    }

    /// Leaves a person's request with the GitSync, or with a member of the set, and returns its id.
    pub async fn ask(&self, member: Option<&str>, mut request: Request) -> destination::Result<String> {
        let (cluster, namespace) = (&self.destination.home.cluster, &self.destination.config.namespace);
        let place = member.map_or_else(|| self.destination.git_sync(), |name| Resource::GIT_SYNC.at(namespace, name));
        request.intervention.by = cluster.username().await?;
        let id = request.id();
        cluster.merge_status(&place, &json!({"status": {"requests": {&id: request}}})).await?;
        Ok(id)
    }

    /// `name` is a field of [`Reports`].
    pub async fn store(&self, name: &str, cursor: &Cursor) -> destination::Result<()> {
        let place = self.destination.git_sync();
        self.destination
            .home
            .cluster
            .merge_status(&place, &json!({"status": {"reports": {name: cursor}}}))
            .await
            .map(drop)
    }
}
