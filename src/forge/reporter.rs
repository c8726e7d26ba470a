//! The task that speaks for one GitSync on its forge. It only reads what the queue has done, so it can fall behind and catch up.

use super::Error;
use super::outcomes::Outcomes;
use super::plans::Plans;
use super::registry::Forges;
use crate::api::Phase;
use crate::reconcile::Subscription;
use crate::source::remote_of;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until};

/// News that comes together is told together.
const GATHERING: Duration = Duration::from_millis(500);

pub async fn report(forges: Arc<Forges>, subscription: Subscription) {
    let (remote, bell, mut watched) = (
        remote_of(&subscription.destination, &subscription.remotes),
        forges.bell(&subscription.destination),
        subscription.clone(),
    );
    let period = Duration::from_secs(subscription.destination.config.spec.poll_seconds.unwrap_or(60).clamp(1, 86_400));
    let rung = tokio::sync::Notify::new();
    // A webhook must reach Git even while the forge's API keeps the reports waiting.
    let relay = async {
        loop {
            bell.notified().await;
            remote.served(remote.request()).await;
            rung.notify_one();
        }
    };
    let work = async {
        let (mut outcomes, mut plans) = (Outcomes::new(&subscription, &remote), Plans::default());
        let (mut cursor, mut stored) = (subscription.reports.forge.clone(), None);
        let (mut backoff, mut poll, mut basis) =
            (subscription.destination.own.ambient.backoff(period.as_secs().min(60)), Instant::now(), None);
        remote.follow(subscription.destination.config.spec.branch.as_deref());
        remote.served(remote.request()).await;
        loop {
            let queue = watched.status();
            // Plans follow the queue only when it rests, or each commit of a burst would have them all made again.
            let now = Some((queue.applied_commit.clone(), queue.phase, queue.observed_refresh.clone()));
            let plans_are_due = poll <= Instant::now() || (queue.phase != Phase::Applying && now != basis);
            let round = async {
                let Some(forge) = forges.get(&subscription.destination).await? else { return Ok(false) };
                let has_more = outcomes.update(&forge, &queue, &mut cursor).await;
                if plans_are_due {
                    plans.update(&forge, &subscription, &remote, &queue).await?;
                }
                has_more
            };
            let result = round.await;
            cursor.error = result.as_ref().err().map(Error::to_string).unwrap_or_default();
            if stored.as_ref() != Some(&cursor) && subscription.store("forge", &cursor).await.is_ok() {
                stored = Some(cursor.clone());
            }
            match result {
                Ok(has_more) => {
                    backoff.reset();
                    if plans_are_due {
                        (poll, basis) = (Instant::now() + period, now);
                    }
                    tokio::select! {
                        () = watched.changed(), if !has_more => {}
                        () = rung.notified() => poll = Instant::now(),
                        () = sleep_until(if has_more { Instant::now() } else { poll }) => {}
                    }
                }
                Err(error) => {
                    tracing::warn!(gitsync = subscription.destination.config.name, %error, "cannot report to the forge");
                    tokio::select! {
                        () = sleep(if let Error::Limited(left) = error { left } else { backoff.pause() }) => {}
                        () = rung.notified() => poll = Instant::now(),
                    }
                }
            }
            sleep(GATHERING).await;
        }
    };
    tokio::join!(relay, work);
}
