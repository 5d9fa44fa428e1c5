use belfry_api_model::{Queue, QueueDetails, QueueKind, Removed};
use clap::{Args, Subcommand};

use crate::confirm::Confirmation;
use crate::failure::{Kind, Outcome};
use crate::names::parse_queue;
use crate::output::Limit;
use crate::table::Column::{Left, Right};
use crate::table::{Report, Table};
use crate::text::{self, counted};
use crate::{Context, Run, connections, time};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// List queues with their depths (the default)
    List {
        /// Only queues whose names contain this text
        search: Option<String>,
        #[command(flatten)]
        filter: Filter,
    },
    /// Show a queue's depths, consumers and settings, and why nothing moves
    Show(Name),
    /// Create a queue, unless it exists
    Create(Name),
    /// Stop deliveries; sends still succeed
    Pause(Name),
    /// Start deliveries again
    Resume(Name),
    /// Delete a queue's messages
    Purge(Doomed),
    /// Delete a queue and its messages
    Delete {
        #[command(flatten)]
        doomed: Doomed,
        /// What becomes of its pending jobs; one that is kept makes the queue again when it fires
        #[arg(long, value_parser = ["cancel", "keep"])]
        jobs: Option<String>,
    },
}

#[derive(Args, Default, PartialEq)]
pub(crate) struct Filter {
    /// Only queues with held messages or dead letters
    #[arg(long)]
    attention: bool,
    /// Put the largest first [default: by name]
    #[arg(long, value_name = "COLUMN")]
    #[arg(value_parser = ["total", "ready", "in-flight", "retrying", "held", "scheduled", "bytes", "consumers", "age"])]
    sort: Option<String>,
}

#[derive(Args)]
pub(crate) struct Name {
    /// The queue's name
    #[arg(value_parser = parse_queue)]
    queue: String,
}

#[derive(Args)]
pub(crate) struct Doomed {
    /// The queue's name
    #[arg(value_parser = parse_queue)]
    queue: String,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Run for Command {
    fn run(self, context: &Context) -> Outcome {
        let Context { api, output, .. } = context;
        let details = |queue: &str| api.get(&["queues", queue]).call()?.json::<QueueDetails>();
        match self {
            Self::List { search, filter } => filter.list(search, context),
            Self::Show(Name { queue }) => {
                output.report(&details(&queue)?, |details| report(details, context))
            }
            Self::Create(Name { queue }) => {
                let answer = api.put(&["queues", &queue]).call()?;
                let sentence = if answer.is_created() {
                    format!("Created {queue}.")
                } else {
                    format!("{queue} exists already.")
                };
                output.answer(&answer.json::<QueueDetails>()?, &sentence)
            }
            Self::Pause(Name { queue }) => {
                api.post(&["queues", &queue, "pause"]).call()?;
                output.done(&format!("Paused {queue}."))
            }
            Self::Resume(Name { queue }) => {
                api.post(&["queues", &queue, "resume"]).call()?;
                output.done(&format!("Resumed {queue}."))
            }
            Self::Purge(doomed) => doomed.purge(context),
            Self::Delete { doomed, jobs } => doomed.delete(jobs.as_deref(), context),
        }
    }
}

impl Doomed {
    /// Gives the `through` of what the operator has agreed to, if a question was asked.
    fn confirm(
        &self,
        context: &Context,
        question: impl FnOnce(&Queue) -> Outcome<String>,
    ) -> Outcome<Option<String>> {
        let mut through = None;
        self.confirmation.ask(|| {
            let details: QueueDetails = context.api.get(&["queues", &self.queue]).call()?.json()?;
            through = Some(details.through);
            question(&details.queue)
        })?;
        Ok(through)
    }

    fn purge(&self, context: &Context) -> Outcome {
        let queue = &self.queue;
        let through = self.confirm(context, |found| {
            Ok(format!("Purge {queue}, which holds {}?", counted(found.messages.total, "message")))
        })?;
        let request = context.api.post(&["queues", queue, "purge"]);
        // Sparing later messages takes time in a deep queue.
        let request = if through.is_some() { request.waiting_for_ever() } else { request };
        let gone: Removed = request.query_if("through", through).call()?.json()?;
        context.output.answer(&gone, &format!("Purged {} from {queue}.", counted(gone.removed, "message")))
    }

