//! Looks at what an object that is not healthy waits for.

use super::client::Cluster;
use super::error::Result;
use super::resource::Resource;
use crate::model::{Json, Key, PodPhase, Suspect, View, pod};
use crate::plan::health::{Health, assess};
use serde_json::Value;

impl Cluster {
    /// [`assess`], and for what is still progressing, a look at what it waits for.
    pub async fn health(&self, key: &Key, object: &Value) -> Result<Health> {
        let health = assess(key, object);
        if !matches!(health, Health::Progressing(_) | Health::Stuck(..)) {
            return Ok(health);
        }
        if key.is("", "PersistentVolumeClaim") {
            // Such a claim binds only once a pod uses it, which may be in a later wave or commit.
            let class = self.get(&Resource::STORAGE_CLASS.at("", object.as_claim().class())).await;
            let lazy = class.ok().flatten().is_some_and(|it| it.text("volumeBindingMode") == "WaitForFirstConsumer");
            return Ok(if lazy { Health::Healthy } else { health });
        }
        let pods = match key.group() {
            "" if key.kind() == "Pod" => vec![object.clone()],
            "apps" | "batch" if key.group() == "batch" || pod::is_observed(object) => {
                self.current_pods(key, object).await?
            }
            _ => Vec::new(),
        };
        Ok(self.hindrance(key.namespace(), &pods).await?.map_or(health, |(why, suspect)| Health::Stuck(why, suspect)))
    }

    /// The pods of a workload's latest template. An earlier template's trouble is not this one's.
    pub async fn current_pods(&self, key: &Key, workload: &Value) -> Result<Vec<Value>> {
        let mut pods = self.list(&Resource::POD, key.namespace(), &pod::selector(workload)).await?;
        match key.kind() {
            "Deployment" => {
                let revision =
                    |object: &Value| object.annotation("deployment.kubernetes.io/revision").map(String::from);
                let sets = self.list(&Resource::REPLICA_SET, key.namespace(), &pod::selector(workload)).await?;
                let set =
                    sets.iter().find(|set| pod::is_owned_by(set, workload) && revision(set) == revision(workload));
                pods.retain(|pod| set.is_some_and(|set| pod::is_owned_by(pod, set)));
            }
            "StatefulSet" => {
                pods.retain(|pod| {
                    pod.label("controller-revision-hash") == Some(workload.as_workload().update_revision())
                });
            }
            "DaemonSet" => {
                let generation = workload.annotation("deprecated.daemonset.template.generation");
                pods.retain(|pod| pod.label("pod-template-generation") == generation);
            }
            _ => pods.retain(|pod| pod::is_owned_by(pod, workload)),
        }
        Ok(pods)
    }

    /// Why one of these pods has not started. A fault comes before a mere wait.
    pub async fn hindrance(&self, namespace: &str, pods: &[Value]) -> Result<Option<(String, Suspect)>> {
        let shown = pods.iter().filter_map(pod::hindrance).min_by_key(|(_, suspect)| *suspect == Suspect::Nothing);
        if shown.is_some() {
            return Ok(shown);
        }
        // A volume that cannot be mounted does not show in the pod's status.
        let pending = pods.iter().find(|pod| pod.as_pod().phase() == PodPhase::Pending && !pod.is_terminating());
        let Some(pod) = pending else { return Ok(None) };
        for volume in pod.as_pod().volumes() {
            let (config_map, secret) = (&volume["configMap"], &volume["secret"]);
            let sources = [(Resource::CONFIG_MAP, config_map, "name"), (Resource::SECRET, secret, "secretName")];
            for (resource, source, field) in
                sources.iter().filter(|(_, it, _)| it.is_object() && it["optional"] != true)
            {
                let name = source.text(field);
                if matches!(self.get_metadata(&resource.at(namespace, name)).await, Ok(None)) {
                    let cause = format!("pod {} cannot start: there is no {} {name}", pod.name(), resource.kind);
                    return Ok(Some((cause, Suspect::Needs)));
                }
            }
        }
        Ok(None)
    }
}
