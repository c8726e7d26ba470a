//! What a head stores about the queue and about each step under way, in its frozen format. Pure.

mod batches;
pub mod chain;
mod config;
mod firing;
mod fleet;
mod head;
mod hold;
mod inventory;
mod moves;
mod occasion;
mod pins;
mod release;
mod run;
mod settings;
mod stopwatch;
mod story;
mod tally;
mod task;

pub use batches::{MAX_BATCHES, batch_ends};
pub use config::Config;
pub use firing::Firing;
pub use fleet::{Fault, FaultKind, Fleet, Soak, Trail, Wave};
pub use head::{Failure, Head, Held, HookRun, HookState, Open, Operation, Restored, Rolling, Stance, Timing};
pub use hold::{Hold, STAMP, as_held, is_held};
pub use inventory::{Entry, Inventory};
pub use moves::Moves;
pub use occasion::Occasion;
pub use pins::{Content, Pin, Pins, Until};
pub use release::{Census, Next, Release, Rules, Stage};
pub use run::{ComponentRun, Run};
pub use settings::{Rendering, Settings};
pub use stopwatch::Stopwatch;
pub use story::RECORDED_CHANGES;
pub use tally::{Answer, Judgement, Reading};
pub use task::{Armed, Task, Verdict};
