//! How a `sync` ends.

use super::args::Output;
use super::{Exit, Result, print};
use crate::api::{GitSyncStatus, Phase};
use std::time::Duration;
use tokio_util::sync::CancellationToken;

/// Returns why the work did not come to its end, if it did not.
pub async fn cut_short(
    work: impl Future<Output = Result<()>>,
    timeout: Duration,
    interrupted: &CancellationToken,
) -> Result<Option<String>> {
    match interrupted.run_until_cancelled(tokio::time::timeout(timeout, work)).await {
        Some(Ok(result)) => result.map(|()| None),
        Some(Err(_)) => Ok(Some(format!("timed out after {}", humantime::format_duration(timeout)))),
        None => Ok(Some("interrupted".into())),
    }
}

pub fn conclude(name: &str, status: GitSyncStatus, unfinished: Option<String>, output: &Output) -> Exit {
    let exit = match status.phase {
        _ if unfinished.is_some() => Exit::Failed,
        Phase::Synced => Exit::Done,
        Phase::Waiting | Phase::Suspended => Exit::Waiting,
        Phase::Halted | Phase::Applying => Exit::Failed,
    };
    let headline = match &unfinished {
        Some(why) => format!("{name} is not done; the next sync goes on from here. It {why}"),
        None => print::headline(name, &status),
    };
    let say = if exit == Exit::Failed || output.is_json() { print::aside } else { print::line };
    [headline].into_iter().chain(print::standing(&status)).for_each(say);
    exit
}
