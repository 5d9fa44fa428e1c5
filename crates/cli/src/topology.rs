use belfry_api_model::{Binding, Exchange, Subscription};
use clap::{Args, Subcommand};

use crate::api::Request;
use crate::failure::Outcome;
use crate::output::Limit;
use crate::table::Column::{Left, Right};
use crate::table::Table;
use crate::{Context, Run, text};

#[derive(Args, Default)]
pub(crate) struct Search {
    /// Only those that contain this text
    search: Option<String>,
}

impl Search {
    pub(crate) fn of<'a>(self, collection: &str, context: &'a Context) -> Request<'a> {
        context.api.get(&[collection]).query_if("search", self.search)
    }
}

#[derive(Subcommand)]
pub(crate) enum Subscriptions {
    /// List subscriptions, each with the queue that holds its messages (the default)
    List(Search),
}

impl Default for Subscriptions {
    fn default() -> Self {
        Self::List(Search::default())
    }
}

impl Run for Subscriptions {
    fn run(self, context: &Context) -> Outcome {
        let Self::List(search) = self;
        let table = Table::new([
            Left("QUEUE"),
            Left("NAME"),
            Left("CLIENT ID"),
            Left("FROM"),
            Right("MESSAGES"),
            Right("CONSUMERS"),
            Left("NOTES"),
            Left("SELECTOR"),
        ]);
        context.output.list(search.of("subscriptions", context), Limit::NONE, table, |row: Subscription| {
            [
                row.queue,
                row.name.unwrap_or_default(),
                row.client_id.unwrap_or_default(),
                row.sources.join(", "),
                row.messages.to_string(),
                row.consumers.to_string(),
                text::flags([(row.durable, "durable"), (row.shared, "shared")]),
                row.selector.unwrap_or_default(),
            ]
        })
    }
}

#[derive(Subcommand)]
pub(crate) enum Exchanges {
    /// List exchanges (the default)
    List(Search),
    /// List bindings
    Bindings(Search),
}

impl Default for Exchanges {
    fn default() -> Self {
        Self::List(Search::default())
    }
}

impl Run for Exchanges {
    fn run(self, context: &Context) -> Outcome {
        match self {
            Self::List(search) => {
                let table = Table::new([Left("EXCHANGE"), Left("TYPE"), Left("ALTERNATE"), Left("NOTES")]);
                context.output.list(search.of("exchanges", context), Limit::NONE, table, |row: Exchange| {
                    let notes = text::flags([
                        (row.durable, "durable"),
                        (row.delayed, "delayed"),
                        (row.auto_delete, "auto-delete"),
                        (row.internal, "internal"),
                    ]);
                    [row.name, row.kind, row.alternate.unwrap_or_default(), notes]
                })
            }
            Self::Bindings(search) => {
                let table =
                    Table::new([Left("EXCHANGE"), Left("KEY"), Left("TO"), Left("KIND"), Left("ARGUMENTS")]);
                context.output.list(search.of("bindings", context), Limit::NONE, table, |row: Binding| {
                    let arguments =
                        if row.arguments.is_empty() { String::new() } else { text::json(&row.arguments) };
                    [row.exchange, row.key, row.target, row.target_kind, arguments]
                })
            }
        }
    }
}
