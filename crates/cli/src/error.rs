//! How a command fails: a message for the user and an exit status for scripts.

use std::io;

/// The result of a command, or of a step of one.
pub(crate) type CliResult<T = ()> = Result<T, CliError>;

/// Why a command failed.
#[derive(Debug)]
pub(crate) struct CliError {
    pub(crate) kind: ErrorKind,
    pub(crate) cause: String,
}

/// The kinds of error. Each value is an exit status that scripts rely on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ErrorKind {
    /// The reader of standard output, such as `head`, has closed it. This ends the command quietly.
    OutputClosed = 0,
    Other = 1,
    /// The command line is wrong.
    Usage = 2,
    NotFound = 3,
    /// The request is well formed, but the broker's state or limits do not allow it.
    Refused = 4,
    Unreachable = 5,
    /// `receive` found nothing.
    NoMessage = 6,
    /// The user did not agree to a change.
    NotConfirmed = 7,
    /// The login failed, or the user lacks a right.
    Denied = 8,
}

impl ErrorKind {
    /// An error of this kind.
    pub(crate) fn error(self, cause: impl Into<String>) -> CliError {
        CliError { kind: self, cause: cause.into() }
    }
}

impl CliError {
    pub(crate) fn from_output_error(error: io::Error) -> Self {
        let kind = if error.kind() == io::ErrorKind::BrokenPipe {
            ErrorKind::OutputClosed
        } else {
            ErrorKind::Other
        };
        kind.error(format!("cannot write to standard output: {error}"))
    }

    /// Appends what the error means for the user, or what to do about it.
    pub(crate) fn with_note(self, consequence: &str) -> Self {
        self.kind.error(format!("{}; {consequence}", self.cause))
    }
}
