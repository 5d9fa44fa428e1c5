use std::error::Error;
use std::io::{self, Write};
use std::iter;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::SystemTime;

use belfry_cli::ClientCommand;
use belfry_message::Timestamp;
use belfry_scheduler::{Cron, Zone};
use belfry_server::{Config, ConfigError, ListenAddress, Live, Server};
use clap::{Args, CommandFactory, Parser};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing_subscriber::filter::Targets;

use crate::check_file::CheckFile;
use crate::copy_store::{self, Target};
use crate::salvage::Salvage;
use crate::{logging, password, variables};

type Outcome = Result<(), Box<dyn Error>>;

/// A durable message broker with a scheduler, for STOMP, AMQP 1.0 and AMQP 0-9-1
#[derive(Parser)]
#[command(name = "belfry", version)]
pub(crate) enum Command {
    /// Run the broker until SIGTERM or SIGINT. SIGHUP reloads users, certificates and policies
    Serve {
        #[command(flatten)]
        sources: Sources,
        /// What to log: a level, or a list such as warn,belfry_stomp=debug
        #[arg(long, env = "BELFRY_LOG", default_value = "info", value_name = "FILTER", value_parser = logging::parse_filter)]
        log: Targets,
    },
    /// Check the configuration and say what `serve` would use
    CheckConfig {
        /// The same as --config
        file: Option<PathBuf>,
        #[command(flatten)]
        sources: Sources,
    },
    /// Read a password from standard input, and print its hash for a [[user]]
    HashPassword,
    /// Say a cron expression in words and list its next firings
    Cron {
        /// Five fields (Unix), or six or seven (Quartz), in quotes
        expression: String,
        /// An IANA zone such as Europe/Berlin [default: the machine's]
        #[arg(long, value_name = "ZONE")]
        timezone: Option<Zone>,
        /// How many firings to list
        #[arg(long, default_value_t = 5, value_name = "N")]
        count: usize,
    },
    /// Print the messages that a file would give a file source, and send nothing
    CheckFile(CheckFile),
    /// Copy what can be read of a damaged data folder into a new one, and say what is lost
    Salvage(Salvage),
    /// Copy a stopped broker's data from its data folder to PostgreSQL, or back
    CopyStore {
        /// Where the copy goes
        #[arg(long, value_name = "STORE")]
        to: Target,
        #[command(flatten)]
        storage: Storage,
    },
    #[command(flatten)]
    Client(ClientCommand),
}

/// Flags beat variables, which beat the file.
#[derive(Args, Clone)]
pub(crate) struct Sources {
    #[command(flatten)]
    storage: Storage,
    /// STOMP's HOST:PORT, or off [default: 127.0.0.1:61613]
    #[arg(long, env = "BELFRY_STOMP", value_name = "ADDR")]
    stomp: Option<ListenAddress>,
    /// AMQP's HOST:PORT, or off [default: 127.0.0.1:5672]
    #[arg(long, env = "BELFRY_AMQP", value_name = "ADDR")]
    amqp: Option<ListenAddress>,
    /// HTTP's HOST:PORT, or off [default: 127.0.0.1:8161]
    #[arg(long, env = "BELFRY_HTTP", value_name = "ADDR")]
    http: Option<ListenAddress>,
    /// The same for STOMP with TLS [default: off]
    #[arg(long, env = "BELFRY_STOMP_TLS", value_name = "ADDR")]
    stomp_tls: Option<ListenAddress>,
    /// The same for AMQP with TLS [default: off]
    #[arg(long, env = "BELFRY_AMQP_TLS", value_name = "ADDR")]
    amqp_tls: Option<ListenAddress>,
    /// The same for HTTPS [default: off]
    #[arg(long, env = "BELFRY_HTTP_TLS", value_name = "ADDR")]
    http_tls: Option<ListenAddress>,
}

#[derive(Args, Clone)]
pub(crate) struct Storage {
    /// The TOML configuration [default: none]
    #[arg(long, env = "BELFRY_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where messages and jobs are stored [default: data]
    #[arg(long, env = "BELFRY_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Store them in PostgreSQL instead: postgres://USER:PASSWORD@HOST:PORT/DATABASE
    #[arg(long, env = "BELFRY_STORE_URL", value_name = "URL", hide_env_values = true)]
    store_url: Option<String>,
    /// The broker's name in that database [default: default]
    #[arg(long, env = "BELFRY_STORE_NAME", value_name = "NAME")]
    store_name: Option<String>,
    /// What logs, metrics and the console call this node [default: the machine's name]
    #[arg(long, env = "BELFRY_NODE", value_name = "NAME")]
    node: Option<String>,
}

