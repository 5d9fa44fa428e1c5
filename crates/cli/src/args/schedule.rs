//! The schedule flags of `send` and `jobs reschedule`, and the headers that they become.
//!
//! The flags are only translated here. The broker checks whether they make sense together.

use std::collections::BTreeMap;
use std::time::Duration;

use belfry_scheduler::header_names::{CRON, DELAY, MISSED, PERIOD, REPEAT, TIME, TIMEZONE, UNTIL};
use belfry_scheduler::{MissedPolicy, REPEAT_FOREVER};
use clap::{ArgGroup, Args};

use crate::context::Context;
use crate::error::{CliResult, ErrorKind};
use crate::{output, time};

/// The group of flags that say when a job is due. Any one of them turns a send into a job.
pub(crate) const WHEN_GROUP: &str = "when";

/// The flags that both commands have, one for each part of a schedule.
#[derive(Args)]
#[command(next_help_heading = "Schedule")]
#[command(group = ArgGroup::new(WHEN_GROUP).args(["delay", "at", "period", "cron"]).multiple(true))]
struct ScheduleFlags {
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
    #[arg(long, value_name = "WHICH", value_parser = MissedPolicy::VALUES.map(MissedPolicy::name))]
    missed: Option<String>,
}

/// The flags of `jobs reschedule`. Each changes one part of a job, and may be given alone.
#[derive(Args)]
#[command(next_help_heading = "Schedule")]
#[command(group = ArgGroup::new("change").args(["delay", "at", "period", "repeat", "cron", "until", "missed", "without"]).multiple(true).required(true))]
pub(crate) struct RescheduleFlags {
    #[command(flatten)]
    flags: ScheduleFlags,
    /// Remove the job's cron expression, or its end
    #[arg(long, value_name = "PART", value_parser = ["cron", "until"])]
    without: Vec<String>,
}

impl RescheduleFlags {
    pub(crate) fn headers(self, context: &Context) -> CliResult<BTreeMap<String, String>> {
        let mut headers = BTreeMap::from_iter(self.flags.headers(context)?);
        for (part, header) in [("cron", CRON), ("until", UNTIL)] {
            if self.without.iter().any(|given| given == part)
                && headers.insert(header.to_owned(), String::new()).is_some()
            {
                return Err(
                    ErrorKind::Usage.error(format!("--{part} and --without {part} contradict each other"))
                );
            }
        }
        Ok(headers)
    }
}

/// The schedule flags of `send`. A new job needs one that says when it is due.
#[derive(Args)]
#[command(mut_arg("period", |flag| flag.requires("repeat")))]
#[command(mut_arg("repeat", |flag| flag.requires(WHEN_GROUP)))]
#[command(mut_arg("until", |flag| flag.requires(WHEN_GROUP)))]
#[command(mut_arg("missed", |flag| flag.requires(WHEN_GROUP)))]
pub(crate) struct NewJobFlags {
    #[command(flatten)]
    flags: ScheduleFlags,
}

impl NewJobFlags {
    pub(crate) fn headers(self, context: &Context) -> CliResult<Vec<(String, String)>> {
        let at = context.parse_time("--at", self.flags.at.as_deref())?;
        if let Some(at) = at.filter(|&at| at < time::now() && self.flags.cron.is_none()) {
            output::note(&format!("{} has passed, so the job is due at once", context.format_time(at)));
        }
        self.flags.headers(context)
    }
}

impl ScheduleFlags {
    fn headers(self, context: &Context) -> CliResult<Vec<(String, String)>> {
        let at = context.parse_time("--at", self.at.as_deref())?;
        let until = context.parse_time("--until", self.until.as_deref())?;
        let headers = [
            (DELAY, self.delay.map(|delay| delay.as_millis().to_string())),
            (TIME, at.map(|at| at.to_string())),
            (PERIOD, self.period.map(|period| period.as_millis().to_string())),
            (REPEAT, self.repeat.map(|repeat| repeat.to_string())),
            // Without --timezone, cron runs in the broker's zone, not in this machine's.
            (TIMEZONE, (self.cron.is_some() && context.zone_was_given).then(|| context.zone.to_string())),
            (CRON, self.cron),
            (UNTIL, until.map(|until| until.to_string())),
            (MISSED, self.missed),
        ];
        Ok(headers.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect())
    }
}

fn parse_repeat(text: &str) -> Result<i64, &'static str> {
    match text {
        "forever" | "-1" => Ok(REPEAT_FOREVER),
        _ => text.parse::<u32>().map(i64::from).map_err(|_| "expected a count, or forever"),
    }
}
