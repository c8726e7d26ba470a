//! What the tests share.

pub mod alerts;
pub mod api;
pub mod browser;
pub mod charts;
pub mod forge;
pub mod gitea;
pub mod installation;
pub mod manifests;
pub mod others;
mod process;
pub mod proxy;
mod repo;
pub mod resizer;
pub mod stand_in;
pub mod web;
mod world;

pub use api::Json;
pub use process::{Daemon, Outcome, run};
pub use repo::Repo;
pub use world::{ClusterWide, World};

use std::path::PathBuf;
use std::time::{Duration, Instant};

/// Only there so that a test which would wait for ever fails instead.
const PATIENCE: Duration = Duration::from_secs(240);

#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(began.elapsed() < patience(), "gave up waiting for {what}");
        std::thread::sleep((began.elapsed() / 3).clamp(Duration::from_millis(100), Duration::from_millis(800)));
    }
}

fn patience() -> Duration {
    std::env::var("LOCKSTEP_TEST_PATIENCE").map_or(PATIENCE, |seconds| Duration::from_secs(seconds.parse().unwrap()))
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

/// The binary under test.
pub fn program() -> String {
    std::env::var("LOCKSTEP_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_lockstep").into())
}

pub fn project(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn read(path: &str) -> String {
    std::fs::read_to_string(project(path)).unwrap()
}

/// A path in the collection of real files, which is not part of this repository. `tests/run` says when it is missing.
pub fn corpus(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("LOCKSTEP_CORPUS").expect("LOCKSTEP_CORPUS is not set")).join(path)
}

pub fn read_corpus(path: &str) -> String {
    std::fs::read_to_string(corpus(path)).unwrap()
}
