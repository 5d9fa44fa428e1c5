use belfry_api_model::{Connection, Consumer};
use clap::{Args, Subcommand};

use crate::confirm::Confirmation;
use crate::failure::Outcome;
use crate::messages::each;
use crate::names::parse_name;
use crate::output::Limit;
use crate::table::Column::{Left, Right};
use crate::table::Table;
use crate::topology::Search;
use crate::{Context, Run};

#[derive(Subcommand)]
pub(crate) enum Connections {
    /// List connections (the default)
    List(Search),
    /// Close connections; what they have not settled returns to its queue
    Close {
        #[command(flatten)]
        close: Closing,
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
    fn run(self, context: &Context) -> Outcome {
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
                    search.of("connections", context),
                    Limit::NONE,
                    table,
                    |row: Connection| {
                        let since = context.zone.show(row.connected_at);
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

#[derive(Subcommand)]
pub(crate) enum Consumers {
    /// List consumers (the default)
    List(Search),
    /// Close consumers; what they have not settled returns to its queue
    Close(Closing),
}

impl Default for Consumers {
    fn default() -> Self {
        Self::List(Search::default())
    }
}

impl Run for Consumers {
    fn run(self, context: &Context) -> Outcome {
        match self {
            Self::List(search) => context.output.list(
                search.of("consumers", context),
                Limit::NONE,
                consumer_table(),
                consumer_row,
            ),
            Self::Close(close) => close.run("consumer", None, context),
        }
    }
}

#[derive(Args)]
pub(crate) struct Closing {
    /// Their ids, as listed
    #[arg(required = true, value_name = "ID", value_parser = parse_name)]
    ids: Vec<String>,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Closing {
    fn run(self, noun: &str, reason: Option<&str>, context: &Context) -> Outcome {
        let collection = format!("{noun}s");
        let which = if self.ids.len() == 1 { noun } else { &collection };
        self.confirmation.ask(|| Ok(format!("Close {which} {}?", self.ids.join(", "))))?;
        each(&self.ids, &format!("Closed {noun}"), context, |id| {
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
