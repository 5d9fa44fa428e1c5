//! What a command is given to do its work.

use belfry_message::Timestamp;
use belfry_scheduler::Zone;

use crate::api::Api;
use crate::error::{CliResult, ErrorKind};
use crate::output::Output;
use crate::time;

/// A parsed command, or subcommand, that can be carried out.
pub(crate) trait Run {
    fn run(self, context: &Context) -> CliResult;
}

/// The broker to talk to, the way to print, and the user's time zone.
pub(crate) struct Context {
    pub(crate) api: Api,
    pub(crate) output: Output,
    /// The zone in which times are read and shown.
    pub(crate) zone: Zone,
    /// Whether `zone` comes from `--timezone` rather than from the machine.
    pub(crate) zone_was_given: bool,
}

impl Context {
    /// Formats milliseconds since 1970 in the user's zone.
    pub(crate) fn format_time(&self, millis: u64) -> String {
        self.zone.format_as(Timestamp::from_millis(millis), time::DISPLAY_PATTERN)
    }

    /// Parses the value of `flag`, if it was given, into milliseconds since 1970.
    pub(crate) fn parse_time(&self, flag: &str, text: Option<&str>) -> CliResult<Option<u64>> {
        let Some(text) = text else { return Ok(None) };
        let millis = time::parse_time(text, &self.zone);
        millis.map(Some).map_err(|cause| ErrorKind::Usage.error(format!("{flag} {text}: {cause}")))
    }
}
