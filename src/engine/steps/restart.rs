//! The native request type Restart, and the way back from one that was given up.

use super::rollout::{Course, Edit};
use super::{Flow, Scratch, Wait, blame};
use crate::api::{BatchRolloutSpec, OpsRequestSpec, Problem};
use crate::cluster::health::Health;
use crate::cluster::{Error, pod};
use crate::engine::Result;
use crate::engine::worker::Worker;
use crate::object::{Key, Object};
use crate::ops::{Component, Run};
use crate::plan;
use crate::rollout::Workload;

impl Worker {
    pub(super) async fn restart(
        &mut self,
        request: &Object,
        spec: &OpsRequestSpec,
        index: usize,
        run: &Run,
        scratch: &mut Scratch,
    ) -> Result<Flow> {
        let name = spec.component_names().get(index).copied().unwrap_or_default();
        let component =
            match Component::find(&self.scope.cluster, request.key.namespace(), &spec.cluster_name, name).await {
                Err(error @ Error::Refused(_)) => return Ok(Flow::failed(vec![blame(request, error.to_string())])),
                found => found?,
            };
        let key = request.key.sibling("apps", &component.place.resource.kind, &component.place.name);
        // The same for each attempt, so that a retry goes on where the last one stopped.
        let stamp = Some(run.began.0.to_string());
        let wanted = self.active.as_ref().map(|active| active.desired.clone()).unwrap_or_default();
        let (owner, spec) = match plan::rollout_for(&wanted.objects, &key) {
            Some((owner, spec)) => (Some(&owner.key), BatchRolloutSpec { after_batch: None, ..spec }),
            None if key.kind() == "Deployment" => {
                return self.restart_unheld(request, &key, stamp.as_deref(), run).await;
            }
            None => (None, BatchRolloutSpec::one_at_a_time(key.name(), pod::replicas(&component.workload))),
        };
        let back = self.ledger.head.holds.get(&key).map(|held| Edit::Stamp(held.hold.stamp.clone()));
        let course = Course {
            key: &key,
            owner,
            spec: &spec,
            check: None,
            edit: Edit::Stamp(stamp),
            back,
            subject: Some(request),
            gated: true,
        };
        self.roll(&course, scratch).await
    }

    /// A Deployment's own strategy says how many of its pods may be down.
    async fn restart_unheld(&self, request: &Object, key: &Key, stamp: Option<&str>, run: &Run) -> Result<Flow> {
        let Some(workload) = Workload::look(&self.scope.cluster, key).await? else { return Ok(Flow::done("")) };
        let health = match workload.stamp() == stamp {
            true => self.scope.cluster.health(key, &workload.live).await?,
            false => workload.restamp(stamp, false).await.map(|()| Health::Progressing("restarting".into()))?,
        };
        let is_late = run.started.is_some_and(|at| self.is_late(at));
        Ok(match health {
            Health::Healthy => Flow::done(""),
            Health::Progressing(why) | Health::Stuck(why, _) if !is_late => {
                Flow::Wait(Wait::briefly(format!("{key}: {why}")))
            }
            Health::Progressing(why) | Health::Stuck(why, _) | Health::Failed(why) => {
                Flow::failed(vec![blame(request, format!("{key}: {why}"))])
            }
        })
    }

    pub(super) async fn unwind(&mut self, key: &Key, scratch: &mut Scratch) -> Result<Flow> {
        let Some(held) = self.ledger.head.holds.get(key).cloned() else { return Ok(Flow::done("")) };
        let edit = Edit::Stamp(held.hold.stamp);
        let course =
            Course { key, owner: None, spec: &held.spec, check: None, edit, back: None, subject: None, gated: false };
        Ok(match self.roll(&course, scratch).await? {
            // Skipping would leave it half restarted, so the failure names no object to skip.
            Flow::Failed { problems, log } => Flow::Failed {
                problems: problems.into_iter().map(|problem| Problem { key: None, ..problem }).collect(),
                log,
            },
            flow => flow,
        })
    }
}
