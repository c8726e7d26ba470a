//! Reads what the planner needs to know of the ledger and the cluster.

use super::neighbours::Neighbours;
use crate::destination::{Destination, Resource};
use crate::ledger::Memory;
use crate::model::{GROUP, Json, Key, Object, Objects, View, directives, pod, volume};
use crate::plan::{self, Definition, Facts, Input};
use crate::source::Result;
use crate::state::Head;
use std::collections::BTreeSet;
use std::sync::Arc;

pub async fn survey(neighbours: &Neighbours<'_>, input: &Input<'_>, head: &Head) -> Result<Facts> {
    let destination = neighbours.destination;
    let dropped: Vec<_> = input.dropped().map(|(key, _)| key).filter(|key| !key.is_request()).collect();
    let heirs = if dropped.is_empty() { Default::default() } else { neighbours.heirs(&dropped).await? };
    let held = head.holds.iter().map(|(key, held)| (key.clone(), (held.spec.clone(), held.restarted_by.clone())));
    // One that was skipped while it was expedited is settled, and has yet to be stopped.
    let begun = head.operations.keys().chain(head.holds.values().filter_map(|held| held.restarted_by.as_ref()));
    let requests: BTreeSet<_> =
        input.changed.iter().map(|object| &object.key).filter(|key| key.is_request()).chain(begun).collect();
    let mut facts = Facts {
        remembered: Memory::of(destination).recall_all(requests.into_iter().cloned().collect()).await?,
        held: held.collect(),
        begun: head.operations.keys().cloned().collect(),
        remaking: head.remakes.keys().cloned().collect(),
        order: head.open.iter().flat_map(|open| open.order.clone()).collect(),
        is_written: head.open.as_ref().is_some_and(|open| open.written),
        approved: head.open.iter().flat_map(|open| open.approved.clone()).collect(),
        moving: heirs.known,
        may_be_moving: heirs.possible,
        vital: vital(destination),
        never_prunes: destination.config.spec.prune == Some(false),
        prune_limit: destination.config.spec.prune_limit.clone(),
        ..Facts::default()
    };
    let staying = &input.wanted.objects;
    for schedule in input.disturbed_schedules().collect::<Vec<_>>() {
        let name = plan::definition_name(schedule).unwrap_or_default();
        let own = schedule.key.sibling(GROUP, "OpsDefinition", name);
        // One that the commit prunes is still in the cluster, and does not count.
        let user = if staying.contains_key(&own) || facts.keeps(&own) {
            own
        } else {
            Key::new(GROUP, "", &destination.config.home, "")
        };
        let is_pruned = |key: &Key| input.dropped().any(|(it, _)| it == key) && !facts.keeps(key);
        if !is_pruned(&user.sibling(GROUP, "OpsDefinition", name)) {
            let definition = find_definition(destination, staying, &user, name).await?;
            facts.definitions.extend(definition.map(|it| (schedule.key.clone(), it)));
        }
    }
    for object in &input.changed {
        let (key, wanted) = (&object.key, &input.wanted.objects);
        let rollout = plan::rollout_for(wanted, key).map(|(rollout, _)| rollout);
        let entry = input.inventory.get(key);
        let has_batches =
            rollout.is_some() || object.component.is_some() || input.wanted.skipped_rollout(key).is_some();
        let is_new = entry.is_none_or(|entry| entry.adopted) && has_batches;
        let is_uncounted =
            object.component.is_some() && entry.is_none_or(|entry| entry.members.is_none() && entry.digest.is_some());
        if (is_new || is_uncounted)
            && let Some(live) = destination.own.get(&Resource::workload(key)).await?
        {
            facts.adopted.extend(is_new.then(|| key.clone()));
            facts
                .members
                .extend(Some((key.clone(), pod::replicas(&live))).filter(|(_, count)| is_uncounted && *count > 0));
        }
        let held_check = facts.held.get(key).and_then(|(spec, _)| spec.after_batch.as_ref());
        let named = match rollout {
            Some(rollout) => plan::definition_name(rollout).map(|name| (&rollout.key, name)),
            None => {
                plan::definition_name(object).or(held_check.map(|it| &*it.ops_definition_name)).map(|name| (key, name))
            }
        };
        if let Some((user, name)) = named.filter(|_| !facts.is_finished(key))
            && let Some(definition) = find_definition(destination, wanted, user, name).await?
        {
            facts.definitions.insert(user.clone(), definition);
        }
        let owner = rollout.unwrap_or(object);
        if let Some(name) = plan::preparation_name(owner) {
            let definition = find_definition(destination, wanted, &owner.key, name).await?;
            facts.preparations.extend(definition.map(|it| (owner.key.clone(), it)));
        }
        facts.sizes.extend(live_sizes(destination, object).await?.map(|sizes| (key.clone(), sizes)));
        if is_ambiguous(destination, object).await? {
            facts.ambiguous.insert(key.clone());
        }
    }
    Ok(facts)
}

/// Those of a StatefulSet's claim templates, where they are Git's to set.
async fn live_sizes(destination: &Destination, object: &Object) -> Result<Option<volume::Sizes>> {
    let templates = object.body.as_workload().claim_templates();
    if templates.is_empty() || !object.key.is("apps", "StatefulSet") || object.is_only_created() {
        return Ok(None);
    }
    let live =
        destination.own.get(&Resource::STATEFUL_SET.of(&object.key)).await?.filter(|it| !directives::is_freed(it));
    let Some(mut sizes) = live.as_ref().map(volume::sizes) else { return Ok(None) };
    let ignored =
        templates.iter().enumerate().filter(|(index, _)| destination.ignores(object, &volume::size_pointer(*index)));
    ignored.for_each(|(_, template)| drop(sizes.remove(template.name())));
    Ok(Some(sizes))
}

/// What holds lockstep's own state.
fn vital(destination: &Destination) -> Vec<Key> {
    let crds = ["gitsyncs", "ledgers", "commitrecords"]
        .map(|it| Key::new("apiextensions.k8s.io", "CustomResourceDefinition", "", &format!("{it}.{}", GROUP)));
    [&destination.config.namespace, &destination.config.home]
        .map(|name| Key::new("", "Namespace", "", name))
        .into_iter()
        .chain(crds)
        .collect()
}

/// Looks in the user's namespace, then the daemon's; in each, what Git holds comes before what the cluster does.
pub async fn find_definition(
    destination: &Destination,
    objects: &Objects,
    user: &Key,
    name: &str,
) -> Result<Option<Definition>> {
    for (namespace, cluster) in [(user.namespace(), &destination.cluster), (&destination.config.home, &destination.own)]
    {
        let key = Key::new(GROUP, "OpsDefinition", namespace, name);
        let spec = match objects.get(&key) {
            Some(object) => object.spec(),
            // One that the GitSync may not read is not absent, so the daemon's of that name must not run in its place.
            None if destination.own.get_metadata(&Resource::OPS_DEFINITION.of(&key)).await?.is_none() => continue,
            None => match cluster.get(&Resource::OPS_DEFINITION.of(&key)).await? {
                Some(mut live) => serde_json::from_value(live["spec"].take()).ok(),
                None => continue,
            },
        };
        return Ok(spec.map(Arc::new));
    }
    Ok(None)
}

async fn is_ambiguous(destination: &Destination, object: &Object) -> Result<bool> {
    let Some(original) = object.upstream.as_ref().filter(|_| destination.config.spec.upstream.is_none()) else {
        return Ok(false);
    };
    Ok(destination.own.resource(original.api_version(), original.key.kind()).await?.is_some())
}
