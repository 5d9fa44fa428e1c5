use std::collections::BTreeMap;
use std::time::Duration;

use clap::{ArgGroup, Args};

use crate::failure::{Kind, Outcome};
use crate::output;
use crate::time::{self, Zone};

/// The flags of which each makes a job.
pub(crate) const WHEN: &str = "when";

#[derive(Args)]
#[command(next_help_heading = "Schedule")]
#[command(group = ArgGroup::new(WHEN).args(["delay", "at", "period", "cron"]).multiple(true))]
struct Flags {
    /// After this long, such as 10m or 1h30m
    #[arg(long = "in", value_name = "DURATION", value_parser = time::parse_duration)]
    delay: Option<Duration>,
    /// At this time, such as 2027-03-01T09:00 (in --timezone) or 2027-03-01T09:00+01:00
    #[arg(long, value_name = "TIME", conflicts_with = "delay")]
    at: Option<String>,
    /// The time between copies
    #[arg(long, visible_alias = "every", value_name = "DURATION")]
    #[arg(value_parser = time::parse_duration)]
    period: Option<Duration>,
    /// How many copies follow the first: a number, or forever
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = parse_repeat)]
    repeat: Option<i64>,
    /// At each tick of this expression, in --timezone or else the broker's zone
    #[arg(long, value_name = "EXPRESSION")]
    cron: Option<String>,
    /// Nothing fires after this time
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// Which firings to make up after downtime or a pause [default: once]
    #[arg(long, value_name = "WHICH", value_parser = ["once", "all", "skip"])]
    missed: Option<String>,
}

// The flags of `jobs reschedule`, where each changes its part of a job and needs no other.
#[derive(Args)]
#[command(next_help_heading = "Schedule")]
#[command(group = ArgGroup::new("change").args(["delay", "at", "period", "repeat", "cron", "until", "missed", "without"]).multiple(true).required(true))]
pub(crate) struct Change {
    #[command(flatten)]
    flags: Flags,
    /// Remove the job's cron expression, or its end
    #[arg(long, value_name = "PART", value_parser = ["cron", "until"])]
    without: Vec<String>,
}

impl Change {
    pub(crate) fn headers(self, zone: &Zone) -> Outcome<BTreeMap<String, String>> {
        let mut headers = BTreeMap::from_iter(self.flags.headers(zone)?);
        for (part, header) in [("cron", "AMQ_SCHEDULED_CRON"), ("until", "BELFRY_UNTIL")] {
            if self.without.iter().any(|given| given == part)
                && headers.insert(header.to_owned(), String::new()).is_some()
            {
                return Err(
                    Kind::Usage.because(format!("--{part} and --without {part} contradict each other"))
                );
            }
        }
        Ok(headers)
    }
}

// The flags of `send`. A new job needs one that says when it is due.
#[derive(Args)]
#[command(mut_arg("period", |flag| flag.requires("repeat")))]
#[command(mut_arg("repeat", |flag| flag.requires(WHEN)))]
#[command(mut_arg("until", |flag| flag.requires(WHEN)))]
#[command(mut_arg("missed", |flag| flag.requires(WHEN)))]
pub(crate) struct Schedule {
    #[command(flatten)]
    flags: Flags,
}

impl Schedule {
    pub(crate) fn headers(self, zone: &Zone) -> Outcome<Vec<(String, String)>> {
        let at = self.flags.at.as_ref().map(|at| zone.read("--at", at)).transpose()?;
        if let Some(at) = at.filter(|&at| at < time::now() && self.flags.cron.is_none()) {
            output::note(&format!("{} has passed, so the job is due at once", zone.show(at)));
        }
        self.flags.headers(zone)
    }
}

impl Flags {
    fn headers(self, zone: &Zone) -> Outcome<Vec<(String, String)>> {
        let at = self.at.map(|at| zone.read("--at", &at)).transpose()?;
        let until = self.until.map(|until| zone.read("--until", &until)).transpose()?;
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
