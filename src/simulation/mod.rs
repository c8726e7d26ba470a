//! Runs lockstep's own decisions against a model cluster, with a history and faults that a seed makes.
//! `docs/testing.md` says how to run it, and how to read a failure.

mod cast;
mod cluster;
mod core;
mod faults;
mod fleet;
mod journal;
mod manifests;
mod observer;
mod person;
mod repository;
mod runs;
mod shell;
mod story;
mod world;

const NAMESPACE: &str = "shop";
const GIT_SYNC: &str = "app";
