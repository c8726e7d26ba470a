//! What the open commit's record will say, kept within the room that a record has.

use crate::api::{Change, Move, PullRequest, Step, StepState};
use crate::model::{Time, text};
use serde::{Deserialize, Serialize};

pub const RECORDED_CHANGES: usize = 1000;
const RECORDED_DIFF_BYTES: usize = 64 << 10;
const RECORDED_WARNINGS: usize = 50;
const RECORDED_STEPS: usize = 200;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Story {
    pub subject: String,
    pub author: String,
    pub signer: String,
    /// Why policy refuses the commit, until another clears it.
    pub refusal: Option<String>,
    pub pull_request: Option<PullRequest>,
    pub committed_at: Option<Time>,
    pub began: Time,
    pub steps: Vec<Step>,
    pub changes: Vec<Change>,
    pub omitted_changes: usize,
    pub warnings: Vec<String>,
    pub moved_up: Vec<Move>,
    pub charts: Vec<String>,
    /// Whether a person gave up a step.
    pub skipped: bool,
    /// It has a record of a halt, which must not be the last word on it.
    pub has_halted: bool,
    /// By title, the identity of the last step that was told.
    pub identities: std::collections::BTreeMap<String, String>,
}

impl Story {
    /// Keeps as many changes and diffs as a record has room for.
    pub fn add_changes(&mut self, new: &[Change]) {
        let is_replaced = |old: &Change| new.iter().take(RECORDED_CHANGES).any(|it| it.object == old.object);
        self.changes.retain(|old| !is_replaced(old));
        let room = RECORDED_CHANGES.saturating_sub(self.changes.len());
        self.omitted_changes = self.omitted_changes.max(new.len().saturating_sub(room));
        let mut bytes = RECORDED_DIFF_BYTES.saturating_sub(self.changes.iter().map(|it| it.diff.len()).sum());
        for change in new.iter().take(room) {
            let diff = if bytes < 200 { String::new() } else { text::head(&change.diff, bytes.min(16 << 10)) };
            bytes = bytes.saturating_sub(diff.len());
            self.changes.push(Change {
                diff,
                images: change.images.clone(),
                object: change.object.clone(),
                file: change.file.clone(),
                by: change.by.clone(),
                ..*change
            });
        }
    }

    pub fn add_warnings(&mut self, new: &[String]) {
        for warning in new.iter().take(RECORDED_WARNINGS).map(|it| text::head(it, 500)) {
            self.warnings.extend((!self.warnings.contains(&warning)).then_some(warning));
        }
        self.warnings.truncate(RECORDED_WARNINGS);
    }

    /// A step that is run again takes the place of its earlier telling, unless it was done then and has nothing to add.
    pub fn add_step(&mut self, mut step: Step, identity: &str) {
        let is_repeated =
            self.identities.insert(step.title.clone(), identity.into()).is_none_or(|last| last == identity);
        // The way back from a rollout that was skipped has the same title, and must not pass for it.
        let is_replaced =
            |old: &Step| old.title == step.title && (old.state != StepState::Skipped || old.state == step.state);
        if let Some(earlier) = self.steps.iter().rposition(is_replaced).filter(|_| is_repeated) {
            if [self.steps[earlier].state, step.state] == [StepState::Done; 2]
                && step.log.is_empty()
                && step.detail.is_empty()
            {
                return;
            }
            self.steps.remove(earlier);
        }
        self.steps.retain(|old| old.state != StepState::Failed);
        let mut bytes =
            RECORDED_DIFF_BYTES.saturating_sub(self.steps.iter().flat_map(|it| &it.log).map(String::len).sum());
        bytes = bytes.max(if step.state == StepState::Failed { 16 << 10 } else { 0 });
        let kept = step
            .log
            .iter()
            .rev()
            .take_while(|line| bytes.checked_sub(line.len()).map(|left| bytes = left).is_some())
            .count();
        step.log.drain(..step.log.len() - kept);
        self.steps.push(step);
        self.steps.drain(..self.steps.len().saturating_sub(RECORDED_STEPS));
        self.identities.retain(|title, _| self.steps.iter().any(|step| step.title == *title));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_step_that_is_run_again_replaces_its_earlier_telling() {
        let mut story = Story::default();
        for (identity, detail) in [("a", "first"), ("b", "second"), ("b", "again")] {
            story.add_step(
                Step { title: "wait for 2 objects".into(), detail: detail.into(), ..Step::default() },
                identity,
            );
        }
        assert_eq!(story.steps.iter().map(|step| &step.detail).collect::<Vec<_>>(), ["first", "again"]);
    }
}
