//! Speaks for one GitSync on its forge. It only reads what the queue has done, so it can fall behind and catch up.

use super::outcomes::{Outcomes, Sequel};
use super::plans::Plans;
use super::registry::Forges;
use super::{Error, Result};
use crate::api::{Cursor, GitSyncStatus, Phase};
use crate::reconcile::Subscription;
use crate::source::git::Remote;
use crate::source::remote_of;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

/// News that comes together is told together.
const GATHERING: Duration = Duration::from_millis(500);

pub struct Reporter {
    forges: Arc<Forges>,
    subscription: Subscription,
    remote: Arc<Remote>,
    outcomes: Outcomes,
    plans: Plans,
    /// Why the plans were not all made, when they were last due.
    plans_error: Option<Error>,
    cursor: Cursor,
    stored: Option<Cursor>,
}

impl Reporter {
    pub fn new(forges: Arc<Forges>, subscription: Subscription) -> Self {
        let remote = remote_of(&subscription.destination, &subscription.remotes);
        Self {
            outcomes: Outcomes::new(subscription.clone(), remote.clone()),
            plans: Plans::new(subscription.destination.clone(), subscription.remotes.clone()),
            cursor: subscription.reports.forge.clone(),
            plans_error: None,
            stored: None,
            forges,
            subscription,
            remote,
        }
    }

    /// Trouble with a plan is no failure of the round, since outcomes must not wait for it.
    async fn round(&mut self, queue: &GitSyncStatus, plans_are_due: bool) -> Result<Sequel> {
        let result = match self.forges.get(&self.subscription.destination).await {
            Ok(Some(forge)) => {
                let sequel = self.outcomes.update(&forge, queue, &mut self.cursor).await;
                if plans_are_due {
                    self.plans_error = self.plans.update(&forge, queue).await.err();
                }
                sequel
            }
            none => none.map(|_| Sequel::default()),
        };
        let error = result.as_ref().err().or(self.plans_error.as_ref()).map(Error::to_string);
        self.cursor.error = error.or(self.outcomes.refused.clone()).unwrap_or_default();
        if self.stored.as_ref() != Some(&self.cursor) && self.subscription.store("forge", &self.cursor).await.is_ok() {
            self.stored = Some(self.cursor.clone());
        }
        result
    }

    /// Tells all that has happened so far. Returns whether it has found a person's command for the queue to take up.
    pub async fn catch_up(&mut self) -> Result<bool> {
        loop {
            let queue = self.subscription.status();
            let Sequel { has_more, has_asked } = self.round(&queue, false).await?;
            if has_asked || !has_more {
                return self
                    .outcomes
                    .refused
                    .clone()
                    .filter(|_| !has_asked)
                    .map_or(Ok(has_asked), |it| Err(Error::new(it)));
            }
        }
    }

    pub async fn run(self) {
        let (remote, bell, rung) =
            (self.remote.clone(), self.forges.bell(&self.subscription.destination), Notify::new());
        // A webhook must reach Git even while the forge's API keeps the reports waiting.
        let relay = async {
            loop {
                bell.notified().await;
                remote.served(remote.request()).await;
                rung.notify_one();
            }
        };
        tokio::join!(relay, self.keep_reporting(&rung));
    }

    async fn keep_reporting(mut self, rung: &Notify) {
        let destination = self.subscription.destination.clone();
        let period = Duration::from_secs(destination.config.spec.poll_seconds.unwrap_or(60).clamp(1, 86_400));
        let mut backoff = destination.own.ambient.backoff(period.as_secs().min(60));
        let (mut poll, mut basis) = (Instant::now(), None);
        self.remote.follow(destination.config.spec.branch.as_deref());
        self.remote.served(self.remote.request()).await;
        loop {
            let queue = self.subscription.status();
            // Plans follow the queue only when it rests, or each commit of a burst would have them all made again.
            let now = Some((queue.applied_commit.clone(), queue.phase, queue.observed_refresh.clone()));
            let plans_are_due = poll <= Instant::now() || (queue.phase != Phase::Applying && now != basis);
            let result = self.round(&queue, plans_are_due).await;
            let pause = match result.as_ref().err().or(self.plans_error.as_ref().filter(|_| plans_are_due)) {
                Some(error) => {
                    tracing::warn!(gitsync = destination.config.name, %error, "cannot report to the forge");
                    if let Error::Limited(left) = error { *left } else { backoff.pause() }
                }
                None => period,
            };
            if result.is_ok() && self.plans_error.is_none() {
                backoff.reset();
            }
            if plans_are_due || result.is_err() {
                (poll, basis) = (Instant::now() + pause, now);
            }
            let has_more = result.as_ref().is_ok_and(|it| it.has_more);
            tokio::select! {
                () = self.subscription.changed(), if result.is_ok() && !has_more => {}
                () = rung.notified() => poll = Instant::now(),
                () = sleep_until(if has_more { Instant::now() } else { poll }) => {}
            }
            sleep(GATHERING).await;
        }
    }
}
