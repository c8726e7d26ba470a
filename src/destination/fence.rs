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

    /// Whether the Lease could not be renewed in time.
    pub fn has_lapsed(&self) -> bool {
        !matches!(*self.0.borrow(), Standing::HeldUntil(end) if end > Instant::now())
    }

    /// Ends when [`Self::has_lapsed`] is `wanted`.
    pub async fn until_lapsed_is(&self, wanted: bool) {
        let mut standing = self.0.clone();
        loop {
            let now = *standing.borrow_and_update();
            match now {
                _ if self.has_lapsed() == wanted => return,
                Standing::HeldUntil(end) if wanted => tokio::time::sleep_until(end).await,
                _ if standing.changed().await.is_err() => std::future::pending().await,
                _ => {}
            }
        }
    }

    pub fn is_lost(&self) -> bool {
        matches!(*self.0.borrow(), Standing::Lost)
    }

    pub async fn lost(&self) {
        drop(self.0.clone().wait_for(|standing| matches!(standing, Standing::Lost)).await);
    }
}
