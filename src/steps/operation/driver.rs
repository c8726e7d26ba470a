//! Takes a run one step, by looking at the cluster and stepping its tasks.

use super::target::Component;
use super::work::Order;
use crate::api::{OpsAction, OpsDefinitionSpec, OpsPhase, OpsRequestSpec, PodSelector, PreCheck, Progress};
use crate::destination::{Cluster, Error, Place, Result};
use crate::model::text::slug;
use crate::model::{Digest, Json, Key, template, to_json};
use crate::plan::{Env, parameters};
use crate::state::{ComponentRun, Run, Task, Verdict};
use crate::steps::action::{self, Pending, Runner, read_env};
use std::time::Duration;

pub struct Driver<'a> {
    pub cluster: &'a Cluster,
    pub key: &'a Key,
    pub request: &'a OpsRequestSpec,
    /// `None` for the native types.
    pub definition: Option<&'a OpsDefinitionSpec>,
    /// The target, where it is known and need not be found by its labels.
    pub workload: Option<&'a Place>,
}

pub enum Advance {
    /// The run changed. Store it before the next tick.
    Changed,
    Waiting {
        detail: String,
        stuck: bool,
        look_again_in: Option<Duration>,
    },
    /// The caller performs the native action for the component of this index, and reports with [`Run::report`].
    Native(usize),
    /// The run has an ending, and nothing of it is running.
    Ended,
}

/// A refusal is the operation's failure. Anything else is waited out.
fn refusal<T>(result: Result<T>) -> Result<std::result::Result<T, String>> {
    match result {
        Err(error @ Error::Refused(_)) if !error.is_conflict() => Ok(Err(error.to_string())),
        other => other.map(Ok),
    }
}

