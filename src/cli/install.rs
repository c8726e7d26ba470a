//! `install`, and the CRDs and the admission policy that `sync` and `run` need.

use super::args::{Global, Install};
use super::session::Session;
use super::{Exit, Result, Stop, print};
use crate::api;
use crate::destination::crds::{self, MANAGER, is_current, stamped};
use crate::destination::{self, Cluster, Error, Place, Resource};
use crate::model::{Json, entries_mut};
use crate::source::render;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::time::Duration;

const NAMESPACES_FLAG: &str = "--namespaces=";

/// The admission policy and its binding.
fn policy() -> Vec<Value> {
    stamped(render::documents(include_bytes!("install/admission.yaml")).unwrap_or_default())
}

async fn place_of(cluster: &Cluster, object: &Value) -> destination::Result<Place> {
    let kind = object.kind();
    let unserved = || Error::refusal(&format!("the cluster serves no {kind}; lockstep needs Kubernetes 1.30 or later"));
    Ok(cluster
        .resource(object.api_version(), kind)
        .await?
        .ok_or_else(unserved)?
        .at(object.text("metadata.namespace"), object.name()))
}

/// What gives the daemon of `home` its rights in one namespace.
fn rights_in(namespace: &str, home: &str) -> Vec<Value> {
    let mut objects = render::documents(include_bytes!("install/namespace.yaml")).unwrap_or_default();
    for object in &mut objects {
        let name = format!("lockstep:{home}:{}", object.name());
        object.set("metadata", json!({"name": name, "namespace": namespace}));
        if object.kind() == "RoleBinding" {
            object.set("subjects", json!([{"kind": "ServiceAccount", "name": "lockstep", "namespace": home}]));
        }
        if object.text("roleRef.kind") == "Role" {
            object.set("roleRef.name", name);
        }
    }
    objects
}

/// The rights that the installation has now and is no longer to have.
async fn surplus(cluster: &Cluster, home: &str, flags: &Install) -> Result<Vec<Value>> {
    let old = cluster.get(&Resource::DEPLOYMENT.at(home, "lockstep")).await?.unwrap_or_default();
    let mut arguments = old.list("spec.template.spec.containers").iter().flat_map(|it| it.list("args"));
    let Some(before) = arguments.find_map(|it| it.as_str()?.strip_prefix(NAMESPACES_FLAG)) else {
        let binding = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": format!("lockstep:{home}")}});
        return Ok(Vec::from_iter((!flags.namespaces.is_empty() && !old.is_null()).then_some(binding)));
    };
    if flags.namespaces.is_empty() {
        let advice =
            format!("give {NAMESPACES_FLAG}{before} again, or delete the Deployment first to make it a cluster admin");
        return Err(Stop(Exit::Usage, format!("this installation is limited to some namespaces; {advice}")));
    }
    let dropped = before.split(',').filter(|it| *it != home && !flags.namespaces.iter().any(|kept| kept == it));
    Ok(dropped.flat_map(|namespace| rights_in(namespace, home)).collect())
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
                    if !flags.namespaces.is_empty() {
                        container.push("args", format!("{NAMESPACES_FLAG}{}", flags.namespaces.join(",")).into());
                    }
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
    if let Some(at) = objects.iter().position(|it| it.kind() == "ClusterRoleBinding" && !flags.namespaces.is_empty()) {
        let served: BTreeSet<_> = flags.namespaces.iter().map(String::as_str).chain([namespace]).collect();
        objects.splice(at..=at, served.into_iter().flat_map(|it| rights_in(it, namespace)));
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
    for name in flags.namespaces.iter().filter(|it| *it != namespace) {
        if matches!(cluster.get_metadata(&Resource::NAMESPACE.at("", name)).await, Ok(None)) {
            return Err(Stop::failed(format!(
                "there is no namespace {name}; create it, or leave it out of --namespaces"
            )));
        }
    }
    let surplus = if flags.crds { Vec::new() } else { surplus(&cluster, namespace, flags).await? };
    // Whoever owns only some namespaces goes by what an administrator has installed.
    let is_admin = flags.namespaces.is_empty() || cluster.may("patch", &Resource::CRD.at("", ""), "").await?;
    if is_admin {
        crds::apply(&cluster, &crds).await?;
        crds.iter().for_each(|crd| print::line(format!("installed {}", crd.name())));
    } else if cluster.resource(api::API_VERSION, "GitSyncSet").await?.is_none() {
        return Err(Stop::failed(
            "the cluster lacks this release's CRDs; have an administrator run `lockstep install --crds`",
        ));
    }
    for object in others {
        let place = place_of(&cluster, &object).await?;
        match cluster.apply(&place, object.clone(), MANAGER, None).await {
            Err(error) if error.code() == Some(403) && !flags.namespaces.is_empty() && !place.resource.namespaced => {
                print::line(format!("left out {} {}, which takes cluster-wide rights", object.kind(), object.name()));
            }
            applied => applied.map(|_| print::line(format!("installed {} {}", object.kind(), object.name())))?,
        }
    }
    for object in surplus {
        let place = place_of(&cluster, &object).await?;
        if let Some(live) = cluster.get_metadata(&place).await? {
            cluster.delete(&place, live.uid()).await?;
            print::line(format!("removed {} {}", object.kind(), object.name()));
        }
    }
    if is_admin {
        await_policy(&cluster, if flags.crds { "default" } else { namespace }).await?;
    }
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
        let place = place_of(cluster, &object).await?;
        if !cluster.get_metadata(&place).await?.is_some_and(|live| is_current(&live, &object)) {
            cluster.apply(&place, object, MANAGER, None).await?;
            is_new = true;
        }
    }
    if is_new { await_policy(cluster, "default").await } else { Ok(()) }
}

/// The API server takes a moment to put a new policy in force.
async fn await_policy(cluster: &Cluster, namespace: &str) -> destination::Result<()> {
    for pause in std::iter::repeat_n(Duration::from_millis(200), 50) {
        if cluster.checks_names(namespace).await? {
            break;
        }
        tokio::time::sleep(pause).await;
    }
    Ok(())
}
