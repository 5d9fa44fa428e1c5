//! Commands that list unless they are given a subcommand.

use clap::{Args, Subcommand};

use crate::failure::{Kind, Outcome};
use crate::{Context, Run};

#[derive(Args)]
pub(crate) struct Listing<C: Subcommand> {
    #[command(subcommand)]
    command: Option<C>,
}

impl<C: Subcommand + Default + Run> Run for Listing<C> {
    fn run(self, context: &Context) -> Outcome {
        self.command.unwrap_or_default().run(context)
    }
}

/// The flags of `list` work without that word too.
#[derive(Args)]
pub(crate) struct FilteredListing<C: Subcommand, F: Args> {
    #[command(subcommand)]
    command: Option<C>,
    #[command(flatten)]
    flags: F,
}

impl<C: Subcommand + Run, F: Args + Default + PartialEq + Run> Run for FilteredListing<C, F> {
    fn run(self, context: &Context) -> Outcome {
        match self.command {
            None => self.flags.run(context),
            Some(command) if self.flags == F::default() => command.run(context),
            Some(_) => {
                Err(Kind::Usage.because("the flags of a list go after `list`, and with no other subcommand"))
            }
        }
    }
}
