//! The time, and chance. Everything else gets them from here, so that a simulation can replace both.

use crate::model::Time;
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use jiff::Timestamp;
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone)]
pub struct Ambient {
    clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
    dice: Arc<Mutex<fastrand::Rng>>,
}

/// Pauses that double between attempts, from 50 ms up. Their jitter keeps many waiters from returning at once.
pub struct Backoff {
    policy: ExponentialBuilder,
    pauses: ExponentialBackoff,
}

impl Ambient {
    pub fn new(clock: impl Fn() -> Timestamp + Send + Sync + 'static, seed: u64) -> Self {
        Self { clock: Arc::new(clock), dice: Arc::new(Mutex::new(fastrand::Rng::with_seed(seed))) }
    }

    #[expect(clippy::disallowed_methods, reason = "the one place that asks the system")]
    pub fn system() -> Self {
        Self::new(Timestamp::now, fastrand::u64(..))
    }

    /// To the millisecond, as it is stored.
    pub fn now(&self) -> Time {
        Time(Timestamp::from_millisecond((self.clock)().as_millisecond()).unwrap_or_default())
    }

    pub fn random(&self) -> u64 {
        self.dice.lock().u64(..)
    }

    pub fn backoff(&self, longest_seconds: u64) -> Backoff {
        // The jitter adds up to as much again.
        let (first, last) = (Duration::from_millis(50), Duration::from_secs(longest_seconds) / 2);
        let policy = ExponentialBuilder::new().with_min_delay(first).with_max_delay(last).without_max_times();
        let policy = policy.with_jitter().with_jitter_seed(self.random());
        Backoff { policy, pauses: policy.build() }
    }

    /// Short enough that a change is seen soon after the API server is back.
    pub fn backoff_for_watches(&self) -> Backoff {
        self.backoff(5)
    }
}

impl Backoff {
    pub fn pause(&mut self) -> Duration {
        self.pauses.next().unwrap_or_default()
    }

    pub fn reset(&mut self) {
        self.pauses = self.policy.build();
    }
}

impl Iterator for Backoff {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        self.pauses.next()
    }
}

impl kube::runtime::utils::Backoff for Backoff {
    fn reset(&mut self) {
        self.reset();
    }
}
