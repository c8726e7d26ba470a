//! Components: one version sets every image of a workload, and lifecycle actions make changes to it safe.

mod command;
mod environment;
mod files;
mod fire;
mod firing;
mod members;
mod next;
mod roles;
mod step;
mod switchover;

pub use fire::stop_firing;
pub use firing::stop_command;
pub use members::Members;
pub use roles::keep_roles_labelled;
pub use step::run_lifecycle;
pub use switchover::{
    component_of, finish_switchover, hand_over, label_roles, label_roles_for, learn_roles, step_down,
};
