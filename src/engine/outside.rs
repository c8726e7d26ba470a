//! What the engine asks of the world beyond Git and the cluster, and what it lets that see.

use super::Scope;
use super::publish::Shown;
use crate::api::{Cursor, GitSyncStatus, PullRequest, Record, Reports, Time};
use crate::cluster::{self, Resource};
use crate::git::{CommitId, Remote, Remotes};
use futures::future::BoxFuture;
use serde_json::json;
use std::sync::Arc;
use tokio::sync::watch;

pub trait Outside: Send + Sync {
    /// The merged pull request that brought a commit of the branch, or why the forge cannot say.
    fn pull_request<'a>(
        &'a self,
        scope: &'a Scope,
        remote: &'a Remote,
        commit: CommitId,
    ) -> BoxFuture<'a, Result<Option<PullRequest>, String>>;

    /// Tasks to run for as long as this process writes for the GitSync, and its spec stays the same.
    fn companions(&self, seat: Seat) -> Vec<BoxFuture<'static, ()>>;

    /// A record has joined the chain.
    fn recorded(&self, namespace: &str, record: &Record);
}

/// A companion's view of its GitSync. Nothing that a companion does holds up the queue.
#[derive(Clone)]
pub struct Seat {
    pub scope: Scope,
    pub remotes: Arc<Remotes>,
    pub(super) shown: watch::Receiver<Shown>,
    /// Where the companions before had come to. A new one starts at the newest record.
    pub reports: Reports,
    /// Older records were restored from notes, and have been reported before.
    pub(super) created: Time,
}

impl Seat {
    pub fn status(&mut self) -> GitSyncStatus {
        self.shown.borrow_and_update().status.clone()
    }

    pub async fn changed(&mut self) {
        if self.shown.changed().await.is_err() {
            std::future::pending().await
        }
    }

    /// The commits' records after the cursor, at most 50, and the number that they reach.
    pub async fn unreported(&self, cursor: &Cursor, newest: u64) -> cluster::Result<(Vec<Record>, u64)> {
        let reported = cursor.record.unwrap_or(newest);
        let last = newest.min(reported + 50).max(reported);
        let mut records = self.scope.records().read(reported + 1..=last).await?;
        records.retain(|record| record.outcome.is_of_commit() && record.finished_at >= self.created);
        Ok((records, last))
    }

    /// `name` is a field of [`Reports`].
    pub async fn store(&self, name: &str, cursor: &Cursor) -> cluster::Result<()> {
        let place = Resource::GIT_SYNC.at(&self.scope.namespace, &self.scope.name);
        self.scope.own.merge_status(&place, &json!({"status": {"reports": {name: cursor}}})).await.map(drop)
    }
}
