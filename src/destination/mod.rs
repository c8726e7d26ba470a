//! One cluster: discovery, apply, the deletion gate, shared watches, exec and Leases.

mod ambient;
mod apply;
mod authorship;
mod client;
mod compare;
mod deletion;
mod discovery;
mod error;
mod exec;
mod feeds;
mod fence;
mod health;
mod lease;
mod managers;
mod parallel;
mod process;
mod refusal;
mod resource;
mod sync;
mod watch;

pub use ambient::{Ambient, Backoff};
pub use apply::{DRY_RUN_NAME, Examined};
pub use client::Cluster;
pub use compare::essence;
pub use deletion::Clearance;
pub use discovery::plain_version;
pub use error::{Error, Result, Veto};
pub use feeds::Feeds;
pub use lease::Lease;
pub use parallel::each;
pub use process::{Output, Process};
pub use refusal::Refusal;
pub use resource::{Place, Resource};
pub use sync::Destination;
pub use watch::{HandWork, Novelty, Trigger, Watches};
