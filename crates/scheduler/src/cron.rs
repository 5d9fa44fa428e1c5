//! Cron expressions, and their ticks in a time zone.
//!
//! `croner` parses the fields and matches dates. Daylight saving changes are handled here, because none of
//! `croner`'s modes treats both `30 2,14 * * *` as fixed times and `0 0-23 * * *` as an interval.

mod pattern;
mod syntax;
mod validate;

use belfry_message::Timestamp;
use jiff::SignedDuration;
use jiff::tz::AmbiguousOffset;

use self::pattern::Pattern;
pub use self::syntax::CronError;
use crate::zone::{Zone, instant};

const SECOND: SignedDuration = SignedDuration::from_secs(1);

/// No change of a zone's offset is as large as this.
const MAX_CLOCK_CHANGE: SignedDuration = SignedDuration::from_hours(72);

/// A Unix or Quartz cron expression in a time zone.
#[derive(Clone, Debug)]
pub struct Cron {
    expression: String,
    pattern: Pattern,
    zone: Zone,
}

impl Cron {
    /// Parses and checks a new expression. `zone` applies unless it begins with `CRON_TZ=`.
    pub fn parse(expression: &str, zone: Zone) -> Result<Self, CronError> {
        Self::parse_in(expression, None, &zone)
    }

    /// As [`Self::parse`], with a zone that the user has `chosen` separately. `CRON_TZ=` must agree with it.
    pub fn parse_in(expression: &str, chosen: Option<Zone>, default: &Zone) -> Result<Self, CronError> {
        let (named, expression) = validate::split_zone(expression)?;
        let zone = match (named, chosen) {
            (Some(named), Some(chosen)) if named != chosen => {
                return Err(CronError::TwoZones(named.to_string(), chosen.to_string()));
            }
            (named, chosen) => named.or(chosen).unwrap_or_else(|| default.clone()),
        };
        Self::from_stored(&validate::normalize(expression)?, zone)
    }

    /// Reads [`Self::expression`] back, without the checks that new input gets.
    pub(crate) fn from_stored(expression: &str, zone: Zone) -> Result<Self, CronError> {
        let pattern = syntax::parse(expression)?;
        let expression = expression.split_whitespace().collect::<Vec<_>>().join(" ");
        Ok(Self { expression, pattern, zone })
    }

    pub(crate) fn expression(&self) -> &str {
        &self.expression
    }

    pub(crate) fn in_zone(&self, zone: Zone) -> Self {
        Self { zone, ..self.clone() }
    }

    pub fn zone(&self) -> &Zone {
        &self.zone
    }

    /// The expression in English.
    pub fn describe(&self) -> String {
        self.pattern.describe()
    }

    /// The first tick that is later than `time`.
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let from = jiff::Timestamp::from_second(instant(time)?.as_second() + 1).ok()?;
        let tick = if self.pattern.is_interval {
            self.next_interval_tick(from)
        } else {
            self.next_fixed_tick(from)
        }?;
        Some(Timestamp::from_millis(tick.as_millisecond().try_into().ok()?))
    }

    /// The last tick after `time` and no later than `limit`, found by binary search.
    pub(crate) fn last_between(&self, time: Timestamp, limit: Timestamp) -> Option<Timestamp> {
        let tick_after = |time| self.next_after(Timestamp::from_millis(time)).filter(|&tick| tick <= limit);
        let mut last = tick_after(time.as_millis())?;
        let mut none_after = limit.as_millis();
        while last.as_millis() < none_after {
            let middle = last.as_millis().midpoint(none_after);
            match tick_after(middle) {
                Some(tick) => last = tick,
                None => none_after = middle,
            }
        }
        Some(last)
    }

    /// Ticks whenever the clock shows a matching time: twice in a repeated hour, never in a skipped one.
    fn next_interval_tick(&self, mut from: jiff::Timestamp) -> Option<jiff::Timestamp> {
        let zone = self.zone.rules();
        loop {
            let offset = zone.to_offset(from);
            let local_time = self.pattern.first_from(offset.to_datetime(from));
            let tick = local_time.and_then(|local_time| offset.to_timestamp(local_time).ok());
            let change = zone.following(from).next().map(|change| change.timestamp());
            let Some(change) = change.filter(|&change| tick.is_none_or(|tick| change <= tick)) else {
                return tick;
            };
            from = if change.duration_since(from) < MAX_CLOCK_CHANGE {
                // The clock may go back to a matching time that lies before `from`.
                change
            } else {
                change.max(tick?.checked_sub(MAX_CLOCK_CHANGE).ok()?)
            };
        }
    }

    /// Ticks once for each matching time: at the first of two, and at the end of a skipped hour.
    fn next_fixed_tick(&self, from: jiff::Timestamp) -> Option<jiff::Timestamp> {
        let zone = self.zone.rules();
        // Read from the second before, so that a gap that ends at `from` is still ahead.
        let mut local_time = zone.to_datetime(from.checked_sub(SECOND).ok()?);
        loop {
            local_time = self.pattern.first_from(local_time.checked_add(SECOND).ok()?)?;
            let tick = match zone.to_ambiguous_timestamp(local_time).offset() {
                AmbiguousOffset::Unambiguous { offset } | AmbiguousOffset::Fold { before: offset, .. } => {
                    offset.to_timestamp(local_time).ok()?
                }
                AmbiguousOffset::Gap { after, .. } => {
                    zone.following(after.to_timestamp(local_time).ok()?).next()?.timestamp()
                }
            };
            if tick >= from {
                return Some(tick);
            }
        }
    }
}

impl PartialEq for Cron {
    fn eq(&self, other: &Self) -> bool {
        self.expression.eq_ignore_ascii_case(&other.expression) && self.zone == other.zone
    }
}
