//! Git access: one shared clone a remote, first-parent history, and noticing a push.

mod access;
mod authority;
mod fetch;
pub mod github_app;
mod history;
mod offer;
mod packs;
mod refs;
mod remote;
mod repack;
mod route;
mod signature;
mod submodules;
mod url;
mod write;

pub use access::Credentials;
pub use history::{History, Listing};
pub use refs::Refs;
#[cfg(test)]
pub use remote::StandIn;
pub use remote::{Access, Poll, Remote, Remotes, Snapshot};
pub use signature::Signed;
pub use submodules::Submodule;
pub use url::{Endpoint, redact};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// Worth waiting out: the remote is away or slow.
    #[error("{0}")]
    Away(String),
    /// Needs a person: no such repository, or no access.
    #[error("{0}")]
    Refused(String),
    /// An object that the clone should hold cannot be read.
    #[error("cannot read the repository: {0}")]
    Damaged(String),
}

impl From<git2::Error> for Error {
    fn from(error: git2::Error) -> Self {
        Self::Damaged(error.message().into())
    }
}

pub type Result<T> = std::result::Result<T, Error>;
