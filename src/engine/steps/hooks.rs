//! Runs hooks. Each run marks its object, so a successor tells it from the last commit's and does not start it again.

use super::{Flow, Scratch, Wait, blame};
use crate::api::{StepState, Suspect};
use crate::cluster::health::Health;
use crate::cluster::{Place, Resource, pod};
use crate::directives::{HookPhase, deletes_hook, helm_events};
use crate::engine::Result;
use crate::engine::worker::Worker;
use crate::json::Json;
use crate::ledger::{HookRun, HookState};
use crate::object::Object;
use crate::plan::{Deletion, Means, Objection};
use crate::{action, text};
use serde_json::Value;
use std::sync::Arc;

const RUN: &str = "lockstep.dev/hook-run";

impl Worker {
    fn hook_run(&self, phase: HookPhase, hook: &Object) -> HookRun {
        let mut runs = self.ledger.head.open.iter().flat_map(|open| &open.hooks);
        let known = runs.rfind(|run| run.key == hook.key && run.phase == phase && run.digest == hook.digest);
        known.cloned().unwrap_or_else(|| {
            let id = format!("{:06x}", fastrand::u32(..1 << 24));
            let commit: String = self.ledger.head.open.iter().map(|open| open.commit.short()).collect();
            let name = match hook.body.text("metadata.generateName") {
                prefix if hook.is_generated() => format!(
                    "{}{commit}-{}-{id}",
                    &prefix[..prefix.floor_char_boundary(39)],
                    format!("{phase:?}").to_lowercase()
                ),
                _ => hook.key.name().into(),
            };
            HookRun { key: hook.key.clone(), phase, digest: hook.digest, id, name, state: HookState::Planned }
        })
    }

    async fn store_hook(&mut self, run: &HookRun) -> Result<()> {
        if let Some(open) = &mut self.ledger.head.open {
            open.hooks.retain(|old| old.key != run.key || old.phase != run.phase);
            open.hooks.push(run.clone());
        }
        Ok(self.ledger.save().await?)
    }

    async fn hook_object(&self, hook: &Object, name: &str) -> Result<Option<(Place, Value)>> {
        let Some(resource) = self.scope.own.resource(hook.api_version(), hook.key.kind()).await? else {
            return Ok(None);
        };
        let place = resource.at(hook.key.namespace(), name);
        Ok(self.scope.cluster.get(&place).await?.map(|live| (place, live)))
    }

    pub async fn run_hooks(&mut self, phase: HookPhase, hooks: &[Arc<Object>], scratch: &mut Scratch) -> Result<Flow> {
        let (mut on, mut stuck, mut failed) = (Vec::new(), Vec::new(), Vec::new());
        let is_late = self.is_late(scratch.began);
        for hook in hooks {
            let mut run = self.hook_run(phase, hook);
            let health = match &run.state {
                HookState::Done => continue,
                HookState::Failed(why) => Health::Failed(why.clone()),
                HookState::Planned | HookState::Created => self.follow_hook(hook, &mut run, scratch).await?,
            };
            let is_waiting_to_start = run.state == HookState::Planned;
            let late = |why| format!("not done after {} s: {why}", self.scope.health_timeout());
            match health {
                Health::Healthy => run.state = HookState::Done,
                Health::Progressing(why) if !is_late => on.push(blame(hook, why).suspecting(Suspect::Nothing)),
                Health::Stuck(why, suspect) if !is_late => stuck.push(blame(hook, why).suspecting(suspect)),
                Health::Progressing(why) => failed.push(blame(hook, late(why)).suspecting(Suspect::Nothing)),
                Health::Stuck(why, suspect) => failed.push(blame(hook, late(why)).suspecting(suspect)),
                Health::Failed(why) => {
                    failed.push(blame(hook, &why));
                    run.state = HookState::Failed(why);
                }
            }
            self.store_hook(&run).await?;
            let has_failed = matches!(run.state, HookState::Failed(_));
            if hook.key.is("batch", "Job") && (has_failed || run.state == HookState::Done) {
                self.scope.restore_time_to_live(&hook.renamed(&run.name).key).await?;
            }
            if has_failed
                && deletes_hook(&hook.body, "HookFailed")
                && let Some(objection) = self.delete_hook(hook, &run).await?
            {
                scratch.log.push(format!("kept {}: nobody has approved that {}", hook.key, objection.reason));
            }
            // The rest may need this one, and Helm runs its hooks one after another.
            if is_waiting_to_start || (run.state != HookState::Done && helm_events(&hook.body).is_some()) {
                break;
            }
        }
        let is_operating = stuck.is_empty();
        on.extend(stuck.clone());
        Ok(match on.first() {
            _ if !failed.is_empty() => Flow::Failed { problems: failed, log: std::mem::take(&mut scratch.log) },
            Some(first) => Flow::Wait(Wait { stuck, is_operating, on: on.clone(), ..Wait::briefly(&first.message) }),
            None => Flow::Done { state: StepState::Done, detail: String::new(), log: std::mem::take(&mut scratch.log) },
        })
    }

