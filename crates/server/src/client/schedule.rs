use std::time::Duration;

use clap::{ArgGroup, Args};

use super::failure::Outcome;
use super::output;
use super::time::{self, Zone};

/// The flags of which each makes a job.
pub(super) const WHEN: &str = "when";

#[derive(Args)]
#[command(next_help_heading = "Schedule")]
#[command(group = ArgGroup::new(WHEN).args(["delay", "at", "period", "cron"]).multiple(true))]
pub(crate) struct Schedule {
    /// After this long, such as 10m or 1h30m
    #[arg(long = "in", value_name = "DURATION", value_parser = time::parse_duration)]
    delay: Option<Duration>,
    /// At this time, such as 2027-03-01T09:00 (in --timezone) or 2027-03-01T09:00+01:00
    #[arg(long, value_name = "TIME", conflicts_with = "delay")]
    at: Option<String>,
    /// The time between copies
    #[arg(long, visible_alias = "every", value_name = "DURATION", requires = "repeat")]
    #[arg(value_parser = time::parse_duration)]
    period: Option<Duration>,
    /// How many copies follow the first: a number, or forever
    #[arg(long, value_name = "N", requires = WHEN, allow_negative_numbers = true, value_parser = parse_repeat)]
    repeat: Option<i64>,
    /// At each tick of this expression, in --timezone or else the broker's zone
    #[arg(long, value_name = "EXPRESSION")]
    cron: Option<String>,
    /// Nothing fires after this time
    #[arg(long, value_name = "TIME", requires = WHEN)]
    until: Option<String>,
    /// Which firings to make up after downtime or a pause [default: once]
    #[arg(long, value_name = "WHICH", requires = WHEN, value_parser = ["once", "all", "skip"])]
    missed: Option<String>,
}

impl Schedule {
    pub(super) fn headers(self, zone: &Zone) -> Outcome<Vec<(String, String)>> {
        let at = self.at.map(|at| zone.read("--at", &at)).transpose()?;
        let until = self.until.map(|until| zone.read("--until", &until)).transpose()?;
        if let Some(at) = at.filter(|&at| at < time::now() && self.cron.is_none()) {
            output::note(&format!("{} has passed, so the job is due at once", zone.show(at)));
        }
        let headers = [
            ("AMQ_SCHEDULED_DELAY", self.delay.map(|delay| delay.as_millis().to_string())),
            ("AMQ_SCHEDULED_TIME", at.map(|at| at.to_string())),
            ("AMQ_SCHEDULED_PERIOD", self.period.map(|period| period.as_millis().to_string())),
            ("AMQ_SCHEDULED_REPEAT", self.repeat.map(|repeat| repeat.to_string())),
            ("BELFRY_TIMEZONE", self.cron.as_ref().and(zone.chosen.clone())),
            ("AMQ_SCHEDULED_CRON", self.cron),
            ("BELFRY_UNTIL", until.map(|until| until.to_string())),
            ("BELFRY_MISSED", self.missed),
        ];
        Ok(headers.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect())
    }
}

fn parse_repeat(text: &str) -> Result<i64, &'static str> {
    match text {
        "forever" | "-1" => Ok(-1),
        _ => text.parse::<u32>().map(i64::from).map_err(|_| "expected a count, or forever"),
    }
}
