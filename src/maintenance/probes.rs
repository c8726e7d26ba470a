//! Keeps a role probe going for each component. They go on during a suspension too.

use super::context::Context;
use crate::api::ComponentDefinitionSpec;
use crate::destination::{Destination, Resource};
use crate::model::{GROUP, Key, ROLE_PROBE, of_kind};
use crate::plan::Component;
use crate::prepare::read_applied;
use crate::queue::Attempt;
use crate::source::Result;
use crate::steps::{component_of, keep_roles_labelled, label_roles};
use std::collections::BTreeMap;
use std::sync::Arc;
use tokio_util::task::AbortOnDropHandle;

#[derive(Default)]
pub struct Probes {
    /// Each with the definition that it runs.
    running: BTreeMap<Key, (Arc<ComponentDefinitionSpec>, AbortOnDropHandle<()>)>,
    /// The role labels are to be current before the queue is said to be at rest.
    pub is_refresh_due: bool,
}

impl Probes {
    pub async fn keep_going(&mut self, cx: &mut Context<'_>) -> Result<()> {
        let mut components = components(cx).await?;
        components.retain(|_, component| component.has(ROLE_PROBE));
        self.running.retain(|key, (definition, _)| components.get(key).is_some_and(|it| it.definition == *definition));
        let Destination { cluster, own, .. } = cx.destination;
        for (key, component) in components {
            if self.is_refresh_due {
                // The probe that follows tries again.
                drop(Box::pin(label_roles(cluster, &component)).await);
            }
            self.running.entry(key.clone()).or_insert_with(|| {
                let probe = keep_roles_labelled(cluster.apart(), own.clone(), key, component.definition.clone());
                (component.definition, AbortOnDropHandle::new(tokio::spawn(probe)))
            });
        }
        self.is_refresh_due = false;
        Ok(())
    }
}

async fn components(cx: &mut Context<'_>) -> Result<BTreeMap<Key, Component>> {
    if of_kind(cx.ledger.inventory(), GROUP, "ComponentDefinition").next().is_none() {
        return Ok(BTreeMap::new());
    }
    let applied = read_applied(cx.ledger, cx.source).await.unwrap_or_default();
    let (queue, cluster) = (cx.ledger.queue(), &cx.destination.cluster);
    let written = queue.attempt().filter(|_| queue.open().is_some_and(|open| open.written)).map(Attempt::wanted);
    let all = Component::all(&applied.objects).chain(written.into_iter().flat_map(Component::all));
    let mut components: BTreeMap<_, _> =
        all.filter(|it| queue.inventory().contains_key(it.key())).map(|it| (it.key().clone(), it)).collect();
    // Without Git, the cluster has all that a probe needs.
    let unknown = of_kind(queue.inventory(), "apps", "StatefulSet").filter(|_| queue.applied().is_none());
    for (key, _) in unknown.filter(|(key, _)| !components.contains_key(key)).collect::<Vec<_>>() {
        if let Some(live) = cluster.get(&Resource::STATEFUL_SET.of(key)).await? {
            components.extend(
                component_of(cluster, queue.attempt().map(Attempt::wanted), key, &live)
                    .await?
                    .map(|it| (key.clone(), it)),
            );
        }
    }
    Ok(components)
}
