//! Operations: an OpsRequest and its OpsDefinition become actions, run in order on each component.

mod driver;
mod next;
mod target;
mod waiting;
mod work;

pub use driver::{Driver, stop_run};
pub use next::Advance;
pub use target::Component;
pub use waiting::{await_run, watch_run};
pub use work::samples;
