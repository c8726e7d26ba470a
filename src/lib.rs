//! lockstep applies a Git branch to a Kubernetes cluster one commit at a time, in order.
//!
//! `docs/design.md` says what each folder is for, and which others it may use.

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
