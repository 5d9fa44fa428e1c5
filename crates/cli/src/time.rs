//! Times and durations as people write and read them.

use std::time::{Duration, SystemTime};

use belfry_message::Timestamp;
use belfry_scheduler::Zone;
use jiff::fmt::temporal::Pieces;
use jiff::tz::{AmbiguousOffset, Offset};

const MAX_DURATION: Duration = Duration::from_secs(1000 * 365 * 86_400);

/// How times are printed, such as `2027-03-01 09:00:00 +01:00`.
pub(crate) const DISPLAY_PATTERN: &str = "%F %T %:z";

pub(crate) fn parse_zone(name: &str) -> Result<Zone, &'static str> {
    Zone::named(name).map_err(|_| "expected an IANA zone such as Europe/Berlin or UTC")
}

/// Returns milliseconds since 1970. A time without an offset is read in `zone`.
pub(crate) fn parse_time(text: &str, zone: &Zone) -> Result<u64, String> {
    const EXPECTED: &str = "expected a time such as 2027-03-01T09:00 or 2027-03-01T09:00+01:00";
    let pieces = Pieces::parse(text).map_err(|error| format!("{EXPECTED} ({error})"))?;
    let civil = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    let offset = match pieces.to_numeric_offset() {
        Some(offset) => offset,
        None if pieces.time_zone_annotation().is_some() => return Err("give the zone with --timezone".into()),
        None => offset_at(civil, zone)?,
    };
    let time = offset.to_timestamp(civil).map_err(|error| error.to_string())?;
    // The broker reads a time of 0 as "not scheduled".
    let millis = u64::try_from(time.as_millisecond()).ok().filter(|&millis| millis > 0);
    millis.ok_or_else(|| "the time must be after the start of 1970".to_owned())
}

/// The zone's offset at a local time. A time that its clocks skip or show twice is refused.
fn offset_at(civil: jiff::civil::DateTime, zone: &Zone) -> Result<Offset, String> {
    let name = zone.rules().iana_name().unwrap_or("this machine's zone");
    let with_offset = |offset: Offset| {
        let time = offset.to_timestamp(civil).unwrap_or_default();
        time.display_with_offset(offset).to_string()
    };
    match zone.rules().to_ambiguous_timestamp(civil).offset() {
        AmbiguousOffset::Unambiguous { offset } => Ok(offset),
        AmbiguousOffset::Gap { .. } => {
            Err(format!("that time does not exist in {name}: the clocks go forward and skip it"))
        }
        AmbiguousOffset::Fold { before, after } => Err(format!(
            "that time comes twice in {name}, as the clocks go back: write {} for the first or {} for the second",
            with_offset(before),
            with_offset(after)
        )),
    }
}

/// The present, in milliseconds since 1970.
pub(crate) fn now() -> u64 {
    Timestamp::from(SystemTime::now()).as_millis()
}

pub(crate) fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    match humantime::parse_duration(text) {
        Ok(duration) if duration > MAX_DURATION => Err("that is more than 1,000 years"),
        Ok(duration) if duration.subsec_nanos() % 1_000_000 != 0 => Err("the smallest unit is a millisecond"),
        Ok(duration) => Ok(duration),
        Err(_) => Err("expected a duration with its unit, such as 1500ms, 10m, 1h30m or 7d"),
    }
}

/// Formats a duration in its two largest units, such as `3h12m`.
pub(crate) fn format_duration(millis: u64) -> String {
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
        let millis = parse_time(text, &parse_zone("Europe/Berlin")?)?;
        Ok(parse_zone("UTC")?.format_as(Timestamp::from_millis(millis), DISPLAY_PATTERN))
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
    fn a_duration_shows_two_units() {
        let shown = [999, 59_999, 60_000, 3_725_000, 90_000_000].map(format_duration);
        assert_eq!(shown, ["999ms", "59s", "1m00s", "1h02m", "1d01h"]);
    }
}
