//! lockstep's binary against a real cluster. Each test has a namespace of its own. `tests/run` sets all of it up.

mod batches;
mod chaos;
mod components;
mod corpus;
mod databases;
mod drift;
mod examples;
mod failure;
mod history;
mod modules;
mod offline;
mod operations;
mod remotes;
mod support;
mod sync;
mod writers;
