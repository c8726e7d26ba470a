//! Notices objects that have broken down since their commit, such as a workload whose pods crash.

use super::context::Context;
use crate::destination::each;
use crate::model::Key;
use crate::plan::health::Health;
use crate::prepare::health_now;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use tokio::time::Instant;

/// What has changed is looked at after this long, so that a burst of commits does not wait for it.
const SETTLING: Duration = Duration::from_secs(5);
/// No watch tells of a pod that has come to crash.
const PERIOD: Duration = Duration::from_secs(15);
const AT_ONCE: usize = 100;

#[derive(Default)]
pub struct Stuck {
    /// With the cause.
    pub objects: BTreeMap<Key, String>,
    due: BTreeMap<Key, Instant>,
}

impl Stuck {
    /// Returns how soon to look again. While commits wait, the queue itself says what is wrong.
    pub(super) async fn keep_up(&mut self, cx: &Context<'_>, changed: &BTreeSet<Key>) -> Option<Duration> {
        let (queue, now) = (cx.ledger.queue(), Instant::now());
        let lasts = |key: &&Key| key.is_assessed() && !key.is("batch", "Job") && !key.is("", "Pod");
        for key in changed.iter().filter(lasts) {
            self.due.entry(key.clone()).and_modify(|it| *it = (now + SETTLING).min(*it)).or_insert(now + SETTLING);
        }
        self.due.retain(|key, _| queue.inventory().contains_key(key));
        self.objects.retain(|key, _| queue.inventory().contains_key(key));
        if queue.open().is_some() || queue.line().waiting().len() > 0 {
            return None;
        }
        let due = self.due.extract_if(.., |_, at| *at <= now).take(AT_ONCE);
        let due: Vec<_> =
            due.filter_map(|(key, _)| Some((queue.inventory().get(&key)?.api_version.clone(), key))).collect();
        let destination = cx.destination;
        let look =
            |(version, key): (_, Key)| async move { (health_now(destination, &key, &version as &String).await, key) };
        for (health, key) in each(due, look).await {
            match &health {
                Ok(Some(Health::Stuck(why, _) | Health::Failed(why))) => {
                    drop(self.objects.insert(key.clone(), why.clone()))
                }
                Ok(Some(Health::Healthy) | None) => drop(self.objects.remove(&key)),
                // A pod that crashes is on its way for a moment after each restart.
                Ok(Some(Health::Progressing(_))) | Err(_) => {}
            }
            if !matches!(health, Ok(Some(Health::Healthy) | None)) {
                self.due.insert(key, now + PERIOD);
            }
        }
        self.due.values().min().map(|at| at.saturating_duration_since(Instant::now()))
    }
}
