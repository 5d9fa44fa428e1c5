//! `belfry jobs`.

use belfry_api_model::{Job, JobDetails};
use belfry_scheduler::REPEAT_FOREVER;
use belfry_scheduler::header_names::{CRON, PERIOD, TIMEZONE};
use clap::{Args, Subcommand};

use super::each_id::for_each_id;
use super::messages;
use crate::args::confirm::Confirmation;
use crate::args::names::{parse_name, parse_queue};
use crate::args::schedule::RescheduleFlags;
use crate::context::{Context, Run};
use crate::error::CliResult;
use crate::output::table::Column::{Left, Right};
use crate::output::table::{DetailView, Table};
use crate::output::{self, Limit};
use crate::{text, time};

/// The subcommands of `jobs`.
#[derive(Subcommand)]
pub(crate) enum Command {
    /// List jobs, the soonest first (the default)
    List(JobFilter),
    /// Show a job with its next and its last firings
    Show(JobArg),
    /// Write the body of a job's message to standard output
    Body(JobArg),
    /// Change the given parts of a job's schedule, and keep the rest
    Reschedule {
        #[command(flatten)]
        job: JobArg,
        #[command(flatten)]
        change: RescheduleFlags,
    },
    /// Keep jobs from firing
    Pause(JobArgs),
    /// Let paused jobs fire again
    Resume(JobArgs),
    /// Send one copy now: a job with one copy ends, and a recurring one keeps its schedule
    Fire(JobArgs),
    /// Delete jobs
    Cancel {
        #[command(flatten)]
        jobs: JobArgs,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

/// The flags of `jobs list`.
#[derive(Args, Default, PartialEq)]
pub(crate) struct JobFilter {
    /// Only jobs addressed to this queue
    #[arg(long, value_parser = parse_queue)]
    queue: Option<String>,
    /// Only jobs that are next due at this time or later
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// Only jobs that are next due at this time or earlier
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
    #[command(flatten)]
    limit: Limit,
}

/// The argument that names one job.
#[derive(Args)]
pub(crate) struct JobArg {
    /// The job's id
    #[arg(value_parser = parse_name)]
    id: String,
}

/// The arguments that name one or more jobs.
#[derive(Args)]
pub(crate) struct JobArgs {
    /// The jobs' ids
    #[arg(required = true, value_name = "ID", value_parser = parse_name)]
    ids: Vec<String>,
}

impl Run for Command {
    fn run(self, context: &Context) -> CliResult {
        let Context { api, output, .. } = context;
        let details = |id: &str| api.get(&["jobs", id]).call()?.json::<JobDetails>();
        let act = |jobs: JobArgs, action, done| {
            for_each_id(&jobs.ids, done, context, |id| api.post(&["jobs", id, action]).call().map(drop))
        };
        match self {
            Self::List(list) => list.run(context),
            Self::Show(JobArg { id }) => {
                output.details(&details(&id)?, |details| detail_view(details, context))
            }
            Self::Body(JobArg { id }) => {
                output::write_body(&api.get(&["jobs", &id, "body"]).call()?.bytes()?)
            }
            Self::Reschedule { job: JobArg { id }, change } => {
                let headers = change.headers(context)?;
                api.post(&["jobs", &id, "reschedule"]).send_json(&headers)?;
                // The job may already have fired and ended, which is not an error.
                let due = details(&id)
                    .map(|details| format!(", next due {}", context.format_time(details.job.due_at)));
                output.done(&format!("Rescheduled {id}{}.", due.unwrap_or_default()))
            }
            Self::Pause(jobs) => act(jobs, "pause", "Paused"),
            Self::Resume(jobs) => act(jobs, "resume", "Resumed"),
            Self::Fire(jobs) => act(jobs, "fire", "Fired"),
            Self::Cancel { jobs: JobArgs { ids }, confirmation } => {
                confirmation.ask(|| match ids.as_slice() {
                    [id] => {
                        let Job { destinations, due_at, .. } = details(id)?.job;
                        Ok(format!(
                            "Cancel job {id} for {}, next due {}?",
                            destinations.join(", "),
                            context.format_time(due_at)
                        ))
                    }
                    _ => Ok(format!("Cancel {} jobs?", ids.len())),
                })?;
                for_each_id(&ids, "Cancelled", context, |id| api.delete(&["jobs", id]).call().map(drop))
            }
        }
    }
}

impl Run for JobFilter {
    fn run(self, context: &Context) -> CliResult {
        let request = (context.api.get(&["jobs"]))
            .query_if("queue", self.queue)
            .query_if("from", context.parse_time("--from", self.from.as_deref())?)
            .query_if("to", context.parse_time("--to", self.to.as_deref())?);
        let table = Table::new([Left("JOB"), Left("NEXT DUE"), Left("TO"), Left("SCHEDULE"), Left("BODY")]);
        context.output.list(request, self.limit, table, |job: Job| {
            let schedule = text::flags([(job.paused, "paused"), (true, &summarize_schedule(&job))]);
            let body = messages::preview(&job.message, 30);
            [job.id, context.format_time(job.due_at), job.destinations.join(", "), schedule, body]
        })
    }
}

/// A job's schedule in a few words, such as `every 5m00s, repeat 3`.
fn summarize_schedule(job: &Job) -> String {
    if job.error.is_some() {
        return "unreadable".to_owned();
    }
    let header = |name: &str| job.schedule.get(name).map(String::as_str).filter(|&value| value != "0");
    let period = header(PERIOD).and_then(|period| period.parse().ok()).map(time::format_duration);
    match (header(CRON), period, job.repeats_left) {
        (Some(cron), ..) => format!("{cron} {}", header(TIMEZONE).unwrap_or_default()).trim_end().to_owned(),
        (None, Some(period), Some(REPEAT_FOREVER)) => format!("every {period}"),
        (None, Some(period), Some(repeat)) => format!("every {period}, repeat {repeat}"),
        (None, None, Some(repeat)) => format!("repeat {repeat}"),
        (None, _, None) => "once".to_owned(),
    }
}

fn detail_view(details: &JobDetails, context: &Context) -> DetailView {
    let job = &details.job;
    let lines = [
        ("Job", Some(job.id.clone())),
        ("To", Some(job.destinations.join(", "))),
        ("Paused", job.paused.then(|| "yes".to_owned())),
        ("Error", job.error.clone()),
        ("Fires", Some(job.description.clone().unwrap_or_else(|| summarize_schedule(job)))),
    ];
    let upcoming = details.upcoming.iter().map(|&at| [context.format_time(at)]);
    let recent = (details.recent.iter()).map(|firing| {
        [context.format_time(firing.at), time::format_duration(firing.late_ms), firing.queues.join(", ")]
    });
    DetailView::new(lines.into_iter().chain(messages::content_lines(&job.message)))
        .fields("Schedule", &job.schedule)
        .fields("Headers", &job.message.headers)
        .fields("Properties", &job.message.properties)
        .section("Next firings", Table::new([Left("TIME")]), upcoming)
        .section("Last firings", Table::new([Left("TIME"), Right("LATE"), Left("REACHED")]), recent)
}
