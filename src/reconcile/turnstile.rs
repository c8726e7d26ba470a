//! Lets only so many GitSyncs begin new work at once. The API server sets the pace, so more would only hold more memory.

use std::time::Duration;
use tokio::sync::Semaphore;

const AT_ONCE: usize = 16;
/// Work that takes longer hangs on something of its own, and gives its place to another.
const SLOW: Duration = Duration::from_secs(2);

pub struct Turnstile(Semaphore);

impl Default for Turnstile {
    fn default() -> Self {
        Self(Semaphore::new(AT_ONCE))
    }
}

impl Turnstile {
    /// `start` is called only once there is a place, since its future is what takes the memory.
    pub async fn pass<F: Future>(&self, start: impl FnOnce() -> F) -> F::Output {
        let place = self.0.acquire().await;
        let mut work = Box::pin(start());
        if let Ok(done) = tokio::time::timeout(SLOW, &mut work).await {
            return done;
        }
        drop(place);
        work.await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures::future::join_all;
    use std::cell::Cell;

    #[tokio::test(start_paused = true)]
    async fn few_work_at_once_and_those_that_hang_make_room() {
        let (turnstile, running, most) = (Turnstile::default(), Cell::new(0), Cell::new(0));
        let work = || async {
            most.set(most.get().max(running.replace(running.get() + 1) + 1));
            tokio::time::sleep(SLOW / 2).await;
            running.set(running.get() - 1);
        };
        let hanging = join_all((0..AT_ONCE).map(|_| turnstile.pass(std::future::pending::<()>)));
        tokio::select! {
            biased;
            _ = hanging => unreachable!(),
            _ = join_all((0..100).map(|_| turnstile.pass(work))) => assert_eq!(most.get(), AT_ONCE),
        }
    }
}
