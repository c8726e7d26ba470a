//! Kubernetes access: discovery, apply, health, shared watches, exec.

mod additions;
mod authorship;
mod client;
mod discovery;
mod error;
pub mod health;
mod lease;
pub mod ownership;
pub mod pod;
mod resource;
mod watch;

pub use additions::{Addition, additions};
pub use client::{Cluster, Expect};
pub use discovery::plain_version;
pub use error::{Error, Result};
pub use lease::{Fence, Lease};
pub use resource::{Place, Resource};
pub use watch::{Feed, HandWork, Inbox, Novelty, Trigger, Watches};