    async fn follow_hook(&mut self, hook: &Object, run: &mut HookRun, scratch: &mut Scratch) -> Result<Health> {
        self.store_hook(run).await?;
        let mut instance = hook.renamed(&run.name);
        Arc::make_mut(&mut instance.body).put("metadata.annotations", RUN, run.id.as_str());
        let mut live = self.hook_object(hook, &run.name).await?;
        if live.as_ref().is_none_or(|(_, live)| live.annotation(RUN) != Some(&run.id)) {
            if run.state == HookState::Created {
                return Ok(Health::Failed("it was deleted before its outcome was read".into()));
            }
            // A Job that is applied again does not run again.
            let runs_anew = hook.key.is("batch", "Job") || hook.key.is("", "Pod");
            let must_go = runs_anew || deletes_hook(&hook.body, "BeforeHookCreation");
            if let Some((place, old)) = live.filter(|_| must_go && !crate::plan::holds_data(&hook.key)) {
                match self.discard_hook(hook, &place, &old).await? {
                    Some(objection) if runs_anew => return Ok(Health::Failed(objection.to_string())),
                    // What holds data is applied where it stands.
                    Some(_) => {}
                    None if self.hook_object(hook, &run.name).await?.is_some() => {
                        return Ok(Health::Progressing("its last run is being deleted".into()));
                    }
                    None => {}
                }
            }
            if let Err(refusal) = self.scope.apply(&instance, None, &self.approved()).await? {
                return Ok(Health::Failed(
                    refusal
                        .flaws
                        .iter()
                        .map(|flaw| format!("{} {}", flaw.field, flaw.message))
                        .collect::<String>()
                        .trim()
                        .into(),
                ));
            }
            self.drift.note_kind(&hook.key, hook.api_version());
            self.watch_inventory().await;
            live = self.hook_object(hook, &run.name).await?;
        }
        run.state = HookState::Created;
        let health = if instance.is_assessed() { self.scope.health(&instance).await? } else { Health::Healthy };
        if let Some((_, live)) = live.filter(|_| matches!(health, Health::Healthy | Health::Failed(_))) {
            scratch
                .log
                .extend(self.output_of(&instance, live).await?.lines().map(|line| format!("{} | {line}", run.name)));
        }
        Ok(health)
    }

    async fn output_of(&self, instance: &Object, live: Value) -> Result<String> {
        let (cluster, namespace) = (&self.scope.cluster, instance.key.namespace());
        let pods = match (instance.key.group(), instance.key.kind()) {
            ("batch", "Job") => cluster.list(&Resource::POD, namespace, &pod::selector(&live)).await?,
            ("", "Pod") => vec![live],
            _ => Vec::new(),
        };
        let Some(last) = pods.iter().max_by_key(|pod| pod.text("metadata.creationTimestamp")) else {
            return Ok(String::new());
        };
        let mut task = action::Task::default();
        action::collect(cluster, namespace, &mut task, last).await?;
        Ok(text::tail(&task.output, 2048))
    }

    async fn discard_hook(&self, hook: &Object, place: &Place, live: &Value) -> Result<Option<Objection>> {
        let deletion = Deletion { name: place.name.clone(), ..Deletion::of(hook, Means::Hook) };
        Ok(match self.scope.clear(&[deletion], &self.approved()).await? {
            Ok(clearance) => self.scope.delete(&clearance, place, live).await.map(|()| None)?,
            Err(objection) => Some(objection),
        })
    }

    async fn delete_hook(&self, hook: &Object, run: &HookRun) -> Result<Option<Objection>> {
        match self.hook_object(hook, &run.name).await?.filter(|(_, live)| live.annotation(RUN) == Some(&run.id)) {
            Some((place, live)) => self.discard_hook(hook, &place, &live).await,
            None => Ok(None),
        }
    }

    pub(super) async fn drop_hooks(&mut self, hooks: &[Arc<Object>]) -> Result<Flow> {
        for run in self.ledger.head.open.iter().flat_map(|open| open.hooks.clone()).collect::<Vec<_>>() {
            if let Some(hook) = hooks.iter().find(|hook| hook.key == run.key && run.state == HookState::Done)
                && let Some(objection) = self.delete_hook(hook, &run).await?
            {
                return Ok(self.await_approval(&objection.reason, &objection.keys));
            }
        }
        Ok(Flow::done(""))
    }
}