    fn delete(&self, jobs: Option<&str>, context: &Context) -> Outcome {
        let queue = &self.queue;
        let through = self.confirm(context, |found| {
            let pending = counted(found.messages.scheduled, "pending job");
            let fate = match jobs {
                _ if found.messages.scheduled == 0 => String::new(),
                Some(verb) => format!(", and {verb} its {pending}"),
                None => {
                    return Err(Kind::Refused
                        .because(format!("{queue} has {pending}: add --jobs cancel or --jobs keep")));
                }
            };
            let (messages, consumers) =
                (counted(found.messages.total, "message"), counted(found.consumers, "consumer"));
            Ok(format!("Delete {queue}, which has {messages} and {consumers}{fate}?"))
        })?;
        let request =
            context.api.delete(&["queues", queue]).query_if("jobs", jobs).query_if("through", through);
        let request = if jobs == Some("cancel") { request.waiting_for_ever() } else { request };
        let gone: Removed = request.call()?.json()?;
        let cancelled = gone.cancelled_jobs.map(|count| format!(" Cancelled {}.", counted(count, "job")));
        let sentence = format!(
            "Deleted {queue} and {}.{}",
            counted(gone.removed, "message"),
            cancelled.unwrap_or_default()
        );
        context.output.answer(&gone, &sentence)
    }
}

impl Run for Filter {
    fn run(self, context: &Context) -> Outcome {
        self.list(None, context)
    }
}

impl Filter {
    fn list(self, search: Option<String>, context: &Context) -> Outcome {
        let request = (context.api.get(&["queues"]))
            .query_if("search", search)
            .query_if("attention", self.attention.then_some(true))
            .query_if("descending", self.sort.is_some().then_some(true))
            .query_if("sort", self.sort.map(|column| column.replace('-', "_")));
        let table = Table::new([
            Left("QUEUE"),
            Right("READY"),
            Right("IN-FLIGHT"),
            Right("RETRYING"),
            Right("HELD"),
            Right("SCHEDULED"),
            Right("CONSUMERS"),
            Right("SIZE"),
            Right("OLDEST"),
            Left("NOTES"),
        ]);
        let now = time::now();
        context.output.list(request, Limit::NONE, table, |queue: Queue| {
            let kind = text::plain(&queue.kind);
            [
                queue.name,
                queue.messages.ready.to_string(),
                queue.messages.in_flight.to_string(),
                queue.messages.retrying.to_string(),
                queue.messages.held.to_string(),
                queue.messages.scheduled.to_string(),
                queue.consumers.to_string(),
                text::size(queue.bytes),
                queue.oldest_at.map(|at| time::span(now.saturating_sub(at))).unwrap_or_default(),
                text::flags([(queue.paused, "paused"), (queue.kind != QueueKind::Queue, &kind)]),
            ]
        })
    }
}

fn report(details: &QueueDetails, context: &Context) -> Report {
    let Queue { name, kind, paused, messages, bytes, consumers, oldest_at, counters, .. } = &details.queue;
    let depths = format!(
        "{}: {} ready, {} in flight, {} retrying, {} held",
        messages.total, messages.ready, messages.in_flight, messages.retrying, messages.held
    );
    let flow = format!(
        "{} enqueued, {} delivered, {} acknowledged",
        counters.enqueued, counters.delivered, counters.acknowledged
    );
    let trouble = format!(
        "{} redelivered, {} timed out, {} expired, {} dead-lettered, {} dropped",
        counters.redelivered,
        counters.ack_timeouts,
        counters.expired,
        counters.dead_lettered,
        counters.dropped
    );
    let oldest =
        |at| format!("{} ({} ago)", context.zone.show(at), time::span(details.now.saturating_sub(at)));
    let settings =
        details.settings.iter().cloned().map(|setting| [setting.key, setting.value, setting.source]);
    Report::new([
        ("Queue", Some(name.clone())),
        ("Kind", (*kind != QueueKind::Queue).then(|| text::plain(kind))),
        ("Paused", paused.then(|| "yes".to_owned())),
        ("Not moving", details.why_stalled.clone()),
        ("Blocked by", details.blocked_by.clone()),
        ("Messages", Some(depths)),
        ("Scheduled", Some(counted(messages.scheduled, "job"))),
        ("Size", Some(text::size(*bytes))),
        ("Oldest", oldest_at.map(oldest)),
        ("Consumers", Some(consumers.to_string())),
        ("Since start", Some(flow)),
        ("Failures", Some(trouble)),
    ])
    .section(
        "Consumers",
        connections::consumer_table(),
        details.consumer_list.iter().cloned().map(connections::consumer_row),
    )
    .section("Settings", Table::new([Left("KEY"), Left("VALUE"), Left("FROM")]), settings)
}
