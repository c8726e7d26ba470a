//! The batch state machine. It is pure: told what a target looks like, it says what happens next.

use super::batches::batch_ends;
use super::stopwatch::Stopwatch;
use crate::api::{Condition, OperationStrategy, ReleaseProgress, ReleaseStatus, RolloutStatus};
use crate::model::{Digest, Suspect, Time};
use serde::{Deserialize, Serialize};
use std::time::Duration;

pub struct Rules<'a> {
    pub strategy: &'a OperationStrategy,
    pub deadline_seconds: Option<u64>,
    /// Whether an operation or a metric must pass after each batch.
    pub checked: bool,
}

/// What a target looks like.
#[derive(Clone, Debug, Default)]
pub struct Census {
    pub replicas: u32,
    pub updated: u32,
    /// Updated and ready.
    pub ready: u32,
    /// Members of earlier revisions.
    pub old: u32,
    /// Why an updated member cannot start, if one has shown that it cannot.
    pub trouble: Option<String>,
    /// What that says against the manifest.
    pub suspect: Suspect,
    /// What last kept the batch from going on, such as a disruption budget.
    pub obstacle: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Release {
    /// Stands for the revision that is rolled out. Another one starts again at the first batch.
    pub goal: Digest,
    /// A way back to a revision that was completed before has no gates, pauses or checks.
    pub gated: bool,
    /// From 1.
    pub batch: u32,
    pub stage: Stage,
    pub since: Time,
    /// Why the release is being, or has been, rolled back.
    pub abandoned: Option<String>,
    /// What was shown to be at fault then.
    #[serde(default)]
    pub suspect: Suspect,
    pub conditions: Vec<Condition>,
    pub log: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    Updating,
    Checking,
    Gate,
    Gray,
    Done,
    Failed(String),
    /// Stopped by a person, so it is not rolled back.
    Cancelled,
}

#[derive(Debug, PartialEq)]
pub enum Next {
    /// The release changed. Store it, and ask again.
    Changed,
    /// Work towards this many updated members, for at most this long.
    Update(u32, Duration),
    /// Run the operation and the checks that follow a batch, and report with [`Release::pass`] or [`Release::fail`].
    Check,
    Gate,
    Pause(Duration),
    Done,
    Failed(String),
}

impl Census {
    pub fn shown_fault(&self) -> Suspect {
        if self.trouble.is_some() { self.suspect.clone() } else { Suspect::Nothing }
    }

    fn has_reached(&self, target: u32) -> bool {
        self.ready >= target && self.ready == self.updated && self.old <= self.replicas.saturating_sub(target)
    }
}

impl Release {
    pub fn new(goal: Digest, gated: bool, now: Time) -> Self {
        let (conditions, log) = (Vec::new(), Vec::new());
        Self {
            goal,
            gated,
            batch: 1,
            stage: Stage::Updating,
            since: now,
            abandoned: None,
            suspect: Suspect::default(),
            conditions,
            log,
        }
    }

    /// How many members are updated at the end of the current batch, and how many batches there are.
    pub fn target(&self, rules: &Rules, replicas: u32) -> (u32, u32) {
        let targets = batch_ends(rules.strategy, replicas);
        (targets.get(self.batch as usize - 1).copied().unwrap_or(replicas), targets.len() as u32)
    }

    /// How many members the current batch adds to those before.
    pub fn batch_size(&self, rules: &Rules, replicas: u32) -> u32 {
        let ends = batch_ends(rules.strategy, replicas);
        let mut from_last = ends.iter().take(self.batch as usize).rev();
        from_last.next().map_or(0, |end| end - from_last.next().unwrap_or(&0))
    }

