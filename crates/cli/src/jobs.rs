use belfry_api_model::{Job, JobDetails};
use clap::{Args, Subcommand};

use crate::confirm::Confirmation;
use crate::failure::Outcome;
use crate::messages::{self, each};
use crate::names::{parse_name, parse_queue};
use crate::output::{self, Limit};
use crate::schedule::Change;
use crate::table::Column::{Left, Right};
use crate::table::{Report, Table};
use crate::{Context, Run, text, time};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// List jobs, the soonest first (the default)
    List(List),
    /// Show a job with its next and its last firings
    Show(One),
    /// Write the body of a job's message to standard output
    Body(One),
    /// Change the given parts of a job's schedule, and keep the rest
    Reschedule {
        #[command(flatten)]
        job: One,
        #[command(flatten)]
        change: Change,
    },
    /// Keep jobs from firing
    Pause(Several),
    /// Let paused jobs fire again
    Resume(Several),
    /// Send one copy now: a job with one copy ends, and a recurring one keeps its schedule
    Fire(Several),
    /// Delete jobs
    Cancel {
        #[command(flatten)]
        jobs: Several,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

#[derive(Args, Default, PartialEq)]
pub(crate) struct List {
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

#[derive(Args)]
pub(crate) struct One {
    /// The job's id
    #[arg(value_parser = parse_name)]
    id: String,
}

#[derive(Args)]
pub(crate) struct Several {
    /// The jobs' ids
    #[arg(required = true, value_name = "ID", value_parser = parse_name)]
    ids: Vec<String>,
}

impl Run for Command {
    fn run(self, context: &Context) -> Outcome {
        let Context { api, output, zone } = context;
        let details = |id: &str| api.get(&["jobs", id]).call()?.json::<JobDetails>();
        let act = |jobs: Several, action, done| {
            each(&jobs.ids, done, context, |id| api.post(&["jobs", id, action]).call().map(drop))
        };
        match self {
            Self::List(list) => list.run(context),
            Self::Show(One { id }) => output.report(&details(&id)?, |details| report(details, context)),
            Self::Body(One { id }) => output::write_body(&api.get(&["jobs", &id, "body"]).call()?.bytes()?),
            Self::Reschedule { job: One { id }, change } => {
                let headers = change.headers(zone)?;
                api.post(&["jobs", &id, "reschedule"]).send_json(&headers)?;
                // It may have fired and gone by now.
                let due = details(&id).map(|details| format!(", next due {}", zone.show(details.job.due_at)));
                output.done(&format!("Rescheduled {id}{}.", due.unwrap_or_default()))
            }
            Self::Pause(jobs) => act(jobs, "pause", "Paused"),
            Self::Resume(jobs) => act(jobs, "resume", "Resumed"),
            Self::Fire(jobs) => act(jobs, "fire", "Fired"),
            Self::Cancel { jobs: Several { ids }, confirmation } => {
                confirmation.ask(|| match ids.as_slice() {
                    [id] => {
                        let Job { destinations, due_at, .. } = details(id)?.job;
                        Ok(format!(
                            "Cancel job {id} for {}, next due {}?",
                            destinations.join(", "),
                            zone.show(due_at)
                        ))
                    }
                    _ => Ok(format!("Cancel {} jobs?", ids.len())),
                })?;
                each(&ids, "Cancelled", context, |id| api.delete(&["jobs", id]).call().map(drop))
            }
        }
    }
}

impl Run for List {
    fn run(self, context: &Context) -> Outcome {
        let request = (context.api.get(&["jobs"]))
            .query_if("queue", self.queue)
            .query_if("from", self.from.map(|from| context.zone.read("--from", &from)).transpose()?)
            .query_if("to", self.to.map(|to| context.zone.read("--to", &to)).transpose()?);
        let table = Table::new([Left("JOB"), Left("NEXT DUE"), Left("TO"), Left("SCHEDULE"), Left("BODY")]);
        context.output.list(request, self.limit, table, |job: Job| {
            let schedule = text::flags([(job.paused, "paused"), (true, &rhythm(&job))]);
            let body = messages::preview(&job.message, 30);
            [job.id, context.zone.show(job.due_at), job.destinations.join(", "), schedule, body]
        })
    }
}

fn rhythm(job: &Job) -> String {
    if job.error.is_some() {
        return "unreadable".to_owned();
    }
    let header = |name: &str| job.schedule.get(name).map(String::as_str).filter(|&value| value != "0");
    let period = header("AMQ_SCHEDULED_PERIOD").and_then(|period| period.parse().ok()).map(time::span);
    match (header("AMQ_SCHEDULED_CRON"), period, job.repeats_left) {
        (Some(cron), ..) => {
            format!("{cron} {}", header("BELFRY_TIMEZONE").unwrap_or_default()).trim_end().to_owned()
        }
        (None, Some(period), Some(-1)) => format!("every {period}"),
        (None, Some(period), Some(repeat)) => format!("every {period}, repeat {repeat}"),
        (None, None, Some(repeat)) => format!("repeat {repeat}"),
        (None, _, None) => "once".to_owned(),
    }
}

fn report(details: &JobDetails, context: &Context) -> Report {
    let job = &details.job;
    let facts = [
        ("Job", Some(job.id.clone())),
        ("To", Some(job.destinations.join(", "))),
        ("Paused", job.paused.then(|| "yes".to_owned())),
        ("Error", job.error.clone()),
        ("Fires", Some(job.description.clone().unwrap_or_else(|| rhythm(job)))),
    ];
    let upcoming = details.upcoming.iter().map(|&at| [context.zone.show(at)]);
    let recent = (details.recent.iter())
        .map(|firing| [context.zone.show(firing.at), time::span(firing.late_ms), firing.queues.join(", ")]);
    Report::new(facts.into_iter().chain(messages::content_facts(&job.message)))
        .fields("Schedule", &job.schedule)
        .fields("Headers", &job.message.headers)
        .fields("Properties", &job.message.properties)
        .section("Next firings", Table::new([Left("TIME")]), upcoming)
        .section("Last firings", Table::new([Left("TIME"), Right("LATE"), Left("REACHED")]), recent)
}
