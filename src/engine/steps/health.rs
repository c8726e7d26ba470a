//! Waits until what a wave changed is healthy.

use super::{Flow, Scratch, Wait, blame};
use crate::api::{HealthCheck, Problem, Time};
use crate::cluster::health::Health;
use crate::cluster::{self, Novelty};
use crate::component::ROLE_PROBE;
use crate::engine::worker::Worker;
use crate::engine::{Result, Scope, each};
use crate::json::Json;
use crate::object::{Key, Object};
use crate::{rollout, template, text};
use serde_json::Value;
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
        let is_current = live.int("status.observedGeneration").is_none() || cluster::pod::is_observed(live);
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
            // A Job with a time to live may be gone before it is seen to finish, and then nothing says how it did.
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
        Ok(health)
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
        self.watch_inventory().await?;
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
                scratch.done.insert(object.key.clone());
                self.settle(object);
            } else {
                scratch.unwell.insert(object.key.clone(), health);
            }
        }
        scratch.touched.clear();
        if sweeping {
            scratch.last_sweep = Some(Instant::now());
        }

        let those = |pick: fn(&Health) -> Option<&String>| -> Vec<Problem> {
            objects.iter().filter_map(|it| Some(blame(it, scratch.unwell.get(&it.key).and_then(pick)?))).collect()
        };
        let failed = those(|health| if let Health::Failed(why) = health { Some(why) } else { None });
        let stuck = those(|health| if let Health::Stuck(why) = health { Some(why) } else { None });
        let mut on = stuck.clone();
        on.extend(those(|health| if let Health::Progressing(why) = health { Some(why) } else { None }));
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
