//! The state machine of one GitSync. It alone changes a head: [`Queue::handle`] takes an [`Event`] and the time, and
//! gives [`Effect`]s. [`Queue::next`] says what is to be done. Pure.

mod asked;
mod attempt;
mod branch;
mod clearance;
mod commits;
mod delta;
mod event;
mod fix;
mod fixes;
pub mod fleet;
mod jumps;
mod line;
mod machine;
mod member;
mod next;
pub mod policy;
mod records;
mod safeguards;
mod schedules;
mod standing;
mod steps;
mod suspects;
#[cfg(test)]
mod tests;
pub mod windows;

pub use asked::{Act, Skip};
pub use attempt::{Attempt, Dependency, Gate, NoFix, Planned, Report, Wait};
pub use clearance::Clearance;
pub use commits::Opening;
pub use delta::{Delta, Later};
pub use event::Event;
pub use fix::{Correction, Lift, Situation, carried, confirmation, describe_carried};
pub use fixes::{Fix, Promotion};
pub use jumps::{Jump, Recovery};
pub use line::{Location, Position};
pub use machine::{Effect, Queue, SEARCHED};
pub use next::Chore;
pub use records::{Link, SideWork};
pub use standing::{Outlook, Standing, Trouble};
pub use steps::Progress;
