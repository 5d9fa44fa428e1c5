//! `belfry receive`. A message is acknowledged only after it has been written out.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use belfry_api_model::Received;
use clap::Args;

use crate::args::names::{parse_queue, parse_selector};
use crate::context::{Context, Run};
use crate::error::{CliError, CliResult, ErrorKind};
use crate::{output, text, time};

/// The longest wait of one request. Longer waits are split up, so that a dead broker is noticed.
const LONGEST_POLL: Duration = Duration::from_secs(20);

/// The arguments of `receive`.
#[derive(Args)]
pub(crate) struct Receive {
    /// The queue's name
    #[arg(value_parser = parse_queue)]
    queue: String,
    /// Take up to this many, and end each with a newline [default: one, byte for byte]
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Take messages until none is left
    #[arg(long, conflicts_with = "count")]
    all: bool,
    /// Keep waiting for more, until interrupted or --count is reached
    #[arg(long, conflicts_with_all = ["all", "wait"])]
    follow: bool,
    /// How long to wait for each message
    #[arg(long, default_value = "0s", value_name = "DURATION", value_parser = time::parse_duration)]
    wait: Duration,
    /// Only messages that match, such as "region = 'EU'"
    #[arg(short, long, value_parser = parse_selector)]
    selector: Option<String>,
    /// How long writing one message out may take before it returns to the queue
    #[arg(long, default_value = "30s", value_name = "DURATION", value_parser = time::parse_duration)]
    lease: Duration,
}

impl Run for Receive {
    fn run(self, context: &Context) -> CliResult {
        let wanted = self.count.unwrap_or(if self.all || self.follow { u64::MAX } else { 1 });
        for taken in 0..wanted {
            let Some(received) = self.next(context)? else {
                let nothing = ErrorKind::NoMessage.error(format!("{} has no message to give", self.queue));
                return if taken == 0 { Err(nothing) } else { Ok(()) };
            };
            let settle = |how| context.api.post(&["leases", &received.lease, how]).call();
            if let Err(error) = self.write(&received, context) {
                // If this fails too, the message returns to its queue when the lease expires.
                let _ = settle("release");
                return Err(error.with_note("the message stays in its queue"));
            }
            settle("ack").map_err(|error| {
                let kind = if error.kind == ErrorKind::NotFound { ErrorKind::Refused } else { error.kind };
                kind.error(error.cause)
                    .with_note("the last message was written out, but may be delivered again")
            })?;
        }
        Ok(())
    }
}

impl Receive {
    fn next(&self, context: &Context) -> CliResult<Option<Received>> {
        let start = Instant::now();
        loop {
            let left = if self.follow { Duration::MAX } else { self.wait.saturating_sub(start.elapsed()) };
            let wait = left.min(LONGEST_POLL);
            let request = context.api.post(&["queues", &self.queue, "receive"]).extend_timeout(wait);
            let request = request.query("wait", wait.as_millis()).query("lease", self.lease.as_millis());
            let response = request.query_if("selector", self.selector.as_ref()).call()?;
            if !response.is_empty() {
                return response.json().map(Some);
            }
            if wait == left {
                return Ok(None);
            }
        }
    }

    fn write(&self, received: &Received, context: &Context) -> CliResult {
        if context.output.json {
            output::write_line(&text::json(received))?;
        } else {
            let mut body = match &received.body_base64 {
                Some(encoded) => BASE64_STANDARD
                    .decode(encoded)
                    .map_err(|error| ErrorKind::Other.error(error.to_string()))?,
                None => received.body.clone().unwrap_or_default().into_bytes(),
            };
            if (self.count.is_some() || self.all || self.follow) && !io::stdout().is_terminal() {
                body.push(b'\n');
            }
            output::write_body(&body)?;
        }
        sync_output().map_err(CliError::from_output_error)
    }
}

/// Syncs standard output if it is a file, because after the acknowledgement it holds the only copy.
fn sync_output() -> io::Result<()> {
    let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    if output.metadata()?.is_file() { output.sync_data() } else { Ok(()) }
}
