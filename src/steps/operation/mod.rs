//! Operations: an OpsRequest and its OpsDefinition become actions, run in order on each component.

mod driver;
mod target;
mod waiting;
mod work;

pub use driver::{Advance, Driver, stop_run};
pub use target::Component;
pub use waiting::{await_run, watch_run};
pub use work::samples;
