//! The stored state of one run of an operation, and the decisions that follow from it.

use super::task::{Armed, Task, Verdict};
use crate::api::{
    ActionStatus, ComponentStatus, Condition, FailurePolicy, OpsDefinitionSpec, OpsPhase, OpsRequestSpec, OpsStatus,
    PreCheck, Progress, RequestType, TaskStatus,
};
use crate::model::{Digest, Time};
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    /// Labels the run's Jobs and Pods.
    pub id: String,
    /// Goes up each time that a person or a fix has the operation run again.
    pub attempt: u32,
    /// Asked to run again, once what the last attempt left running is stopped.
    pub again: bool,
    /// Another run may have done the work, so only a person may have it run again.
    pub contested: bool,
    /// A person, told of that, has asked for this attempt.
    pub overrules: bool,
    /// At the last look, none of its pods could start.
    pub stuck: bool,
    pub began: Time,
    /// When this attempt passed its first precondition. The timeout counts from here.
    pub started: Option<Time>,
    pub ending: Option<Ending>,
    pub components: Vec<ComponentRun>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub phase: OpsPhase,
    pub message: String,
    pub at: Time,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ComponentRun {
    pub name: String,
    /// When its turn came.
    pub since: Option<Time>,
    pub pre_check: Option<PreCheck>,
    /// Its preconditions did not hold in time.
    pub refused: bool,
    pub actions: Vec<ActionRun>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ActionRun {
    pub name: String,
    /// Of the action and what it receives. One that succeeded runs again only if this changes.
    pub content: Option<Digest>,
    pub ignore_failure: bool,
    pub started: Option<Time>,
    pub ended: Option<Time>,
    /// Empty until the action starts.
    pub tasks: Vec<Task>,
}

impl ActionRun {
    pub fn progress(&self) -> Progress {
        match () {
            () if self.tasks.is_empty() => Progress::Pending,
            () if self.tasks.iter().any(|task| task.verdict.is_none()) => Progress::Processing,
            () if self.failure().is_some() => Progress::Failed,
            () => Progress::Succeed,
        }
    }

    /// Notes the time, if its last task has ended.
    pub fn note_end(&mut self, now: Time) {
        if self.progress() != Progress::Processing {
            self.ended = Some(now);
        }
    }

    fn failure(&self) -> Option<&str> {
        self.tasks.iter().find_map(|task| match &task.verdict {
            Some(Verdict::Failed(message) | Verdict::Unknown(message)) => Some(message.as_str()),
            _ => None,
        })
    }

    fn is_unknown(&self) -> bool {
        self.tasks.iter().any(|task| matches!(task.verdict, Some(Verdict::Unknown(_))))
    }

    /// Whether the component may go on to its next action.
    fn is_passed(&self) -> bool {
        match self.progress() {
            Progress::Succeed => true,
            Progress::Failed => self.ignore_failure && !self.is_unknown(),
            Progress::Pending | Progress::Processing => false,
        }
    }
}

impl ComponentRun {
    /// The index of the action under way or next, or of the one that stopped the component.
    pub fn current(&self) -> Option<usize> {
        self.actions.iter().position(|action| !action.is_passed())
    }

    pub fn is_admitted(&self) -> bool {
        self.pre_check.as_ref().is_some_and(|check| check.pass)
    }

    fn failure(&self) -> Option<String> {
        if self.refused {
            return Some(format!("component {}: {}", self.name, self.pre_check.as_ref()?.message));
        }
        let action = self.actions.get(self.current()?).filter(|action| action.progress() == Progress::Failed)?;
        Some(format!("component {}, action {}: {}", self.name, action.name, action.failure()?))
    }

    fn progress(&self) -> Progress {
        match self.current() {
            None => Progress::Succeed,
            Some(_) if self.failure().is_some() => Progress::Failed,
            Some(_) if self.since.is_some() => Progress::Processing,
            Some(_) => Progress::Pending,
        }
    }
}

impl Run {
    /// Gives a bare run the actions of this request.
    pub fn of(self, request: &OpsRequestSpec, definition: Option<&OpsDefinitionSpec>) -> Self {
        let components = request.component_names().into_iter().enumerate().map(|(i, name)| {
            let actions = match definition.zip(request.custom.as_ref()).filter(|_| request.kind == RequestType::Custom)
            {
                Some((definition, custom)) => {
                    let given = custom.components.iter().skip(i).take(1).flat_map(|component| &component.parameters);
                    let action = |action: &crate::api::OpsAction| {
                        let received: Vec<_> = given.clone().filter(|it| action.receives(&it.name)).collect();
                        let extractor = action.extractor_name().and_then(|name| definition.extractor(name));
                        let operator = json!([action.workload, action.exec, action.resource_modifier]);
                        ActionRun {
                            name: action.name.clone(),
                            // Stored heads hold this digest, so its inputs never change.
                            content: Some(Digest::of(&json!([request.cluster_name, operator, extractor, received]))),
                            ignore_failure: action.failure_policy == FailurePolicy::Ignore,
                            ..ActionRun::default()
                        }
                    };
                    definition.actions.iter().map(action).collect()
                }
                None => vec![ActionRun { name: format!("{:?}", request.kind).to_lowercase(), ..ActionRun::default() }],
            };
            ComponentRun { name: name.into(), actions, ..ComponentRun::default() }
        });
        Self { components: components.collect(), ..self }
    }

    /// A run whose work is another controller's.
    pub fn bare(random: u64, now: Time) -> Self {
        Self { id: format!("{:012x}", random >> 16), began: now, ..Self::default() }
    }

    /// The next attempt: `fresh`, but for what has already succeeded with the same content.
    pub fn resumed_as(&self, mut fresh: Self) -> Self {
        for component in &mut fresh.components {
            let Some(before) = self.components.iter().find(|before| before.name == component.name) else { continue };
            for action in &mut component.actions {
                let same = |old: &&ActionRun| old.name == action.name && old.content == action.content;
                let Some(old) = before.actions.iter().find(same).filter(|old| !old.tasks.is_empty()) else { continue };
                *action = ActionRun { ignore_failure: action.ignore_failure, ..old.clone() };
                if !action.is_passed() {
                    action.ended = None;
                    for task in action.tasks.iter_mut().filter(|task| task.verdict != Some(Verdict::Succeeded)) {
                        *task = Task { target_pod: task.target_pod.clone(), ..Task::default() };
                    }
                    // With nothing done yet, pods are chosen afresh.
                    if action.tasks.iter().all(|task| task.verdict.is_none()) {
                        action.tasks.clear();
                    }
                }
            }
            // Its own earlier actions may be why a precondition no longer holds.
            if component.actions.iter().any(|action| !action.tasks.is_empty()) {
                component.pre_check.clone_from(&before.pre_check);
            }
        }
        Self { id: self.id.clone(), attempt: self.attempt + 1, began: self.began, overrules: self.contested, ..fresh }
    }

    pub fn end(&mut self, phase: OpsPhase, message: impl Into<String>, now: Time) {
        self.ending.get_or_insert(Ending { phase, message: message.into(), at: now });
    }

    pub fn phase(&self) -> OpsPhase {
        let under_way = if self.started.is_some() { OpsPhase::Running } else { OpsPhase::Pending };
        self.ending.as_ref().map_or(under_way, |ending| ending.phase)
    }

    /// The components to work on, by index. After a failure those under way finish, and no other starts.
    pub fn active(&self, limit: usize) -> Vec<usize> {
        let failed = self.failure().is_some();
        let is_active = |component: &ComponentRun| match component.progress() {
            Progress::Processing => true,
            Progress::Pending => !failed,
            Progress::Succeed | Progress::Failed => false,
        };
        self.components.iter().enumerate().filter(|(_, it)| is_active(it)).map(|(i, _)| i).take(limit).collect()
    }

    pub fn failure(&self) -> Option<String> {
        self.components.iter().find_map(ComponentRun::failure)
    }

    fn actions(&self) -> impl Iterator<Item = &ActionRun> {
        self.components.iter().flat_map(|component| &component.actions)
    }

    /// The component and the name of each action whose pods are chosen next.
    pub fn about_to_start(&self) -> impl Iterator<Item = (&str, &str)> {
        let components =
            self.components.iter().filter(|it| it.is_admitted() && self.started.is_some() && self.ending.is_none());
        let next =
            components.filter_map(|component| Some((&*component.name, component.actions.get(component.current()?)?)));
        next.filter(|(_, action)| action.tasks.is_empty()).map(|(component, action)| (component, &*action.name))
    }

    pub fn tasks_mut(&mut self) -> impl Iterator<Item = &mut Task> {
        self.components.iter_mut().flat_map(|component| &mut component.actions).flat_map(|action| &mut action.tasks)
    }

    /// Whether the two would do the same work.
    pub fn is_like(&self, other: &Self) -> bool {
        self.actions().map(|it| it.content).eq(other.actions().map(|it| it.content))
    }

    /// Why it ended. Empty if it has not, or has succeeded.
    pub fn cause(&self) -> &str {
        self.ending.as_ref().map_or("", |ending| &ending.message)
    }

    pub fn is_unknown(&self) -> bool {
        self.contested || self.actions().any(ActionRun::is_unknown)
    }

    pub fn has_unfinished_tasks(&self) -> bool {
        self.actions().any(|action| action.progress() == Progress::Processing)
    }

    pub fn has_objects(&self) -> bool {
        self.actions().flat_map(|action| &action.tasks).any(|task| matches!(task.armed, Some(Armed::Object { .. })))
    }

    /// Finished actions out of all, and where each component is.
    pub fn summary(&self) -> (String, String) {
        let finished =
            self.actions().filter(|it| matches!(it.progress(), Progress::Succeed | Progress::Failed)).count();
        let components = self.components.iter().map(|component| {
            let actions = component.actions.iter().map(|action| format!("{}={:?}", action.name, action.progress()));
            format!("{}: {}", component.name, actions.collect::<Vec<_>>().join(" "))
        });
        (format!("{finished}/{}", self.actions().count()), components.collect::<Vec<_>>().join("; "))
    }

    /// Each task's outcome and output, for the commit's record.
    pub fn log(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (component, action) in self.components.iter().flat_map(|c| c.actions.iter().map(move |a| (&c.name, a))) {
            for task in &action.tasks {
                let outcome = match &task.verdict {
                    None => "running".into(),
                    Some(Verdict::Succeeded) => "succeeded".into(),
                    Some(Verdict::Failed(why)) if action.ignore_failure => format!("failed, ignored: {why}"),
                    Some(Verdict::Failed(why)) => format!("failed: {why}"),
                    Some(Verdict::Unknown(why)) => format!("outcome unknown: {why}"),
                };
                let pod = if task.target_pod.is_empty() { String::new() } else { format!(" on {}", task.target_pod) };
                lines.push(format!("{component}/{}{pod} {outcome}", action.name));
                lines.extend(task.output.lines().map(|line| format!("  | {line}")));
            }
        }
        lines
    }

    pub fn status(&self, commit: String) -> OpsStatus {
        let (phase, (progress, summary)) = (self.phase(), self.summary());
        let message = self.ending.as_ref().map(|ending| ending.message.clone()).unwrap_or_default();
        let latest_extras = self.actions().filter(|action| action.tasks.iter().any(|task| task.extras.is_some()));
        let extras = latest_extras.max_by_key(|action| action.ended.map(|time| time.0));
        let changed = self.ending.as_ref().map_or(self.began, |ending| ending.at);
        let complete = Condition::new("Complete", phase == OpsPhase::Succeed, &format!("{phase:?}"), &message, changed);
        let component = |component: &ComponentRun| ComponentStatus {
            phase: component.progress(),
            pre_check: component.pre_check.clone(),
            progress_details: component.actions.iter().map(action_status).collect(),
        };
        OpsStatus {
            phase,
            progress,
            summary,
            message,
            commit,
            start_timestamp: self.started,
            completion_timestamp: self.ending.as_ref().map(|ending| ending.at),
            components: self.components.iter().map(|it| (it.name.clone(), component(it))).collect(),
            extras: extras
                .and_then(|action| action.tasks.iter().rev().find_map(|task| task.extras.clone()))
                .unwrap_or_default(),
            conditions: vec![complete],
        }
    }
}

fn action_status(action: &ActionRun) -> ActionStatus {
    let task = |task: &Task| TaskStatus {
        object_key: match &task.armed {
            Some(Armed::Object { kind, .. }) => format!("{kind:?}/{}", task.attempt_name()),
            _ => String::new(),
        },
        status: match task.verdict {
            None => Progress::Processing,
            Some(Verdict::Succeeded) => Progress::Succeed,
            Some(_) => Progress::Failed,
        },
        target_pod_name: task.target_pod.clone(),
        retries: task.retries,
        output: task.output.clone(),
    };
    ActionStatus {
        action_name: action.name.clone(),
        status: action.progress(),
        message: action.failure().unwrap_or_default().into(),
        start_time: action.started,
        end_time: action.ended,
        action_tasks: action.tasks.iter().map(task).collect(),
    }
}

impl Run {
    pub fn report(&mut self, component: usize, verdict: Verdict, output: String, now: Time) {
        for action in self.components.get_mut(component).into_iter().flat_map(|component| &mut component.actions) {
            action.ended = Some(now);
            action.tasks = vec![Task { verdict: Some(verdict.clone()), output: output.clone(), ..Task::default() }];
        }
    }
}
