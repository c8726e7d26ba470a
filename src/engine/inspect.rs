//! The applied objects as they are now, a page at a time. Nothing is written.

use super::{Scope, each};
use crate::cluster::health::{self, Health};
use crate::cluster::{Error, Result};
use crate::ledger::Stored;
use crate::object::{Key, Object, Origin};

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
pub async fn inspect(scope: &Scope, drift: &[String], page: usize) -> Result<Inspection> {
    let inventory = Stored::read(&scope.own, &scope.namespace, &scope.name).await?.inventory;
    let drift_of = |key: &Key| drift.iter().find_map(|line| line.strip_prefix(&format!("{key}: "))).map(String::from);
    // A generated hook has no object of that name, and a request is the ledger's to tell of.
    let mut entries: Vec<_> =
        inventory.into_iter().filter(|(key, _)| !key.name().ends_with('*') && !key.is_request()).collect();
    entries.sort_by_cached_key(|(key, _)| (drift_of(key).is_none(), !key.is_workload()));
    let total = entries.len();
    let shown: Vec<_> = entries.into_iter().skip(page.saturating_mul(PAGE)).take(PAGE).collect();
    let objects = each(shown, |(key, entry)| async move {
        let health = look(scope, &key, &entry.api_version).await.map_err(|error: Error| error.to_string());
        Inspected { health, drift: drift_of(&key), key }
    });
    Ok(Inspection { objects: objects.await, total, has_more: total > page.saturating_add(1).saturating_mul(PAGE) })
}

async fn look(scope: &Scope, key: &Key, api_version: &str) -> Result<Option<Health>> {
    let Some(place) = scope.own.place_of(key, api_version).await? else { return Ok(None) };
    if !health::is_assessed(key) {
        return Ok(scope.cluster.get_metadata(&place).await?.map(|_| Health::Healthy));
    }
    let Some(live) = scope.cluster.get(&place).await? else { return Ok(None) };
    let object = Object::new(live.clone(), key.namespace(), Origin { file: "".into(), line: 0, blob: None });
    match scope.stated_health(&object, &live) {
        None => scope.cluster.health(key, &live).await.map(Some),
        stated => Ok(stated),
    }
}
