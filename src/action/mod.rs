//! Runs one Job, Pod, exec or patch, once.
//!
//! Each kind of work is first *armed*: made ready in a form that cannot start by itself. The caller stores the armed
//! task by compare-and-swap, and only the next step releases it. So a writer that was deposed in between starts nothing,
//! and a successor finds what was started.

mod env;
mod exec;
mod outcome;
mod patch;
pub mod variables;
mod workload;

pub use env::{Env, Part, Secrets, Var, expand, expand_text};
pub use exec::{Exec, ask};
pub use patch::Patch;
pub use workload::{RUN_LABEL, Workload, collect, sweep};

use crate::api::{Time, WorkloadType};
use crate::cluster::{Cluster, Result};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;

/// How much of the end of a task's output is kept.
const OUTPUT_BYTES: usize = 2048;

pub enum Work {
    Workload(Workload),
    Exec(Exec),
    Patch(Patch),
}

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

/// What a task that has not ended is waiting for.
#[derive(Default)]
pub struct Pending {
    /// Why its pod cannot start, if it cannot.
    pub trouble: Option<String>,
    pub look_again_in: Option<Duration>,
}

impl Task {
    /// The name of the current attempt.
    pub fn attempt_name(&self) -> String {
        if self.retries == 0 { self.name.clone() } else { format!("{}-r{}", self.name, self.retries) }
    }

    /// Ends the attempt in failure, and the task too if it has no retries left.
    fn fail(&mut self, message: String, retry_limit: u32) {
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

/// Holds what cannot be stored: the connections of running execs.
pub struct Runner {
    shells: HashMap<String, exec::Shell>,
    /// Notified when an exec ends.
    wake: Arc<Notify>,
}

impl Runner {
    pub fn new(wake: Arc<Notify>) -> Self {
        Self { shells: HashMap::new(), wake }
    }

    /// Takes a task one step. The caller must store it before the next, if it changed.
    pub async fn step(
        &mut self,
        cluster: &Cluster,
        namespace: &str,
        task: &mut Task,
        work: Option<Work>,
        retry_limit: u32,
    ) -> Result<Pending> {
        match (task.armed.clone(), work) {
            (Some(Armed::Object { kind, uid }), _) => {
                return workload::follow(cluster, namespace, task, kind, &uid, retry_limit).await;
            }
            (Some(Armed::Shell { .. }), _) => self.follow_shell(cluster, task, retry_limit).await?,
            (_, Some(Work::Patch(patch))) => return patch.step(cluster, namespace, task).await,
            (_, Some(Work::Workload(workload))) => workload.arm(cluster, namespace, task).await?,
            (_, Some(Work::Exec(exec))) => self.arm_shell(cluster, namespace, task, exec).await?,
            (_, None) => {}
        }
        Ok(Pending::default())
    }

    /// Stops a task's work, if any is going on.
    pub async fn stop(&mut self, cluster: &Cluster, namespace: &str, task: &mut Task) -> Result<()> {
        match task.armed.clone() {
            Some(Armed::Object { kind, uid }) => workload::stop(cluster, namespace, task, kind, &uid).await,
            Some(Armed::Shell { container, pid }) => self.kill_shell(cluster, namespace, task, &container, pid).await,
            Some(Armed::Patched { .. }) | None => Ok(()),
        }
    }
}
