//! Why a tool built nothing, or something that it needs could not be fetched.

use super::git;
use crate::destination;

#[derive(Clone, Debug)]
pub enum Failure {
    Wrong(String),
    /// Something that the build needs is away, which says nothing of the commit.
    Outage(String),
}

impl Failure {
    pub fn about(self, what: impl std::fmt::Display) -> Self {
        match self {
            Self::Wrong(cause) => Self::Wrong(format!("{what}: {cause}")),
            Self::Outage(cause) => Self::Outage(format!("{what}: {cause}")),
        }
    }
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Self::Wrong(cause)
    }
}

impl From<destination::Error> for Failure {
    fn from(error: destination::Error) -> Self {
        if error.is_verdict() { Self::Wrong(error.to_string()) } else { Self::Outage(error.to_string()) }
    }
}

impl From<git::Error> for Failure {
    fn from(error: git::Error) -> Self {
        match error {
            git::Error::Refused(cause) => Self::Wrong(cause),
            other => Self::Outage(other.to_string()),
        }
    }
}
