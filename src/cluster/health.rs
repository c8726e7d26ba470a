//! Whether an object has become what it was told to be: by rule for built-in kinds, by kstatus conditions for others.

use super::{Cluster, Resource, Result, pod};
use crate::api::Suspect;
use crate::json::Json;
use crate::object::Key;
use serde_json::Value;

#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    Healthy,
    Progressing(String),
    /// Still worth waiting for, but something keeps its pods from starting.
    Stuck(String, Suspect),
    Failed(String),
}

use Health::{Failed, Healthy, Progressing, Stuck};

impl Health {
    pub fn unobserved() -> Self {
        Progressing("waiting for its controller".into())
    }
}

/// Whether objects of this kind say nothing of their health before a controller sets `status.observedGeneration`.
pub fn needs_controller(key: &Key) -> bool {
    key.group() == "apps"
}

/// Whether there is anything to wait for once an object of this kind is applied.
pub fn is_assessed(key: &Key) -> bool {
    match key.group() {
        "" => matches!(key.kind(), "Pod" | "PersistentVolumeClaim" | "ReplicationController"),
        "apps" | "apiextensions.k8s.io" | "apiregistration.k8s.io" => true,
        "batch" => key.kind() == "Job",
        // A missing load-balancer address or metric does not hold the queue.
        "autoscaling" | "policy" | "networking.k8s.io" | "rbac.authorization.k8s.io" | crate::api::GROUP => false,
        _ => true,
    }
}

/// The generation that a status or a condition speaks of. Some controllers write it as text.
fn generation_of(report: &Value) -> Option<i64> {
    report.int("observedGeneration").or_else(|| report.text("observedGeneration").parse().ok())
}

/// Whether the status speaks of an earlier spec: by its own word, by `Ready`'s, or by that of all conditions.
pub fn is_stale(object: &Value) -> bool {
    let conditions = object.list("status.conditions");
    let ready = conditions.iter().find(|condition| condition["type"] == "Ready").and_then(generation_of);
    let seen = [generation_of(&object["status"]), ready.or(conditions.iter().filter_map(generation_of).max())];
    seen.iter().any(|seen| seen.is_some() && *seen < object.int("metadata.generation"))
}

/// How a Job ended, if it has.
pub fn outcome(job: &Value) -> Option<Health> {
    explain(job, "Failed", "True").map(Failed).or(job.condition("Complete", "True").map(|_| Healthy))
}

pub fn assess(key: &Key, object: &Value) -> Health {
    if let Some(outcome) = outcome(object).filter(|_| key.is("batch", "Job")) {
        return outcome;
    }
    if object.is_terminating() {
        return Progressing("being deleted".into());
    }
    if is_stale(object) || (needs_controller(key) && !pod::is_observed(object)) {
        return Health::unobserved();
    }
    let waiting = |why| Stuck(why, Suspect::Nothing);
    let count = |field: &str| object.at("status").int(field).unwrap_or(0);
    let wanted = i64::from(pod::replicas(object));
    let reached = |field: &str, total: i64, what: &str| {
        (count(field) < total).then(|| Progressing(format!("{} of {total} pods {what}", count(field))))
    };
    let no_surplus = || (count("replicas") > wanted).then(|| Progressing("old pods are still running".into()));
    let on_delete = object.text("spec.updateStrategy.type") == "OnDelete";
    let wait_for =
        |kind: &str| object.condition(kind, "True").is_none().then(|| Progressing(format!("not {kind} yet")));
    let unwell = match (key.group(), key.kind()) {
        ("apps", "Deployment") if object.at("spec.paused") == true => None,
        ("apps", "Deployment") => reached("updatedReplicas", wanted, "updated")
            .or_else(no_surplus)
            .or_else(|| reached("availableReplicas", wanted, "available"))
            .map(|health| explain(object, "Progressing", "False").map_or(health, waiting))
            .map(|health| explain(object, "ReplicaFailure", "True").map_or(health, waiting)),
        ("apps", "StatefulSet") => {
            let partition = object.int("spec.updateStrategy.rollingUpdate.partition").unwrap_or(0);
            reached("updatedReplicas", if on_delete { 0 } else { wanted - partition }, "updated")
                .or_else(|| reached("availableReplicas", wanted, "ready"))
                .or_else(no_surplus)
        }
        ("apps", "DaemonSet") => {
            let wanted = count("desiredNumberScheduled");
            reached("updatedNumberScheduled", if on_delete { 0 } else { wanted }, "updated")
                .or_else(|| reached("numberAvailable", wanted, "available"))
        }
        ("apps", "ReplicaSet") | ("", "ReplicationController") => explain(object, "ReplicaFailure", "True")
            .map(waiting)
            .or_else(|| reached("availableReplicas", wanted, "available")),
        ("batch", "Job") if object.at("spec.suspend") == true => None,
        ("batch", "Job") => wait_for("Complete"),
        ("", "Pod") => assess_pod(object),
        ("", "PersistentVolumeClaim") => match object.text("status.phase") {
            "Bound" => None,
            "Lost" => Some(Failed("its volume is lost".into())),
            _ => Some(Progressing("not bound yet".into())),
        },
        ("apiextensions.k8s.io", _) => {
            explain(object, "NamesAccepted", "False").map(Failed).or_else(|| wait_for("Established"))
        }
        ("apiregistration.k8s.io", _) => wait_for("Available"),
        _ => explain(object, "Stalled", "True").map(Failed).or_else(|| {
            let unready = [("Reconciling", "True"), ("Ready", "False"), ("Ready", "Unknown")];
            unready.iter().find_map(|(kind, status)| explain(object, kind, status)).map(Progressing)
        }),
    };
    unwell.unwrap_or(Healthy)
}

