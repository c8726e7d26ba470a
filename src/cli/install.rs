//! `install`, and the CRDs and the admission policy that `sync` and `run` need.

use super::args::{Global, Install};
use super::session::Session;
use super::{Exit, Result, Stop, print};
use crate::api;
use crate::destination::{self, Cluster, Error, Place, Resource};
use crate::model::{Digest, Json, View, entries_mut};
use crate::source::render;
use futures::future::try_join_all;
use serde_json::Value;
use std::time::Duration;

const MANAGER: &str = "lockstep-install";
const LABEL: &str = "app.kubernetes.io/part-of";
/// The release that wrote a CRD, and a digest of what it wrote.
const WRITTEN_BY: &str = "lockstep.dev/written-by";

fn stamped(mut objects: Vec<Value>) -> Vec<Value> {
    for object in &mut objects {
        let stamp = format!("{} {}", env!("CARGO_PKG_VERSION"), Digest::of(object).short());
        object.put("metadata.annotations", WRITTEN_BY, stamp);
        object.put("metadata.labels", LABEL, "lockstep");
    }
    objects
}

fn crds() -> Vec<Value> {
    stamped(api::crds())
}

/// The admission policy and its binding.
fn policy() -> Vec<Value> {
    stamped(render::documents(include_bytes!("install/admission.yaml")).unwrap_or_default())
}

/// Whether `live` is this release's `object`, or a later release's.
fn is_current(live: &Value, object: &Value) -> bool {
    let release = |it: &Value| semver::Version::parse(it.annotation(WRITTEN_BY)?.split(' ').next()?).ok();
    live.name() == object.name()
        && (live.annotation(WRITTEN_BY) == object.annotation(WRITTEN_BY) || release(live) > release(object))
}

async fn place_of(cluster: &Cluster, namespace: &str, object: &Value) -> destination::Result<Place> {
    let kind = object.kind();
    let unserved = || Error::refusal(&format!("the cluster serves no {kind}; lockstep needs Kubernetes 1.30 or later"));
    Ok(cluster.resource(object.api_version(), kind).await?.ok_or_else(unserved)?.at(namespace, object.name()))
}

/// The files of `manifests/` besides the CRDs, for this namespace.
fn others(namespace: &str, flags: &Install) -> Result<Vec<Value>> {
    let files = [include_str!("../../manifests/daemon.yaml"), include_str!("../../manifests/roles.yaml")];
    let mut objects = render::documents(files.join("---\n").as_bytes()).map_err(Stop::failed)?;
    for object in &mut objects {
        if !object.at("metadata.namespace").is_null() {
            object.set("metadata.namespace", namespace);
        }
        match object.kind() {
            "Namespace" => object.set("metadata.name", namespace),
            "ClusterRoleBinding" => {
                object.set("metadata.name", format!("lockstep:{namespace}"));
                entries_mut(object, "subjects").iter_mut().for_each(|subject| subject.set("namespace", namespace));
            }
            "Deployment" => {
                for container in entries_mut(object, "spec.template.spec.containers") {
                    container.set("image", flags.image.as_str());
                    flags
                        .selector
                        .iter()
                        .for_each(|selector| container.push("args", format!("--selector={selector}").into()));
                    for host in &flags.tenants.allow_host {
                        container.push("args", format!("--allow-host={host}").into());
                    }
                }
            }
            _ => {}
        }
    }
    Ok(objects)
}

pub async fn install(global: &Global, flags: &Install) -> Result<Exit> {
    let namespace = global.namespace.as_deref().unwrap_or("lockstep");
    let (crds, others) = (crds(), if flags.crds { Vec::new() } else { others(namespace, flags)? });
    let others = [policy(), others].concat();
    if flags.print {
        return print::yaml(&[crds, others].concat());
    }
    let cluster = Session::open(global).await?.cluster;
    apply(&cluster, &crds).await?;
    crds.iter().for_each(|crd| print::line(format!("installed {}", crd.name())));
    for object in others {
        cluster.apply(&place_of(&cluster, namespace, &object).await?, object.clone(), MANAGER, None).await?;
        print::line(format!("installed {} {}", object.kind(), object.name()));
    }
    await_policy(&cluster).await?;
    if !flags.crds {
        print::line(format!(
            "\nIt runs the image {}. To see it start:\n  kubectl -n {namespace} rollout status deployment/lockstep",
            flags.image
        ));
    }
    Ok(Exit::Done)
}

/// Installs the CRDs and the policy where they are missing or older than this release's. Whoever may not do that uses what is there.
pub async fn ensure(cluster: &Cluster) -> destination::Result<()> {
    let present = match cluster.list_metadata(&Resource::CRD, "", &format!("{LABEL}=lockstep")).await {
        Err(Error::Refused(_)) if cluster.resource(api::API_VERSION, "GitSync").await?.is_some() => return Ok(()),
        listed => listed?,
    };
    let mut crds = crds();
    let (all, missing): (Vec<_>, _) = (crds.clone(), |crd: &Value| !present.iter().any(|live| is_current(live, crd)));
    crds.retain(missing);
    apply(cluster, &crds).await?;
    // Another process may have installed them a moment ago.
    await_served(cluster, &all).await?;
    match ensure_policy(cluster).await {
        Err(error @ Error::Refused(_)) => {
            tracing::warn!(%error, "cannot install the admission policy; without it, names are recorded as unverified");
            Ok(())
        }
        ensured => ensured,
    }
}

async fn ensure_policy(cluster: &Cluster) -> destination::Result<()> {
    let mut is_new = false;
    for object in policy() {
        let place = place_of(cluster, "", &object).await?;
        if !cluster.get_metadata(&place).await?.is_some_and(|live| is_current(&live, &object)) {
            cluster.apply(&place, object, MANAGER, None).await?;
            is_new = true;
        }
    }
    if is_new { await_policy(cluster).await } else { Ok(()) }
}

/// The API server takes a moment to put a new policy in force.
async fn await_policy(cluster: &Cluster) -> destination::Result<()> {
    for pause in std::iter::repeat_n(Duration::from_millis(200), 50) {
        if cluster.checks_names("default").await? {
            break;
        }
        tokio::time::sleep(pause).await;
    }
    Ok(())
}

async fn apply(cluster: &Cluster, crds: &[Value]) -> destination::Result<()> {
    let apply = async |crd: &Value| cluster.apply(&Resource::CRD.at("", crd.name()), crd.clone(), MANAGER, None).await;
    try_join_all(crds.iter().map(apply)).await?;
    await_served(cluster, crds).await
}

async fn await_served(cluster: &Cluster, crds: &[Value]) -> destination::Result<()> {
    let mut pauses = std::iter::repeat_n(Duration::from_millis(100), 600);
    for kind in crds.iter().map(|crd| crd.as_crd().kind()) {
        while cluster.resource(api::API_VERSION, kind).await?.is_none() {
            tokio::time::sleep(
                pauses.next().ok_or_else(|| Error::Unavailable(format!("the cluster does not serve {kind}")))?,
            )
            .await;
        }
    }
    Ok(())
}
