//! The shell: it turns watches and results into events for the queue, and does what the queue asks for.

mod advance;
mod branch;
mod checks;
mod clearances;
mod host;
mod outside;
mod publish;
mod reconciler;
mod recover;
mod requests;
mod restart;
mod roster;
mod seen;
mod set;
mod site;
mod status;
mod supervisor;
mod task;
mod turn;
mod turnstile;
mod wake;

pub use outside::{Outside, Subscription};
pub use roster::{Roster, Serving};
pub use supervisor::{Settings, serve};
