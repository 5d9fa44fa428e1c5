//! `belfry connections` and `belfry consumers`.

use belfry_api_model::{Connection, Consumer};
use clap::{Args, Subcommand};

use super::each_id::for_each_id;
use crate::args::confirm::Confirmation;
use crate::args::names::parse_name;
use crate::args::search::Search;
use crate::context::{Context, Run};
use crate::error::CliResult;
use crate::output::Limit;
use crate::output::table::Column::{Left, Right};
use crate::output::table::Table;

/// The subcommands of `connections`.
#[derive(Subcommand)]
pub(crate) enum Connections {
    /// List connections (the default)
    List(Search),
    /// Close connections; what they have not settled returns to its queue
    Close {
        #[command(flatten)]
        close: CloseArgs,
        /// For the log, and for the client
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
}

impl Default for Connections {
    fn default() -> Self {
        Self::List(Search::default())
    }
}

impl Run for Connections {
    fn run(self, context: &Context) -> CliResult {
        match self {
            Self::List(search) => {
                let table = Table::new([
                    Left("ID"),
                    Left("PROTOCOL"),
                    Left("PEER"),
                    Left("USER"),
                    Left("SINCE"),
                    Left("NAME"),
                    Left("CLIENT ID"),
                ]);
                context.output.list(
                    search.request("connections", context),
                    Limit::NONE,
                    table,
                    |row: Connection| {
                        let since = context.format_time(row.connected_at);
                        [
                            row.id,
                            row.protocol,
                            row.peer,
                            row.user.unwrap_or_default(),
                            since,
                            row.name.unwrap_or_default(),
                            row.client_id.unwrap_or_default(),
                        ]
                    },
                )
            }
            Self::Close { close, reason } => close.run("connection", reason.as_deref(), context),
        }
    }
}

/// The subcommands of `consumers`.
#[derive(Subcommand)]
pub(crate) enum Consumers {
    /// List consumers (the default)
    List(Search),
    /// Close consumers; what they have not settled returns to its queue
    Close(CloseArgs),
}

impl Default for Consumers {
    fn default() -> Self {
        Self::List(Search::default())
    }
}

impl Run for Consumers {
    fn run(self, context: &Context) -> CliResult {
        match self {
            Self::List(search) => context.output.list(
                search.request("consumers", context),
                Limit::NONE,
                consumer_table(),
                consumer_row,
            ),
            Self::Close(close) => close.run("consumer", None, context),
        }
    }
}

/// The arguments of `close`, for connections and consumers alike.
#[derive(Args)]
pub(crate) struct CloseArgs {
    /// Their ids, as listed
    #[arg(required = true, value_name = "ID", value_parser = parse_name)]
    ids: Vec<String>,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl CloseArgs {
    fn run(self, noun: &str, reason: Option<&str>, context: &Context) -> CliResult {
        let collection = format!("{noun}s");
        let which = if self.ids.len() == 1 { noun } else { &collection };
        self.confirmation.ask(|| Ok(format!("Close {which} {}?", self.ids.join(", "))))?;
        for_each_id(&self.ids, &format!("Closed {noun}"), context, |id| {
            context.api.delete(&[&collection, id]).query_if("reason", reason).call().map(drop)
        })
    }
}

pub(crate) fn consumer_table() -> Table<6> {
    Table::new([
        Left("ID"),
        Left("QUEUE"),
        Left("CLIENT"),
        Right("IN-FLIGHT"),
        Right("PREFETCH"),
        Left("SELECTOR"),
    ])
}

pub(crate) fn consumer_row(consumer: Consumer) -> [String; 6] {
    [
        consumer.id,
        consumer.queue,
        consumer.client,
        consumer.in_flight.to_string(),
        consumer.prefetch.map(|prefetch| prefetch.to_string()).unwrap_or_default(),
        consumer.selector.unwrap_or_default(),
    ]
}