    pub fn next(&mut self, rules: &Rules, census: &Census, stopwatch: &Stopwatch, now: Time) -> Next {
        let (target, count) = self.target(rules, census.replicas);
        let complete = census.has_reached(census.replicas);
        if self.stage == Stage::Updating && self.announce(rules, count, now) {
            return Next::Changed;
        }
        match &self.stage {
            Stage::Updating if census.has_reached(target) => {
                self.say(format!("batch {} of {count}: {} of {} updated", self.batch, census.ready, census.replicas));
                if self.gated && rules.checked {
                    self.enter(Stage::Checking, now)
                } else {
                    self.pass(rules, census, now)
                }
            }
            Stage::Updating => {
                // A deadline that is meant to catch a bad version must not cut the way back short.
                let deadline =
                    rules.deadline_seconds.unwrap_or(600).max(if self.abandoned.is_some() { 600 } else { 0 });
                // Else a series of short `sync` runs would never roll back a version that cannot start.
                let left = match census.shown_fault() {
                    Suspect::Nothing => stopwatch.left_of(self.since, deadline, now),
                    _ => self.since.left_of(deadline, now),
                };
                if let Some(left) = left {
                    return Next::Update(target, left);
                }
                let cause = census.trouble.clone().or(census.obstacle.clone());
                let cause = cause.unwrap_or_else(|| format!("{} of {target} are ready", census.ready));
                self.fail(format!("batch {} of {count} was not done in {deadline} s: {cause}", self.batch), now);
            }
            Stage::Checking => return Next::Check,
            Stage::Gray if complete => self.finish(now),
            Stage::Gate => return Next::Gate,
            Stage::Gray => match self.since.left_of(rules.strategy.gray_time_between_batch_seconds, now) {
                Some(left) => return Next::Pause(left),
                None => self.open_gate(now),
            },
            Stage::Done => return Next::Done,
            Stage::Failed(message) => return Next::Failed(message.clone()),
            Stage::Cancelled => return Next::Failed(format!("cancelled in batch {} of {count}", self.batch)),
        }
        Next::Changed
    }

    /// The current batch is done and checked.
    pub fn pass(&mut self, rules: &Rules, census: &Census, now: Time) {
        let OperationStrategy { use_beta, need_confirm, gray_time_between_batch_seconds: gray, .. } = *rules.strategy;
        match () {
            () if census.has_reached(census.replicas) => self.finish(now),
            // The last batch has lost a member since it was done.
            () if self.batch >= self.target(rules, census.replicas).1 => self.enter(Stage::Updating, now),
            () if self.gated && (need_confirm || (use_beta && self.batch == 1)) => self.enter(Stage::Gate, now),
            () if self.gated && gray > 0 => {
                self.say(format!("pausing for {gray} s"));
                self.enter(Stage::Gray, now)
            }
            () => self.open_gate(now),
        }
    }

    pub fn open_gate(&mut self, now: Time) {
        self.batch += 1;
        self.enter(Stage::Updating, now);
    }

    pub fn fail(&mut self, message: String, now: Time) {
        self.say(message.clone());
        self.enter(Stage::Failed(message), now);
    }

    /// Turns a failed release into the way back.
    pub fn roll_back(&mut self, cause: String, suspect: Suspect, now: Time) {
        self.suspect = suspect;
        self.say("rolling back".into());
        (self.abandoned, self.gated, self.batch) = (Some(cause), false, 1);
        self.enter(Stage::Updating, now);
    }

    pub fn enter(&mut self, stage: Stage, now: Time) {
        (self.stage, self.since) = (stage, now);
    }

    pub fn is_stopped(&self) -> bool {
        matches!(self.stage, Stage::Failed(_) | Stage::Cancelled)
            || (self.stage == Stage::Done && self.abandoned.is_some())
    }

    pub fn may_roll_back(&self) -> bool {
        self.gated && matches!(self.stage, Stage::Failed(_))
    }

    pub fn say(&mut self, line: String) {
        self.log.push(line);
        self.log.drain(..self.log.len().saturating_sub(200));
    }

    fn finish(&mut self, now: Time) {
        if self.abandoned.is_none() {
            self.add_condition("Available", "Completed", "deployment release progress completed".into(), now);
        }
        self.enter(Stage::Done, now);
    }

    /// Adds the current batch's condition, in upstream's words, unless it is there.
    fn announce(&mut self, rules: &Rules, count: u32, now: Time) -> bool {
        let message = match self.batch {
            1 if rules.strategy.use_beta && count > 1 => "deployment release: beta deployment".into(),
            batch => format!("deployment release: curbatch {batch}, batchCount {count}"),
        };
        let is_new = self.abandoned.is_none() && self.conditions.last().is_none_or(|last| last.message != message);
        if is_new {
            self.add_condition("Progressing", "BatchStarted", message, now);
        }
        is_new
    }

    fn add_condition(&mut self, kind: &str, reason: &str, message: String, now: Time) {
        self.conditions.push(Condition::new(kind, true, reason, &message, now));
        self.conditions.drain(..self.conditions.len().saturating_sub(10));
    }

