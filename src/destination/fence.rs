//! Whether this process may write.

use super::error::{Error, Result};
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

#[derive(Clone, Copy)]
pub(super) enum Standing {
    HeldUntil(Instant),
    Lost,
}

/// Answers whether this process may write.
#[derive(Clone)]
pub struct Fence(pub(super) watch::Receiver<Standing>);

impl Fence {
    pub async fn check(&self) -> Result<()> {
        let mut standing = self.0.clone();
        let settled = standing.wait_for(|it| !matches!(it, Standing::HeldUntil(end) if *end <= Instant::now()));
        match timeout(Duration::from_secs(5), settled).await.map(|standing| standing.map(|it| *it)) {
            Ok(Ok(Standing::HeldUntil(_))) => Ok(()),
            Ok(_) => Err(Error::Deposed),
            Err(_) => Err(Error::Unavailable("cannot renew the Lease".into())),
        }
    }

    pub async fn lost(&self) {
        drop(self.0.clone().wait_for(|standing| matches!(standing, Standing::Lost)).await);
    }
}
