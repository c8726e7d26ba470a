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

pub use env::read_env;
pub use exec::{Exec, ask};
pub use patch::Patch;
pub use workload::{RUN_LABEL, Workload, collect, pods_of, sweep};

use crate::destination::{Cluster, Result};
use crate::state::{Armed, Task};
use std::collections::HashMap;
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

/// What a task that has not ended is waiting for.
#[derive(Default)]
pub struct Pending {
    /// Why its pod cannot start, if it cannot.
    pub trouble: Option<String>,
    pub look_again_in: Option<Duration>,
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
