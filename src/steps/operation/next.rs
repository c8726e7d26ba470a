//! What the run of an operation does next. Pure.

use crate::api::{OpsPhase, OpsRequestSpec, PreCheck};
use crate::model::text::slug;
use crate::model::{Digest, Time};
use crate::state::{Run, Task, Verdict};
use crate::steps::action::Pending;
use std::time::Duration;

#[derive(Debug, PartialEq)]
pub enum Advance {
    /// The run changed. Store it before it goes on.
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

/// What one component needs of the cluster. Actions and tasks go by their index.
#[derive(Debug, PartialEq)]
pub enum Move {
    Nothing,
    Admit,
    Native,
    ChoosePods(usize),
    Step(usize, Vec<usize>),
}

/// What a run goes by.
pub struct Terms<'a> {
    pub name: &'a str,
    pub request: &'a OpsRequestSpec,
    pub is_native: bool,
}

pub fn after_stopping(has_changed: bool, lingers: bool) -> Advance {
    match (has_changed, lingers) {
        (true, _) => Advance::Changed,
        (_, true) => Advance::Waiting { detail: "stopping its pods".into(), stuck: false, look_again_in: None },
        _ => Advance::Ended,
    }
}

impl Terms<'_> {
    /// The components to work on. A request that has lapsed has none, and ends here.
    pub fn active(&self, run: &mut Run, now: Time) -> Vec<usize> {
        if let Some(lapse) =
            self.request.not_after.filter(|lapse| run.attempt == 0 && run.started.is_none() && now > *lapse)
        {
            run.end(OpsPhase::Skipped, format!("lapsed: it was not to start after {lapse}"), now);
            return Vec::new();
        }
        let Some(custom) = self.request.custom.as_ref().filter(|_| !self.is_native) else { return run.active(1) };
        let limit =
            custom.max_concurrent_components.as_ref().and_then(|it| it.of(u32::try_from(run.components.len()).ok()?));
        run.active(limit.filter(|limit| *limit > 0).map_or(usize::MAX, |limit| limit as usize))
    }

    pub fn next(&self, run: &mut Run, index: usize, now: Time) -> Move {
        let component = &mut run.components[index];
        component.since.get_or_insert(now);
        if !component.is_admitted() {
            return Move::Admit;
        }
        // The operation's memory is claimed between this and any work.
        if run.started.is_none() {
            run.started = Some(now);
            return Move::Nothing;
        }
        match component.actions.iter().position(|action| action.ended.is_none()) {
            _ if self.is_native => Move::Native,
            None => Move::Nothing,
            Some(action) if component.actions[action].tasks.is_empty() => Move::ChoosePods(action),
            Some(action) => {
                let tasks = component.actions[action].tasks.iter().enumerate();
                let due =
                    tasks.filter(|(_, task)| task.verdict.is_none() && !task.name.is_empty()).map(|(i, _)| i).collect();
                self.name_tasks(run, (index, action));
                Move::Step(action, due)
            }
        }
    }

    /// The name is the intent, and is stored before anything is made.
    fn name_tasks(&self, run: &mut Run, (index, action): (usize, usize)) {
        let component = &mut run.components[index];
        let state = &mut component.actions[action];
        for task in state.tasks.iter_mut().filter(|task| task.verdict.is_none() && task.name.is_empty()) {
            let unique = format!("{} {} {} {} {}", run.id, run.attempt, component.name, state.name, task.target_pod);
            task.name =
                format!("{}-{}-{}", slug(self.name, 28), slug(&state.name, 16), Digest::of_text(&unique).short());
        }
    }

    pub fn note_admission(&self, run: &mut Run, index: usize, refusal: Option<String>, now: Time) -> Pending {
        let component = &mut run.components[index];
        let left = component.since.unwrap_or(now).left_of(self.request.pre_condition_deadline_seconds, now);
        component.refused = refusal.is_some() && left.is_none();
        component.pre_check = Some(PreCheck { pass: refusal.is_none(), message: refusal.unwrap_or_default() });
        Pending { trouble: None, look_again_in: left.map(|left| left.min(Duration::from_secs(1))) }
    }

    pub fn note_pods(
        &self,
        run: &mut Run,
        (index, action): (usize, usize),
        pods: Result<Vec<String>, String>,
        now: Time,
    ) {
        let state = &mut run.components[index].actions[action];
        state.started = Some(now);
        state.tasks = match pods {
            Ok(pods) => pods.into_iter().map(|target_pod| Task { target_pod, ..Task::default() }).collect(),
            Err(message) => vec![Task { verdict: Some(Verdict::Failed(message)), ..Task::default() }],
        };
        state.note_end(now);
        self.name_tasks(run, (index, action));
    }

    /// After the moves of the `active` components, which have made `run` of `before`.
    pub fn conclude(&self, run: &mut Run, before: &Run, active: &[usize], waits: &[Pending], now: Time) -> Advance {
        let timeout = self.request.timeout_seconds;
        let time_left = run.started.filter(|_| timeout > 0).map(|at| at.left_of(timeout, now));
        match (run.failure(), time_left) {
            (Some(failure), _) if active.is_empty() => run.end(OpsPhase::Failed, failure, now),
            (None, _) if active.is_empty() => run.end(OpsPhase::Succeed, "", now),
            // Only after a look, so that work which ended while lockstep was away is not called late.
            (_, Some(None)) if !waits.is_empty() && run == before => {
                run.end(OpsPhase::Aborted, format!("timed out after {timeout} s"), now)
            }
            _ => {}
        }
        if run != before {
            return Advance::Changed;
        }
        if let Some(&index) = active.first().filter(|_| self.is_native && run.started.is_some()) {
            return Advance::Native(index);
        }
        let trouble = waits.iter().find_map(|wait| wait.trouble.clone());
        let unmet = run.components.iter().filter_map(|it| it.pre_check.as_ref()).find(|check| !check.pass);
        run.stuck = !waits.is_empty() && waits.iter().all(|wait| wait.trouble.is_some());
        Advance::Waiting {
            stuck: run.stuck,
            detail: trouble.or(unmet.map(|check| check.message.clone())).unwrap_or_else(|| run.summary().1),
            look_again_in: waits.iter().filter_map(|wait| wait.look_again_in).chain(time_left.flatten()).min(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    /// The moves of a run on two components, and how it ends. `verdict` is that of each task, and a second passes with each move.
    fn play(mut request: Value, verdict: Option<Verdict>) -> (Vec<String>, OpsPhase) {
        let components = [json!({"componentName": "a"}), json!({"componentName": "b"})];
        request["custom"] = json!({"opsDefinitionName": "d", "maxConcurrentComponents": 1, "components": components});
        let request: OpsRequestSpec = serde_json::from_value(request).unwrap();
        let definition =
            serde_json::from_value(json!({"actions": [{"name": "x", "exec": {"command": ["x"]}}]})).unwrap();
        let (mut now, mut moves) = (Time::default(), Vec::new());
        let (terms, mut run) = (
            Terms { name: "op", request: &request, is_native: false },
            Run::bare(0, now).of(&request, Some(&definition)),
        );
        while run.ending.is_none() {
            now = Time(now.0 + Duration::from_secs(1));
            let (before, active) = (run.clone(), terms.active(&mut run, now));
            for &index in &active {
                let next = terms.next(&mut run, index, now);
                moves.push(format!("{index} {next:?}"));
                match next {
                    Move::Admit => drop(terms.note_admission(&mut run, index, None, now)),
                    Move::ChoosePods(action) => terms.note_pods(&mut run, (index, action), Ok(vec!["pod".into()]), now),
                    Move::Step(action, _) => {
                        assert!(before.components[index].actions[action].tasks[0].name.starts_with("op-x-"));
                        run.components[index].actions[action].tasks[0].verdict = verdict.clone();
                        run.components[index].actions[action].note_end(now);
                    }
                    Move::Nothing | Move::Native => {}
                }
            }
            terms.conclude(&mut run, &before, &active, &[Pending::default()], now);
        }
        moves.dedup();
        (moves, run.phase())
    }

    const FIRST: [&str; 4] = ["0 Admit", "0 Nothing", "0 ChoosePods(0)", "0 Step(0, [0])"];

    #[test]
    fn components_take_turns_and_none_starts_after_a_failure() {
        let (moves, phase) = play(json!({"clusterName": "c"}), Some(Verdict::Succeeded));
        assert_eq!(moves, [&FIRST[..], &["1 Admit", "1 ChoosePods(0)", "1 Step(0, [0])"]].concat());
        assert_eq!(phase, OpsPhase::Succeed);
        let (moves, phase) = play(json!({"clusterName": "c"}), Some(Verdict::Failed("no".into())));
        assert_eq!((moves, phase), (FIRST.map(String::from).into(), OpsPhase::Failed));
    }

    #[test]
    fn work_that_does_not_end_times_out_and_a_request_that_has_lapsed_does_none() {
        assert_eq!(play(json!({"clusterName": "c", "timeoutSeconds": 9}), None).1, OpsPhase::Aborted);
        assert_eq!(
            play(json!({"clusterName": "c", "notAfter": Time::default()}), None),
            (Vec::new(), OpsPhase::Skipped)
        );
    }
}
