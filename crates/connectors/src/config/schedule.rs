//! When a connector next runs: after an interval, or by a cron expression.

use std::time::Duration;

use belfry_message::Timestamp;
use belfry_scheduler::{Cron, Zone};
use belfry_vhost::now;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// The times at which a connector runs.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum RunSchedule {
    Interval(Duration),
    Cron(Box<Cron>),
}

impl RunSchedule {
    /// When to run after a run that ended at `now`. Cron ticks during that run are skipped.
    pub(crate) fn next(&self, now: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Interval(interval) => Some(now.saturating_add(*interval)),
            Self::Cron(cron) => cron.next_after(now),
        }
    }
}

/// The key `cron`: a valid expression whose default time zone is not known yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct CronExpression(String);

impl CronExpression {
    /// Fails if the expression names a zone and the key `timezone` names another.
    pub(crate) fn check_zone(&self, timezone: Option<&Zone>) -> Result<(), String> {
        Cron::parse_in(&self.0, timezone.cloned(), &Zone::local())
            .map(drop)
            .map_err(|error| error.to_string())
    }

    pub(crate) fn in_zone(&self, zone: &Zone) -> RunSchedule {
        RunSchedule::Cron(Box::new(
            Cron::parse(&self.0, zone.clone()).expect("it was checked when it was read"),
        ))
    }
}

impl<'de> Deserialize<'de> for CronExpression {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        match Cron::parse(&text, Zone::local()).map_err(D::Error::custom)?.next_after(now().wall) {
            Some(_) => Ok(Self(text)),
            None => Err(D::Error::custom("the expression can never fire: no date to come matches it")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::from_toml;

    fn at(time: &str) -> Timestamp {
        humantime::parse_rfc3339(time).unwrap().into()
    }

    #[test]
    fn an_interval_counts_from_now_and_cron_ticks_in_its_zone() {
        let now = at("2027-01-04T07:59:00Z");
        let interval = RunSchedule::Interval(Duration::from_secs(30));
        assert_eq!(interval.next(now), Some(at("2027-01-04T07:59:30Z")));
        let cron = from_toml::<CronExpression>(r#""0 9 * * *""#).unwrap();
        let cron = cron.in_zone(&"Europe/Berlin".parse().unwrap());
        assert_eq!(cron.next(now), Some(at("2027-01-04T08:00:00Z")));
        assert_eq!(cron.next(at("2027-01-04T08:00:00Z")), Some(at("2027-01-05T08:00:00Z")));
    }

    #[test]
    fn an_expression_that_cannot_fire_is_refused() {
        assert!(from_toml::<CronExpression>(r#""0 0 30 2 *""#).unwrap_err().contains("never"));
    }
}
