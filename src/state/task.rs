//! One Job, Pod, exec or patch of an action.

use crate::api::WorkloadType;
use crate::model::Time;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Task {
    /// Unique to this run. A Job or Pod is named after it.
    pub name: String,
    pub target_pod: String,
    pub retries: u32,
    pub armed: Option<Armed>,
    pub verdict: Option<Verdict>,
    pub output: String,
    pub extras: Option<Vec<BTreeMap<String, String>>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Armed {
    /// A suspended Job, or a Pod behind a scheduling gate.
    Object { kind: WorkloadType, uid: String },
    /// A shell in the target pod that waits for its script.
    Shell { container: String, pid: u32 },
    /// A patch has nothing to arm: the object itself shows whether it was made. This is when.
    Patched { at: Time },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    Succeeded,
    Failed(String),
    /// It may or may not have taken effect, so only a person may run it again.
    Unknown(String),
}

impl Task {
    /// The name of the current attempt.
    pub fn attempt_name(&self) -> String {
        if self.retries == 0 { self.name.clone() } else { format!("{}-r{}", self.name, self.retries) }
    }

    /// Ends the attempt in failure, and the task too if it has no retries left.
    pub fn fail(&mut self, message: String, retry_limit: u32) {
        if self.retries < retry_limit {
            self.retries += 1;
            self.armed = None;
        } else {
            self.verdict = Some(Verdict::Failed(message));
        }
    }

    /// Whether the next step needs the [`Work`], which takes reads to build.
    pub fn needs_work(&self) -> bool {
        matches!(self.armed, None | Some(Armed::Patched { .. }))
    }
}
