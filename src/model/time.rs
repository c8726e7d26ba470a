//! Moments. What time it is now is always passed in.

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::time::Duration;

/// A moment, in RFC 3339.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Time(#[schemars(with = "String")] pub Timestamp);

impl Time {
    /// How long after `earlier` this is; zero if it is not.
    pub fn since(self, earlier: Self) -> Duration {
        self.0.duration_since(earlier.0).max(SignedDuration::ZERO).unsigned_abs()
    }

    /// What is left at `now` of a period that began at this moment, or `None` once it is over.
    pub fn left_of(self, seconds: u64, now: Self) -> Option<Duration> {
        Duration::from_secs(seconds).checked_sub(now.since(self)).filter(|left| !left.is_zero())
    }
}

/// Seconds since 1970, of a moment as the API server writes it.
pub fn second_of(time: &str) -> Option<i64> {
    time.parse::<Timestamp>().ok().map(|it| it.as_second())
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:.0}", self.0)
    }
}
