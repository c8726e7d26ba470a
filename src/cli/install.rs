//! `install`, and the CRDs and the admission policy that `sync` and `run` need.

use super::args::{Global, Install};
use super::session::Session;
use super::{Exit, Result, Stop, print};
use crate::api;
use crate::destination::crds::{self, MANAGER, is_current, stamped};
use crate::destination::{self, Cluster, Error, Place};
use crate::model::{Json, entries_mut};
use crate::source::render;
use serde_json::Value;
use std::time::Duration;

/// The admission policy and its binding.
fn policy() -> Vec<Value> {
    stamped(render::documents(include_bytes!("install/admission.yaml")).unwrap_or_default())
}

async fn place_of(cluster: &Cluster, namespace: &str, object: &Value) -> destination::Result<Place> {
    let kind = object.kind();
    let unserved = || Error::refusal(&format!("the cluster serves no {kind}; lockstep needs Kubernetes 1.30 or later"));
    Ok(cluster.resource(object.api_version(), kind).await?.ok_or_else(unserved)?.at(namespace, object.name()))
}

/// The files of `manifests/` besides the CRDs, for this namespace.
fn others(namespace: &str, global: &Global, flags: &Install) -> Result<Vec<Value>> {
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
                    if global.allow_kubeconfig_programs {
                        container.push("args", destination::ALLOWING_FLAG.into());
                    }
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
    let (crds, others) =
        (stamped(api::crds()), if flags.crds { Vec::new() } else { others(namespace, global, flags)? });
    let others = [policy(), others].concat();
    if flags.print {
        return print::yaml(&[crds, others].concat());
    }
    let cluster = Session::open(global).await?.cluster;
    crds::apply(&cluster, &crds).await?;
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
    if !crds::ensure(cluster).await? {
        return Ok(());
    }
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
