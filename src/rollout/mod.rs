//! Batched rollouts. One state machine counts batches and gates; each kind of target knows how to reach a count.

mod batches;
mod deployment;
mod hold;
mod line;
mod modules;
mod release;
mod stateful_set;
mod workload;

pub use batches::{check_strategy, targets};
pub use hold::{Hold, as_held, is_held};
pub use line::Moves;
pub use modules::{Fleet, Headway, check_modules};
pub use release::{Census, Next, Release, Rules, Stage};
pub use stateful_set::delete_broken_pods;
pub use workload::{Workload, check_workload};
