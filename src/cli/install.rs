//! `install --crds`, and the CRDs that `sync` and `run` need.

use super::{Exit, Result, Session, print};
use crate::api;
use crate::backoff::Backoff;
use crate::cluster::{self, Cluster, Error, Resource};
use crate::digest::Digest;
use crate::json::Json;
use futures::future::try_join_all;
use serde_json::Value;
use std::time::Duration;

const LABEL: &str = "app.kubernetes.io/part-of";
/// The release that wrote a CRD, and a digest of what it wrote.
const WRITTEN_BY: &str = "lockstep.dev/written-by";

fn crds() -> Vec<Value> {
    let mut crds = api::crds();
    for crd in &mut crds {
        crd.put(
            "metadata.annotations",
            WRITTEN_BY,
            format!("{} {}", env!("CARGO_PKG_VERSION"), Digest::of(crd).short()),
        );
        crd.put("metadata.labels", LABEL, "lockstep");
    }
    crds
}

pub fn print() -> Result<Exit> {
    print::yaml(&crds())
}

pub async fn install(session: &Session) -> Result<Exit> {
    let crds = crds();
    apply(&session.cluster, &crds).await?;
    crds.iter().for_each(|crd| print::line(format!("installed {}", crd.name())));
    Ok(Exit::Done)
}

/// Installs the CRDs that are missing or older than this release's. Whoever may not do that uses what is there.
pub async fn ensure(cluster: &Cluster) -> cluster::Result<()> {
    let present = match cluster.list_metadata(&Resource::CRD, "", &format!("{LABEL}=lockstep")).await {
        Err(Error::Refused(_)) if cluster.resource(api::API_VERSION, "GitSync").await?.is_some() => return Ok(()),
        listed => listed?,
    };
    let release = |crd: &Value| semver::Version::parse(crd.annotation(WRITTEN_BY)?.split(' ').next()?).ok();
    let serves = |live: &Value, crd: &Value| {
        live.name() == crd.name()
            && (live.annotation(WRITTEN_BY) == crd.annotation(WRITTEN_BY) || release(live) > release(crd))
    };
    let mut crds = crds();
    let (all, missing): (Vec<_>, _) = (crds.clone(), |crd: &Value| !present.iter().any(|live| serves(live, crd)));
    crds.retain(missing);
    apply(cluster, &crds).await?;
    // Another process may have installed them a moment ago.
    await_served(cluster, &all).await
}

async fn apply(cluster: &Cluster, crds: &[Value]) -> cluster::Result<()> {
    let apply = async |crd: &Value| {
        cluster.apply(&Resource::CRD.at("", crd.name()), crd.clone(), "lockstep-install", None).await
    };
    try_join_all(crds.iter().map(apply)).await?;
    await_served(cluster, crds).await
}

async fn await_served(cluster: &Cluster, crds: &[Value]) -> cluster::Result<()> {
    let mut pauses = Backoff::up_to(Duration::from_millis(100)).take(600);
    for kind in crds.iter().map(|crd| crd.text("spec.names.kind")) {
        while cluster.resource(api::API_VERSION, kind).await?.is_none() {
            tokio::time::sleep(
                pauses.next().ok_or_else(|| Error::Unavailable(format!("the cluster does not serve {kind}")))?,
            )
            .await;
        }
    }
    Ok(())
}
