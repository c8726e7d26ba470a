//! `install`, and the CRDs that `sync` and `run` need.

use super::args::{Global, Install};
use super::{Exit, Result, Session, Stop, print};
use crate::api;
use crate::backoff::Backoff;
use crate::cluster::{self, Cluster, Error, Resource};
use crate::digest::Digest;
use crate::json::{Json, entries_mut};
use crate::render;
use futures::future::try_join_all;
use serde_json::Value;
use std::time::Duration;

const MANAGER: &str = "lockstep-install";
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

/// The files of `manifests/` besides the CRDs, for this namespace.
fn others(namespace: &str, flags: &Install) -> Result<Vec<Value>> {
    let files = [
        include_str!("../../manifests/daemon.yaml"),
        include_str!("../../manifests/roles.yaml"),
        include_str!("../../manifests/admission.yaml"),
    ];
    let mut objects = render::documents(files.join("---\n").as_bytes()).map_err(Stop::failed)?;
    for object in &mut objects {
        if !object.at("metadata.namespace").is_null() {
            object.set("metadata.namespace", namespace);
        }
        match object.text("kind") {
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
    if flags.print {
        return print::yaml(&[crds, others].concat());
    }
    let cluster = Session::open(global).await?.cluster;
    apply(&cluster, &crds).await?;
    crds.iter().for_each(|crd| print::line(format!("installed {}", crd.name())));
    for object in others {
        let (kind, name) = (object.text("kind"), object.name());
        let resource = cluster.resource(object.text("apiVersion"), kind).await?;
        let resource = resource.ok_or_else(|| {
            Stop::failed(format!("the cluster serves no {kind}; lockstep needs Kubernetes 1.30 or later"))
        })?;
        cluster.apply(&resource.at(namespace, name), object.clone(), MANAGER, None).await?;
        print::line(format!("installed {kind} {name}"));
    }
    if !flags.crds {
        print::line(format!(
            "\nIt runs the image {}. To see it start:\n  kubectl -n {namespace} rollout status deployment/lockstep",
            flags.image
        ));
    }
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
    let apply = async |crd: &Value| cluster.apply(&Resource::CRD.at("", crd.name()), crd.clone(), MANAGER, None).await;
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
