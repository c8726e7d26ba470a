//! The component that an operation acts on: a StatefulSet or Deployment, found by its pods' labels.

use crate::api::{Availability, PodSelector, Selection};
use crate::destination::{Cluster, Error, Place, Resource, Result};
use crate::model::{Json, Key, View, pod, text};
use serde_json::{Value, json};

pub struct Component {
    pub cluster_name: String,
    pub name: String,
    pub place: Place,
    pub workload: Value,
    /// By ordinal, then by name.
    pub pods: Vec<Value>,
}

impl Component {
    pub async fn find(cluster: &Cluster, namespace: &str, cluster_name: &str, name: &str) -> Result<Self> {
        let (mut found, mut others) = (Vec::new(), Vec::new());
        for resource in [Resource::STATEFUL_SET, Resource::DEPLOYMENT] {
            for workload in cluster.list(&resource, namespace, "").await? {
                match pod::component_of(&workload) {
                    Some(names) if names == (cluster_name, name) => found.push((resource.clone(), workload)),
                    Some((cluster_name, name)) => others.push(format!("{cluster_name}/{name}")),
                    None => {}
                }
            }
        }
        let wanted = format!("component {name} of cluster {cluster_name}");
        match <[_; 1]>::try_from(found) {
            Ok([(resource, workload)]) => Self::of(cluster, resource.at(namespace, workload.name()), workload).await,
            Err(none) if none.is_empty() => {
                Err(Error::refusal(&format!("namespace {namespace} has no {wanted}; it has {}", text::list(others))))
            }
            Err(many) => {
                let names = text::list(many.iter().map(|(_, workload)| workload.name()));
                Err(Error::refusal(&format!("several workloads are labelled as {wanted}: {names}")))
            }
        }
    }

    /// A workload without the labels goes by its own name.
    pub async fn of(cluster: &Cluster, place: Place, workload: Value) -> Result<Self> {
        let mut pods = cluster.list(&Resource::POD, &place.namespace, &pod::selector(&workload)).await?;
        pods.retain(|pod| !pod.is_terminating() && !pod.as_pod().has_ended());
        if place.resource == Resource::STATEFUL_SET {
            pods.retain(|pod| pod::is_owned_by(pod, &workload));
        }
        pods.sort_by_key(pod::ordinal);
        let (cluster_name, name) = pod::component_of(&workload).unwrap_or((workload.name(), workload.name()));
        Ok(Self { cluster_name: cluster_name.into(), name: name.into(), place, pods, workload })
    }

    /// With its kind, which the items of a list lack.
    pub fn into_workload(self) -> (Key, Value) {
        let (Place { resource, namespace, name }, mut live) = (self.place, self.workload);
        live.set("apiVersion", "apps/v1");
        live.set("kind", &*resource.kind);
        (Key::new("apps", &resource.kind, &namespace, &name), live)
    }

    pub fn phase(&self) -> &'static str {
        let ready = self.pods.iter().filter(|pod| pod::is_ready(pod)).count();
        match pod::replicas(&self.workload) as usize {
            0 => "Stopped",
            replicas if ready >= replicas => "Running",
            _ if ready > 0 => "Abnormal",
            _ if self.pods.iter().any(|pod| pod::trouble(pod).is_some()) => "Failed",
            _ if self.workload.meta().generation() <= Some(1) => "Creating",
            _ => "Updating",
        }
    }

    pub fn definition_name(&self) -> &str {
        self.workload.annotation("lockstep.dev/component-definition").unwrap_or_default()
    }

    pub fn service_version(&self) -> &str {
        let label = self.workload.as_workload().template().label("apps.kubeblocks.io/service-version");
        label.or(self.workload.annotation("lockstep.dev/service-version")).unwrap_or_default()
    }

    /// What preconditions see.
    pub fn template_data(&self, parameters: Value) -> Value {
        let status = json!({"phase": self.phase()});
        let metadata = &self.workload["metadata"];
        json!({
            "cluster": {"metadata": {"name": self.cluster_name, "namespace": self.place.namespace}, "status": status},
            "component": {
                "metadata": {
                    "name": self.place.name, "namespace": self.place.namespace,
                    "labels": metadata["labels"], "annotations": metadata["annotations"],
                },
                "spec": {
                    "replicas": pod::replicas(&self.workload),
                    "compDef": self.definition_name(), "serviceVersion": self.service_version(),
                },
                "status": status,
            },
            "parameters": parameters,
            "params": parameters,
        })
    }

    pub fn select(&self, selector: &PodSelector) -> Result<Vec<&Value>> {
        let has_role = |pod: &&Value| selector.role.is_empty() || pod::role(pod) == selector.role;
        let all: Vec<_> = self.pods.iter().filter(has_role).collect();
        let ready: Vec<_> = all.iter().copied().filter(|pod| pod::is_ready(pod)).collect();
        let any = selector.multi_pod_selection_policy == Selection::Any;
        let mut chosen = match selector.availability {
            Availability::Available => ready,
            // With All, preferring would quietly leave pods out.
            Availability::PreferredAvailable if any && !ready.is_empty() => ready,
            Availability::PreferredAvailable | Availability::None => all,
        };
        if chosen.is_empty() {
            let ready = if selector.availability == Availability::Available { "ready " } else { "" };
            let role = if selector.role.is_empty() { String::new() } else { format!(" with role {}", selector.role) };
            return Err(Error::refusal(&format!("component {} has no {ready}pod{role}", self.name)));
        }
        chosen.truncate(if any { 1 } else { usize::MAX });
        Ok(chosen)
    }
}