fn assess_pod(object: &Value) -> Option<Health> {
    match object.text("status.phase") {
        "Succeeded" => None,
        "Failed" => Some(Failed("the pod failed".into())),
        _ if pod::is_ready(object) => None,
        _ => Some(Progressing("not ready yet".into())),
    }
}

fn explain(object: &Value, kind: &str, status: &str) -> Option<String> {
    let is_current = |it: &&Value| generation_of(it).is_none_or(|seen| Some(seen) >= object.int("metadata.generation"));
    let condition = object.condition(kind, status).filter(is_current)?;
    let words = [condition.text("message"), condition.text("reason")].into_iter().find(|words| !words.is_empty());
    Some(words.map_or_else(|| format!("{kind} is {status}"), Into::into))
}

impl Cluster {
    /// [`assess`], and for what is still progressing, a look at what it waits for.
    pub async fn health(&self, key: &Key, object: &Value) -> Result<Health> {
        let health = assess(key, object);
        if !matches!(health, Progressing(_) | Stuck(..)) {
            return Ok(health);
        }
        if key.is("", "PersistentVolumeClaim") {
            // Such a claim binds only once a pod uses it, which may be in a later wave or commit.
            let class = self.get(&Resource::STORAGE_CLASS.at("", object.text("spec.storageClassName"))).await;
            let lazy = class.ok().flatten().is_some_and(|it| it.text("volumeBindingMode") == "WaitForFirstConsumer");
            return Ok(if lazy { Healthy } else { health });
        }
        let pods = match key.group() {
            "" if key.kind() == "Pod" => vec![object.clone()],
            "apps" | "batch" if key.group() == "batch" || pod::is_observed(object) => {
                self.current_pods(key, object).await?
            }
            _ => Vec::new(),
        };
        Ok(self.hindrance(key.namespace(), &pods).await?.map_or(health, |(why, suspect)| Stuck(why, suspect)))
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
                    pod.label("controller-revision-hash") == Some(workload.text("status.updateRevision"))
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
        let pending = pods.iter().find(|pod| pod.text("status.phase") == "Pending" && !pod.is_terminating());
        let Some(pod) = pending else { return Ok(None) };
        for volume in pod.list("spec.volumes") {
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

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn custom_resources_follow_kstatus() {
        let key = Key::new("example.com", "Widget", "a", "b");
        let with = |status: Value| assess(&key, &json!({"metadata": {"generation": 2}, "status": status}));
        let condition = |kind, status| json!({"conditions": [{"type": kind, "status": status, "message": "why"}]});
        assert_eq!(with(Value::Null), Healthy);
        assert_eq!(with(json!({"observedGeneration": 1})), Progressing("waiting for its controller".into()));
        assert_eq!(with(condition("Ready", "False")), Progressing("why".into()));
        assert_eq!(with(condition("Reconciling", "True")), Progressing("why".into()));
        assert_eq!(with(condition("Stalled", "True")), Failed("why".into()));
        assert_eq!(with(condition("Ready", "True")), Healthy);
    }

    #[test]
    fn a_condition_of_an_earlier_generation_says_nothing_of_this_one() {
        let with = |conditions: &[(&str, Value)]| {
            let condition = |(kind, seen): &(_, _)| json!({"type": kind, "status": "True", "observedGeneration": seen});
            let status = json!({"conditions": conditions.iter().map(condition).collect::<Value>()});
            assess(
                &Key::new("example.com", "Widget", "a", "b"),
                &json!({"metadata": {"generation": 2}, "status": status}),
            )
        };
        assert_eq!(with(&[("Ready", json!(1))]), Health::unobserved());
        assert_eq!(with(&[("Ready", json!("1")), ("Synced", json!(2))]), Health::unobserved());
        assert_eq!(with(&[("Available", json!(1))]), Health::unobserved());
        assert_eq!(with(&[("Stalled", json!(1))]), Health::unobserved());
        assert_eq!(with(&[("Stalled", json!(1)), ("Ready", json!(2))]), Healthy);
    }

    #[test]
    fn a_ready_pod_and_a_finished_job_that_is_being_cleaned_up_are_healthy() {
        let object = |condition| json!({"spec": {"restartPolicy": "Never"}, "status": {"conditions": [{"type": condition, "status": "True"}]}});
        assert_eq!(assess(&Key::new("", "Pod", "a", "b"), &object("Ready")), Healthy);
        let mut job = object("Complete");
        job.set("metadata.deletionTimestamp", "2030-01-01T00:00:00Z");
        assert_eq!(assess(&Key::new("batch", "Job", "a", "b"), &job), Healthy);
    }

    #[test]
    fn a_stale_status_is_not_health() {
        let deployment = json!({
            "metadata": {"generation": 2}, "spec": {"replicas": 1},
            "status": {"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "availableReplicas": 1},
        });
        assert!(matches!(assess(&Key::new("apps", "Deployment", "a", "b"), &deployment), Progressing(_)));
    }
}
