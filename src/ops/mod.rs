//! Operations: an OpsRequest and its OpsDefinition become actions, run in order on each component.

mod check;
mod driver;
mod identity;
mod parameters;
mod run;
mod target;
mod work;

pub use check::{check_definition, check_request, check_request_type, patched_fields};
pub use driver::{Driver, Tick};
pub use identity::identity;
pub use parameters::bind;
pub use run::Run;
pub use target::{Component, targets};
pub use work::samples;
