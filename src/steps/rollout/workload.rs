//! A held StatefulSet or Deployment.

use super::line::Line;
use crate::model::{Strategy, View};

use crate::api::Member;
use crate::destination::{Cluster, Error, Place, Result};
use crate::model::{Json, Key, Suspect, pod};
use crate::state::{Census, Hold, Moves, STAMP, as_held};
use serde_json::{Value, json};

pub(super) fn is_running_on(pod: &Value) -> bool {
    !pod.is_terminating() && !pod.as_pod().has_ended()
}

/// One look at a workload and its pods.
pub struct Workload<'a> {
    pub(super) cluster: &'a Cluster,
    pub key: &'a Key,
    pub place: Place,
    pub live: Value,
    /// The pods of the latest template, and those of earlier ones. Neither has any that is being deleted.
    pub updated: Vec<Value>,
    pub old: Vec<Value>,
    /// The names of the pods that go last. The pods' labels tell, unless a probe has since.
    pub primaries: Vec<String>,
    /// A StatefulSet's members that are on their way out.
    pub(super) leaving: Vec<Value>,
    pub moves: Moves,
    /// How many members the current batch may have down at once.
    pub batch_size: u32,
    /// A Deployment's ReplicaSets of earlier templates.
    pub(super) superseded: Vec<Value>,
}

impl Workload<'_> {
    pub(super) fn line(&self) -> Line<'_> {
        let Self { live: set, updated, old, leaving, primaries, moves, batch_size, .. } = self;
        Line { set, updated, old, leaving, primaries, moves, batch_size: *batch_size }
    }

    pub async fn census(&self, min_ready_seconds: u64) -> Result<Census> {
        let now = self.cluster.now();
        let ready = self.updated.iter().filter(|pod| pod::is_available(pod, min_ready_seconds, now));
        let refused =
            self.live.condition("ReplicaFailure", "True").map(|it| (it.text("message").into(), Suspect::Nothing));
        let (trouble, suspect) = self.cluster.hindrance(self.key.namespace(), &self.updated).await?.or(refused).unzip();
        Ok(Census {
            replicas: pod::replicas(&self.live),
            updated: self.updated.len() as u32,
            ready: ready.count() as u32,
            old: self.old.len() as u32,
            trouble,
            suspect: suspect.unwrap_or_default(),
            obstacle: None,
        })
    }

    /// The updated ones first, oldest first, each with whether it is updated.
    pub fn members(&self) -> Vec<(Member, bool)> {
        let mut pods: Vec<_> =
            self.updated.iter().map(|pod| (pod, true)).chain(self.old.iter().map(|pod| (pod, false))).collect();
        pods.sort_by_key(|(pod, is_updated)| (!is_updated, is_updated.then(|| pod.meta().created_at()), pod.name()));
        let member = |pod: &Value| {
            let image = pod["spec"]["containers"][0].as_container().image().rsplit('/').next().unwrap_or_default();
            let version = crate::model::text::head(image.split_once(':').map_or(image, |(_, tag)| tag), 30);
            Member {
                name: pod.name().into(),
                version,
                role: pod::role(pod).into(),
                ready: pod::is_ready(pod),
                batch: None,
            }
        };
        pods.into_iter().map(|(pod, is_updated)| (member(pod), is_updated)).collect()
    }

    /// The pods of a StatefulSet that are to be replaced now.
    pub fn due(&self, census: &Census, target: u32) -> Vec<&Value> {
        self.line().due(census, target, self.cluster.now())
    }

    /// Patches the workload as it was seen, or fails with a conflict.
    pub(super) async fn patch(&self, mut patch: Value) -> Result<Value> {
        patch.set("metadata.resourceVersion", self.live.version());
        self.cluster.merge(&self.place, &patch).await
    }

    pub fn stamp(&self) -> Option<&str> {
        self.live.as_workload().template().annotation(STAMP)
    }

    /// Changes the template without changing what it runs, so that each pod is replaced.
    pub async fn restamp(&self, stamp: Option<&str>, held: bool) -> Result<()> {
        if self.live.as_workload().strategy() == Strategy::Recreate && held {
            return Err(Error::refusal(&format!("{} has the strategy Recreate, which rules out batches", self.key)));
        }
        let patch = json!({"spec": {"template": {"metadata": {"annotations": {STAMP: stamp}}}}});
        self.patch(if held { as_held(self.key, patch, &self.live) } else { patch }).await.map(drop)
    }

    /// Hands the workload back to Kubernetes. Call it only when every pod runs the template.
    pub async fn lift(&self, hold: &Hold, manifest: Option<&Value>) -> Result<()> {
        let lifted = self.cluster.json_patch(&self.place, &hold.lifting(&self.live, manifest)).await?;
        self.cluster.disown_patches(&self.place, &lifted).await
    }
}
