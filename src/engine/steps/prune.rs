//! Deletes what Git has dropped, if it is still lockstep's to delete.

use super::{Flow, Gate, Scratch, Wait};
use crate::api::{Problem, Suspect};
use crate::cluster::{self, ownership};
use crate::directives;
use crate::engine::gate::Clearance;
use crate::engine::worker::Worker;
use crate::engine::{Result, Scope, each};
use crate::json::Json;
use crate::object::{Key, Object};
use crate::plan::{Deletion, Means};
use crate::rollout::Fleet;
use serde_json::Value;
use std::sync::Arc;
use std::time::Duration;

pub enum Pruned {
    Gone,
    /// Not gone yet, and what it waits for.
    Going(String),
    /// Left in the cluster, and why.
    Kept(&'static str),
}

/// Why a live object that Git has dropped must stay, if it must.
pub fn reason_to_keep(live: &Value, manager: &str) -> Option<&'static str> {
    match () {
        () if ownership::owned_fields(live, manager).is_none() => Some("it is not the object that lockstep applied"),
        () if ownership::owners(live).any(|(owner, _)| owner != manager) => Some("another GitSync applies it"),
        () if directives::is_freed(live) => Some("its reconcile is disabled"),
        () if directives::is_never_pruned(live) => Some("its annotations say not to prune it"),
        () => None,
    }
}

impl Scope {
    /// `reason` is one to keep it that the plan has found. `last` is what Git had of it.
    pub async fn prune(
        &self,
        clearance: &Clearance,
        key: &Key,
        api_version: &str,
        reason: Option<&'static str>,
        last: Option<&Object>,
    ) -> cluster::Result<Pruned> {
        let Some(place) = self.own.place_of(key, api_version).await? else { return Ok(Pruned::Gone) };
        let Some(live) = self.cluster.get_metadata(&place).await? else {
            let obstacle = self.uninstall_remains(last.filter(|_| reason.is_none())).await?;
            return Ok(obstacle.map_or(Pruned::Gone, Pruned::Going));
        };

        if let Some(why) = reason.or(reason_to_keep(&live, &self.manager)) {
            self.cluster.disown(&place, &live, &[&self.manager]).await?;
            return Ok(Pruned::Kept(why));
        }
        if key.is_ours("ModuleDeployment") {
            let obstacle = match Fleet::look(&self.cluster, key, None).await? {
                Some(fleet) => fleet.empty().await?,
                None => self.uninstall_remains(last).await?,
            };
            if let Some(obstacle) = obstacle {
                return Ok(Pruned::Going(obstacle));
            }
        }
        if !live.is_terminating() {
            self.delete(clearance, &place, &live).await?;
        }
        let remains = self.cluster.get_metadata(&place).await?.is_some_and(|now| now.uid() == live.uid());
        Ok(if remains { Pruned::Going("its finalizers have yet to let it go".into()) } else { Pruned::Gone })
    }

    /// A ModuleDeployment that was deleted by hand has left its modules running. Returns what stands in the way.
    async fn uninstall_remains(&self, last: Option<&Object>) -> cluster::Result<Option<String>> {
        let is_kept = |it: &Object| directives::is_never_pruned(&it.body) || directives::is_freed(&it.body);
        let last = last.filter(|it| it.key.is_ours("ModuleDeployment") && !is_kept(it));
        let Some((last, spec)) = last.and_then(|it| Some((it, it.spec()?))) else { return Ok(None) };
        Fleet::left_by(&self.cluster, &last.key, spec).await?.empty().await
    }
}

impl Worker {
    pub(super) fn await_approval(&mut self, reason: &str, deleted: &[Key]) -> Flow {
        let Some(open) =
            self.ledger.head.open.as_mut().filter(|open| !deleted.iter().all(|key| open.approved.contains(key)))
        else {
            return Flow::done(reason);
        };
        open.unapproved = deleted.into();
        let on = deleted.iter().map(|key| Problem::new("its deletion is not approved", "").about(key)).collect();
        Flow::Wait(Wait { detail: reason.into(), on, gate: Some(Gate::Deletion), ..Wait::default() })
    }

    pub(super) async fn prune(&mut self, groups: &[Vec<Key>], scratch: &mut Scratch) -> Result<Flow> {
        let baseline = &self.baseline().await?;
        for group in groups {
            let entry = |key: &Key| Some((key.clone(), self.ledger.inventory().get(key)?.api_version.clone()));
            let due: Vec<_> = group.iter().filter_map(entry).collect();
            let is_kept = |key: &Key| self.active.as_ref().is_some_and(|active| active.facts.keeps(key));
            let doomed = due
                .iter()
                .filter(|(key, _)| !is_kept(key))
                .map(|(key, version)| Deletion::new(key, version, Means::Prune));
            // The commit may have waited long since its checks, and an operator may have made a claim meanwhile.
            let clearance = &match self.scope.clear(&doomed.collect::<Vec<_>>(), &self.approved()).await? {
                Ok(clearance) => clearance,
                Err(objection) => return Ok(self.await_approval(&objection.reason, &objection.keys)),
            };
            // Dirty, so that an object which comes back to Git before it is seen to be gone is applied again.
            due.iter().for_each(|(key, _)| self.ledger.edit(key, |entry| entry.dirty = true));
            self.ledger.save().await?;
            let (scope, facts) = (&self.scope, self.active.as_ref().map(|active| &active.facts));
            let results = each(due.clone(), |(key, version)| async move {
                let reason = facts.and_then(|facts| facts.reason_to_keep(&key));
                scope.prune(clearance, &key, &version, reason, baseline.objects.get(&key).map(Arc::as_ref)).await
            })
            .await;
            let (mut going, mut refused, mut trouble) = (Vec::new(), Vec::new(), None);
            for ((key, _), result) in due.iter().zip(results) {
                match result {
                    Ok(Pruned::Going(why)) => going.push(Problem::new(why, "").about(key).suspecting(Suspect::Nothing)),
                    Ok(pruned) => {
                        if let Pruned::Kept(why) = pruned {
                            scratch.log.push(format!("kept {key}: {why}"));
                        }
                        self.ledger.set(key, None);
                        self.ledger.head.holds.remove(key);
                    }
                    Err(error) if error.code().is_some_and(|code| code != 409) => {
                        refused.push(Problem::new(error.to_string(), "").about(key))
                    }
                    Err(error) => trouble = Some(error),
                }
            }
            if group.iter().any(Key::is_crd) {
                self.scope.own.forget_kinds();
            }
            if let Some(error) = trouble {
                return Err(error.into());
            }
            let is_late = self.is_late(scratch.began);
            if !refused.is_empty() || (is_late && !going.is_empty()) {
                return Ok(Flow::failed(if refused.is_empty() { going } else { refused }));
            }
            if let Some(first) = going.first() {
                let detail = first.to_string();
                return Ok(Flow::Wait(Wait {
                    detail,
                    on: going,
                    look_again_in: Some(Duration::from_secs(1)),
                    ..Wait::default()
                }));
            }
        }
        Ok(Flow::Done {
            state: crate::api::StepState::Done,
            detail: String::new(),
            log: std::mem::take(&mut scratch.log),
        })
    }
}
