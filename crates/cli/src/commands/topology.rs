//! `belfry subscriptions` and `belfry exchanges`.

use belfry_api_model::{Binding, Exchange, Subscription};
use clap::Subcommand;

use crate::args::search::Search;
use crate::context::{Context, Run};
use crate::error::CliResult;
use crate::output::Limit;
use crate::output::table::Column::{Left, Right};
use crate::output::table::Table;
use crate::text;

/// The subcommands of `subscriptions`.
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
    fn run(self, context: &Context) -> CliResult {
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
        context.output.list(
            search.request("subscriptions", context),
            Limit::NONE,
            table,
            |row: Subscription| {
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
            },
        )
    }
}

/// The subcommands of `exchanges`.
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
    fn run(self, context: &Context) -> CliResult {
        match self {
            Self::List(search) => {
                let table = Table::new([Left("EXCHANGE"), Left("TYPE"), Left("ALTERNATE"), Left("NOTES")]);
                context.output.list(
                    search.request("exchanges", context),
                    Limit::NONE,
                    table,
                    |row: Exchange| {
                        let notes = text::flags([
                            (row.durable, "durable"),
                            (row.delayed, "delayed"),
                            (row.auto_delete, "auto-delete"),
                            (row.internal, "internal"),
                        ]);
                        [row.name, row.kind, row.alternate.unwrap_or_default(), notes]
                    },
                )
            }
            Self::Bindings(search) => {
                let table =
                    Table::new([Left("EXCHANGE"), Left("KEY"), Left("TO"), Left("KIND"), Left("ARGUMENTS")]);
                context.output.list(
                    search.request("bindings", context),
                    Limit::NONE,
                    table,
                    |row: Binding| {
                        let arguments =
                            if row.arguments.is_empty() { String::new() } else { text::json(&row.arguments) };
                        [row.exchange, row.key, row.target, row.target_kind, arguments]
                    },
                )
            }
        }
    }
}
