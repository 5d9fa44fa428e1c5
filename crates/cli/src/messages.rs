use belfry_api_model::{BodyKind, Message, MessageDetails, MoveRequest, State};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand};

use crate::bulk::{Bulk, Selection, Work};
use crate::confirm::Confirmation;
use crate::edit::Edit;
use crate::failure::{Kind, Outcome};
use crate::names::{parse_name, parse_queue};
use crate::output::{self, Limit};
use crate::table::Column::{Left, Right};
use crate::table::{Report, Table};
use crate::{Context, Run, text};

const EXCERPT_COLUMNS: usize = 40;
const SELECTION: &str = "<QUEUE> <ID...|--all|--state <STATE>|--selector <SELECTOR>>";

#[derive(Args)]
pub(crate) struct Messages {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List a queue's messages, without taking them
    List {
        /// The queue's name
        #[arg(value_parser = parse_queue)]
        queue: String,
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        limit: Limit,
    },
    /// Show a message's headers, properties and history
    Show(One),
    /// Write a message's body to standard output, without taking it
    Body(One),
    /// Change the body or properties of a held message or a dead letter
    Edit(Edit),
    /// Keep messages in their place, undelivered
    Hold(Several),
    /// Release held messages, send dead letters back, or resend from the message log
    Retry(Several),
    /// Retry all of a queue's dead letters and held or retrying messages, or those that match
    Redrive {
        /// The queue's name
        #[arg(value_parser = parse_queue)]
        queue: String,
        #[command(flatten)]
        bulk: Bulk,
    },
    /// Move messages to another queue
    // The generated usage puts a required group, and so the ids, before the queue.
    #[command(override_usage = format!("belfry messages move [OPTIONS] {SELECTION} --to <QUEUE>"))]
    Move {
        #[command(flatten)]
        selection: Selection,
        /// The queue to move them to
        #[arg(long, value_name = "QUEUE", value_parser = parse_name)]
        to: String,
    },
    /// Delete messages
    #[command(override_usage = format!("belfry messages delete [OPTIONS] {SELECTION}"))]
    Delete {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

#[derive(Args)]
pub(crate) struct Filter {
    /// Only messages in this state
    #[arg(long, value_parser = state_parser())]
    pub(crate) state: Option<State>,
    /// Only messages that match, such as "region = 'EU' AND JMSPriority > 4"
    #[arg(short, long, value_parser = parse_selector)]
    pub(crate) selector: Option<String>,
}

fn state_parser() -> impl TypedValueParser<Value = State> {
    PossibleValuesParser::new(["scheduled", "ready", "in-flight", "retrying", "held", "done"])
        .try_map(|name| serde_json::from_value(name.into()))
}

/// To JMS an empty selector matches all, but here it is more likely an unset shell variable.
pub(crate) fn parse_selector(text: &str) -> Result<String, &'static str> {
    parse_name(text.trim())
}

#[derive(Args)]
pub(crate) struct One {
    /// The queue's name
    #[arg(value_parser = parse_queue)]
    pub(crate) queue: String,
    /// The message's id, as listed
    #[arg(value_parser = parse_name)]
    pub(crate) id: String,
}

#[derive(Args)]
struct Several {
    /// The queue's name
    #[arg(value_parser = parse_queue)]
    queue: String,
    /// The messages' ids, as listed
    #[arg(required = true, value_name = "ID", value_parser = parse_name)]
    ids: Vec<String>,
}

impl Run for Messages {
    fn run(self, context: &Context) -> Outcome {
        let Context { api, output, .. } = context;
        match self.command {
            Command::List { queue, filter, limit } => list(&queue, filter, limit, context),
            Command::Show(One { queue, id }) => {
                let details = api.get(&["queues", &queue, "messages", &id]).call()?.json()?;
                output.report(&details, |details| report(details, context))
            }
            Command::Body(One { queue, id }) => {
                output::write_body(&api.get(&["queues", &queue, "messages", &id, "body"]).call()?.bytes()?)
            }
            Command::Edit(edit) => edit.run(context),
            Command::Hold(Several { queue, ids }) => each(&ids, "Held", context, |id| {
                api.post(&["queues", &queue, "messages", id, "hold"]).call().map(drop)
            }),
            Command::Retry(Several { queue, ids }) => each(&ids, "Retried", context, |id| {
                api.post(&["queues", &queue, "messages", id, "retry"]).call().map(drop)
            }),
            Command::Redrive { queue, bulk } => bulk.run(&queue, Work::Redrive, context),
            Command::Move { selection: Selection { queue, ids, bulk, .. }, to } if ids.is_empty() => {
                bulk.run(&queue, Work::Move(to), context)
            }
            Command::Move { selection: Selection { queue, ids, .. }, to } => {
                each(&ids, "Moved", context, |id| {
                    let request = api.post(&["queues", &queue, "messages", id, "move"]);
                    request.send_json(&MoveRequest { to: to.clone() }).map(drop)
                })
            }
            Command::Delete { selection: Selection { queue, ids, bulk, .. }, confirmation }
                if ids.is_empty() =>
            {
                bulk.run(&queue, Work::Delete(confirmation), context)
            }
            Command::Delete { selection: Selection { queue, ids, .. }, confirmation } => {
                let count = text::counted(ids.len() as u64, "message");
                confirmation.ask(|| Ok(format!("Delete {count} from {queue}?")))?;
                each(&ids, "Deleted", context, |id| {
                    api.delete(&["queues", &queue, "messages", id]).call().map(drop)
                })
            }
        }
    }
}

/// Acts on each id in turn, and stops at the first that fails.
pub(crate) fn each(ids: &[String], done: &str, context: &Context, act: impl Fn(&str) -> Outcome) -> Outcome {
    for (index, id) in ids.iter().enumerate() {
        act(id).map_err(|failure| match ids.len() {
            1 => failure,
            all => failure.leaving(&format!("stopped at {id}, after {index} of {all}")),
        })?;
        match context.output.done(&format!("{done} {id}.")) {
            // The work matters more than the report of it.
            Err(failure) if failure.kind == Kind::OutputClosed => {}
            reported => reported?,
        }
    }
    Ok(())
}

fn list(queue: &str, filter: Filter, limit: Limit, context: &Context) -> Outcome {
    let request = (context.api.get(&["queues", queue, "messages"]))
        .query_if("state", filter.state.as_ref().map(text::plain))
        .query_if("selector", filter.selector);
    let table = Table::new([
        Left("ID"),
        Left("STATE"),
        Right("ATTEMPTS"),
        Left("ENQUEUED"),
        Right("SIZE"),
        Left("BODY"),
        Left("LAST ERROR"),
    ]);
    context.output.list(request, limit, table, |message: Message| {
        [
            message.id.clone(),
            text::plain(&message.state),
            message.attempts.to_string(),
            context.zone.show(message.enqueued_at),
            text::size(message.size),
            preview(&message, EXCERPT_COLUMNS),
            text::excerpt(&message.last_error.unwrap_or_default(), EXCERPT_COLUMNS),
        ]
    })
}

pub(crate) fn preview(message: &Message, columns: usize) -> String {
    match (&message.preview, message.body_kind) {
        (Some(preview), _) => text::excerpt(preview, columns),
        (None, BodyKind::Empty) => String::new(),
        (None, kind) => format!("({})", text::plain(&kind)),
    }
}

/// What a message and a job's message both have.
pub(crate) fn content_facts(message: &Message) -> [(&'static str, Option<String>); 4] {
    [
        ("Priority", Some(message.priority.to_string())),
        ("Content type", message.content_type.clone()),
        ("Size", Some(text::size(message.size))),
        ("Body", Some(preview(message, 2 * EXCERPT_COLUMNS))),
    ]
}

fn report(details: &MessageDetails, context: &Context) -> Report {
    let message = &details.message;
    let facts = [
        ("Message", Some(message.id.clone())),
        ("State", Some(text::plain(&message.state))),
        ("Failed attempts", Some(message.attempts.to_string())),
        ("Last error", message.last_error.clone()),
        ("Dead letter of", message.dead_letter_of.clone()),
        ("Sent to", Some(message.destination.clone())),
        ("Id for consumers", Some(message.message_id.clone())),
        ("Encoding", Some(details.protocol.clone())),
        ("Enqueued", Some(context.zone.show(message.enqueued_at))),
        ("Due", message.due_at.map(|at| context.zone.show(at))),
        ("Expires", message.expires_at.map(|at| context.zone.show(at))),
        ("Persistent", (!message.persistent).then(|| "no".to_owned())),
    ];
    let history = details.history.iter().cloned().map(|entry| {
        let (at, event) = (context.zone.show(entry.at), text::plain(&entry.event));
        [at, event, entry.by.unwrap_or_default(), entry.detail.unwrap_or_default()]
    });
    Report::new(facts.into_iter().chain(content_facts(message)))
        .fields("Headers", &message.headers)
        .fields("Properties", &message.properties)
        .fields("Annotations", &details.annotations)
        .section("History", Table::new([Left("TIME"), Left("EVENT"), Left("BY"), Left("DETAIL")]), history)
}
