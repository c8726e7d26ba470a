//! The objects and labels that show a ModuleDeployment's modules, named as upstream names them.

use super::{Fleet, Member, Set};
use crate::api::{ModuleReplicaSetSpec, ModuleSpec};
use crate::destination::{Place, Resource, Result};
use crate::model::{Digest, Json, Key, View, pod, text, to_json};
use serde_json::{Value, json};

const DOMAIN: &str = "serverless.alipay.com";
const POD: &str = "lockstep.dev/pod";
const POD_UID: &str = "lockstep.dev/pod-uid";
const SERVICE_MANAGER: &str = "lockstep-modules";

fn label<'a>(object: &'a Value, name: &str) -> Option<&'a str> {
    [DOMAIN, "koupleless.io"].iter().find_map(|domain| object.label(&format!("{domain}/{name}")))
}

/// As much of `text` as a label's value, or the end of its key, may hold.
pub(super) fn label_text(text: &str) -> String {
    let kept = text.chars().map(|c| if c.is_ascii_alphanumeric() || "-_.".contains(c) { c } else { '-' });
    kept.take(63).collect::<String>().trim_matches(['-', '_', '.']).into()
}

pub(super) fn active_label(module: &str) -> String {
    format!("module.{DOMAIN}/{}", label_text(module))
}

pub(super) fn revision(set: &Value) -> u64 {
    label(set, "module-replicaset-revision").and_then(|revision| revision.parse().ok()).unwrap_or(0)
}

pub(super) fn capacity(pod: &Value) -> Option<usize> {
    label(pod, "max-module-count")?.parse().ok()
}

pub(super) fn pod_name(module: &Value) -> &str {
    module.annotation(POD).unwrap_or_default()
}

pub(super) fn is_in(module: &Value, pod: &Value) -> bool {
    module.annotation(POD_UID) == Some(pod.uid())
}

pub(super) fn is_of(module: &Value, deployment: &Key) -> bool {
    label(module, "module-deployment") == Some(&label_text(deployment.name()))
}

pub(super) fn unless_gone<T>(result: Result<T>) -> Result<()> {
    match result {
        Err(error) if !error.is_not_found() => Err(error),
        _ => Ok(()),
    }
}

