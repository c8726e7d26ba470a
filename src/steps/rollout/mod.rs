//! Batched rollouts. One state machine counts batches and gates; each kind of target knows how to reach a count.

mod course;
mod deployment;
mod held;
mod kinds;
mod line;
mod measuring;
mod operations;
mod roles;
mod stateful_set;
mod step;
mod workload;

pub use course::{Course, Edit};
pub use stateful_set::delete_broken_pods;
pub use step::{roll, roll_out};
pub use workload::Workload;
