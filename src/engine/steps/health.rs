//! Waits until what a wave changed is healthy.

use super::{Flow, Scratch, Wait, blame};
use crate::api::{Problem, Time};
use crate::cluster::health::Health;
use crate::cluster::{self, ownership};
use crate::component::ROLE_PROBE;
use crate::engine::worker::Worker;
use crate::engine::{Result, Scope, each};
use crate::object::Object;
use crate::{rollout, text};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

impl Scope {
    async fn health(&self, object: &Object) -> cluster::Result<Health> {
        let place = self.own.place_of(&object.key, object.api_version()).await?;
        let live = match &place {
            Some(place) => self.cluster.get(place).await?,
            None => None,
        };
        let Some(live) = live else {
            // A Job with a time to live may be gone before it is seen to finish, and then nothing says how it did.
            return Ok(Health::Failed("it was deleted before it was seen to be healthy".into()));
        };
        if ownership::is_freed(&live) && !ownership::is_freed(&object.body) {
            return Ok(Health::Healthy);
        }
        let health = self.cluster.health(&object.key, &live).await?;
        if health != Health::Healthy && object.key.is("apps", "StatefulSet") {
            rollout::delete_broken_pods(&self.cluster, &object.key).await?;
        }
        Ok(health)
    }
}

impl Worker {
    pub(super) async fn await_health(&mut self, objects: &[Arc<Object>], scratch: &mut Scratch) -> Result<Flow> {
        // A watch tells of a change to an object, but not of trouble in its pods.
        let period = Duration::from_millis(500 + 20 * scratch.unwell.len() as u64);
        let sweeping = scratch.last_sweep.is_none_or(|last| last.elapsed() >= period);
        let is_due =
            |it: &&Arc<Object>| !scratch.done.contains(&it.key) && (sweeping || scratch.touched.contains(&it.key));
        let due: Vec<_> = objects.iter().filter(is_due).cloned().collect();
        self.watch_inventory().await?;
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
                    self.label_roles(&component).await?;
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
        Ok(match (on.first(), scratch.began.left_of(timeout, Time::now())) {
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
