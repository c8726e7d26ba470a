//! The applied objects as they are now, a page at a time. Nothing is written.

use crate::destination::{Destination, Error, Result, each};
use crate::ledger::Stored;
use crate::model::{Key, Object, Origin};
use crate::plan::health::{self, Health};

const PAGE: usize = 100;

pub struct Inspection {
    pub objects: Vec<Inspected>,
    pub total: usize,
    pub has_more: bool,
}

pub struct Inspected {
    pub key: Key,
    /// `None` if the object is not there.
    pub health: std::result::Result<Option<Health>, String>,
    pub drift: Option<String>,
}

/// `drift` is the status's.
pub async fn inspect(destination: &Destination, drift: &[String], page: usize) -> Result<Inspection> {
    let inventory =
        Stored::read(&destination.own, &destination.config.namespace, &destination.config.name).await?.inventory;
    let drift_of = |key: &Key| drift.iter().find_map(|line| line.strip_prefix(&format!("{key}: "))).map(String::from);
    // A generated hook has no object of that name, and a request is the ledger's to tell of.
    let mut entries: Vec<_> =
        inventory.into_iter().filter(|(key, _)| !key.name().ends_with('*') && !key.is_request()).collect();
    entries.sort_by_cached_key(|(key, _)| (drift_of(key).is_none(), !key.is_workload()));
    let total = entries.len();
    let shown: Vec<_> = entries.into_iter().skip(page.saturating_mul(PAGE)).take(PAGE).collect();
    let objects = each(shown, |(key, entry)| async move {
        let health = look(destination, &key, &entry.api_version).await.map_err(|error: Error| error.to_string());
        Inspected { health, drift: drift_of(&key), key }
    });
    Ok(Inspection { objects: objects.await, total, has_more: total > page.saturating_add(1).saturating_mul(PAGE) })
}

async fn look(destination: &Destination, key: &Key, api_version: &str) -> Result<Option<Health>> {
    let Some(place) = destination.own.place_of(key, api_version).await? else { return Ok(None) };
    if !key.is_assessed() {
        return Ok(destination.cluster.get_metadata(&place).await?.map(|_| Health::Healthy));
    }
    let Some(live) = destination.cluster.get(&place).await? else { return Ok(None) };
    let object = Object::new(live.clone(), key.namespace(), Origin { file: "".into(), line: 0, blob: None });
    match health::stated(&destination.config.spec.health_checks, &object, &live) {
        None => destination.cluster.health(key, &live).await.map(Some),
        stated => Ok(stated),
    }
}
