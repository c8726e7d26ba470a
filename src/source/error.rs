//! Why a commit, or what is known about it, cannot be read.

use super::git;
use crate::destination;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Cluster(#[from] destination::Error),
    #[error(transparent)]
    Git(#[from] git::Error),
    /// Policy needs an answer that the forge has not given.
    #[error("{0}")]
    ForgeAway(String),
    #[error("policy asks for approvals, and the GitSync names no forge")]
    NoForge,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// Whether waiting alone will not end it.
    pub fn needs_a_person(&self) -> bool {
        match self {
            Self::Cluster(error) => error.is_verdict(),
            Self::Git(error) => matches!(error, git::Error::Refused(_)),
            Self::ForgeAway(_) => false,
            Self::NoForge => true,
        }
    }
}
