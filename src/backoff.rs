//! Pauses that double between attempts.

use std::time::Duration;

pub struct Backoff {
    longest: Duration,
    attempts: u32,
}

impl Backoff {
    pub fn up_to(longest: Duration) -> Self {
        Self { longest, attempts: 0 }
    }

    /// Short enough that a change is seen soon after the API server is back.
    pub fn for_watches() -> Self {
        Self::up_to(Duration::from_secs(5))
    }

    /// The next pause, from 100 ms up, with jitter so that many waiters do not return at once.
    pub fn pause(&mut self) -> Duration {
        let pause = Duration::from_millis(100 << self.attempts.min(20)).min(self.longest);
        self.attempts += 1;
        pause.mul_f64(0.75 + fastrand::f64() / 4.0)
    }

    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    pub fn reset(&mut self) {
        self.attempts = 0;
    }
}

impl Iterator for Backoff {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        Some(self.pause())
    }
}

impl kube::runtime::utils::Backoff for Backoff {
    fn reset(&mut self) {
        self.reset();
    }
}
