//! Puts one object back as Git has it, or says why it cannot.

use crate::api::{Change, ChangeAction};
use crate::destination::{self, Destination, essence};
use crate::model::{Digest, Key, Object, directives, ownership};
use crate::plan::{Deletion, Means, health};
use crate::steps::is_due_for_pruning;
use serde_json::Value;
use std::collections::BTreeSet;

pub enum Finding {
    Intact,
    Repaired(Option<Digest>, Change),
    /// Its values were Git's, but the fields had changed hands.
    Reclaimed(Option<Digest>),
    Left(String),
}

pub const FREED: &str = "its reconcile is disabled";

pub async fn repair_one(
    destination: &Destination,
    object: &Object,
    print: Option<Digest>,
) -> destination::Result<Finding> {
    let destination = destination.acting_for(object);
    let Some(place) = destination.own.place_of(&object.key, object.api_version()).await? else {
        return Ok(Finding::Left("the cluster no longer serves its kind".into()));
    };
    let live = match destination.cluster.get(&place).await {
        Err(error @ destination::Error::Refused(_)) => return Ok(Finding::Left(error.to_string())),
        live => live?,
    };
    match &live {
        Some(live) if directives::is_freed(live) => return Ok(Finding::Left(FREED.into())),
        Some(live) if ownership::fingerprint(live, &destination.manager) == print && print.is_some() => {
            return Ok(Finding::Intact);
        }
        // Kubernetes may clean it up at any moment, and an apply would then have it run again.
        Some(live) if object.runs_once() && health::outcome(live).is_some() => return Ok(Finding::Intact),
        None if object.runs_once() => return Ok(Finding::Intact),
        Some(_) if object.is_only_created() => return Ok(Finding::Intact),
        _ => {}
    }
    if destination.config.spec.self_heal == Some(false) {
        let is_same = matches!(destination.compare(object, false, false).await, Ok(None));
        return Ok(if is_same { Finding::Intact } else { Finding::Left("it differs, and selfHeal is off".into()) });
    }
    let print = match destination.apply(object, None, &BTreeSet::new()).await? {
        Ok(print) => print,
        Err(refusal) => {
            return Ok(Finding::Left(refusal.words()));
        }
    };
    let after = if live.is_some() { destination.cluster.get(&place).await.ok().flatten() } else { None };
    let by = live.iter().zip(&after).flat_map(|(before, after)| ownership::dispossessed(before, after));
    let change = Change {
        action: if live.is_some() { ChangeAction::Update } else { ChangeAction::Create },
        object: object.key.to_string(),
        file: object.origin.file.to_string(),
        by: by.collect::<Vec<_>>().join(", "),
        ..Change::default()
    };
    let is_same = live.is_some() && live.map(essence) == after.map(essence);
    Ok(if is_same { Finding::Reclaimed(print) } else { Finding::Repaired(print, change) })
}

/// For what a late write has made again after it was pruned.
pub async fn prune_late_arrival(
    destination: &Destination,
    key: &Key,
    api_version: &str,
) -> destination::Result<Finding> {
    let Some(place) = destination.own.place_of(key, api_version).await? else { return Ok(Finding::Intact) };
    let is_late = |live: &Value| {
        ownership::was_made_by(live, &destination.manager) && is_due_for_pruning(live, &destination.manager)
    };
    let live = destination.cluster.get_metadata(&place).await?.filter(is_late);
    let Some(live) = live.filter(|_| destination.config.spec.prune != Some(false)) else {
        return Ok(Finding::Intact);
    };
    match destination.clear(&[Deletion::new(key, api_version, Means::Prune)], &BTreeSet::new()).await? {
        Ok(clearance) => destination.delete(&clearance, &place, &live).await?,
        Err(objection) => return Ok(Finding::Left(format!("Git has dropped it, but {objection}"))),
    }
    Ok(Finding::Repaired(None, Change { action: ChangeAction::Delete, object: key.to_string(), ..Change::default() }))
}
