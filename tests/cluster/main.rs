//! lockstep's binary against a real cluster. Each test has a namespace of its own. `tests/run` sets all of it up.

mod argo;
mod batches;
mod builds;
mod chaos;
mod components;
mod corpus;
mod databases;
mod drift;
mod examples;
mod failure;
mod history;
mod hooks;
mod modules;
mod offline;
mod operations;
mod order;
mod remotes;
mod support;
mod sync;
mod writers;
