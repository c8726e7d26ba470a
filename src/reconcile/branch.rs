//! Follows the fetches of a GitSync's branch.

use crate::api::{self, GitSync};
use crate::ledger::notes;
use crate::model::{CommitId, Time};
use crate::queue::Trouble;
use crate::source::Source;
use crate::source::git::{self, Refs, Remote, Snapshot};
use kube::ResourceExt;
use std::sync::Arc;
use tokio::sync::watch;

pub struct Branch {
    remote: Arc<Remote>,
    _poll: git::Poll,
    snapshots: watch::Receiver<Snapshot>,
    /// When this process began to follow it.
    pub since: Time,
    /// The fetch that must end before the queue is trusted, and the `refresh` that asked for it.
    awaited: Option<u64>,
    asked_refresh: Option<String>,
    /// The last that has been answered.
    pub refresh: Option<String>,
    /// Why the latest fetch failed.
    pub trouble: Option<Trouble>,
    pub refs: Arc<Refs>,
    /// The notes' commit that was last read.
    pub notes: Option<CommitId>,
}

/// What a look at the fetches has shown.
#[derive(Default)]
pub struct Fetched {
    pub is_readable: bool,
    /// A refresh has just been answered.
    pub is_refreshed: bool,
}

fn refresh_of(sync: &GitSync) -> Option<String> {
    sync.annotations().get(api::REFRESH).cloned()
}

impl Branch {
    pub fn new(source: &Source, sync: &GitSync) -> Self {
        let (remote, config) = (source.remote.clone(), &source.destination.config);
        remote.follow(config.spec.branch.as_deref());
        if config.spec.notes {
            remote.follow(Some(&notes::reference(&config.name)));
        }
        Self {
            _poll: remote.poll_every(config.spec.poll_seconds.unwrap_or(60)),
            snapshots: remote.snapshots(),
            since: source.destination.now(),
            awaited: Some(remote.request()),
            asked_refresh: refresh_of(sync),
            refresh: None,
            trouble: None,
            refs: Arc::default(),
            notes: None,
            remote,
        }
    }

    /// Ends when the remote has something new to say.
    pub async fn news(&mut self) {
        tokio::select! {
            biased;
            Ok(()) = self.snapshots.changed() => {}
            () = self.remote.served(self.awaited.unwrap_or(u64::MAX)) => {}
        }
    }

    pub fn fetch(&mut self) {
        self.awaited = Some(self.remote.request());
    }

    /// Whether a fetch has moved a branch since the last look.
    pub fn has_news(&self) -> bool {
        self.snapshots.borrow().refs.as_ref().is_some_and(|refs| refs.tips != self.refs.tips)
    }

    /// Whether `refs` is of a fetch that began after the latest `refresh`.
    pub fn is_current(&self) -> bool {
        self.awaited.is_none()
    }

    /// Until the queue `is_located`, only a fetch of its own counts.
    pub fn look(&mut self, sync: &GitSync, is_located: bool, now: Time) -> Fetched {
        if refresh_of(sync) != self.asked_refresh {
            (self.asked_refresh, self.awaited) = (refresh_of(sync), Some(self.remote.request()));
        }
        self.awaited = self.awaited.filter(|ticket| !self.remote.has_served(*ticket));
        let Snapshot { refs, error } = self.snapshots.borrow_and_update().clone();
        if self.awaited.is_some() && !is_located {
            return Fetched::default();
        }
        let (is_away, since) =
            (matches!(error, Some(git::Error::Away(_))), self.trouble.as_ref().map_or(now, |it| it.since));
        self.trouble = error.map(|error| Trouble { message: error.to_string(), needs_a_person: !is_away, since });
        let is_refreshed = self.is_current() && !is_away && self.refresh != self.asked_refresh;
        if is_refreshed {
            self.refresh.clone_from(&self.asked_refresh);
        }
        Fetched { is_readable: refs.map(|refs| self.refs = refs).is_some(), is_refreshed }
    }
}
