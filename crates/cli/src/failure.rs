use std::io;
use std::process::ExitCode;

use crate::output;

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) kind: Kind,
    pub(crate) cause: String,
}

/// The values are exit statuses, which scripts rely on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// The reader, such as `head`, has had enough.
    OutputClosed = 0,
    Other = 1,
    Usage = 2,
    NotFound = 3,
    Refused = 4,
    Unreachable = 5,
    NoMessage = 6,
    NotConfirmed = 7,
    /// The login failed, or the user lacks a right.
    Denied = 8,
}

impl Kind {
    pub(crate) fn because(self, cause: impl Into<String>) -> Failure {
        Failure { kind: self, cause: cause.into() }
    }
}

impl Failure {
    pub(crate) fn of_output(error: io::Error) -> Self {
        let kind = if error.kind() == io::ErrorKind::BrokenPipe { Kind::OutputClosed } else { Kind::Other };
        kind.because(format!("cannot write to standard output: {error}"))
    }

    /// Adds what the failure leaves behind.
    pub(crate) fn leaving(self, consequence: &str) -> Self {
        self.kind.because(format!("{}; {consequence}", self.cause))
    }

    pub(crate) fn report(&self) -> ExitCode {
        if self.kind != Kind::OutputClosed {
            output::note(&self.cause);
        }
        ExitCode::from(self.kind as u8)
    }
}
