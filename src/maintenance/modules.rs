//! Installs modules again in base pods that come and go.

use super::context::Context;
use crate::destination::{Resource, Trigger};
use crate::model::{GROUP, Key, of_kind};
use crate::prepare::read_applied;
use crate::source::Result;
use crate::steps::Fleet;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::Instant;

/// A module that goes while its pod stays shows in no watch.
const PERIOD: Duration = Duration::from_secs(10);
/// How long a commit that waits is kept by a base pod that is slow to answer.
const WHILE_QUEUED: Duration = Duration::from_secs(5);
const WHILE_UNWELL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct ModuleUpkeep {
    /// `None` when it is due now.
    next: Option<Instant>,
    /// Notified when a base pod changes.
    pub news: Arc<Notify>,
    triggers: BTreeMap<Key, (String, Trigger)>,
    /// What cannot be kept as Git has it, and why.
    pub(super) unwell: BTreeMap<Key, String>,
}

impl ModuleUpkeep {
    pub fn hurry(&mut self) {
        self.next = None;
    }

    /// Returns how soon it is due again.
    pub(super) async fn keep_up(&mut self, cx: &mut Context<'_>) -> Option<Duration> {
        if let Some(left) =
            self.next.and_then(|next| next.checked_duration_since(Instant::now())).filter(|left| !left.is_zero())
        {
            return Some(left).filter(|_| !self.triggers.is_empty() || !self.unwell.is_empty());
        }
        let queue = cx.ledger.queue();
        let keys: Vec<_> = of_kind(queue.inventory(), GROUP, "ModuleDeployment").map(|(key, _)| key.clone()).collect();
        self.triggers.retain(|key, _| keys.contains(key));
        self.unwell.clear();
        let is_moving = queue.line().waiting().len() > 0
            && !queue.is_blocked()
            && queue.open().is_none_or(|it| it.failure.is_none());
        for key in &keys {
            let patience = if is_moving { WHILE_QUEUED } else { Duration::MAX };
            let trouble = match tokio::time::timeout(patience, Box::pin(self.keep(cx, key))).await {
                Ok(result) => result.err().map(|error| error.to_string()),
                Err(_) => Some("its base pods are slow to answer".into()),
            };
            self.unwell.extend(trouble.map(|why| (key.clone(), why)));
        }
        let pause = if self.unwell.is_empty() { PERIOD } else { WHILE_UNWELL };
        self.next = Some(Instant::now() + pause);
        Some(pause).filter(|_| !keys.is_empty())
    }

    async fn keep(&mut self, cx: &mut Context<'_>, key: &Key) -> Result<()> {
        let applied = read_applied(cx.ledger, cx.source).await?;
        let queue = cx.ledger.queue();
        let (entry, rolling) = (queue.inventory().get(key), queue.head().releases.get(key));
        let is_settled = entry.is_some_and(|entry| !entry.dirty);
        let is_halted = rolling.is_some_and(|rolling| rolling.release.is_stopped());
        let is_waiting_its_turn = rolling.is_none() && queue.attempt().is_some_and(|it| it.wanted().contains_key(key));
        // A rollout under way looks after its own modules, and those that are being pruned are to go.
        if !is_settled && !is_halted && !is_waiting_its_turn {
            return Ok(());
        }
        let object =
            applied.objects.get(key).filter(|it| is_settled && entry.and_then(|entry| entry.digest) == Some(it.digest));
        let spec = object.and_then(|it| it.spec());
        for _ in 0..50 {
            let Some(fleet) =
                Fleet::look(&cx.destination.cluster, key, spec.clone()).await?.filter(|fleet| !fleet.is_freed())
            else {
                break;
            };
            if let Some(selector) =
                fleet.selector().filter(|new| self.triggers.get(key).is_none_or(|(old, _)| old != new))
            {
                let trigger = Trigger::on_labels(
                    &cx.destination.own,
                    &Resource::POD,
                    key.namespace(),
                    &selector,
                    self.news.clone(),
                );
                self.triggers.insert(key.clone(), (selector, trigger));
            }
            let headway = fleet.advance(is_settled.then(|| fleet.replicas())).await?;
            if !headway.moved {
                let trouble = headway.obstacle.or(fleet.census().trouble).filter(|_| is_settled);
                self.unwell.extend(trouble.map(|why| (key.clone(), why)));
                break;
            }
        }
        Ok(())
    }
}
