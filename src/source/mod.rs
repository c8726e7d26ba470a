//! A commit becomes objects: Git, YAML, Kustomize, charts, decryption, and their caches.

mod access;
mod charts;
mod commits;
pub mod compose;
mod error;
mod failure;
pub mod git;
mod line;
pub mod members;
mod memo;
mod names;
pub mod network;
pub mod private;
pub mod render;
pub mod tool;
mod view;

pub use access::{credentials_of, reach_of, remote_of};
pub use commits::Source;
pub use error::{Error, Result};
pub use line::locate_queue;
pub use names::{ambiguity, find_commit, missing_branch, resolve};
