//! The slots of a cron schedule in a time zone.

use super::object::Flaw;
use super::time::Time;
use cronexpr::Crontab;
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Timestamp};

/// No change of a zone's clocks is larger.
const LARGEST_SHIFT: SignedDuration = SignedDuration::from_hours(3);

const SHORTHANDS: [(&str, &str); 7] = [
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
    ("@monthly", "0 0 1 * *"),
    ("@weekly", "0 0 * * 0"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@hourly", "0 * * * *"),
];

pub struct Calendar {
    /// In UTC, so that it gives each reading of the wall clock once.
    readings: Crontab,
    zone: TimeZone,
    /// It names no hours, so it goes on through an hour that the clocks repeat.
    is_hourly: bool,
}

impl Calendar {
    pub fn read(schedule: &str, zone: Option<&str>) -> Result<Self, Flaw> {
        let name = zone.unwrap_or("UTC");
        let zone = TimeZone::get(name).ok().filter(|it| !it.is_unknown()).ok_or_else(|| {
            let hint = "Write an IANA name, such as Europe/Berlin.";
            Flaw::new("spec.timeZone", format!("there is no time zone {name}"), hint)
        })?;
        let bad = |cause: String| {
            let hint = "Write minute, hour, day, month and weekday, such as \"0 3 * * *\". The zone goes in timeZone.";
            Flaw::new("spec.schedule", cause, hint)
        };
        let written = SHORTHANDS.iter().find(|(short, _)| *short == schedule.trim()).map_or(schedule, |(_, long)| long);
        let fields: Vec<_> = written.split_whitespace().map(|it| if it == "?" { "*" } else { it }).collect();
        let [_, hours, _, _, _] = fields[..] else { return Err(bad(format!("it has {} fields, not 5", fields.len()))) };
        let readings =
            cronexpr::parse_crontab(&format!("{} UTC", fields.join(" ").to_uppercase())).map_err(|error| {
                let words = error.to_string();
                let cause = words.lines().last().unwrap_or_default().trim_start_matches([' ', '^']);
                bad(format!("this is no cron schedule: {cause}"))
            })?;
        readings.find_next(Timestamp::UNIX_EPOCH).map_err(|_| bad("no date matches it".into()))?;
        Ok(Self { readings, zone, is_hourly: hours == "*" })
    }

    /// What the wall clock reads at this moment, as if that were UTC.
    fn reading_at(&self, moment: Timestamp, shift: SignedDuration) -> Option<Timestamp> {
        TimeZone::UTC.to_timestamp(self.zone.to_datetime(moment)).ok()?.checked_add(shift).ok()
    }

    /// A reading that the clocks skip comes just after the change, and one that they repeat counts the first time.
    fn moments_of(&self, reading: Timestamp) -> impl Iterator<Item = Timestamp> + use<> {
        let moment = self.zone.to_ambiguous_timestamp(TimeZone::UTC.to_datetime(reading));
        let counts_twice = self.is_hourly && matches!(moment.offset(), AmbiguousOffset::Fold { .. });
        moment.compatible().ok().into_iter().chain(moment.later().ok().filter(|_| counts_twice))
    }

    /// The readings that may stand for a moment after this one.
    fn readings_from(&self, moment: Timestamp) -> impl Iterator<Item = Timestamp> {
        let next = |reading: &Timestamp| self.readings.find_next(*reading).ok().map(|it| it.timestamp());
        std::iter::successors(self.reading_at(moment, -LARGEST_SHIFT), next).skip(1)
    }

    /// Those after `from` and up to `to`. Around a change of the clocks they are not in order.
    fn slots(&self, from: Timestamp, to: Timestamp) -> impl Iterator<Item = Timestamp> {
        let end = self.reading_at(to, LARGEST_SHIFT);
        let readings = self.readings_from(from).take_while(move |it| Some(*it) <= end);
        readings.flat_map(|it| self.moments_of(it)).filter(move |it| from < *it && *it <= to)
    }

    pub fn slot_after(&self, Time(moment): Time) -> Option<Time> {
        let any = self.readings_from(moment).flat_map(|it| self.moments_of(it)).find(|it| *it > moment)?;
        self.slots(moment, any).min().map(Time)
    }

    /// The latest slot that has come, given that `first` has. A long downtime is not walked slot by slot.
    pub fn latest_slot(&self, first: Time, Time(now): Time) -> Time {
        let within =
            |hours| self.slots(now.checked_sub(SignedDuration::from_hours(hours)).ok()?.max(first.0), now).max();
        [1, 25, 32 * 24, 5 * 366 * 24].into_iter().find_map(within).map_or(first, Time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Time {
        Time(format!("{text}Z").parse().unwrap())
    }

    fn slots(schedule: &str, zone: &str, from: &str, count: usize) -> Vec<String> {
        let calendar = Calendar::read(schedule, Some(zone)).unwrap();
        let slots = std::iter::successors(Some(at(from)), |last| calendar.slot_after(*last));
        slots.skip(1).take(count).map(|it| it.0.strftime("%d %H:%M").to_string()).collect()
    }

    #[test]
    fn a_time_that_the_clocks_skip_runs_once_just_after_the_change() {
        assert_eq!(slots("30 2 * * *", "Europe/Berlin", "2030-03-30T00:00", 3), ["30 01:30", "31 01:30", "01 00:30"]);
        assert_eq!(slots("30 2,3 * * *", "Europe/Berlin", "2030-03-31T00:00", 2), ["31 01:30", "01 00:30"]);
        assert_eq!(slots("15 2 * * *", "Australia/Lord_Howe", "2030-10-05T00:00", 2), ["05 15:45", "06 15:15"]);
    }

    #[test]
    fn a_time_that_the_clocks_repeat_runs_once() {
        assert_eq!(slots("30 2 * * *", "Europe/Berlin", "2030-10-26T00:00", 3), ["26 00:30", "27 00:30", "28 01:30"]);
        assert_eq!(slots("30 2 * * *", "Europe/Berlin", "2030-10-27T01:10", 1), ["28 01:30"]);
    }

    #[test]
    fn an_hourly_schedule_keeps_its_pace_through_both_changes() {
        for (from, day) in [("2030-03-31T00:00", 31), ("2030-10-27T00:00", 27)] {
            let expected = ["00:30", "01:00", "01:30", "02:00", "02:30"].map(|time| format!("{day} {time}"));
            assert_eq!(slots("*/30 * * * *", "Europe/Berlin", from, 5), expected);
        }
    }

    #[test]
    fn it_takes_what_a_cron_job_takes() {
        assert_eq!(slots("@daily", "UTC", "2030-01-01T00:00", 1), ["02 00:00"]);
        assert_eq!(slots(" 0 3 ? jan sat-sat ", "UTC", "2030-01-01T00:00", 1), ["05 03:00"]);
        assert_eq!(slots("0 0 2 * 5", "UTC", "2030-01-01T00:00", 2), ["02 00:00", "04 00:00"]);
    }

    #[test]
    fn after_downtime_only_the_latest_slot_counts() {
        let latest = |schedule, first, now| Calendar::read(schedule, None).unwrap().latest_slot(at(first), at(now));
        assert_eq!(latest("* * * * *", "2020-01-01T00:00", "2030-06-01T10:20:30"), at("2030-06-01T10:20"));
        assert_eq!(latest("0 3 1 1 *", "2020-01-01T03:00", "2030-06-01T10:20"), at("2030-01-01T03:00"));
        assert_eq!(latest("0 3 * * *", "2030-06-01T03:00", "2030-06-01T03:00"), at("2030-06-01T03:00"));
    }

    #[test]
    fn what_is_no_schedule_names_its_field() {
        let field = |schedule, zone| Calendar::read(schedule, Some(zone)).err().map(|flaw| flaw.field);
        for schedule in
            ["", "0 3 * *", "61 3 * * *", "0 3 30 2 *", "TZ=UTC 0 3 * * *", "*/0 * * * *", "é * * * *", "H * * * *"]
        {
            assert_eq!(field(schedule, "UTC").as_deref(), Some("spec.schedule"), "{schedule}");
        }
        for zone in ["Europe/Berlim", "", "Etc/Unknown", "+02:00"] {
            assert_eq!(field("0 3 * * *", zone).as_deref(), Some("spec.timeZone"), "{zone}");
        }
    }
}