impl Command {
    pub(crate) fn run(self) -> Result<ExitCode, Box<dyn Error>> {
        if matches!(self, Self::Serve { .. } | Self::CheckConfig { .. } | Self::Cron { timezone: None, .. }) {
            Zone::from_environment()?;
        }
        let outcome = match self {
            Self::Client(command) => return Ok(command.run(Self::command)),
            Self::CheckFile(command) => return command.run(),
            Self::Salvage(command) => return command.run(),
            Self::Serve { sources, log } => {
                variables::check(sources.storage.config.as_deref())?;
                let config = sources.clone().load()?;
                logging::start(log);
                serve(config, sources)
            }
            Self::CopyStore { to, storage } => copy_store::run(&storage.load()?, to),
            Self::CheckConfig { file, mut sources } => {
                sources.storage.config = file.or(sources.storage.config);
                variables::check(sources.storage.config.as_deref())?;
                let config = sources.load()?;
                config.addresses()?;
                print([format!("The configuration is valid.\n{}", config.summary())])
            }
            Self::HashPassword => print([password::hash_standard_input()?]),
            Self::Cron { expression, timezone, count } => {
                explain(&Cron::parse_in(&expression, timezone, &Zone::local())?, count)
            }
        };
        outcome.map(|()| ExitCode::SUCCESS)
    }
}

impl Storage {
    fn load(self) -> Result<Config, ConfigError> {
        let mut config = self.config.as_deref().map(Config::read).transpose()?.unwrap_or_default();
        config.data_dir = self.data_dir.unwrap_or(config.data_dir);
        config.set_store(self.store_url.as_deref(), self.store_name.as_deref(), self.node.as_deref())?;
        Ok(config)
    }
}

impl Sources {
    fn load(self) -> Result<Config, ConfigError> {
        let mut config = self.storage.load()?;
        config.listen.stomp = self.stomp.unwrap_or(config.listen.stomp);
        config.listen.amqp = self.amqp.unwrap_or(config.listen.amqp);
        config.listen.http = self.http.unwrap_or(config.listen.http);
        config.listen.stomp_tls = self.stomp_tls.unwrap_or(config.listen.stomp_tls);
        config.listen.amqp_tls = self.amqp_tls.unwrap_or(config.listen.amqp_tls);
        config.listen.http_tls = self.http_tls.unwrap_or(config.listen.http_tls);
        Ok(config)
    }
}

#[tokio::main]
async fn serve(config: Config, sources: Sources) -> Outcome {
    // Every connection is a file, and the usual soft limit is 1,024.
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!(%error, "the limit on open files could not be raised");
    }
    // Unless it is handled, reaching a limit on file size ends the process instead of failing the write.
    let _file_too_large = signal(SignalKind::from_raw(libc::SIGXFSZ))?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let stop = async {
        let signal = tokio::select! {
            _ = terminate.recv() => "SIGTERM",
            _ = interrupt.recv() => "SIGINT",
        };
        tracing::info!(%signal, "stopping");
    };
    let (hangups, server) = (signal(SignalKind::hangup())?, Server::bind(config)?);
    tokio::spawn(reload_at_each(hangups, sources, server.settings()));
    Ok(server.run(stop).await?)
}

async fn reload_at_each(mut signals: Signal, sources: Sources, settings: Arc<Live>) {
    while signals.recv().await.is_some() {
        let reload = || -> Outcome { Ok(settings.reload(sources.clone().load()?)?) };
        match tokio::task::block_in_place(reload) {
            Ok(()) => tracing::info!("reloaded"),
            Err(error) => tracing::error!(reason = ?error.to_string(), "not reloaded: the old settings stay"),
        }
    }
}

fn explain(cron: &Cron, count: usize) -> Outcome {
    let first = cron.next_after(Timestamp::from(SystemTime::now()));
    let first = first.ok_or("the expression can never fire: no date to come matches it")?;
    let ticks = iter::successors(Some(first), |&tick| cron.next_after(tick)).take(count);
    let heading = [cron.describe(), format!("Next firings in {}:", cron.zone())];
    print(heading.into_iter().chain(ticks.map(|tick| format!("  {}", cron.zone().format(tick)))))
}

/// Unlike `println!`, this does not panic when the reader, such as `head`, has had enough.
pub(crate) fn print(lines: impl IntoIterator<Item = String>) -> Outcome {
    let mut output = io::stdout().lock();
    match lines.into_iter().try_for_each(|line| writeln!(output, "{line}")) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_flag_that_another_names_exists() {
        Command::command().debug_assert();
    }
}
