//! The commands that operate a running broker through its HTTP API.

mod api;
mod backup;
mod body;
mod bulk;
mod confirm;
mod connections;
mod connectors;
mod edit;
mod failure;
mod import;
mod jobs;
mod listing;
mod login;
mod messages;
mod names;
mod output;
mod queues;
mod receive;
mod schedule;
mod send;
mod table;
pub mod text;
mod time;
mod tls;
mod topology;

use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, Subcommand};
use clap_complete::Shell;

use self::api::{Api, BaseUrl};
use self::failure::Outcome;
use self::listing::{FilteredListing, Listing};
use self::login::Login;
use self::output::Output;
use self::time::Zone;
use self::tls::Tls;

// The client's subcommands, which the `belfry` program flattens into its own.
#[derive(Subcommand)]
pub enum ClientCommand {
    #[command(flatten)]
    #[allow(private_interfaces, reason = "only clap constructs it, and only `run` looks inside")]
    Any(Box<Command>),
}

impl ClientCommand {
    /// Runs the command, and reports any failure. `program` describes all of `belfry`, for `completions`.
    pub fn run(self, program: fn() -> clap::Command) -> ExitCode {
        let Self::Any(command) = self;
        command.run(program)
    }
}

#[derive(Subcommand)]
enum Command {
    /// Send a message, now or on a schedule
    Send(Connected<send::Send>),
    /// Take messages from a queue and write them to standard output
    Receive(Connected<receive::Receive>),
    /// List, inspect, create, pause, purge and delete queues
    Queues(Connected<FilteredListing<queues::Command, queues::Filter>>),
    /// Inspect, edit, retry, move and delete the messages in a queue
    Messages(Connected<messages::Messages>),
    /// List, inspect, reschedule, pause, fire and cancel scheduled jobs
    Jobs(Connected<FilteredListing<jobs::Command, jobs::List>>),
    /// List subscriptions to topics
    Subscriptions(Connected<Listing<topology::Subscriptions>>),
    /// List exchanges and their bindings
    Exchanges(Connected<Listing<topology::Exchanges>>),
    /// List and close connections
    Connections(Connected<Listing<connections::Connections>>),
    /// List and close consumers
    Consumers(Connected<Listing<connections::Consumers>>),
    /// List, inspect, activate and deactivate forwarders, file sources and alerts
    Connectors(Connected<Listing<connectors::Command>>),
    /// Write a consistent copy of every virtual host to a tar archive
    Backup(Connected<backup::Backup>),
    /// Bring over the pending jobs of a running ActiveMQ, paused
    ImportActivemq(Connected<import::Import>),
    /// Print a script that completes belfry's commands in a shell
    Completions { shell: Shell },
}

impl Command {
    fn run(self, program: fn() -> clap::Command) -> ExitCode {
        let outcome = match self {
            Self::Send(command) => command.run(),
            Self::Receive(command) => command.run(),
            Self::Queues(command) => command.run(),
            Self::Messages(command) => command.run(),
            Self::Jobs(command) => command.run(),
            Self::Subscriptions(command) => command.run(),
            Self::Exchanges(command) => command.run(),
            Self::Connections(command) => command.run(),
            Self::Consumers(command) => command.run(),
            Self::Connectors(command) => command.run(),
            Self::Backup(command) => command.run(),
            Self::ImportActivemq(command) => command.run(),
            Self::Completions { shell } => completions(shell, program()),
        };
        outcome.map_or_else(|failure| failure.report(), |()| ExitCode::SUCCESS)
    }
}

fn completions(shell: Shell, mut program: clap::Command) -> Outcome {
    // The generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut program, "belfry", &mut script);
    output::write(&script)
}

/// What every command works with.
pub(crate) struct Context {
    api: Api,
    output: Output,
    zone: Zone,
}

pub(crate) trait Run {
    fn run(self, context: &Context) -> Outcome;
}

/// A command, and the options that all of them share.
#[derive(Args)]
pub(crate) struct Connected<C: Args> {
    #[command(flatten)]
    command: C,
    #[command(flatten)]
    options: Options,
}

#[derive(Args)]
#[command(next_help_heading = "Common options")]
struct Options {
    /// The broker's HTTP or HTTPS address
    #[arg(long, global = true, env = "BELFRY_URL", hide_env_values = true)]
    #[arg(default_value = "http://127.0.0.1:8161")]
    url: BaseUrl,
    /// The virtual host
    #[arg(long, global = true, env = "BELFRY_VHOST", default_value = "/", value_name = "NAME")]
    vhost: String,
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    json: bool,
    /// The IANA zone in which times are read and shown [default: this machine's]
    #[arg(long, global = true, value_name = "ZONE")]
    timezone: Option<Zone>,
    /// How long the broker may stay silent
    #[arg(long, global = true, default_value = "60s", value_name = "DURATION", value_parser = time::parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    login: Login,
    #[command(flatten)]
    tls: Tls,
}

impl<C: Args + Run> Connected<C> {
    fn run(self) -> Outcome {
        let Options { url, vhost, json, timezone, timeout, login, tls } = self.options;
        self.command.run(&Context {
            api: Api::new(url, vhost, timeout, login, tls)?,
            output: Output { json },
            zone: timezone.map_or_else(Zone::local, Ok)?,
        })
    }
}
