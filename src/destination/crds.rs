//! Installs lockstep's kinds.

use super::client::Cluster;
use super::error::{Error, Result};
use super::resource::Resource;
use crate::api;
use crate::model::{Digest, Json};
use futures::future::try_join_all;
use serde_json::Value;
use std::time::Duration;

pub const MANAGER: &str = "lockstep-install";
const LABEL: &str = "app.kubernetes.io/part-of";
/// The release that wrote an object, and a digest of what it wrote.
const WRITTEN_BY: &str = "lockstep.dev/written-by";
/// It has this release's stamps, and is much quicker to search than the CRDs are to generate.
const PRINTED: &str = include_str!("../../manifests/crds.yaml");

pub fn stamped(mut objects: Vec<Value>) -> Vec<Value> {
    for object in &mut objects {
        let stamp = format!("{} {}", env!("CARGO_PKG_VERSION"), Digest::of(object).short());
        object.put("metadata.annotations", WRITTEN_BY, stamp);
        object.put("metadata.labels", LABEL, "lockstep");
    }
    objects
}

/// Whether `live` is this release's `object`, or a later release's.
pub fn is_current(live: &Value, object: &Value) -> bool {
    let release = |it: &Value| semver::Version::parse(it.annotation(WRITTEN_BY)?.split(' ').next()?).ok();
    live.name() == object.name()
        && (live.annotation(WRITTEN_BY) == object.annotation(WRITTEN_BY) || release(live) > release(object))
}

/// Installs those that are missing or older than this release's. Whoever may not do that uses what is there, and gets false.
pub async fn ensure(cluster: &Cluster) -> Result<bool> {
    let ours = format!("{LABEL}=lockstep");
    // For a list that is not from its cache, the API server may decode every CRD of the cluster.
    let cached = match cluster.list_cached(&Resource::CRD, "", &ours).await {
        Err(Error::Refused(_)) if cluster.resource(api::API_VERSION, "GitSync").await?.is_some() => return Ok(false),
        listed => listed?,
    };
    let stamps = cached.iter().filter_map(|live| live.annotation(WRITTEN_BY));
    let mut missing = Vec::new();
    if stamps.filter(|stamp| PRINTED.contains(&format!("{WRITTEN_BY}: {stamp}\n"))).count() != api::KINDS.len() {
        let present = cluster.list_metadata(&Resource::CRD, "", &ours).await?;
        missing = stamped(api::crds());
        missing.retain(|crd| !present.iter().any(|live| is_current(live, crd)));
    }
    apply(cluster, &missing).await.map(|()| true)
}

/// Then waits until all kinds are served, since another process may have installed the others a moment ago.
pub async fn apply(cluster: &Cluster, crds: &[Value]) -> Result<()> {
    let mut writes = Vec::new();
    for crd in crds {
        writes.push(async move { cluster.apply(&Resource::CRD.at("", crd.name()), crd.clone(), MANAGER, None).await });
    }
    try_join_all(writes).await?;
    let mut pauses = std::iter::repeat_n(Duration::from_millis(100), 600);
    for kind in api::KINDS {
        while cluster.resource(api::API_VERSION, kind).await?.is_none() {
            let pause =
                pauses.next().ok_or_else(|| Error::Unavailable(format!("the cluster does not serve {kind}")))?;
            tokio::time::sleep(pause).await;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn an_earlier_releases_object_is_replaced_and_a_later_ones_stays() {
        let stamp = |it: &str| json!({"metadata": {"name": "a", "annotations": {WRITTEN_BY: it}}});
        let stays = ["0.1.0 old", "0.2.0 other", "0.2.0 own", "0.10.0 new", ""];
        assert_eq!(stays.map(|it| is_current(&stamp(it), &stamp("0.2.0 own"))), [false, false, true, true, false]);
    }
}