    pub fn status(&self, rules: &Rules, census: &Census) -> RolloutStatus {
        let count = self.target(rules, census.replicas).1;
        let progress = match (&self.stage, &self.abandoned) {
            (Stage::Failed(_) | Stage::Cancelled, _) => ReleaseProgress::Failed,
            (Stage::Done, Some(_)) => ReleaseProgress::RolledBack,
            (_, Some(_)) => ReleaseProgress::RollingBack,
            (Stage::Done, None) => ReleaseProgress::Completed,
            (Stage::Gate, None) => ReleaseProgress::WaitingForConfirmation,
            (Stage::Updating | Stage::Checking | Stage::Gray, None) => ReleaseProgress::Executing,
        };
        let current_batch = if self.stage == Stage::Done { count + 1 } else { self.batch };
        RolloutStatus {
            replicas: census.replicas,
            updated_replicas: census.updated,
            updated_ready_replicas: census.ready,
            release_status: ReleaseStatus {
                current_batch,
                real_batch_count: count,
                progress,
                last_transition_time: Some(self.since),
            },
            conditions: self.conditions.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The targets and stops of a release whose members come up at once, on a clock that only pauses move.
    fn play(strategy: &OperationStrategy, gated: bool, replicas: u32) -> Vec<String> {
        let (rules, mut now) = (Rules { strategy, deadline_seconds: None, checked: false }, Time::default());
        let (mut release, mut seen) = (Release::new(Digest::of_text(""), gated, now), Vec::new());
        let mut census = Census { replicas, old: replicas, ..Census::default() };
        loop {
            match release.next(&rules, &census, &Stopwatch::default(), now) {
                Next::Changed => {}
                Next::Update(target, _) => {
                    census = Census { updated: target, ready: target, old: replicas - target, ..census };
                    seen.push(target.to_string());
                }
                Next::Gate => {
                    seen.push("gate".into());
                    release.open_gate(now);
                }
                Next::Pause(left) => {
                    seen.push(format!("{left:?}"));
                    now = Time(now.0 + left);
                }
                Next::Done => return seen,
                other => panic!("{other:?}"),
            }
        }
    }

    #[test]
    fn time_away_counts_only_against_a_version_that_cannot_start() {
        let strategy = OperationStrategy::default();
        let rules = Rules { strategy: &strategy, deadline_seconds: Some(60), checked: false };
        let later = Time(Time::default().0 + Duration::from_secs(3600));
        let after_an_hour = |trouble: Option<&str>| {
            let mut release = Release::new(Digest::of_text(""), true, Time::default());
            let census = Census { replicas: 1, updated: 1, trouble: trouble.map(Into::into), ..Census::default() };
            std::iter::repeat_with(|| release.next(&rules, &census, &Stopwatch::starting_at(later), later))
                .find(|next| *next != Next::Changed)
        };
        assert_eq!(after_an_hour(None), Some(Next::Update(1, Duration::from_secs(60))));
        let failure = "batch 1 of 1 was not done in 60 s: it crashes";
        assert_eq!(after_an_hour(Some("it crashes")), Some(Next::Failed(failure.into())));
    }

    #[test]
    fn a_missed_deadline_names_what_was_in_the_way() {
        let strategy = OperationStrategy::default();
        let rules = Rules { strategy: &strategy, deadline_seconds: Some(60), checked: false };
        let (start, later) = (Time::default(), Time(Time::default().0 + Duration::from_secs(61)));
        let mut release = Release::new(Digest::of_text(""), true, start);
        let census = Census { replicas: 1, obstacle: Some("no room".into()), ..Census::default() };
        let end = std::iter::repeat_with(|| release.next(&rules, &census, &Stopwatch::starting_at(start), later))
            .find(|next| *next != Next::Changed);
        assert_eq!(end, Some(Next::Failed("batch 1 of 1 was not done in 60 s: no room".into())));
    }

    #[test]
    fn only_an_approval_opens_a_gate() {
        let strategy = OperationStrategy { batch_count: 2, need_confirm: true, ..Default::default() };
        let rules = Rules { strategy: &strategy, deadline_seconds: None, checked: false };
        let mut release = Release { stage: Stage::Gate, ..Release::new(Digest::of_text(""), true, Time::default()) };
        let all_updated = Census { replicas: 2, updated: 2, ready: 2, ..Census::default() };
        assert_eq!(release.next(&rules, &all_updated, &Stopwatch::default(), Time::default()), Next::Gate);
    }

    #[test]
    fn gates_and_pauses_lie_between_batches() {
        let gray = OperationStrategy { batch_count: 2, gray_time_between_batch_seconds: 9, ..Default::default() };
        let beta = OperationStrategy { use_beta: true, ..gray.clone() };
        let confirmed = OperationStrategy { need_confirm: true, ..beta.clone() };
        assert_eq!(play(&gray, true, 5), ["3", "9s", "5"]);
        assert_eq!(play(&beta, true, 5), ["1", "gate", "3", "9s", "5"]);
        assert_eq!(play(&confirmed, true, 5), ["1", "gate", "3", "gate", "5"]);
        assert_eq!(play(&confirmed, false, 5), ["1", "3", "5"]);
        assert_eq!(play(&confirmed, true, 0), [""; 0]);
    }
}
