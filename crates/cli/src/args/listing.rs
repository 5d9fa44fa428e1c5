//! Commands that list unless they are given a subcommand.

use clap::{Args, Subcommand};

use crate::context::{Context, Run};
use crate::error::{CliResult, ErrorKind};

/// An optional subcommand. Without one, the default runs, which is `list`.
#[derive(Args)]
pub(crate) struct Listing<C: Subcommand> {
    #[command(subcommand)]
    command: Option<C>,
}

impl<C: Subcommand + Default + Run> Run for Listing<C> {
    fn run(self, context: &Context) -> CliResult {
        self.command.unwrap_or_default().run(context)
    }
}

/// As [`Listing`], where the flags of `list` may also be given without the word `list`.
#[derive(Args)]
pub(crate) struct FilteredListing<C: Subcommand, F: Args> {
    #[command(subcommand)]
    command: Option<C>,
    #[command(flatten)]
    flags: F,
}

impl<C: Subcommand + Run, F: Args + Default + PartialEq + Run> Run for FilteredListing<C, F> {
    fn run(self, context: &Context) -> CliResult {
        match self.command {
            None => self.flags.run(context),
            Some(command) if self.flags == F::default() => command.run(context),
            Some(_) => {
                Err(ErrorKind::Usage
                    .error("the flags of a list go after `list`, and with no other subcommand"))
            }
        }
    }
}