impl Fleet<'_> {
    fn manifest(&self, place: &Place, owner: (&str, &Value), labels: &[(&str, &str)]) -> Value {
        let mut object = place.manifest();
        let (kind, owner) = owner;
        let reference = json!({"apiVersion": crate::api::API_VERSION, "kind": kind, "name": owner.name(), "uid": owner.uid(), "controller": true});
        object.push("metadata.ownerReferences", reference);
        let shared = [("module-deployment", self.key.name()), ("deployment-name", &self.spec.base_deployment_name)];
        for (name, value) in shared.iter().chain(labels) {
            object.put("metadata.labels", &format!("{DOMAIN}/{name}"), label_text(value));
        }
        object
    }

    fn set_place(&self, set: &Set) -> Place {
        Resource::MODULE_REPLICA_SET.at(self.key.namespace(), set.object.name())
    }

    pub(super) fn latest_set(&self) -> Option<&Set> {
        self.sets.iter().find(|set| set.module().is(self.spec.module()))
    }

    /// Returns whether the set had to be made or changed.
    pub(super) async fn make_latest_set(&self) -> Result<bool> {
        let (module, template) = (self.spec.module(), self.spec.template.clone());
        match self.latest_set() {
            Some(set) if set.module() == module => return Ok(false),
            Some(set) => self.cluster.merge(&self.set_place(set), &json!({"spec": {"template": template}})).await?,
            None => {
                let revision = self.last_revision.saturating_add(1).to_string();
                let place = Resource::MODULE_REPLICA_SET
                    .at(self.key.namespace(), &format!("{}-replicas-{revision}", self.key.name()));
                let labels = [
                    ("module-name", &*module.name),
                    ("module-version", &module.version),
                    ("module-replicaset-revision", &revision),
                ];
                let mut set = self.manifest(&place, ("ModuleDeployment", &self.live), &labels);
                set.set("spec", to_json(&ModuleReplicaSetSpec { replicas: 0, template, completed_at: None }));
                self.cluster.create(&place, &set).await?
            }
        };
        Ok(true)
    }

    pub(super) async fn make_module(&self, set: &Set, index: usize) -> Result<()> {
        let (module, set_name, pod) = (set.module(), set.object.name(), &self.pods[index]);
        let name = format!("{set_name}-{}-{}", text::slug(&module.name, 40), &Digest::of_text(pod.uid()).short()[..5]);
        let policy = to_json(&self.spec.scheduling_strategy.scheduling_policy);
        let labels = [
            ("module-name", &*module.name),
            ("module-version", &module.version),
            ("module-replicaset", set_name),
            ("module-scheduling-strategy", policy.as_str().unwrap_or_default()),
            ("base-instance-name", pod.name()),
            ("base-instance-ip", pod.as_pod().address()),
        ];
        let place = Resource::MODULE.at(self.key.namespace(), &name);
        let mut object = self.manifest(&place, ("ModuleReplicaSet", &set.object), &labels);
        object.set("metadata.annotations", json!({POD: pod.name(), POD_UID: pod.uid()}));
        object.set("spec", to_json(&ModuleSpec { module: module.clone() }));
        self.mark(index, module).await?;
        self.cluster.create(&place, &object).await.map(drop)
    }

    pub(super) async fn delete(&self, module: &Value) -> Result<()> {
        self.cluster.delete(&Resource::MODULE.at(self.key.namespace(), module.name()), module.uid()).await
    }

    /// The module's Service selects the pods with this label.
    pub(super) async fn label_pod(&self, member: &Member, is_active: bool) -> Result<()> {
        if self.pods[member.pod].label(&active_label(&member.module.name)).is_some() == is_active {
            return Ok(());
        }
        self.set_pod_labels(member.pod, &member.module.name, is_active).await
    }

    pub(super) async fn set_pod_labels(&self, pod: usize, module: &str, is_active: bool) -> Result<()> {
        let (key, count) = (active_label(module), (self.host(pod).others + usize::from(is_active)).to_string());
        let labels = json!({key: is_active.then_some("true"), format!("{DOMAIN}/module-instance-count"): count});
        self.edit_pod(pod, json!({"labels": labels})).await
    }

    /// Brings the sets' sizes, the counts in the status, and the Service up to date.
    pub(super) async fn show(&self) -> Result<()> {
        for set in &self.sets {
            let size = self.members.iter().filter(|member| pod::is_owned_by(&member.object, &set.object)).count();
            if size != set.spec.replicas {
                unless_gone(self.cluster.merge(&self.set_place(set), &json!({"spec": {"replicas": size}})).await)?;
            }
        }
        let census = self.census();
        let counts = json!({"replicas": census.replicas, "updatedReplicas": census.updated, "updatedReadyReplicas": census.ready});
        if counts.as_object().into_iter().flatten().any(|(field, count)| self.live["status"][field] != *count) {
            unless_gone(
                self.cluster.merge_status(&Resource::MODULE_DEPLOYMENT.of(self.key), &json!({"status": counts})).await,
            )?;
        }
        self.keep_service().await
    }

    async fn keep_service(&self) -> Result<()> {
        let (strategy, module) = (&self.spec.operation_strategy.service_strategy, &self.spec.module().name);
        let place = Resource::SERVICE.at(self.key.namespace(), &format!("{}-service", text::slug(module, 55)));
        let target_port = strategy.target_port.as_ref().map_or(json!(strategy.port), to_json);
        let selector = format!("{DOMAIN}/module-deployment={}", label_text(self.key.name()));
        let mut is_current = false;
        for service in self.cluster.list(&Resource::SERVICE, self.key.namespace(), &selector).await? {
            let port = service.as_service().ports().first().unwrap_or(&Value::Null);
            if strategy.enable_module_service && service.name() == place.name {
                is_current = port["port"] == strategy.port
                    && port["targetPort"] == target_port
                    && pod::is_owned_by(&service, &self.live);
            } else if pod::is_owned_by(&service, &self.live) && self.census().old == 0 {
                self.cluster.delete(&Resource::SERVICE.at(self.key.namespace(), service.name()), service.uid()).await?;
            }
        }
        if strategy.enable_module_service && !is_current {
            let mut service = self.manifest(&place, ("ModuleDeployment", &self.live), &[("module-name", module)]);
            let ports = json!([{"name": "http-module", "port": strategy.port, "targetPort": target_port}]);
            service
                .set("spec", json!({"type": "NodePort", "selector": {active_label(module): "true"}, "ports": ports}));
            self.cluster.apply(&place, service, SERVICE_MANAGER, None).await?;
        }
        Ok(())
    }

    /// Marks the latest set as the one to fall back on, and drops the empty ones past the history limit.
    pub async fn complete(&self) -> Result<()> {
        self.make_latest_set().await?;
        self.show().await?;
        if let Some(set) = self.latest_set().filter(|set| set.spec.completed_at.is_none() || self.stable().is_some()) {
            self.cluster.merge(&self.set_place(set), &json!({"spec": {"completedAt": self.cluster.now()}})).await?;
        }
        let earlier = self.sets.iter().rev().filter(|set| !set.module().is(self.spec.module()));
        for set in earlier.skip(self.spec.revision_history_limit.unwrap_or(10)) {
            self.cluster.delete(&self.set_place(set), set.object.uid()).await?;
        }
        Ok(())
    }
}
