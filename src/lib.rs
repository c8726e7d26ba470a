//! lockstep applies a Git branch to a Kubernetes cluster one commit at a time, in order.

mod action;
mod api;
mod backoff;
mod cli;
mod clock;
mod cluster;
mod component;
mod digest;
mod directives;
mod engine;
mod forge;
mod git;
mod json;
mod ledger;
mod locked;
mod network;
mod object;
mod ops;
mod plan;
mod private;
mod render;
mod rollout;
mod template;
mod text;
mod tool;
mod web;

pub use cli::run;
