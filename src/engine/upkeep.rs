//! What needs looking after all the time, not only when Git changes: role labels, and modules in base pods
//! that come and go.

use super::worker::Worker;
use super::{Result, Scope};
use crate::api::{self, ComponentDefinitionSpec};
use crate::cluster::{Resource, Trigger};
use crate::component::{ROLE_PROBE, keep_roles_labelled};
use crate::object::{Key, Object, of_kind};
use crate::plan::Component;
use crate::rollout::Fleet;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

/// A module that goes while its pod stays shows in no watch.
const PERIOD: Duration = Duration::from_secs(10);
/// How long a commit that waits is kept by a base pod that is slow to answer.
const WHILE_QUEUED: Duration = Duration::from_secs(5);
const WHILE_UNWELL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Upkeep {
    /// `None` when it is due now.
    next: Option<Instant>,
    /// Notified when a pod that matters changes.
    pub news: Arc<Notify>,
    triggers: BTreeMap<Key, (String, Trigger)>,
    /// Each component's role probe, with the definition that it runs.
    probes: BTreeMap<Key, (Arc<ComponentDefinitionSpec>, AbortOnDropHandle<()>)>,
    /// The role labels are to be current before the queue is said to be at rest.
    is_refreshing: bool,
    /// What cannot be kept as Git has it, and why.
    pub unwell: BTreeMap<Key, String>,
}

impl Upkeep {
    pub fn refresh(&mut self) {
        (self.next, self.is_refreshing) = (None, true);
    }

    pub fn hurry(&mut self) {
        self.next = None;
    }
}

impl Worker {
    /// Keeps a role probe going for each component. They go on during a suspension too.
    pub async fn keep_probing(&mut self) -> Result<()> {
        let inventory = self.ledger.inventory();
        if of_kind(inventory, api::GROUP, "ComponentDefinition").next().is_none() {
            self.upkeep.probes.clear();
            return Ok(());
        }
        let baseline = self.baseline().await.unwrap_or_default();
        let is_writing = self.ledger.head.open.as_ref().is_some_and(|open| open.written);
        let open = self.active.iter().filter(|_| is_writing).flat_map(|active| Component::all(&active.desired.objects));
        let all =
            Component::all(&baseline.objects).chain(open).filter(|it| self.ledger.inventory().contains_key(it.key()));
        let mut components: BTreeMap<_, _> = all.map(|component| (component.key().clone(), component)).collect();
        // Without Git, the cluster has all that a probe needs.
        let unknown = of_kind(self.ledger.inventory(), "apps", "StatefulSet").filter(|_| self.baseline.is_none());
        for (key, _) in unknown.filter(|(key, _)| !components.contains_key(key)).collect::<Vec<_>>() {
            if let Some(live) = self.scope.cluster.get(&Resource::STATEFUL_SET.of(key)).await? {
                components.extend(self.component(key, &live).await?.map(|component| (key.clone(), component)));
            }
        }
        components.retain(|_, component| component.has(ROLE_PROBE));
        self.upkeep
            .probes
            .retain(|key, (definition, _)| components.get(key).is_some_and(|it| it.definition == *definition));
        for (key, component) in components {
            if self.upkeep.is_refreshing {
                // The probe that follows tries again.
                drop(Box::pin(self.label_roles(&component)).await);
            }
            let (Scope { cluster, own, .. }, definition) = (&self.scope, component.definition);
            self.upkeep.probes.entry(key.clone()).or_insert_with(|| {
                let probe = keep_roles_labelled(cluster.apart(), own.clone(), key, definition.clone());
                (definition, AbortOnDropHandle::new(tokio::spawn(probe)))
            });
        }
        self.upkeep.is_refreshing = false;
        Ok(())
    }

    /// Returns how soon it is due again.
    pub async fn keep_up(&mut self) -> Option<Duration> {
        if let Some(left) = self.upkeep.next.and_then(|next| next.checked_duration_since(Instant::now())) {
            return Some(left).filter(|_| !self.upkeep.triggers.is_empty() || !self.upkeep.unwell.is_empty());
        }
        let keys: Vec<_> =
            of_kind(self.ledger.inventory(), api::GROUP, "ModuleDeployment").map(|(key, _)| key.clone()).collect();
        self.upkeep.triggers.retain(|key, _| keys.contains(key));
        self.upkeep.unwell.clear();
        let is_moving = self.branch.queue().len() > 0
            && self.block.is_none()
            && self.ledger.head.open.as_ref().is_none_or(|it| it.failure.is_none());
        for key in &keys {
            let patience = if is_moving { WHILE_QUEUED } else { Duration::MAX };
            let trouble = match tokio::time::timeout(patience, Box::pin(self.keep_modules(key))).await {
                Ok(result) => result.err().map(|error| error.to_string()),
                Err(_) => Some("its base pods are slow to answer".into()),
            };
            self.upkeep.unwell.extend(trouble.map(|why| (key.clone(), why)));
        }
        let pause = if self.upkeep.unwell.is_empty() { PERIOD } else { WHILE_UNWELL };
        self.upkeep.next = Some(Instant::now() + pause);
        Some(pause).filter(|_| !keys.is_empty())
    }

    async fn keep_modules(&mut self, key: &Key) -> Result<()> {
        let (baseline, head) = (self.baseline().await?, &self.ledger.head);
        let is_settled = self.ledger.inventory().get(key).is_some_and(|entry| !entry.dirty);
        let is_halted = head.releases.get(key).is_some_and(|rolling| rolling.release.is_stopped());
        let is_waiting_its_turn = !head.releases.contains_key(key)
            && self.active.as_ref().is_some_and(|it| it.desired.objects.contains_key(key));
        // A rollout under way looks after its own modules, and those that are being pruned are to go.
        if !is_settled && !is_halted && !is_waiting_its_turn {
            return Ok(());
        }
        let applied = baseline
            .objects
            .get(key)
            .filter(|it| self.ledger.inventory().get(key).and_then(|entry| entry.digest) == Some(it.digest));
        let spec = applied.map(Arc::as_ref).filter(|_| is_settled).and_then(Object::spec);
        for _ in 0..50 {
            let Some(fleet) =
                Fleet::look(&self.scope.cluster, key, spec.clone()).await?.filter(|fleet| !fleet.is_freed())
            else {
                break;
            };
            if let Some(selector) =
                fleet.selector().filter(|new| self.upkeep.triggers.get(key).is_none_or(|(old, _)| old != new))
            {
                let trigger = Trigger::on_labels(
                    &self.scope.own,
                    &Resource::POD,
                    key.namespace(),
                    &selector,
                    self.upkeep.news.clone(),
                );
                self.upkeep.triggers.insert(key.clone(), (selector, trigger));
            }
            let headway = fleet.advance(is_settled.then(|| fleet.replicas())).await?;
            if !headway.moved {
                self.upkeep.unwell.extend(
                    headway.obstacle.or(fleet.census().trouble).filter(|_| is_settled).map(|why| (key.clone(), why)),
                );
                break;
            }
        }
        Ok(())
    }
}
