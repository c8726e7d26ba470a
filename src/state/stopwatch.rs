//! Times what lockstep waits for. A pod that nobody could evict is not late, so time spent away does not count.

use crate::model::Time;
use std::ops::Range;
use std::time::Duration;

#[derive(Default)]
pub struct Stopwatch {
    /// When this process took over. It cannot tell how long nobody was at work before.
    began: Time,
    /// Oldest first, and apart.
    outages: Vec<Range<Time>>,
}

impl Stopwatch {
    pub fn starting_at(began: Time) -> Self {
        Self { began, outages: Vec::new() }
    }

    pub fn excuse(&mut self, outage: Range<Time>) {
        match self.outages.last_mut() {
            Some(last) if last.end >= outage.start => last.end = outage.end,
            _ => self.outages.push(outage),
        }
    }

    /// What is left at `now` of a period that began at `since`, or `None` once it is over.
    pub fn left_of(&self, since: Time, seconds: u64, now: Time) -> Option<Duration> {
        let start = since.max(self.began);
        let away: Duration = self.outages.iter().map(|outage| outage.end.since(outage.start.max(start))).sum();
        Time(start.0 + away).left_of(seconds, now)
    }

    pub fn is_over(&self, since: Time, seconds: u64, now: Time) -> bool {
        self.left_of(since, seconds, now).is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_time_at_work_counts() {
        let at = |second| Time(jiff::Timestamp::from_second(second).unwrap());
        let mut stopwatch = Stopwatch::starting_at(at(100));
        for (start, end) in [(110, 120), (120, 150), (160, 170)] {
            stopwatch.excuse(at(start)..at(end));
        }
        let left = |since, now| stopwatch.left_of(at(since), 60, at(now)).map(|left| left.as_secs());
        assert_eq!([left(0, 170), left(130, 170), left(155, 170), left(180, 190)], [40, 50, 55, 50].map(Some));
        assert_eq!([left(0, 209), left(0, 210)], [Some(1), None]);
    }
}
