//! What a StatefulSet and a Deployment each do in their own way.

use super::line::partitioned;
use super::workload::{Workload, is_running_on};
use super::{deployment, stateful_set};
use crate::destination::{Cluster, Resource, Result};
use crate::model::{Json, Key, pod};
use crate::state::{Census, Moves};

impl<'a> Workload<'a> {
    /// `None` if there is no such workload.
    pub async fn look(cluster: &'a Cluster, key: &'a Key) -> Result<Option<Self>> {
        let place = Resource::workload(key);
        let Some(live) = cluster.get(&place).await? else { return Ok(None) };
        let pods = cluster.list(&Resource::POD, key.namespace(), &pod::selector(&live)).await?;
        let running = || pods.iter().filter(|pod| is_running_on(pod));
        let primaries = running().filter(|pod| pod::is_primary(pod)).map(|pod| pod.name().into()).collect();
        let (updated, old, leaving, superseded, moves) = Default::default();
        let mut workload =
            Self { primaries, cluster, key, place, live, updated, old, leaving, superseded, moves, batch_size: 1 };
        match key.kind() {
            "StatefulSet" => stateful_set::sort(&mut workload, pods),
            _ => deployment::sort(&mut workload, running().cloned().collect()).await?,
        }
        Ok(Some(workload))
    }

    /// Takes a step towards `target` updated pods. Returns what stands in the way, if anything does.
    pub async fn advance(&mut self, census: &Census, target: u32) -> Result<Option<String>> {
        match self.key.kind() {
            "StatefulSet" => stateful_set::advance(self, census, target).await,
            _ => deployment::advance(self, census, target).await.map(|()| None),
        }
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
}
