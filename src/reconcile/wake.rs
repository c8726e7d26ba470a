//! When a GitSync has its next turn.

use std::time::Duration;

pub enum Wake {
    Now,
    /// Once something happens, or after this long at most.
    OnNews(Option<Duration>),
}
