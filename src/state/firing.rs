//! One firing of a lifecycle action.

use super::occasion::Occasion;
use super::task::Task;
use crate::model::{Key, Time};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Firing {
    pub workload: Key,
    pub event: Occasion,
    pub began: Time,
    /// The pods that it has yet to run in. `None` until they are chosen.
    pub pods: Option<Vec<String>>,
    pub task: Task,
    /// When the attempt, or the wait before or after it, began.
    pub since: Time,
    pub failures: u32,
    pub image: String,
    pub log: Vec<String>,
    pub failure: Option<String>,
}

impl Firing {
    pub fn new(workload: Key, event: Occasion, now: Time) -> Self {
        Self {
            workload,
            event,
            began: now,
            pods: None,
            task: Task::default(),
            since: now,
            failures: 0,
            image: String::new(),
            log: Vec::new(),
            failure: None,
        }
    }

    pub fn is_running(&self) -> bool {
        self.task.armed.is_some()
    }

    pub fn end_attempt(&mut self, now: Time) {
        self.log.extend(std::mem::take(&mut self.task).output.lines().map(|line| format!("  | {line}")));
        self.log.drain(..self.log.len().saturating_sub(200));
        self.since = now;
    }
}
