//! What pods mount: claims that grow, and the files of a ConfigMap.

use super::kubelet::phase;
use super::{Actor, Cluster, Controllers, Kind, gibibytes, name, requested, text};
use serde_json::{Value, json};

/// A field that only the model's pods have. Its `file` is the ConfigMap's value as it is mounted, and its `loaded` is
/// what the program last read there, at its start or at the last of its `reloads`.
pub const PROCESS: &str = "process";

const PENDING: &str = "FileSystemResizePending";

pub fn resize_pending_since(claim: &Value) -> Option<&str> {
    let condition = &claim["status"]["conditions"][0];
    (condition["type"] == PENDING).then(|| text(&condition["lastTransitionTime"]))
}

impl Controllers {
    /// A volume takes a while to grow, and never shrinks.
    pub(super) fn provision(&mut self, cluster: &mut Cluster, claim: &Value) {
        let (size, capacity) = (requested(claim), gibibytes(&claim["status"]["capacity"]["storage"]));
        let bound = |size| json!({"phase": "Bound", "capacity": {"storage": format!("{size}Gi")}});
        let member = name(claim).split_once('-').and_then(|(_, member)| cluster.get(Kind::Pod, member));
        let is_mounted_after = |since| member.is_some_and(|it| text(&it["metadata"]["creationTimestamp"]) > since);
        let status = match resize_pending_since(claim) {
            _ if size == 0 => json!({"phase": "Bound"}),
            _ if capacity == 0 => bound(size),
            Some(since) if is_mounted_after(since) => bound(size),
            Some(_) => return,
            None if size <= capacity || !self.is_done(cluster, format!("{} {size}", name(claim)), 3000) => return,
            None if self.needs_remount => {
                let mut status = bound(capacity);
                status["conditions"] =
                    json!([{"type": PENDING, "status": "True", "lastTransitionTime": cluster.clock()}]);
                status
            }
            None => bound(size),
        };
        cluster.report(Kind::Claim, claim, status);
    }

    /// The files are those of the pod's start until its annotations change. A real kubelet also looks once a minute.
    pub(super) fn mount(&mut self, cluster: &mut Cluster, pod: &Value) {
        let Some(source) = pod["spec"]["volumes"][0]["configMap"]["name"].as_str() else { return };
        let (process, annotations) = (&pod[PROCESS], &pod["metadata"]["annotations"]);
        let refresh = format!("{} {annotations}", pod["metadata"]["uid"]);
        let is_due = process.is_null() || (process["seen"] != *annotations && self.is_done(cluster, refresh, 1000));
        if phase(pod) == "Running" && is_due {
            let file = &cluster.get(Kind::ConfigMap, source).unwrap_or_default()["data"]["value"];
            let loaded = process.get("loaded").unwrap_or(file);
            let process = json!({"file": file, "loaded": loaded, "reloads": process["reloads"], "seen": annotations});
            cluster.edit(Actor::Controller, Kind::Pod, name(pod), |it| it[PROCESS] = process);
        }
    }
}
