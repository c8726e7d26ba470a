//! A GitSync's queue and its drift repair. Decisions are pure functions; one worker a GitSync acts on them.

mod admission;
mod advance;
pub mod audit;
mod check;
mod compare;
mod drift;
mod fix;
mod follow;
mod gate;
mod hand_work;
mod inspect;
mod intervene;
mod jump;
mod manifest;
mod mend;
mod neighbours;
mod outgoing;
mod outside;
mod policy;
mod prepare;
mod preview;
mod publish;
mod queue;
mod repair;
mod restore;
mod restored;
mod scope;
mod scribe;
mod source;
mod status;
mod steps;
mod supervisor;
mod survey;
mod suspects;
mod turnover;
mod upkeep;
mod windows;
mod worker;

pub use compare::compare;
pub use inspect::{Inspection, inspect};
pub use jump::objection_to_jump;
pub use outside::{Outside, Seat};
pub use preview::{Preview, Proposal, preview, preview_expedite, propose};
pub use scope::Scope;
pub use supervisor::{Roster, Serving, Settings, serve};

use crate::{cluster, git};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Cluster(#[from] cluster::Error),
    #[error(transparent)]
    Git(#[from] git::Error),
    /// Policy needs an answer that the forge has not given.
    #[error("{0}")]
    Forge(String),
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// Whether waiting alone will not end it.
    fn needs_a_person(&self) -> bool {
        match self {
            Self::Cluster(error) => error.code().is_some_and(|code| code != 409),
            Self::Git(error) => matches!(error, git::Error::Refused(_)),
            Self::Forge(cause) => cause == admission::NO_FORGE,
        }
    }
}

/// Runs `work` on each item, many at a time, and keeps the order. The cluster client bounds the requests in flight.
async fn each<I, F: Future + Send>(items: impl IntoIterator<Item = I>, work: impl Fn(I) -> F) -> Vec<F::Output> {
    use futures::stream::{FuturesOrdered, StreamExt};
    let (mut items, mut running, mut results) = (items.into_iter(), FuturesOrdered::new(), Vec::new());
    loop {
        running.extend(items.by_ref().take(64 - running.len()).map(&work));
        match running.next().await {
            Some(result) => results.push(result),
            None => return results,
        }
    }
}

#[cfg(test)]
mod tests;
