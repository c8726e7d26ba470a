//! lockstep applies a Git branch to a Kubernetes cluster one commit at a time, in order.
//!
//! `docs/design.md` says what each folder is for, and which others it may use.

// A link to another cluster is a client within a client, whose futures nest deeply.
#![recursion_limit = "256"]

mod api;
mod cli;
mod destination;
mod forge;
mod ledger;
mod maintenance;
mod model;
mod plan;
mod prepare;
mod queue;
mod reconcile;
#[cfg(test)]
mod simulation;
mod source;
mod state;
mod steps;
mod web;

pub use cli::run;
