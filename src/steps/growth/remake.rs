//! Gives a StatefulSet larger claim templates, which Kubernetes allows only by deleting it without its pods.
//!
//! It is made again from a copy of the live object. Git's manifest lacks what others have set, such as the stamp of a
//! restart or an autoscaler's count, and pods would be replaced for that. The copy may hold secrets, so it is a Secret.

use crate::destination::{Cluster, Place, Resource, Result, essence};
use crate::model::{Json, Key, View, ownership, pod, volume};
use crate::queue::Progress;
use crate::state::Remake;
use crate::steps::context::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

const WHEN_DELETED: &str = "spec.persistentVolumeClaimRetentionPolicy.whenDeleted";

pub fn place_of_copy(key: &Key) -> Place {
    Resource::SECRET.at(key.namespace(), &format!("lockstep-remake-{}", key.name()))
}

/// The live object as a manifest that makes it again.
pub fn successor_of(live: &Value, remake: &Remake) -> Value {
    let mut manifest = essence(live.clone());
    volume::set_sizes(&mut manifest, &remake.sizes);
    if remake.owns_claims {
        manifest.set(WHEN_DELETED, "Delete");
    }
    manifest
}

async fn read_copy(cluster: &Cluster, key: &Key, remake: &Remake) -> Result<Option<Value>> {
    let secret = cluster.get(&place_of_copy(key)).await?.unwrap_or_default();
    let copy =
        BASE64_STANDARD.decode(secret.text("data.statefulset")).ok().and_then(|it| serde_json::from_slice(&it).ok());
    Ok(copy.filter(|it: &Value| it.uid() == remake.uid))
}

/// Goes on with a remake that is stored. Returns what it waits for, until it is through.
pub async fn carry_on(cx: &mut Context<'_>, key: &Key) -> Result<Option<&'static str>> {
    let Some(remake) = cx.head().remakes.get(key).cloned() else { return Ok(None) };
    let (cluster, place) = (cx.cluster(), Resource::STATEFUL_SET.of(key));
    let live = match cluster.get(&place).await? {
        Some(old) if old.uid() == remake.uid => return take_down(cluster, key, old, &remake).await.map(Some),
        live => live,
    };
    // With no copy, someone else has deleted it, and the commit makes it from Git.
    if let Some(copy) = read_copy(cluster, key, &remake).await? {
        let live = match live {
            Some(live) => live,
            None => cluster.create_or_adopt(&place, &successor_of(&copy, &remake)).await?,
        };
        if ownership::owners(&live).next().is_none() {
            inherit(cx, &place, &copy).await?;
        }
    }
    if let Some(secret) = cluster.get_metadata(&place_of_copy(key)).await? {
        cluster.delete(&place_of_copy(key), secret.uid()).await?;
    }
    cx.store(Progress::Remake(key, None)).await.map(|()| None)
}

async fn take_down(cluster: &Cluster, key: &Key, old: Value, remake: &Remake) -> Result<&'static str> {
    let (place, going) = (Resource::STATEFUL_SET.of(key), "waiting for the old StatefulSet to let its pods go");
    if old.is_terminating() {
        return Ok(going);
    }
    // Its controller could tie a claim to it again just after the garbage collector has cut that tie.
    if remake.owns_claims {
        if old.as_workload().claims_when_deleted() == "Delete" {
            let mut patch = json!({"metadata": {"uid": old.uid()}});
            patch.set(WHEN_DELETED, "Retain");
            return cluster.merge(&place, &patch).await.map(|_| "waiting for its controller");
        }
        if !pod::is_observed(&old) {
            return Ok("waiting for its controller");
        }
    }
    let mut secret = place_of_copy(key).manifest();
    secret.set("data.statefulset", BASE64_STANDARD.encode(old.to_string()));
    cluster.apply(&place_of_copy(key), secret, ownership::HELPER, None).await?;
    cluster.orphan(&place, &old, false).await.map(|()| going)
}

/// Who owns which field, and in the middle of a rollout the version at which a member comes back.
async fn inherit(cx: &Context<'_>, place: &Place, copy: &Value) -> Result<()> {
    let (current, update) = (copy.as_workload().current_revision(), copy.as_workload().update_revision());
    if current != update {
        cx.destination.own.merge_status(place, &json!({"status": {"currentRevision": current}})).await?;
    }
    cx.cluster().merge(place, &json!({"metadata": {"managedFields": copy.meta().managers()}})).await.map(drop)
}
