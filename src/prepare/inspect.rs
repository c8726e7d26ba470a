//! The applied objects as they are now, a page at a time. Nothing is written.

use crate::api::GitSyncStatus;
use crate::destination::{Cluster, Destination, Error, Resource, Result, each};
use crate::ledger::Stored;
use crate::model::{Json, Key, Object, Origin, View, pod, text};
use crate::plan::health::{self, Health};
use serde_json::Value;

const PAGE: usize = 100;
const PATIENTS: usize = 3;
const EVENTS: usize = 10;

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

/// What a list of the status says of the object.
fn remark_on(lines: &[String], key: &Key) -> Option<String> {
    lines.iter().find_map(|line| line.strip_prefix(&format!("{key}: "))).map(String::from)
}

pub async fn inspect(destination: &Destination, status: &GitSyncStatus, page: usize) -> Result<Inspection> {
    let GitSyncStatus { drift, stuck, .. } = status;
    let inventory =
        Stored::read(&destination.own, &destination.config.namespace, &destination.config.name).await?.inventory;
    // A generated hook has no object of that name, and a request is the ledger's to tell of.
    let mut entries: Vec<_> =
        inventory.into_iter().filter(|(key, _)| !key.name().ends_with('*') && !key.is_request()).collect();
    entries.sort_by_cached_key(|(key, _)| {
        (remark_on(stuck, key).is_none(), remark_on(drift, key).is_none(), !key.is_workload())
    });
    let total = entries.len();
    let shown: Vec<_> = entries.into_iter().skip(page.saturating_mul(PAGE)).take(PAGE).collect();
    let objects = each(shown, |(key, entry)| async move {
        let health = health_now(destination, &key, &entry.api_version).await.map_err(|error: Error| error.to_string());
        Inspected { health, drift: remark_on(drift, &key), key }
    });
    Ok(Inspection { objects: objects.await, total, has_more: total > page.saturating_add(1).saturating_mul(PAGE) })
}

/// One object, with those of its pods that are not ready.
pub struct Examination {
    pub object: Inspected,
    pub events: Vec<Value>,
    pub pods: Vec<Patient>,
}

pub struct Patient {
    pub name: String,
    pub cause: String,
    pub events: Vec<Value>,
    /// By container.
    pub logs: Vec<(String, String)>,
}

/// The newest last.
async fn events_of(cluster: &Cluster, object: &Value) -> Vec<Value> {
    let namespace = Some(object.meta().namespace()).filter(|it| !it.is_empty()).unwrap_or("default");
    let path = format!("/api/v1/namespaces/{namespace}/events?fieldSelector=involvedObject.uid%3D{}", object.uid());
    let mut events = cluster.read_path(&path).await.unwrap_or_default().list("items").to_vec();
    events.sort_by_cached_key(|it| it.text("lastTimestamp").max(it.text("eventTime")).to_string());
    events.split_off(events.len().saturating_sub(EVENTS))
}

async fn patient(cluster: &Cluster, pod: Value) -> Patient {
    let (place, mut logs) = (Resource::POD.at(pod.meta().namespace(), pod.name()), Vec::new());
    for status in pod::container_statuses(&pod).filter(|it| it["ready"] != true) {
        let has_crashed = status["restartCount"].as_u64() > Some(0) && status.at("state.terminated").is_null();
        let mut log = String::new();
        for is_previous in [true, false].into_iter().skip(usize::from(!has_crashed)) {
            if log.is_empty() || log.starts_with("unable to retrieve container logs") {
                log = cluster.logs_of_run(&place, status.text("name"), is_previous).await;
            }
        }
        logs.extend((!log.is_empty()).then(|| (status.text("name").into(), text::tail(&log, 20_000))));
    }
    let cause = pod::hindrance(&pod).map_or("it is not ready".into(), |(cause, _)| cause);
    Patient { name: place.name, cause, events: events_of(cluster, &pod).await, logs }
}

/// `None` if the GitSync has applied nothing of that name. Without `shows_pods`, only its health is read.
pub async fn examine(
    destination: &Destination,
    name: &str,
    drift: &[String],
    shows_pods: bool,
) -> Result<Option<Examination>> {
    let (config, cluster) = (&destination.config, &destination.cluster);
    let inventory = Stored::read(&destination.own, &config.namespace, &config.name).await?.inventory;
    let Some((key, entry)) = inventory.into_iter().find(|(key, _)| key.to_string() == name) else { return Ok(None) };
    let health = health_now(destination, &key, &entry.api_version).await.map_err(|error| error.to_string());
    let live = match destination.own.place_of(&key, &entry.api_version).await?.filter(|_| shows_pods) {
        Some(place) if key.is_assessed() => cluster.get(&place).await.ok().flatten(),
        _ => None,
    };
    let mut pods = match &live {
        Some(live) if key.is("", "Pod") => vec![live.clone()],
        Some(live) if ["apps", "batch"].contains(&key.group()) => {
            cluster.list(&Resource::POD, key.namespace(), &pod::selector(live)).await.unwrap_or_default()
        }
        _ => Vec::new(),
    };
    pods.retain(|it| !pod::is_ready(it) && it.text("status.phase") != "Succeeded");
    pods.truncate(PATIENTS);
    let events = match &live {
        Some(live) => events_of(cluster, live).await,
        None => Vec::new(),
    };
    let object = Inspected { health, drift: remark_on(drift, &key), key };
    Ok(Some(Examination { object, events, pods: each(pods, |pod| patient(cluster, pod)).await }))
}

/// `None` if the object is not there.
pub async fn health_now(destination: &Destination, key: &Key, api_version: &str) -> Result<Option<Health>> {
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
