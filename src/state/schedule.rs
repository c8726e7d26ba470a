//! What a head stores of an OpsSchedule. It is enough to run it without Git.

use super::run::Run;
use crate::api::{OpsDefinitionSpec, OpsPhase, OpsRequestSpec, OpsScheduleSpec, PastRun, ScheduleStanding};
use crate::model::{Key, Time, text};
use serde::{Deserialize, Serialize};

const REMEMBERED_RUNS: usize = 10;
const REMEMBERED_LINES: usize = 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Schedule {
    pub spec: OpsScheduleSpec,
    /// The first slot that has not been taken.
    pub next: Option<Time>,
    pub current: Option<ScheduledRun>,
    /// Newest first.
    pub past: Vec<PastRun>,
    pub last_success: Option<Time>,
}

/// It keeps what it began with, whatever commits change meanwhile.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScheduledRun {
    pub slot: Time,
    pub request: OpsRequestSpec,
    pub definition: OpsDefinitionSpec,
    pub run: Run,
}

impl Schedule {
    pub fn new(spec: OpsScheduleSpec, now: Time) -> Self {
        let next = spec.calendar().ok().and_then(|it| it.slot_after(now));
        Self { spec, next, current: None, past: Vec::new(), last_success: None }
    }

    /// New times count from now, so that none of theirs runs for the past.
    pub fn respecify(&mut self, spec: OpsScheduleSpec, now: Time) {
        if (&spec.schedule, &spec.time_zone) != (&self.spec.schedule, &self.spec.time_zone) {
            let taken = self.current.as_ref().map(|it| it.slot).or(self.past.first().map(|it| it.slot));
            self.next = spec.calendar().ok().and_then(|it| it.slot_after(now.max(taken.unwrap_or(now))));
        }
        self.spec = spec;
    }

    pub fn is_due(&self, now: Time) -> bool {
        self.next.is_some_and(|next| next <= now)
    }

    /// The latest slot that has come and is not taken.
    pub fn due_slot(&self, now: Time) -> Option<Time> {
        Some(self.spec.calendar().ok()?.latest_slot(self.next.filter(|_| self.is_due(now))?, now))
    }

    pub fn is_too_late_for(&self, slot: Time, now: Time) -> bool {
        self.spec.starting_deadline_seconds.is_some_and(|seconds| slot.left_of(seconds, now).is_none())
    }

    /// Neither this slot nor an earlier one will be due again.
    pub fn take(&mut self, slot: Time) {
        self.next = self.spec.calendar().ok().and_then(|it| it.slot_after(slot));
    }

    /// The run whose work may be going on.
    pub fn working(&self) -> Option<&ScheduledRun> {
        self.current.as_ref().filter(|it| it.run.started.is_some())
    }

    pub fn note_end(&mut self, slot: Time, phase: OpsPhase, message: &str, mut log: Vec<String>, now: Time) {
        log.drain(..log.len().saturating_sub(REMEMBERED_LINES));
        log.iter_mut().for_each(|line| *line = text::head(line, 300));
        self.past.iter_mut().for_each(|run| run.log.clear());
        self.past.insert(0, PastRun { slot, phase, finished_at: now, message: text::head(message, 300), log });
        self.past.truncate(REMEMBERED_RUNS);
        self.last_success = (phase == OpsPhase::Succeed).then_some(now).or(self.last_success);
        self.current = None;
    }

    pub fn standing(&self, key: &Key, message: String) -> ScheduleStanding {
        ScheduleStanding {
            name: format!("{}/{}", key.namespace(), key.name()),
            next_schedule_time: self.next,
            last_successful_time: self.last_success,
            running: self.current.as_ref().map(|it| it.slot),
            message,
            runs: self.past.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(time: &str) -> Time {
        Time(format!("2030-01-{time}Z").parse().unwrap())
    }

    fn spec(schedule: &str) -> OpsScheduleSpec {
        let request = OpsRequestSpec::default();
        OpsScheduleSpec { schedule: schedule.into(), time_zone: None, starting_deadline_seconds: Some(60), request }
    }

    #[test]
    fn a_slot_is_due_once_whatever_the_clock_does() {
        let mut schedule = Schedule::new(spec("0 3 * * *"), at("01T03:00"));
        assert_eq!(schedule.due_slot(at("02T02:59")), None);
        let slot = schedule.due_slot(at("05T04:00")).unwrap();
        assert_eq!(slot, at("05T03:00"));
        assert!(schedule.is_too_late_for(slot, at("05T04:00")) && !schedule.is_too_late_for(slot, at("05T03:00:59")));
        schedule.take(slot);
        schedule.note_end(slot, OpsPhase::Succeed, "", Vec::new(), slot);
        schedule.respecify(spec("0 1,3 * * *"), at("05T02:00"));
        assert_eq!((schedule.due_slot(at("05T03:00")), schedule.next), (None, Some(at("06T01:00"))));
    }

    #[test]
    fn runs_take_bounded_room() {
        let mut schedule = Schedule::new(spec("* * * * *"), at("01T00:00"));
        for _ in 0..1000 {
            let long = "x".repeat(2000);
            schedule.note_end(at("01T00:00"), OpsPhase::Failed, &long, vec![long.clone(); 50], at("01T00:00"));
        }
        assert!(crate::model::to_json(&schedule).to_string().len() < 12_000);
    }
}
