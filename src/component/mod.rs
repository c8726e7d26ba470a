//! Components: one version sets every image of a workload, and lifecycle actions make changes to it safe.

mod check;
mod command;
mod environment;
mod event;
mod firing;
mod members;
mod resolve;
mod roles;

pub use check::{check_definition, check_version, idle_actions};
pub use event::Event;
pub use firing::{Firing, Pulse};
pub use members::Members;
pub use resolve::{Binding, action_image, bind};
pub use roles::keep_roles_labelled;

use crate::json::Json;
use serde_json::Value;

/// On a workload: the name of its ComponentDefinition, and the version that it is to run.
pub const DEFINITION: &str = "lockstep.dev/component-definition";
pub const SERVICE_VERSION: &str = "lockstep.dev/service-version";
pub const ROLE_PROBE: &str = "roleProbe";
pub const SWITCHOVER: &str = "switchover";

/// The ordinal of a StatefulSet's first pod.
pub fn first_ordinal(workload: &Value) -> u32 {
    u32::try_from(workload.int("spec.ordinals.start").unwrap_or(0)).unwrap_or(0)
}
