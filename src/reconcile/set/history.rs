//! Follows the branch of a set's members, as far back as the last of them.

use crate::destination::Destination;
use crate::model::CommitId;
use crate::queue::fleet::Order;
use crate::source::git::{self, Poll, Remote, Remotes, Snapshot};
use crate::source::{Result, missing_branch, remote_of, resolve};
use std::collections::BTreeSet;
use std::sync::Arc;
use tokio::sync::watch;

/// So many of the newest commits are read in full, for the status and the records.
const RECENT: usize = 200;

pub struct History {
    pub destination: Destination,
    remote: Arc<Remote>,
    _poll: Poll,
    snapshots: watch::Receiver<Snapshot>,
    /// The fetch that has to end first. An older one may lack what the set has passed, which would look like a force-push.
    awaited: Option<u64>,
    /// With the revisions that it was made for.
    order: (BTreeSet<String>, Arc<Order>),
    /// Why the latest fetch failed.
    pub trouble: Option<String>,
}

impl History {
    pub fn follow(destination: Destination, remotes: &Remotes) -> Self {
        let (remote, spec) = (remote_of(&destination, remotes), &destination.config.spec);
        remote.follow(spec.branch.as_deref());
        let (poll, snapshots) = (remote.poll_every(spec.poll_seconds.unwrap_or(60)), remote.snapshots());
        let awaited = Some(remote.request());
        Self { destination, remote, _poll: poll, snapshots, awaited, order: Default::default(), trouble: None }
    }

    pub fn refresh(&mut self) {
        self.awaited = Some(self.remote.request());
    }

    pub async fn news(&mut self) {
        drop(self.snapshots.changed().await);
    }

    /// From the oldest of these revisions that the branch has.
    pub async fn order(&mut self, revisions: BTreeSet<String>) -> Result<Arc<Order>> {
        if let Some(ticket) = self.awaited {
            self.remote.served(ticket).await;
        }
        let (Snapshot { refs, error }, config) = (self.snapshots.borrow_and_update().clone(), &self.destination.config);
        self.trouble = error.as_ref().map(|it| format!("cannot fetch {}: {it}", git::redact(&config.spec.repo)));
        let refs = match (refs, error.filter(|_| self.order.1.tip().is_none()), self.trouble.clone()) {
            (_, Some(git::Error::Refused(_)), Some(trouble)) => return Err(git::Error::Refused(trouble).into()),
            (Some(refs), None, _) => refs,
            (.., trouble) => {
                return Err(git::Error::Away(trouble.unwrap_or("the branch is being fetched".into())).into());
            }
        };
        self.awaited = None;
        let missing = || git::Error::Refused(missing_branch(config, &refs).to_string());
        let tip = refs.tip(config.spec.branch.as_deref()).ok_or_else(missing)?;
        if (&revisions, Some(tip)) == (&self.order.0, self.order.1.tip()) {
            return Ok(self.order.1.clone());
        }
        let known = &self.order.1;
        let read = self.remote.read(|history| {
            let mut commits = vec![tip];
            for revision in &revisions {
                let named = resolve(history, &refs, revision).filter(|it| !commits.contains(it));
                let from =
                    |first: CommitId| Ok(history.after(Some(first), tip)?.map(|rest| [vec![first], rest].concat()));
                let longer: git::Result<_> = match named {
                    _ if revision == "root" => history.after(None, tip),
                    Some(first) if history.contains(tip, first)? => from(first),
                    _ => continue,
                };
                commits = longer?.filter(|it| it.len() > commits.len()).unwrap_or(commits);
            }
            let recent = commits.iter().skip(commits.len().saturating_sub(RECENT));
            let recent = recent.map(|id| known.commit(*id).map_or_else(|| history.commit(*id), |it| Ok(it.clone())));
            let recent = recent.collect::<git::Result<_>>()?;
            Ok(Order::new(commits, recent))
        });
        self.order = (revisions.clone(), Arc::new(read.await?));
        Ok(self.order.1.clone())
    }
}
