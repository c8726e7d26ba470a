//! Waits until what a wave changed is healthy.

use super::{Flow, Scratch, Wait, blame};
use crate::api::{HealthCheck, Problem, Suspect, Time};
use crate::cluster::health::Health;
use crate::cluster::{self, Novelty, Resource, pod};
use crate::component::ROLE_PROBE;
use crate::engine::manifest::TIME_TO_LIVE;
use crate::engine::worker::Worker;
use crate::engine::{Result, Scope, each};
use crate::json::Json;
use crate::object::{Key, Object};
use crate::{rollout, template, text};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

impl Scope {
    /// By the object's own expressions, or else by the GitSync's for its kind. `None` where neither has a say.
    pub fn stated_health(&self, object: &Object, live: &Value) -> Option<Health> {
        let is_for_kind = |check: &&HealthCheck| {
            check.kind == object.key.kind() && (check.group.is_empty() || check.group == object.key.group())
        };
        let check = self.spec.health_checks.iter().find(is_for_kind);
        let expression = |name, of_kind: Option<&'_ String>| {
            object.directive(name).map(String::from).or(of_kind.cloned()).filter(|it| !it.is_empty())
        };
        let (healthy, failed) = (
            expression("healthy-when", check.map(|it| &it.healthy_when)),
            expression("failed-when", check.map(|it| &it.failed_when)),
        );
        if let Some(error) = healthy.iter().chain(&failed).find_map(|expression| template::parse(expression).err()) {
            return Some(Health::Failed(format!("its health check does not parse: {error}")));
        }
        // What it says of an earlier spec does not count.
        let is_current = !cluster::health::is_stale(live);
        let holds = |expression: &String| is_current && template::holds(expression, live) == Ok(true);
        match (healthy, failed) {
            (_, Some(failed)) if holds(&failed) => Some(Health::Failed(format!("{failed} is true"))),
            (Some(healthy), _) => Some(if holds(&healthy) {
                Health::Healthy
            } else {
                Health::Progressing(format!("{healthy} is not true yet"))
            }),
            (None, _) => None,
        }
    }

    pub(super) async fn health(&self, object: &Object) -> cluster::Result<Health> {
        let place = self.own.place_of(&object.key, object.api_version()).await?;
        let live = match &place {
            Some(place) => self.cluster.get(place).await?,
            None => None,
        };
        let Some(live) = live else {
            return Ok(Health::Failed("it was deleted before it was seen to be healthy".into()));
        };
        if crate::directives::is_freed(&live) {
            return Ok(Health::Healthy);
        }
        if let Some(stated) = self.stated_health(object, &live) {
            return Ok(stated);
        }
        let health = self.cluster.health(&object.key, &live).await?;
        if health != Health::Healthy && object.key.is("apps", "StatefulSet") {
            rollout::delete_broken_pods(&self.cluster, &object.key).await?;
        }
        let is_unfinished = match object.key.kind() {
            // A queueing controller may have suspended it.
            "Job" => {
                live.at("spec.suspend") == true && (object.body.at("spec.suspend") != true || !object.hook.is_empty())
            }
            _ => !object.hook.is_empty() && live.text("status.phase") != "Succeeded",
        };
        Ok(match health {
            Health::Healthy if object.runs_once() && is_unfinished => Health::Progressing("not finished yet".into()),
            Health::Progressing(_) | Health::Stuck(..) if object.key.is("apps", "DaemonSet") => {
                if self.is_up_on_ready_nodes(&object.key, &live).await? { Health::Healthy } else { health }
            }
            health => health,
        })
    }

    /// A DaemonSet counts the nodes that are down too, and no commit can bring those back.
    async fn is_up_on_ready_nodes(&self, key: &Key, live: &Value) -> cluster::Result<bool> {
        if !pod::is_observed(live) {
            return Ok(false);
        }
        let pods = self.cluster.list(&Resource::POD, key.namespace(), &pod::selector(live)).await?;
        let mut down = BTreeSet::new();
        for pod in pods.iter().filter(|pod| pod::is_owned_by(pod, live) && !pod::is_ready(pod)) {
            let node = match self.own.get(&Resource::NODE.at("", pod::node_of(pod))).await {
                Err(cluster::Error::Refused(_)) => None,
                node => node?,
            };
            down.extend(
                node.filter(|node| node.condition("Ready", "True").is_none()).map(|node| node.name().to_string()),
            );
        }
        if down.is_empty() {
            return Ok(false);
        }
        let is_on_delete = live.text("spec.updateStrategy.type") == "OnDelete";
        let current = if is_on_delete { pods } else { self.cluster.current_pods(key, live).await? };
        let seconds = live.int("spec.minReadySeconds").unwrap_or(0).unsigned_abs();
        let available = current.iter().filter(|pod| pod::is_available(pod, seconds, Time::now())).count();
        Ok(available > 0 && Some((available + down.len()) as i64) >= live.int("status.desiredNumberScheduled"))
    }

    /// Lets Kubernetes clean a Job up as it was asked to. Call it only once the Job's outcome is stored.
    pub(super) async fn restore_time_to_live(&self, job: &Key) -> cluster::Result<Option<Value>> {
        let place = Resource::JOB.of(job);
        let live = self.cluster.get_metadata(&place).await?.unwrap_or_default();
        let Some(seconds) = live.annotation(TIME_TO_LIVE).and_then(|it| it.parse::<i64>().ok()) else {
            return Ok(None);
        };
        let patch = json!({"metadata": {"uid": live.uid()}, "spec": {"ttlSecondsAfterFinished": seconds}});
        match self.cluster.merge(&place, &patch).await {
            Err(cluster::Error::Refused(_)) => Ok(None),
            patched => patched.map(Some),
        }
    }
}

