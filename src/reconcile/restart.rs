//! A panic is a crash of one task alone, and its ledger outlives it.

use crate::destination::Backoff;
use futures::FutureExt;
use std::panic::AssertUnwindSafe;

pub async fn restarting<F: Future<Output = ()>, G: Future<Output = ()>>(
    mut backoff: Backoff,
    start: impl Fn() -> F,
    on_panic: impl Fn() -> G,
) {
    while AssertUnwindSafe(Box::pin(start())).catch_unwind().await.is_err() {
        on_panic().await;
        tokio::time::sleep(backoff.pause()).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::destination::Ambient;
    use std::cell::Cell;

    #[tokio::test]
    async fn a_panic_is_told_and_the_work_starts_again() {
        let (starts, told) = (Cell::new(0), Cell::new(0));
        let work = || async { assert!(starts.replace(starts.get() + 1) > 0, "the first start panics") };
        restarting(Ambient::system().backoff(1), work, || async { told.set(told.get() + 1) }).await;
        assert_eq!((starts.get(), told.get()), (2, 1));
    }
}
