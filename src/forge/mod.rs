//! GitHub, GitLab and Gitea: plans on open pull requests, outcomes on merged ones, and the reviews that policy asks for.

mod client;
mod commands;
mod comment;
mod dialect;
mod gitea;
mod github;
mod gitlab;
mod http;
pub mod markdown;
mod outcomes;
mod plans;
mod provenance;
mod registry;
mod reporter;
mod statuses;

pub use plans::plan_one;
pub use registry::{Delivery, Forges};
pub use reporter::Reporter;

use std::time::Duration;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Failed(String),
    /// `said` is the forge's own words, which `message` has only where they may be shown.
    #[error("{message}")]
    Answered { code: u16, said: String, message: String },
    #[error("the forge's rate limit is reached for {} s", .0.as_secs())]
    Limited(Duration),
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    fn new(message: impl ToString) -> Self {
        Self::Failed(message.to_string())
    }

    /// Whether the forge understood, and will say the same again.
    fn is_refusal(&self) -> bool {
        matches!(self, Self::Answered { code: 400 | 403..=405 | 409 | 410 | 422 | 423, .. })
    }
}

impl From<crate::source::Error> for Error {
    fn from(error: crate::source::Error) -> Self {
        Self::new(error)
    }
}

impl From<crate::source::git::Error> for Error {
    fn from(error: crate::source::git::Error) -> Self {
        Self::new(error)
    }
}

impl From<crate::destination::Error> for Error {
    fn from(error: crate::destination::Error) -> Self {
        Self::new(error)
    }
}
