//! Deletes one object that Git has dropped, if it is still lockstep's to delete.

use super::next::{Move, Pruned, next};
use crate::destination::{Clearance, Destination, Place, Result};
use crate::model::{Json, Key, Object, directives, to_json};
use crate::steps::modules::Fleet;
use std::borrow::Cow;

/// `reason` is one to keep it that the plan has found. `last` is what Git had of it.
pub async fn prune_one(
    destination: &Destination,
    clearance: &Clearance,
    key: &Key,
    api_version: &str,
    reason: Option<&'static str>,
    last: Option<&Object>,
) -> Result<Pruned> {
    let Some(place) = destination.own.place_of(key, api_version).await? else { return Ok(Pruned::Gone) };
    if key.is_ours("GitSync")
        && let Some(pruned) = dismiss_child(destination, &place, reason).await?
    {
        return Ok(pruned);
    }
    // Only lockstep may write the set that stands for an ApplicationSet.
    let acting = last.map_or(Cow::Borrowed(destination), |it| destination.acting_for(it));
    let destination = &*acting;
    let Some(live) = destination.cluster.get_metadata(&place).await? else {
        let obstacle = if reason.is_none() { uninstall_remains(destination, key, last).await? } else { None };
        return Ok(obstacle.map_or(Pruned::Gone, Pruned::Going));
    };

    let next = next(&live, reason, &destination.manager);
    if let Move::Keep(why) = next {
        destination.cluster.disown(&place, &live, &[&destination.manager]).await?;
        return Ok(Pruned::Kept(why));
    }
    if key.is_ours("ModuleDeployment") {
        let obstacle = match Fleet::look(&destination.cluster, key, None).await? {
            Some(fleet) => fleet.empty().await?,
            None => uninstall_remains(destination, key, last).await?,
        };
        if let Some(obstacle) = obstacle {
            return Ok(Pruned::Going(obstacle));
        }
    }
    if next == Move::Delete {
        destination.delete(clearance, &place, &live).await?;
    }
    let remains = destination.cluster.get_metadata(&place).await?.is_some_and(|now| now.uid() == live.uid());
    Ok(if remains { Pruned::Going("its finalizers have yet to let it go".into()) } else { Pruned::Gone })
}

/// A child has its own queue to go through, and its own gate for what it deletes, so it is only told. `None` if it is no child.
async fn dismiss_child(
    destination: &Destination,
    place: &Place,
    reason: Option<&'static str>,
) -> Result<Option<Pruned>> {
    if destination.config.namespace != place.namespace {
        return Ok(None);
    }
    let live = destination.own.get(place).await?.filter(|live| live.at("spec.parent").is_object());
    let Some(mut live) = live else { return Ok(None) };
    let pruned = match next(&live, reason, &destination.manager) {
        Move::Keep(why) => Pruned::Kept(why),
        Move::Delete | Move::AwaitEnd => {
            live.set("spec.parent.removed", true);
            // It may be a new path that drops it, and under the old one it would still find itself.
            if live.at("spec.parent.top").is_object() {
                live.set("spec.parent.top", to_json(&destination.config.spec.top_of_children()));
            }
            live = destination.own.replace(place, &live).await?;
            Pruned::Gone
        }
    };
    destination.own.disown(place, &live, &[&destination.manager]).await?;
    Ok(Some(pruned))
}

/// A ModuleDeployment that was deleted by hand has left its modules running. Returns what stands in the way.
async fn uninstall_remains(destination: &Destination, key: &Key, last: Option<&Object>) -> Result<Option<String>> {
    if !key.is_ours("ModuleDeployment") || last.is_some_and(|it| it.is_never_pruned() || directives::is_freed(&it.body))
    {
        return Ok(None);
    }
    Fleet::left_by(&destination.cluster, key).await?.empty().await
}
