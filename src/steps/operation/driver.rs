//! Takes a run one step, by looking at the cluster and stepping its tasks.

use super::next::{self, Advance, Move, Terms};
use super::target::Component;
use super::work::Order;
use crate::api::{OpsAction, OpsDefinitionSpec, OpsRequestSpec, PodSelector};
use crate::destination::{Cluster, Error, Place, Result};
use crate::model::{Json, Key, template, to_json};
use crate::plan::{Env, parameters};
use crate::state::{ComponentRun, Run, Task, Verdict};
use crate::steps::action::{self, Pending, Runner, read_env};

pub struct Driver<'a> {
    pub cluster: &'a Cluster,
    pub key: &'a Key,
    pub request: &'a OpsRequestSpec,
    /// `None` for the native types.
    pub definition: Option<&'a OpsDefinitionSpec>,
    /// The target, where it is known and need not be found by its labels.
    pub workload: Option<&'a Place>,
}

/// A refusal is the operation's failure. Anything else is waited out.
fn refusal<T>(result: Result<T>) -> Result<std::result::Result<T, String>> {
    match result {
        Err(error @ Error::Refused(_)) if !error.is_conflict() => Ok(Err(error.to_string())),
        other => other.map(Ok),
    }
}

impl Driver<'_> {
    pub async fn advance(&self, run: &mut Run, runner: &mut Runner) -> Result<Advance> {
        let (before, now) = (run.clone(), self.cluster.now());
        if run.ending.is_some() {
            let lingers = stop_run(run, self.cluster, runner, self.key.namespace(), false).await?;
            return Ok(next::after_stopping(*run != before, lingers));
        }
        let terms = Terms { name: self.key.name(), request: self.request, is_native: self.definition.is_none() };
        let (active, mut waits) = (terms.active(run, now), Vec::new());
        for &index in &active {
            let name = &run.components[index].name.clone();
            match terms.next(run, index, now) {
                Move::Nothing => {}
                Move::Native => waits.push(Pending::default()),
                Move::Admit => {
                    let refusal = refusal(self.admit(index, name, run.started.is_none()).await)?.err();
                    waits.push(terms.note_admission(run, index, refusal, now));
                }
                Move::ChoosePods(action) => {
                    let pods = self.choose_pods(name, self.action(&run.components[index].actions[action].name)).await;
                    terms.note_pods(run, (index, action), refusal(pods)?, now);
                }
                Move::Step(action, tasks) => waits.extend(self.step_all(run, (index, action), tasks, runner).await?),
            }
        }
        Ok(terms.conclude(run, &before, &active, &waits, now))
    }

    fn action(&self, name: &str) -> Option<&OpsAction> {
        self.definition?.actions.iter().find(|action| action.name == name)
    }

    async fn step_all(
        &self,
        run: &mut Run,
        (index, action): (usize, usize),
        tasks: Vec<usize>,
        runner: &mut Runner,
    ) -> Result<Vec<Pending>> {
        let (ComponentRun { name, actions, .. }, mut waits) = (&mut run.components[index], Vec::new());
        let (defined, state) = (self.action(&actions[action].name), &mut actions[action]);
        for task in tasks {
            let task = &mut state.tasks[task];
            match refusal(self.step(task, defined, (index, name), &run.id, runner).await)? {
                Ok(pending) => waits.push(pending),
                // Work that is armed may be running; not being able to look at it says nothing of its outcome.
                Err(message) if !task.needs_work() => return Err(Error::Unavailable(message)),
                Err(message) => task.verdict = Some(Verdict::Failed(message)),
            }
        }
        state.note_end(self.cluster.now());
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

    /// Refuses if the component, the parameters or a precondition are not in order. The `first` to start also checks the others'
    /// parameters. It writes nothing.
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
