//! Joins the engine to forges, notifications and metrics.

use super::args::Lease;
use super::progress::Progress;
use super::session::Session;
use crate::api::{PullRequest, Record};
use crate::destination::Destination;
use crate::forge::{Forges, Reporter};
use crate::model::CommitId;
use crate::prepare::PullRequests;
use crate::reconcile::{Outside, Serving, Settings, Subscription};
use crate::source::git::{Remote, Remotes};
use crate::source::network::Network;
use crate::web::{self, Metrics};
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex as Locked;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// How long a `sync` waits for the forge. What it has not told by then, the next one tells.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Surroundings {
    network: Arc<Network>,
    forges: Arc<Forges>,
    metrics: Option<Arc<Metrics>>,
    /// A daemon has none, since its reporters run by themselves.
    reporters: Option<Arc<Reporters>>,
}

/// Those of the GitSyncs that a `sync` writes for, by name. It may end at any moment, so it has them report when the queue rests.
#[derive(Default)]
pub struct Reporters(Locked<BTreeMap<String, Reporter>>);

impl Reporters {
    /// Returns whether the queue has a person's command to take up.
    pub async fn catch_up(&self, progress: &mut Progress) -> bool {
        let (all, mut has_asked) = (std::mem::take(&mut *self.0.lock()), false);
        for (name, mut reporter) in all {
            match tokio::time::timeout(PATIENCE, Box::pin(reporter.catch_up())).await {
                Ok(Ok(asked)) => has_asked |= asked,
                Ok(Err(error)) => progress.warn(&format!("cannot report to the forge: {error}")),
                Err(_) => progress.warn("cannot report to the forge: it does not answer"),
            }
            self.0.lock().entry(name).or_insert(reporter);
        }
        has_asked
    }
}

impl PullRequests for Surroundings {
    fn pull_request<'a>(
        &'a self,
        destination: &'a Destination,
        remote: &'a Remote,
        commit: CommitId,
    ) -> BoxFuture<'a, Result<Option<PullRequest>, String>> {
        async move { self.forges.pull_request(destination, remote, commit).await.map_err(|error| error.to_string()) }
            .boxed()
    }
}

impl Outside for Surroundings {
    fn companions(&self, subscription: Subscription) -> Vec<BoxFuture<'static, ()>> {
        let config = subscription.destination.config.clone();
        // The root's plans cover its tree, and a set reports for its members. Those have a forge only to ask it about approvals.
        let reports = config.spec.forge.is_some()
            && config.spec.parent.is_none()
            && config.spec.member.as_ref().is_none_or(|it| it.reports_itself);
        let reporter = reports.then(|| Reporter::new(self.forges.clone(), subscription.clone()));
        if let Some(reporters) = &self.reporters {
            reporters.0.lock().extend(reporter.map(|it| (config.name.clone(), it)));
            return Vec::new();
        }
        let notifier = config.spec.notify.clone().map(|settings| web::notify(subscription, settings).boxed());
        reporter.map(|it| it.run().boxed()).into_iter().chain(notifier).collect()
    }

    fn recorded(&self, namespace: &str, record: &Record) {
        self.metrics.iter().for_each(|metrics| metrics.count(namespace, record));
    }
}

impl Surroundings {
    pub fn of_daemon(network: Arc<Network>, forges: Arc<Forges>, metrics: Option<Arc<Metrics>>) -> Self {
        Self { network, forges, metrics, reporters: None }
    }

    pub fn of_sync(reporters: &Arc<Reporters>) -> Self {
        let forges = Arc::new(Forges::from_environment());
        Self { network: Arc::default(), forges, metrics: None, reporters: Some(reporters.clone()) }
    }

    pub fn settings(self, session: &Session, serving: Serving, lease: &Lease) -> Settings {
        let remotes = Arc::new(Remotes::new(session.cache.clone()).within(self.network.clone()));
        Settings {
            namespace: session.namespace.clone(),
            serving,
            remotes,
            lease_seconds: lease.lease_seconds,
            outside: Arc::new(self),
            roster: Arc::default(),
        }
    }
}
