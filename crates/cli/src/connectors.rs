use belfry_api_model::Connector;
use clap::{Args, Subcommand};

use crate::failure::Outcome;
use crate::names::parse_name;
use crate::output::Limit;
use crate::table::Column::{Left, Right};
use crate::table::{Report, Table};
use crate::topology::Search;
use crate::{Context, Run, text};

const REASON_COLUMNS: usize = 100;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// List connectors with their states (the default)
    List(Search),
    /// Show a connector's state, the reason for it, and its last error
    Show(Name),
    /// Start a connector, or have one that waits to retry do so now
    Activate(Name),
    /// Stop a connector until it is activated, also after a restart
    Deactivate(Name),
}

impl Default for Command {
    fn default() -> Self {
        Self::List(Search::default())
    }
}

#[derive(Args)]
pub(crate) struct Name {
    /// The connector's name
    #[arg(value_parser = parse_name)]
    connector: String,
}

impl Run for Command {
    fn run(self, context: &Context) -> Outcome {
        let Context { api, output, .. } = context;
        let change = |name: &str, action: &str, done: &str| {
            let connector: Connector = api.post(&["connectors", name, action]).call()?.json()?;
            output.answer(&connector, &format!("{done} {name}."))
        };
        match self {
            Self::List(search) => list(search, context),
            Self::Show(Name { connector }) => {
                let connector = api.get(&["connectors", &connector]).call()?.json()?;
                output.report(&connector, |connector| report(connector, context))
            }
            Self::Activate(Name { connector }) => change(&connector, "activate", "Activated"),
            Self::Deactivate(Name { connector }) => change(&connector, "deactivate", "Deactivated"),
        }
    }
}

fn list(search: Search, context: &Context) -> Outcome {
    let table = Table::new([
        Left("CONNECTOR"),
        Left("KIND"),
        Left("STATE"),
        Right("MESSAGES"),
        Right("FAILURES"),
        Right("GIVEN UP"),
        Left("REASON"),
    ]);
    context.output.list(search.of("connectors", context), Limit::NONE, table, |row: Connector| {
        [
            row.name,
            row.kind,
            row.state,
            row.counters.messages.to_string(),
            row.counters.failures.to_string(),
            row.counters.given_up.to_string(),
            text::excerpt(&row.reason, REASON_COLUMNS),
        ]
    })
}

fn report(connector: &Connector, context: &Context) -> Report {
    let Connector { name, kind, source, target, state, reason, counters, last_error, .. } = connector.clone();
    Report::new([
        ("Connector", Some(name)),
        ("Kind", Some(kind)),
        ("From", Some(source)),
        ("To", Some(target)),
        ("State", Some(state)),
        ("Reason", Some(reason)),
        ("Next run", connector.next_run_at.map(|at| context.zone.show(at))),
        ("Messages", Some(counters.messages.to_string())),
        ("Files", (counters.files > 0).then(|| counters.files.to_string())),
        ("Failures", Some(counters.failures.to_string())),
        ("Given up", Some(counters.given_up.to_string())),
        ("Last error", last_error),
        ("Last error at", connector.last_error_at.map(|at| context.zone.show(at))),
    ])
}
