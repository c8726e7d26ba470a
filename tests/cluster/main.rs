//! lockstep's binary against a real cluster. Each test has a namespace of its own. `tests/run` sets all of it up.

#![expect(clippy::disallowed_methods, reason = "these tests run in real time")]

mod argo;
mod audit;
mod batches;
mod builds;
mod chaos;
mod charts;
mod components;
mod corpus;
mod cost;
mod dashboard;
mod databases;
mod deletions;
mod drift;
mod examples;
mod failure;
mod fields;
mod forges;
mod history;
mod hooks;
mod install;
mod layers;
mod members;
mod modules;
mod monitoring;
mod offline;
mod operations;
mod order;
mod policy;
mod previews;
mod records;
mod remotes;
mod roles;
mod side_work;
mod support;
mod sync;
mod tenants;
mod trees;
mod upgrade;
mod waits;
mod writers;
