//! Times and durations as people write and read them.

use std::str::FromStr;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use jiff::fmt::temporal::Pieces;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone, TimeZoneDatabase};

use crate::failure::{Kind, Outcome};

const MAX_DURATION: Duration = Duration::from_secs(1000 * 365 * 86_400);

/// The zone in which times are read and shown.
#[derive(Clone)]
pub(crate) struct Zone {
    rules: TimeZone,
    /// Set if the user named it.
    pub(crate) chosen: Option<String>,
}

impl Zone {
    pub(crate) fn local() -> Outcome<Self> {
        let zone = belfry_scheduler::Zone::from_environment().map_err(|cause| Kind::Usage.because(cause))?;
        Ok(Self { rules: zone.rules().clone(), chosen: None })
    }

    pub(crate) fn show(&self, millis: u64) -> String {
        match i64::try_from(millis).ok().and_then(|millis| Timestamp::from_millisecond(millis).ok()) {
            Some(time) => time.to_zoned_datetime(self.rules.clone()).strftime("%F %T %:z").to_string(),
            None => "never".to_owned(),
        }
    }

    /// Milliseconds since 1970. A time that this zone's clocks skip or show twice is not guessed at.
    pub(crate) fn read(&self, flag: &str, text: &str) -> Outcome<u64> {
        self.resolve(text).map_err(|cause| Kind::Usage.because(format!("{flag} {text}: {cause}")))
    }

    fn resolve(&self, text: &str) -> Result<u64, String> {
        const EXPECTED: &str = "expected a time such as 2027-03-01T09:00 or 2027-03-01T09:00+01:00";
        let pieces = Pieces::parse(text).map_err(|error| format!("{EXPECTED} ({error})"))?;
        let civil = pieces.date().to_datetime(pieces.time().unwrap_or_default());
        let offset = match pieces.to_numeric_offset() {
            Some(offset) => offset,
            None if pieces.time_zone_annotation().is_some() => {
                return Err("give the zone with --timezone".into());
            }
            None => self.offset_at(civil)?,
        };
        let time = offset.to_timestamp(civil).map_err(|error| error.to_string())?;
        // To the broker, a time of 0 is none.
        let millis = u64::try_from(time.as_millisecond()).ok().filter(|&millis| millis > 0);
        millis.ok_or_else(|| "the time must be after the start of 1970".to_owned())
    }

    fn offset_at(&self, civil: jiff::civil::DateTime) -> Result<Offset, String> {
        let zone = self.rules.iana_name().unwrap_or("this machine's zone");
        let spelled = |offset: Offset| {
            let time = offset.to_timestamp(civil).unwrap_or_default();
            time.display_with_offset(offset).to_string()
        };
        match self.rules.to_ambiguous_timestamp(civil).offset() {
            AmbiguousOffset::Unambiguous { offset } => Ok(offset),
            AmbiguousOffset::Gap { .. } => {
                Err(format!("that time does not exist in {zone}: the clocks go forward and skip it"))
            }
            AmbiguousOffset::Fold { before, after } => Err(format!(
                "that time comes twice in {zone}, as the clocks go back: write {} for the first or {} for the second",
                spelled(before),
                spelled(after)
            )),
        }
    }
}

impl FromStr for Zone {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        // Distributions ship older names, such as `US/Eastern`, in a package of their own.
        let found = TimeZone::get(name).or_else(|_| TimeZoneDatabase::bundled().get(name));
        let rules = found.ok().filter(|zone| !zone.is_unknown());
        let rules = rules.ok_or("expected an IANA zone such as Europe/Berlin or UTC")?;
        Ok(Self { rules, chosen: Some(name.to_owned()) })
    }
}

pub(crate) fn now() -> u64 {
    belfry_message::Timestamp::from(SystemTime::now()).as_millis()
}

pub(crate) fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    match humantime::parse_duration(text) {
        Ok(duration) if duration > MAX_DURATION => Err("that is more than 1,000 years"),
        Ok(duration) if duration.subsec_nanos() % 1_000_000 != 0 => Err("the smallest unit is a millisecond"),
        Ok(duration) => Ok(duration),
        Err(_) => Err("expected a duration with its unit, such as 1500ms, 10m, 1h30m or 7d"),
    }
}

/// In its two largest units, such as `3h12m`.
pub(crate) fn span(millis: u64) -> String {
    match millis / 1000 {
        0 => format!("{millis}ms"),
        seconds @ 1..60 => format!("{seconds}s"),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ 3600..86_400 => format!("{}h{:02}m", seconds / 3600, seconds % 3600 / 60),
        seconds => format!("{}d{:02}h", seconds / 86_400, seconds % 86_400 / 3600),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_berlin(text: &str) -> Result<String, String> {
        let utc: Zone = "UTC".parse().unwrap();
        "Europe/Berlin".parse::<Zone>().unwrap().resolve(text).map(|millis| utc.show(millis))
    }

    #[test]
    fn a_time_is_in_the_zone_unless_it_has_an_offset() {
        for (text, utc) in [
            ("2027-03-01T09:00", "2027-03-01 08:00:00"),
            ("2027-07-01 09:00:30", "2027-07-01 07:00:30"),
            ("2027-03-01", "2027-02-28 23:00:00"),
            ("2027-03-01T09:00Z", "2027-03-01 09:00:00"),
            ("2027-10-31T02:30+01:00", "2027-10-31 01:30:00"),
        ] {
            assert_eq!(in_berlin(text), Ok(format!("{utc} +00:00")));
        }
    }

    #[test]
    fn a_doubtful_time_is_refused_with_the_cause() {
        for (text, cause) in [
            ("2027-03-28T02:30", "skip it"),
            ("2027-10-31T02:30", "2027-10-31T02:30:00+02:00 for the first or 2027-10-31T02:30:00+01:00"),
            ("2027-02-30T09:00", "expected a time"),
            ("2027-03-01T09:00[Asia/Tokyo]", "--timezone"),
            ("1970-01-01T00:00Z", "1970"),
        ] {
            let error = in_berlin(text).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn spans_show_two_units() {
        let shown = [999, 59_999, 60_000, 3_725_000, 90_000_000].map(span);
        assert_eq!(shown, ["999ms", "59s", "1m00s", "1h02m", "1d01h"]);
    }
}