impl Worker {
    /// Whether a workload was just created, and the watch will say when its controller has seen it. Should the watch
    /// be wrong, the step only takes longer.
    fn is_too_new(&self, key: &Key, scratch: &Scratch) -> bool {
        match self.drift.feed(key).and_then(|feed| feed.novelty(key)) {
            Some(Novelty::Unseen) => scratch.last_sweep.is_none(),
            Some(Novelty::Unobserved) => scratch.is_young(),
            None => false,
        }
    }

    pub(super) async fn await_health(&mut self, objects: &[Arc<Object>], scratch: &mut Scratch) -> Result<Flow> {
        self.watch_inventory().await;
        // A watch tells of a change to an object, but not of trouble in its pods.
        let period = Duration::from_millis(500 + 20 * scratch.unwell.len() as u64);
        let is_late = self.is_late(scratch.began);
        let sweeping = is_late || scratch.last_sweep.is_none_or(|last| last.elapsed() >= period);
        let is_due =
            |it: &&Arc<Object>| !scratch.done.contains(&it.key) && (sweeping || scratch.touched.contains(&it.key));
        let due = objects.iter().filter(is_due).cloned();
        let (too_new, due): (Vec<_>, Vec<_>) =
            due.partition(|object| !is_late && self.is_too_new(&object.key, scratch));
        scratch.unwell.extend(too_new.iter().map(|object| (object.key.clone(), Health::unobserved())));
        let scope = &self.scope;
        let results = each(due.clone(), |object| async move { scope.health(&object).await }).await;
        for (object, result) in due.iter().zip(results) {
            let health = match result {
                Err(error @ cluster::Error::Refused(_)) => Health::Failed(error.to_string()),
                other => other?,
            };
            if health == Health::Healthy {
                if let Some(component) =
                    self.component(&object.key, &object.body).await?.filter(|it| it.has(ROLE_PROBE))
                {
                    Box::pin(self.label_roles(&component)).await?;
                }
                scratch.unwell.remove(&object.key);
                self.settle(object);
                if object.key.is("batch", "Job") {
                    self.ledger.save().await?;
                    if let Some(live) = self.scope.restore_time_to_live(&object.key).await? {
                        self.note_write(object, cluster::ownership::fingerprint(&live, &self.scope.manager));
                    }
                }
                scratch.done.insert(object.key.clone());
            } else {
                scratch.unwell.insert(object.key.clone(), health);
            }
        }
        scratch.touched.clear();
        if sweeping {
            scratch.last_sweep = Some(Instant::now());
        }

        let (mut failed, mut stuck, mut waiting) = (Vec::new(), Vec::new(), Vec::new());
        for object in objects {
            match scratch.unwell.get(&object.key) {
                Some(Health::Failed(why)) => failed.push(blame(object, why)),
                Some(Health::Stuck(why, suspect)) => stuck.push(blame(object, why).suspecting(suspect.clone())),
                Some(Health::Progressing(why)) => waiting.push(blame(object, why).suspecting(Suspect::Nothing)),
                Some(Health::Healthy) | None => {}
            }
        }
        let mut on: Vec<Problem> = stuck.iter().cloned().chain(waiting).collect();
        let timeout = self.scope.health_timeout();
        Ok(match (on.first(), self.clock.left_of(scratch.began, timeout, Time::now())) {
            _ if !failed.is_empty() => Flow::failed(failed),
            (None, _) => Flow::done(""),
            (Some(_), None) => {
                on.iter_mut().for_each(|it| it.message = format!("not healthy after {timeout} s: {}", it.message));
                Flow::failed(on)
            }
            (Some(first), Some(left)) => {
                let detail = match objects.len() {
                    1 => first.message.clone(),
                    _ => format!(
                        "{} left; {}: {}",
                        text::count(on.len(), "object"),
                        first.object.as_deref().unwrap_or_default(),
                        first.message
                    ),
                };
                Flow::Wait(Wait { detail, on, stuck, look_again_in: Some(left.min(period)), ..Wait::default() })
            }
        })
    }
}
