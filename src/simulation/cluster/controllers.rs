//! All that acts in the cluster by itself. Jobs, the operator and the garbage collector are here.

use super::kubelet::phase;
use super::{Actor, Cluster, Kind, deployments, is_terminating, items, name, stateful_sets, text};
use fastrand::Rng;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub struct Controllers {
    pub(super) dice: Rng,
    /// When each thing that takes a while is done.
    timers: BTreeMap<String, Duration>,
    /// What ControllerRevisions would hold.
    pub(super) templates: BTreeMap<String, Value>,
    /// Until then no new member of a workload finds a node.
    pub nodes_back_at: Duration,
    /// The pods that fail their probe, by UID, and until when.
    pub unready: BTreeMap<String, Duration>,
    /// The storage driver grows a file system only when it mounts it.
    pub(super) needs_remount: bool,
    /// How many writes the log had at the last pass.
    read: usize,
    /// When the next pass is due even if nothing is written.
    pub(super) alarm: Duration,
}

impl Controllers {
    pub fn new(seed: u64, needs_remount: bool) -> Self {
        let (timers, templates, nodes_back_at, unready, read, alarm) = Default::default();
        Self { dice: Rng::with_seed(seed), timers, templates, nodes_back_at, unready, needs_remount, read, alarm }
    }

    /// Whether something that began at its first mention has had its time, of at most so many milliseconds.
    pub(super) fn is_done(&mut self, cluster: &Cluster, what: String, longest: u64) -> bool {
        let due =
            *self.timers.entry(what).or_insert_with(|| cluster.now + Duration::from_millis(self.dice.u64(50..longest)));
        self.has_come(cluster, due)
    }

    pub(super) fn has_come(&mut self, cluster: &Cluster, due: Duration) -> bool {
        if due > cluster.now {
            self.alarm = self.alarm.min(due);
        }
        due <= cluster.now
    }

    /// Each controller takes a step, if anything has happened since the last pass. Returns whether it had.
    pub fn pass(&mut self, cluster: &mut Cluster) -> bool {
        use Kind::{Claim, Database, Deployment, Job, Pod, ReplicaSet, StatefulSet};
        let news = &cluster.log[std::mem::replace(&mut self.read, cluster.log.len())..];
        let is_theirs = |kind| matches!(kind, Claim | Database | Deployment | Job | Pod | ReplicaSet | StatefulSet);
        if cluster.now < self.alarm && !news.iter().any(|write| is_theirs(write.kind)) {
            return false;
        }
        self.alarm = Duration::MAX;
        if news.iter().any(|write| is_theirs(write.kind) && write.after.is_none()) {
            collect_garbage(cluster);
        }
        cluster.all(Pod).iter().for_each(|pod| self.run_pod(cluster, pod));
        cluster.all(Pod).iter().for_each(|pod| self.mount(cluster, pod));
        cluster.all(ReplicaSet).iter().for_each(|set| deployments::fill(cluster, set));
        cluster.all(Deployment).iter().for_each(|deployment| deployments::roll(cluster, deployment));
        cluster.all(StatefulSet).iter().for_each(|set| stateful_sets::roll(cluster, set, &mut self.templates));
        cluster.all(Job).iter().for_each(|job| run_job(cluster, job));
        cluster.all(Database).iter().for_each(|database| self.operate(cluster, database));
        cluster.all(Claim).iter().for_each(|claim| self.provision(cluster, claim));
        cluster.all(StatefulSet).iter().filter(|it| is_terminating(it)).for_each(|set| self.orphan(cluster, set));
        true
    }

    fn orphan(&mut self, cluster: &mut Cluster, set: &Value) {
        if self.is_done(cluster, format!("{} orphans", set["metadata"]["uid"]), 1500) {
            for pod in cluster.owned_by(Kind::Pod, set) {
                cluster.edit(Actor::Controller, Kind::Pod, name(&pod), |it| {
                    it["metadata"]["ownerReferences"] = Value::Null
                });
            }
            cluster.store(Actor::Controller, Kind::StatefulSet, name(set), None);
        }
    }

    /// Until it has caught up, its status says `Ready` of the generation before.
    fn operate(&mut self, cluster: &mut Cluster, database: &Value) {
        let (claim, metadata) = (format!("{}-data", name(database)), &database["metadata"]);
        if cluster.get(Kind::Claim, &claim).is_none() {
            cluster.spawn(Kind::Claim, &claim, database, json!({}));
        }
        let report = |kind, status| json!({"conditions": [{"type": kind, "status": status, "observedGeneration": metadata["generation"]}]});
        if self.is_done(cluster, format!("{} {}", metadata["uid"], metadata["generation"]), 4000) {
            let is_bad = text(&database["spec"]["image"]).starts_with("bad");
            cluster.report(Kind::Database, database, report(if is_bad { "Stalled" } else { "Ready" }, "True"));
        } else if database["status"].is_null() {
            cluster.report(Kind::Database, database, report("Ready", "False"));
        }
    }
}

fn collect_garbage(cluster: &mut Cluster) {
    let owners = [Kind::Deployment, Kind::ReplicaSet, Kind::StatefulSet, Kind::Job, Kind::Database];
    let alive: BTreeSet<_> =
        owners.iter().flat_map(|kind| cluster.all(*kind)).map(|it| text(&it["metadata"]["uid"]).to_string()).collect();
    for kind in [Kind::ReplicaSet, Kind::Pod, Kind::Claim] {
        for object in cluster.all(kind) {
            if items(&object["metadata"]["ownerReferences"]).iter().any(|it| !alive.contains(text(&it["uid"]))) {
                cluster.delete(Actor::Controller, kind, name(&object));
            }
        }
    }
}

/// With a `backoffLimit` of 0.
fn run_job(cluster: &mut Cluster, job: &Value) {
    if job["spec"]["suspend"] == true || !job["status"]["conditions"].is_null() || is_terminating(job) {
        return;
    }
    let ending =
        |kind, reason| json!({"conditions": [{"type": kind, "status": "True", "reason": reason, "message": reason}]});
    let status = match cluster.owned_by(Kind::Pod, job).first().map(|pod| phase(pod)) {
        None if job["status"].is_null() => {
            let pod = format!("{}-{}", name(job), cluster.log.len());
            cluster.spawn(Kind::Pod, &pod, job, job["spec"]["template"].clone());
            json!({"active": 1})
        }
        Some("Succeeded") => ending("Complete", "CompletionsReached"),
        Some("Failed") if !job["spec"]["podFailurePolicy"].is_null() => ending("Failed", "PodFailurePolicy"),
        Some("Failed") | None => ending("Failed", "BackoffLimitExceeded"),
        Some(_) => return,
    };
    cluster.report(Kind::Job, job, status);
}
