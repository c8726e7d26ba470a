//! Allow and freeze windows. Pure.

use crate::api::{Day, Policy, Window};
use crate::model::Problem;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

/// Why no commit may start now.
#[derive(Clone, Debug, PartialEq)]
pub struct Closed {
    pub why: String,
    pub opens: Option<Timestamp>,
}

/// A window in the wall-clock time of the policy's zone.
enum Period<'a> {
    Weekly(&'a [Day], Time, Time),
    Once(DateTime, DateTime),
}

impl<'a> Period<'a> {
    fn read(window: &'a Window) -> Result<Self, String> {
        let Window { days, from, to, .. } = window;
        let bad = |text: &str| {
            format!("{text:?} is neither a time such as 09:00 nor a date such as 2030-12-20 or 2030-12-20T09:00")
        };
        if !from.contains('-') && !to.contains('-') {
            let time = |text: &str| match text {
                "" | "24:00" => Ok(Time::midnight()),
                _ => Time::strptime("%H:%M", text).map_err(|_| bad(text)),
            };
            return Ok(Self::Weekly(days, time(from)?, time(to)?));
        }
        let moment = |text: &str| text.parse::<DateTime>().map_err(|_| bad(text));
        let is_whole_day = !to.contains(':');
        match (moment(from)?, moment(to)?.saturating_add(i32::from(is_whole_day).days())) {
            _ if !days.is_empty() => Err("a window has either days or dates".into()),
            (from, to) if to <= from => Err(format!("a window ends before it begins, at {from}")),
            (from, to) => Ok(Self::Once(from, to)),
        }
    }

    fn contains(&self, now: DateTime) -> bool {
        match *self {
            Self::Once(from, to) => (from..to).contains(&now),
            Self::Weekly(days, from, to) => {
                let begins = |date: Date| {
                    days.is_empty() || days.iter().any(|day| *day as i8 == date.weekday().to_monday_zero_offset())
                };
                let is_overnight = to <= from;
                (begins(now.date()) && now.time() >= from && (is_overnight || now.time() < to))
                    || (is_overnight && now.time() < to && begins(now.date().saturating_sub(1.day())))
            }
        }
    }
}

/// Windows that cannot be read let nothing pass.
pub fn closed(policy: &Policy, now: Timestamp) -> Result<Option<Closed>, Box<Problem>> {
    let invalid =
        |cause: String| Box::new(Problem::new(format!("the policy cannot be read: {cause}"), "Correct the GitSync."));
    if policy.allow.is_empty() && policy.freeze.is_empty() {
        return Ok(None);
    }
    let name = policy.time_zone.as_deref().unwrap_or("UTC");
    let zone = TimeZone::get(name).map_err(|_| invalid(format!("there is no time zone {name}")))?;
    let [allow, freeze] =
        [&policy.allow, &policy.freeze].map(|windows| windows.iter().map(Period::read).collect::<Result<Vec<_>, _>>());
    let (allow, freeze, local) = (allow.map_err(invalid)?, freeze.map_err(invalid)?, zone.to_datetime(now));
    let frozen_by = |at| freeze.iter().position(|period| period.contains(at));
    let is_open = |at| frozen_by(at).is_none() && (allow.is_empty() || allow.iter().any(|period| period.contains(at)));
    if is_open(local) {
        return Ok(None);
    }

    // It opens at the edge of a window, within a week of now or of a date that a window names.
    let (mut dates, mut times) = (vec![local.date()], Vec::new());
    for period in allow.iter().chain(&freeze) {
        match *period {
            Period::Weekly(_, from, to) => times.extend([from, to]),
            Period::Once(from, to) => {
                dates.extend([from.date(), to.date()]);
                times.extend([from.time(), to.time()]);
            }
        }
    }
    let days = dates.iter().flat_map(|date| date.series(1.day()).take(9));
    let opens = days
        .flat_map(|day| times.iter().map(move |time| day.to_datetime(*time)))
        .filter(|at| *at > local && is_open(*at))
        .min();
    let cause = match frozen_by(local).map(|index| &policy.freeze[index].reason) {
        Some(reason) if !reason.is_empty() => format!("changes are frozen ({reason})"),
        Some(_) => "changes are frozen".into(),
        None => "it is outside the allowed windows".into(),
    };
    let until = opens.map(|at| format!(" until {} {name}", at.strftime("%a %Y-%m-%d %H:%M"))).unwrap_or_default();
    Ok(Some(Closed { why: cause + &until, opens: opens.and_then(|at| zone.to_timestamp(at).ok()) }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn at(policy: &serde_json::Value, now: &str) -> String {
        match closed(&serde_json::from_value(policy.clone()).unwrap(), now.parse().unwrap()) {
            Ok(closed) => closed.map_or("open".into(), |it| it.opens.map_or("never".into(), |opens| opens.to_string())),
            Err(problem) => problem.message,
        }
    }

    #[test]
    fn windows_follow_the_wall_clock_of_their_zone() {
        let policy = json!({
            "timeZone": "Europe/Berlin",
            "allow": [{"days": ["Mon", "Fri"], "from": "22:00", "to": "02:00"}],
            "freeze": [{"from": "2030-12-20", "to": "2031-01-03"}],
        });
        for (now, expected) in [
            ("2030-03-29T20:59:00Z", "2030-03-29T21:00:00Z"),
            ("2030-03-29T21:00:00Z", "open"),
            ("2030-03-30T00:59:00Z", "open"),
            // Summer time begins on the Sunday between.
            ("2030-03-30T01:00:00Z", "2030-04-01T20:00:00Z"),
            // The freeze ends with Friday, inside that night's window.
            ("2030-12-20T21:30:00Z", "2031-01-03T23:00:00Z"),
        ] {
            assert_eq!(at(&policy, now), expected, "{now}");
        }
        assert_eq!(at(&json!({"freeze": [{"days": ["Sat", "Sun"]}]}), "2030-03-30T12:00:00Z"), "2030-04-01T00:00:00Z");
        assert_eq!(at(&json!({"freeze": [{}]}), "2030-03-30T12:00:00Z"), "never");
    }

    #[test]
    fn a_window_that_cannot_be_read_is_not_an_open_one() {
        for policy in [
            json!({"timeZone": "Europe/Berlim", "freeze": [{"from": "01:00", "to": "02:00"}]}),
            json!({"freeze": [{"from": "9am"}]}),
            json!({"freeze": [{"from": "2030-01-02", "to": "17:00"}]}),
            json!({"freeze": [{"from": "2030-01-02", "to": "2030-01-01"}]}),
            json!({"freeze": [{"from": "2030-01-02", "to": "2030-01-05", "days": ["Mon"]}]}),
        ] {
            assert!(at(&policy, "2030-03-30T12:00:00Z").contains("cannot be read"), "{policy}");
        }
    }
}
