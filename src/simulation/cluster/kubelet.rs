//! The life of a pod. One whose image begins with `bad` never starts, and work whose `text` does so fails.

use super::{Actor, Cluster, Controllers, Kind, items, name, text};
use serde_json::{Value, json};

pub fn is_terminating(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

pub fn is_ready(pod: &Value) -> bool {
    let ready = &pod["status"]["conditions"][0];
    !is_terminating(pod) && ready["type"] == "Ready" && ready["status"] == "True"
}

pub fn phase(pod: &Value) -> &str {
    text(&pod["status"]["phase"])
}

/// Whether a kubelet has to stop it before it can go.
pub fn runs(pod: &Value) -> bool {
    !pod["spec"]["nodeName"].is_null() && matches!(phase(pod), "Pending" | "Running")
}

impl Controllers {
    pub(super) fn run_pod(&mut self, cluster: &mut Cluster, pod: &Value) {
        let uid = text(&pod["metadata"]["uid"]);
        if is_terminating(pod) {
            if self.is_done(cluster, format!("{uid} stops"), 1000) {
                cluster.store(Actor::Controller, Kind::Pod, name(pod), None);
            }
            return;
        }
        if let Some(mut status) = self.next_status(cluster, pod, uid) {
            let is_scheduled = status["conditions"][0]["type"] != "PodScheduled";
            status["conditions"][0]["lastTransitionTime"] = cluster.clock().into();
            cluster.edit(Actor::Controller, Kind::Pod, name(pod), |it| {
                it["status"] = status;
                it["spec"]["nodeName"] = is_scheduled.then_some("node").into();
            });
        }
    }

    /// `None` if it stays as it is.
    fn next_status(&mut self, cluster: &Cluster, pod: &Value, uid: &str) -> Option<Value> {
        let (container, is_work) = (&pod["spec"]["containers"][0], pod["spec"]["restartPolicy"] == "Never");
        let status = |phase: &str, is_ready: bool, state: Value| {
            json!({
                "phase": phase,
                "conditions": [{"type": "Ready", "status": if is_ready { "True" } else { "False" }}],
                "containerStatuses": [{"name": container["name"], "image": container["image"], "state": state}],
            })
        };
        let waiting = |reason: &str| status("Pending", false, json!({"waiting": {"reason": reason}}));
        match phase(pod) {
            "" | "Pending" if pod["spec"]["nodeName"].is_null() => {
                match is_work || self.has_come(cluster, self.nodes_back_at) {
                    true => Some(waiting("ContainerCreating")),
                    false => {
                        let condition = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no node"});
                        phase(pod).is_empty().then(|| json!({"phase": "Pending", "conditions": [condition]}))
                    }
                }
            }
            "Pending" if !self.is_done(cluster, format!("{uid} starts"), 1500) => None,
            "Pending" if text(&container["image"]).starts_with("bad") => {
                let failing = waiting("ImagePullBackOff");
                (pod["status"]["containerStatuses"] != failing["containerStatuses"]).then_some(failing)
            }
            "Running" if is_work => self.is_done(cluster, format!("{uid} ends"), 4000).then(|| {
                let fails = items(&container["env"]).iter().any(|it| text(&it["value"]).starts_with("bad"));
                let state = json!({"terminated": {"exitCode": i32::from(fails), "finishedAt": cluster.clock()}});
                status(if fails { "Failed" } else { "Succeeded" }, false, state)
            }),
            "Pending" | "Running" => {
                let is_well = self.unready.get(uid).copied().is_none_or(|until| self.has_come(cluster, until));
                (is_well != is_ready(pod)).then(|| status("Running", is_well, json!({"running": {}})))
            }
            _ => None,
        }
    }
}
