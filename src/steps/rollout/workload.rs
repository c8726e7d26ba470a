//! A held StatefulSet or Deployment.

use super::line::{Line, partitioned};
use super::{deployment, stateful_set};
use crate::api::Member;
use crate::destination::{Cluster, Error, Place, Resource, Result};
use crate::model::{Json, Key, Suspect, pod};
use crate::state::{Census, Hold, Moves, STAMP, as_held};
use serde_json::{Value, json};

pub(super) fn is_running_on(pod: &Value) -> bool {
    !pod.is_terminating() && !matches!(pod.text("status.phase"), "Succeeded" | "Failed")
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
    /// A Deployment's ReplicaSets of earlier templates.
    pub(super) superseded: Vec<Value>,
}

impl<'a> Workload<'a> {
    /// `None` if there is no such workload.
    pub async fn look(cluster: &'a Cluster, key: &'a Key) -> Result<Option<Self>> {
        let place = Resource::workload(key);
        let Some(live) = cluster.get(&place).await? else { return Ok(None) };
        let pods = cluster.list(&Resource::POD, key.namespace(), &pod::selector(&live)).await?;
        let running = || pods.iter().filter(|pod| is_running_on(pod));
        let primaries = running().filter(|pod| pod::is_primary(pod)).map(|pod| pod.name().into()).collect();
        let (updated, old, leaving, superseded, moves) = Default::default();
        let mut workload = Self { primaries, cluster, key, place, live, updated, old, leaving, superseded, moves };
        match key.kind() {
            "StatefulSet" => stateful_set::sort(&mut workload, pods),
            _ => deployment::sort(&mut workload, running().cloned().collect()).await?,
        }
        Ok(Some(workload))
    }

    pub(super) fn line(&self) -> Line<'_> {
        let Self { live: set, updated, old, leaving, primaries, moves, .. } = self;
        Line { set, updated, old, leaving, primaries, moves }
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
        pods.sort_by_key(|(pod, is_updated)| {
            (!is_updated, is_updated.then(|| pod.text("metadata.creationTimestamp")), pod.name())
        });
        let member = |pod: &Value| {
            let image = pod["spec"]["containers"][0].text("image").rsplit('/').next().unwrap_or_default();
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

    /// The pods of a StatefulSet that [`Self::advance`] would replace now.
    pub fn due(&self, census: &Census, target: u32) -> Vec<&Value> {
        self.line().due(census, target, self.cluster.now())
    }

    /// Takes a step towards `target` updated pods. Returns what stands in the way, if anything does.
    pub async fn advance(&mut self, census: &Census, target: u32) -> Result<Option<String>> {
        match self.key.kind() {
            "StatefulSet" => stateful_set::advance(self, census, target).await,
            _ => deployment::advance(self, census, target).await.map(|()| None),
        }
    }

    /// Patches the workload as it was seen, or fails with a conflict.
    pub(super) async fn patch(&self, mut patch: Value) -> Result<Value> {
        patch.set("metadata.resourceVersion", self.live.version());
        self.cluster.merge(&self.place, &patch).await
    }

    /// Keeps all members of a StatefulSet back from the template that is about to be written. Returns whether that took
    /// a write, which its controller must see first. A Deployment is held by the write that brings its template.
    pub async fn hold_all(&mut self) -> Result<bool> {
        let strategy = partitioned(pod::replicas(&self.live));
        Ok(self.key.kind() == "StatefulSet" && stateful_set::set_strategy(self, strategy).await?)
    }

    /// Has each member of a StatefulSet come back at the version that it has now.
    pub async fn renew_hold(&mut self, moves: &mut Moves) -> Result<()> {
        if self.key.kind() == "StatefulSet" {
            self.moves = moves.clone();
            moves.all = self.line().moved();
            self.moves = moves.clone();
            let strategy = self.line().strategy(None);
            stateful_set::set_strategy(self, strategy).await?;
        }
        Ok(())
    }

    pub fn stamp(&self) -> Option<&str> {
        self.live.at("spec.template").annotation(STAMP)
    }

    /// Changes the template without changing what it runs, so that each pod is replaced.
    pub async fn restamp(&self, stamp: Option<&str>, held: bool) -> Result<()> {
        if self.live.text("spec.strategy.type") == "Recreate" && held {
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
