use std::io::{IsTerminal, stderr};

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

/// Reads `debug` or `warn,belfry_stomp=debug`.
pub(crate) fn parse_filter(text: &str) -> Result<Targets, String> {
    // `Targets` would take a mistyped level for a module's name, and then log nothing.
    let is_valid =
        |part: &str| part.contains('=') || (!part.is_empty() && part.parse::<LevelFilter>().is_ok());
    text.parse().ok().filter(|_| text.split(',').all(is_valid)).ok_or_else(|| {
        "expected error, warn, info, debug or trace, or a list such as warn,belfry_stomp=debug".to_owned()
    })
}

pub(crate) fn start(filter: Targets) {
    let mut lines = tracing_subscriber::fmt::layer().with_writer(stderr).with_target(false);
    if !stderr().is_terminal() {
        lines = lines.with_ansi(false);
    }
    // A log that cannot be written, as on a full disk, must not stop the broker.
    tracing_subscriber::registry().with(lines.log_internal_errors(false)).with(filter).init();
}
