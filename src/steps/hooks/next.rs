//! What a hook's run does next. Pure.
//!
//! Each run marks its object, so a successor tells it from the last commit's and does not start it again.

use crate::model::directives::{HookPhase, deletes_hook};
use crate::model::{Json, Object, Problem, Suspect, View};
use crate::plan::health::Health;
use crate::plan::holds_data;
use crate::queue::{Report, Wait};
use crate::state::{HookRun, HookState, Open};
use crate::steps::context::blame;
use serde_json::Value;

pub const RUN: &str = "lockstep.dev/hook-run";

#[derive(Debug, PartialEq)]
pub enum Move {
    /// The live object is this run's.
    Follow,
    Apply,
    /// Delete what is there, and then apply. A Job that is only applied again does not run again, so it `must` go.
    Discard {
        must: bool,
    },
    /// This run's object is gone, and its outcome with it.
    Lost,
}

pub fn next(hook: &Object, run: &HookRun, live: Option<&Value>) -> Move {
    let runs_anew = hook.key.is("batch", "Job") || hook.key.is("", "Pod");
    match live {
        Some(live) if is_of_run(live, run) => Move::Follow,
        _ if run.state == HookState::Created => Move::Lost,
        // What holds data is applied where it stands.
        Some(_) if holds_data(&hook.key) => Move::Apply,
        Some(_) if runs_anew || deletes_hook(&hook.body, "BeforeHookCreation") => Move::Discard { must: runs_anew },
        _ => Move::Apply,
    }
}

pub fn is_of_run(live: &Value, run: &HookRun) -> bool {
    live.annotation(RUN) == Some(&run.id)
}

/// The run that the open commit has of this hook, or a new one.
pub fn run_of(open: &Open, phase: HookPhase, hook: &Object, random: u64) -> HookRun {
    let known = open.hooks.iter().rfind(|run| run.key == hook.key && run.phase == phase && run.digest == hook.digest);
    known.cloned().unwrap_or_else(|| {
        let (id, prefix) = (format!("{:06x}", random >> 40), hook.body.meta().generate_name());
        let (prefix, when) = (&prefix[..prefix.floor_char_boundary(39)], format!("{phase:?}").to_lowercase());
        let name = if hook.is_generated() {
            format!("{prefix}{}-{when}-{id}", open.commit.short())
        } else {
            hook.key.name().into()
        };
        HookRun { key: hook.key.clone(), phase, digest: hook.digest, id, name, state: HookState::Planned }
    })
}

/// What the hooks of a step have come to.
#[derive(Default)]
pub struct Tally {
    running: Vec<Problem>,
    stuck: Vec<Problem>,
    failed: Vec<Problem>,
}

impl Tally {
    /// Also moves the run on. `late` is the timeout, once that is over.
    pub fn add(&mut self, hook: &Object, run: &mut HookRun, health: Health, late: Option<u64>) {
        let (list, why, suspect) = match health {
            Health::Healthy => return run.state = HookState::Done,
            Health::Failed(why) => {
                self.failed.push(blame(hook, &why));
                return run.state = HookState::Failed(why);
            }
            Health::Progressing(why) => (&mut self.running, why, Suspect::Nothing),
            Health::Stuck(why, suspect) => (&mut self.stuck, why, suspect),
        };
        match late {
            Some(seconds) => {
                self.failed.push(blame(hook, format!("not done after {seconds} s: {why}")).suspecting(suspect))
            }
            None => list.push(blame(hook, why).suspecting(suspect)),
        }
    }

    /// It takes the log once the step has ended.
    pub fn report(self, log: &mut Vec<String>) -> Report {
        let Self { running, stuck, failed } = self;
        let on = [running, stuck.clone()].concat();
        match on.first().map(|first| Wait::watched(&first.message)) {
            _ if !failed.is_empty() => Report::Failed { problems: failed, log: std::mem::take(log) },
            Some(wait) => Report::Wait(Wait { is_operating: stuck.is_empty(), stuck, on, ..wait }),
            None => Report::done_with(std::mem::take(log)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::render::tests::render;
    use serde_json::json;

    #[test]
    fn a_run_follows_its_own_object_and_never_makes_it_twice() {
        let moves = |api_version: &str, kind: &str, state: HookState| {
            let tree = render([(
                "a.yaml",
                json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "a"}}).to_string(),
            )]);
            let hook = tree.objects.values().next().unwrap();
            let run = HookRun {
                key: hook.key.clone(),
                phase: HookPhase::Sync,
                digest: hook.digest,
                id: "own".into(),
                name: "a".into(),
                state,
            };
            let [own, other] = ["own", "other"].map(|id| json!({"metadata": {"annotations": {RUN: id}}}));
            [None, Some(&own), Some(&other)].map(|live| next(hook, &run, live))
        };
        assert_eq!(
            moves("batch/v1", "Job", HookState::Planned),
            [Move::Apply, Move::Follow, Move::Discard { must: true }]
        );
        assert_eq!(moves("batch/v1", "Job", HookState::Created), [Move::Lost, Move::Follow, Move::Lost]);
        assert_eq!(moves("v1", "PersistentVolumeClaim", HookState::Planned), [Move::Apply, Move::Follow, Move::Apply]);
    }
}
