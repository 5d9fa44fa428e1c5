use std::io::{self, IsTerminal};

use clap::Args;

use crate::failure::{Kind, Outcome};
use crate::{output, text};

#[derive(Args, Clone, Copy)]
pub(crate) struct Confirmation {
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

impl Confirmation {
    /// The question is worked out only if it is to be asked, since that may take a request.
    pub(crate) fn ask(self, question: impl FnOnce() -> Outcome<String>) -> Outcome {
        if self.yes {
            return Ok(());
        }
        // A question that nobody sees would hang, and piped text is nobody's answer.
        if !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
            let cause = "this cannot be undone, and there is no terminal to ask on: add --yes to go ahead";
            return Err(Kind::NotConfirmed.because(cause));
        }
        output::write_aside(&format!("{} [y/N] ", text::line(&question()?)));
        let mut answer = String::new();
        match io::stdin().read_line(&mut answer).map(|_| answer.trim().to_lowercase()).as_deref() {
            Ok("y" | "yes") => Ok(()),
            _ => Err(Kind::NotConfirmed.because("nothing was changed")),
        }
    }
}
