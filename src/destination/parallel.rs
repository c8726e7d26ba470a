//! Many requests at a time.

use futures::future::BoxFuture;
use futures::stream::{self, StreamExt};

/// Runs `work` on each item, and keeps the order. The client bounds the requests in flight.
pub fn each<'a, I: Send + 'a, F: Future<Output: Send> + Send + 'a>(
    items: Vec<I>,
    work: impl Fn(I) -> F + Send + 'a,
) -> BoxFuture<'a, Vec<F::Output>> {
    // Boxed, since the compiler cannot otherwise tell that a caller's future may move between threads.
    Box::pin(stream::iter(items).map(work).buffered(64).collect())
}