impl Driver<'_> {
    pub async fn tick(&self, run: &mut Run, runner: &mut Runner) -> Result<Advance> {
        let (before, now, request) = (run.clone(), self.cluster.now(), self.request);
        if run.ending.is_some() {
            let lingers = stop_run(run, self.cluster, runner, self.key.namespace(), false).await?;
            let stopping = Advance::Waiting { detail: "stopping its pods".into(), stuck: false, look_again_in: None };
            return Ok(if *run != before {
                Advance::Changed
            } else if lingers {
                stopping
            } else {
                Advance::Ended
            });
        }
        if let Some(lapse) = request.not_after.filter(|lapse| run.attempt == 0 && run.started.is_none() && now > *lapse)
        {
            run.end(OpsPhase::Skipped, format!("lapsed: it was not to start after {lapse}"), now);
            return Ok(Advance::Changed);
        }

        let mut waits = Vec::new();
        let active = run.active(self.concurrency(run.components.len()));
        for &index in &active {
            if run.components[index].is_admitted() && run.started.is_some() && self.definition.is_none() {
                waits.push(Pending::default());
            } else {
                waits.extend(self.advance(run, index, runner).await?);
            }
        }
        let time_left =
            run.started.filter(|_| request.timeout_seconds > 0).map(|at| at.left_of(request.timeout_seconds, now));
        match (run.failure(), time_left) {
            (Some(failure), _) if active.is_empty() => run.end(OpsPhase::Failed, failure, now),
            (None, _) if active.is_empty() => run.end(OpsPhase::Succeed, "", now),
            // Only after a look, so that work which ended while lockstep was away is not called late.
            (_, Some(None)) if !waits.is_empty() && *run == before => {
                run.end(OpsPhase::Aborted, format!("timed out after {} s", request.timeout_seconds), now);
            }
            _ => {}
        }
        if *run != before {
            return Ok(Advance::Changed);
        }
        if let Some(&index) = active.first().filter(|_| self.definition.is_none() && run.started.is_some()) {
            return Ok(Advance::Native(index));
        }
        let trouble = waits.iter().find_map(|wait| wait.trouble.clone());
        let unmet = run.components.iter().filter_map(|it| it.pre_check.as_ref()).find(|check| !check.pass);
        run.stuck = !waits.is_empty() && waits.iter().all(|wait| wait.trouble.is_some());
        Ok(Advance::Waiting {
            stuck: run.stuck,
            detail: trouble.or(unmet.map(|check| check.message.clone())).unwrap_or_else(|| run.summary().1),
            look_again_in: waits.iter().filter_map(|wait| wait.look_again_in).chain(time_left.flatten()).min(),
        })
    }

    fn concurrency(&self, components: usize) -> usize {
        let Some(custom) = self.request.custom.as_ref().filter(|_| self.definition.is_some()) else { return 1 };
        let limit =
            custom.max_concurrent_components.as_ref().and_then(|amount| amount.of(u32::try_from(components).ok()?));
        limit.filter(|limit| *limit > 0).map_or(usize::MAX, |limit| limit as usize)
    }

    async fn advance(&self, run: &mut Run, index: usize, runner: &mut Runner) -> Result<Vec<Pending>> {
        let now = self.cluster.now();
        let (first, run_id) = (run.started.is_none(), run.id.clone());
        let salt = format!("{} {}", run.id, run.attempt);
        let component = &mut run.components[index];
        let since = *component.since.get_or_insert(now);
        if !component.is_admitted() {
            let message = refusal(self.admit(index, &component.name, first).await)?.err();
            let left = since.left_of(self.request.pre_condition_deadline_seconds, now);
            component.refused = message.is_some() && left.is_none();
            component.pre_check = Some(PreCheck { pass: message.is_none(), message: message.unwrap_or_default() });
            let look_again_in = left.map(|left| left.min(Duration::from_secs(1)));
            return Ok(vec![Pending { trouble: None, look_again_in }]);
        }
        if first {
            run.started = Some(now);
            return Ok(Vec::new());
        }
        let ComponentRun { name, actions, .. } = component;
        let Some(state) = actions.iter_mut().find(|action| action.ended.is_none()) else { return Ok(Vec::new()) };
        let action = self.definition.and_then(|it| it.actions.iter().find(|action| action.name == state.name));

        if state.tasks.is_empty() {
            state.started = Some(now);
            state.tasks = match refusal(self.choose_pods(name, action).await)? {
                Ok(pods) => pods.into_iter().map(|target_pod| Task { target_pod, ..Task::default() }).collect(),
                Err(message) => vec![Task { verdict: Some(Verdict::Failed(message)), ..Task::default() }],
            };
        }
        let mut waits = Vec::new();
        for task in state.tasks.iter_mut().filter(|task| task.verdict.is_none()) {
            // The name is the intent, and is stored before anything is made.
            if task.name.is_empty() {
                let unique = Digest::of_text(&format!("{salt} {name} {} {}", state.name, task.target_pod));
                task.name = format!("{}-{}-{}", slug(self.key.name(), 28), slug(&state.name, 16), unique.short());
                continue;
            }
            let stepped = self.step(task, action, (index, name), &run_id, runner).await;
            match refusal(stepped) {
                Ok(Ok(pending)) => waits.push(pending),
                // Work that is armed may be running; not being able to look at it says nothing of its outcome.
                Ok(Err(message)) if !task.needs_work() => return Err(Error::Unavailable(message)),
                Ok(Err(message)) => task.verdict = Some(Verdict::Failed(message)),
                Err(error) => return Err(error),
            }
        }
        if state.progress() != Progress::Processing {
            state.ended = Some(self.cluster.now());
        }
        Ok(waits)
    }

    async fn step(
        &self,
        task: &mut Task,
        action: Option<&OpsAction>,
        (index, name): (usize, &str),
        run: &str,
        runner: &mut Runner,
    ) -> Result<Pending> {
        let (definition, action) = self.definition.zip(action).ok_or_else(definition_changed)?;
        let mut work = None;
        if task.needs_work() {
            let order = Order {
                cluster: self.cluster,
                request: self.key,
                run,
                service_account: self.request.custom.as_ref().map_or("", |custom| &custom.service_account_name),
                definition,
                action,
                parameters: &self.parameters(index)?,
                component: &self.component(name).await?,
            };
            work = Some(order.work(&task.target_pod).await?);
        }
        let limit =
            action.workload.as_ref().map(|it| it.backoff_limit).or(action.exec.as_ref().map(|it| it.backoff_limit));
        runner.step(self.cluster, self.key.namespace(), task, work, limit.unwrap_or(0)).await
    }

    pub async fn component(&self, name: &str) -> Result<Component> {
        let Some(place) = self.workload else {
            return Component::find(self.cluster, self.key.namespace(), &self.request.cluster_name, name).await;
        };
        let workload =
            self.cluster.get(place).await?.ok_or_else(|| Error::refusal(&format!("{} is gone", place.name)))?;
        Component::of(self.cluster, place.clone(), workload).await
    }

    fn parameters(&self, index: usize) -> Result<Env> {
        let given = self.request.custom.as_ref().and_then(|custom| custom.components.get(index));
        let Some((definition, given)) = self.definition.zip(given) else { return Ok(Env::default()) };
        parameters::bind(definition, &given.parameters)
            .map_err(|flaws| Error::refusal(&flaws.into_iter().map(|flaw| flaw.message).collect::<Vec<_>>().join("; ")))
    }

    /// Refuses unless the component may start. The `first` to start also checks the others' parameters.
    /// Refuses if the component, the parameters or a precondition are not in order. It writes nothing.
    pub async fn admit(&self, index: usize, name: &str, first: bool) -> Result<()> {
        let component = self.component(name).await?;
        let Some(definition) = self.definition else { return Ok(()) };
        let mut own = None;
        for other in (0..self.request.component_names().len()).filter(|other| first || *other == index) {
            let read = read_env(&self.parameters(other)?, self.cluster, self.key.namespace()).await?;
            let values = read.0.iter().map(|(name, value)| (name.as_str(), Some(value.clone()))).collect();
            if let Some((_, message)) = parameters::violations(definition, values, true).first() {
                return Err(Error::refusal(message));
            }
            own = if other == index { Some(read) } else { own };
        }
        let (values, secrets) = own.unwrap_or_default();
        let data = component.template_data(to_json(&values));
        for rule in definition.pre_conditions.iter().map(|it| &it.rule).filter(|_| !self.request.force) {
            let cause = match template::holds(&rule.expression, &data) {
                Ok(true) => continue,
                Ok(false) if rule.message.is_empty() => format!("{} is not true", rule.expression),
                Ok(false) => rule.message.clone(),
                Err(error) => secrets.mask(&error),
            };
            return Err(Error::refusal(&format!("a precondition does not hold: {cause}")));
        }
        Ok(())
    }

    /// An action that selects no pod has one task, with no target.
    async fn choose_pods(&self, component: &str, action: Option<&OpsAction>) -> Result<Vec<String>> {
        let (definition, action) = self.definition.zip(action).ok_or_else(definition_changed)?;
        let any = PodSelector::default();
        let selector = action.extractor_name().and_then(|name| definition.extractor(name)).map(|it| &it.pod_selector);
        let Some(selector) = selector.or(action.exec.as_ref().map(|_| &any)) else { return Ok(vec![String::new()]) };
        Ok(self.component(component).await?.select(selector)?.iter().map(|pod| pod.name().into()).collect())
    }
}

fn definition_changed() -> Error {
    Error::refusal("the definition lost this action while the request ran")
}

/// Stops what is running, and with `unknown_too` what may be. Returns whether any pod has yet to end.
pub async fn stop_run(
    run: &mut Run,
    cluster: &Cluster,
    runner: &mut Runner,
    namespace: &str,
    unknown_too: bool,
) -> Result<bool> {
    let why = run.ending.as_ref().map_or("stopped".into(), |ending| ending.message.clone());
    for task in run.tasks_mut() {
        if task.verdict.is_none() || (unknown_too && matches!(task.verdict, Some(Verdict::Unknown(_)))) {
            runner.stop(cluster, namespace, task).await?;
            task.verdict.get_or_insert(Verdict::Failed(why.clone()));
        }
    }
    if run.has_objects() { action::sweep(cluster, namespace, &run.id).await } else { Ok(false) }
}
