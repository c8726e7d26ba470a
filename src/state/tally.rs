//! What a check has measured so far, and what follows from that.

use crate::api::Check;
use crate::model::{Time, text};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

/// Each series with its value, or why there is no answer.
pub type Answer = Result<Vec<(String, f64)>, String>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reading {
    Inside(String),
    Outside(String),
    /// It neither passes nor fails.
    Unknown(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Tally {
    passed: u32,
    failed: u32,
    last: Reading,
    at: Time,
    /// Since when there has been no value.
    blind_since: Option<Time>,
}

/// By the check's name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tallies(BTreeMap<String, Tally>);

#[derive(Debug, PartialEq)]
pub enum Judgement {
    Passed,
    /// With what it waits for.
    Open(String),
    Failed(String),
    /// There has been no value until the deadline, so a person has to decide.
    Blind(String),
}

impl Reading {
    pub fn of(check: &Check, answer: Answer) -> Self {
        let series = match answer {
            Ok(series) if series.is_empty() => return Self::Unknown("no data".into()),
            Ok(series) => series,
            Err(cause) => return Self::Unknown(text::head(&cause, 300)),
        };
        let told =
            |(labels, value): &(String, f64)| format!("{value} {}", text::head(labels, 100)).trim_end().to_string();
        let beyond = |it: &(String, f64)| {
            let above = check.max.filter(|max| it.1 > *max).map(|max| format!("{} is above {max}", told(it)));
            above.or(check.min.filter(|min| it.1 < *min).map(|min| format!("{} is below {min}", told(it))))
        };
        match series.iter().filter_map(beyond).collect::<Vec<_>>() {
            outside if !outside.is_empty() => Self::Outside(text::list(outside)),
            _ if series.iter().any(|(_, value)| value.is_nan()) => Self::Unknown("NaN".into()),
            _ => Self::Inside(text::list(series.iter().map(told))),
        }
    }

    pub fn text(&self) -> &str {
        let (Self::Inside(text) | Self::Outside(text) | Self::Unknown(text)) = self;
        text
    }
}

impl Tallies {
    pub fn note(&mut self, check: &str, last: Reading, now: Time) {
        let old = self.0.get(check);
        let (passed, failed, blind_since) = old.map_or((0, 0, None), |it| (it.passed, it.failed, it.blind_since));
        let tally = Tally {
            passed: passed.saturating_add(matches!(last, Reading::Inside(_)).into()),
            failed: failed.saturating_add(matches!(last, Reading::Outside(_)).into()),
            blind_since: matches!(last, Reading::Unknown(_)).then(|| blind_since.unwrap_or(now)),
            last,
            at: now,
        };
        self.0.insert(check.into(), tally);
    }

    /// How long until the next measurement of a version that has run `since`. The first waits too, or it would be of the old one.
    pub fn due_in(&self, check: &Check, since: Time, now: Time) -> Duration {
        self.0.get(&check.name).map_or(since, |it| it.at).left_of(check.interval(), now).unwrap_or_default()
    }

    pub fn judge(&self, checks: &[Check], deadline: u64, now: Time) -> Judgement {
        let of_one = |check: &Check| {
            let (name, count) = (&check.name, check.count());
            let Some(tally) = self.0.get(name) else { return Judgement::Open(format!("check {name}: 0 of {count}")) };
            // One from before an outage says nothing of now.
            let is_fresh = tally.at.left_of(check.interval().saturating_mul(2).saturating_add(60), now).is_some();
            match (&tally.last, tally.blind_since) {
                (last, _) if tally.failed > check.failure_limit => {
                    Judgement::Failed(format!("check {name} failed: {}", last.text()))
                }
                (last, Some(since)) if since.left_of(deadline, tally.at).is_none() => {
                    Judgement::Blind(format!("check {name} has had no value for {deadline} s: {}", last.text()))
                }
                (Reading::Inside(_), _) if tally.passed >= count && is_fresh => Judgement::Passed,
                (last, _) => {
                    Judgement::Open(format!("check {name}: {} of {count}, last {}", tally.passed, last.text()))
                }
            }
        };
        let weight = |it: &Judgement| match it {
            Judgement::Failed(_) => 0,
            Judgement::Blind(_) => 1,
            Judgement::Open(_) => 2,
            Judgement::Passed => 3,
        };
        checks.iter().map(of_one).min_by_key(weight).unwrap_or(Judgement::Passed)
    }

    /// A line for each check.
    pub fn summary(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(name, it)| {
            format!("check {name}: {} within its bounds, {} outside, last {}", it.passed, it.failed, it.last.text())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(values: &[&[f64]], failure_limit: u32, later: u64) -> Judgement {
        let (max, min, count) = (Some(1.0), Some(0.0), Some(2));
        let check = Check { name: "a".into(), max, min, count, failure_limit, ..Check::default() };
        let (mut tallies, mut now) = (Tallies::default(), Time::default());
        for series in values {
            now = Time(now.0 + tallies.due_in(&check, now, now));
            tallies.note("a", Reading::of(&check, Ok(series.iter().map(|it| (String::new(), *it)).collect())), now);
        }
        tallies.judge(&[check], 60, Time(now.0 + Duration::from_secs(later)))
    }

    #[test]
    fn each_series_has_to_be_inside_often_enough() {
        assert_eq!(after(&[&[0.0], &[1.0, 0.5]], 0, 0), Judgement::Passed);
        assert_eq!(after(&[&[0.0]], 0, 0), Judgement::Open("check a: 1 of 2, last 0".into()));
        assert_eq!(after(&[&[0.5, 2.0, f64::NAN]], 0, 0), Judgement::Failed("check a failed: 2 is above 1".into()));
        assert!(matches!(after(&[&[f64::NEG_INFINITY]], 0, 0), Judgement::Failed(_)));
        assert_eq!(after(&[&[0.0], &[2.0], &[0.0]], 1, 0), Judgement::Passed);
    }

    #[test]
    fn nothing_unknown_or_old_passes() {
        for unknown in [&[][..], &[f64::NAN], &[0.5, f64::NAN]] {
            assert!(matches!(after(&[&[0.0], &[0.0], unknown], 0, 0), Judgement::Open(_)));
            assert!(matches!(after(&[unknown; 3], 9, 0), Judgement::Blind(_)));
        }
        assert!(matches!(after(&[&[0.0], &[0.0]], 0, 3600), Judgement::Open(_)));
        assert!(matches!(after(&[&[]], 0, 3600), Judgement::Open(_)), "time away is no time without data");
    }
}
