//! Asks the user before a change that cannot be undone.

use std::io::{self, IsTerminal};

use clap::Args;

use crate::error::{CliResult, ErrorKind};
use crate::{output, text};

/// The `--yes` flag of a destructive command.
#[derive(Args, Clone, Copy)]
pub(crate) struct Confirmation {
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

impl Confirmation {
    /// Fails unless the user agrees. `question` is called only when needed, since it may make a request.
    pub(crate) fn ask(self, question: impl FnOnce() -> CliResult<String>) -> CliResult {
        if self.yes {
            return Ok(());
        }
        // Without a terminal, nobody would see the question, and piped input must not count as an answer.
        if !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
            let cause = "this cannot be undone, and there is no terminal to ask on: add --yes to go ahead";
            return Err(ErrorKind::NotConfirmed.error(cause));
        }
        output::write_stderr(&format!("{} [y/N] ", text::line(&question()?)));
        let mut answer = String::new();
        match io::stdin().read_line(&mut answer).map(|_| answer.trim().to_lowercase()).as_deref() {
            Ok("y" | "yes") => Ok(()),
            _ => Err(ErrorKind::NotConfirmed.error("nothing was changed")),
        }
    }
}
