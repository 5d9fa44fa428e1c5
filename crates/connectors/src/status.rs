//! What operators see of a connector.

use std::fmt;

use belfry_message::{Name, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub kind: Kind,
    pub name: Name,
    pub vhost: Name,
    /// The local queue that it takes from or fills.
    pub queue: Option<Name>,
    /// Where it takes from and where it delivers, without secrets.
    pub source: String,
    pub target: String,
    pub state: State,
    /// Why it is in that state, in words.
    pub reason: String,
    pub counters: Counters,
    pub last_error: Option<LastError>,
    /// Its next tick, look or retry, or when it will activate itself.
    pub next_run: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Forwarder,
    FileSource,
    Alert,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Running,
    /// For messages, files or its next run.
    Waiting,
    /// Something has failed, and it will try again.
    Retrying,
    /// By its configuration or an operator.
    Inactive,
    /// It deactivated itself after a failure.
    Stopped,
}

/// Since the program started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Messages forwarded or loaded, or alerts sent.
    pub messages: u64,
    /// Failed attempts of any kind.
    pub failures: u64,
    /// Messages or files that it has given up on.
    pub given_up: u64,
    /// Files loaded whole.
    pub files: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LastError {
    pub text: String,
    pub at: Timestamp,
}

impl Kind {
    /// Its table in the configuration.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Forwarder => "forwarder",
            Self::FileSource => "file_source",
            Self::Alert => "alert",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.as_str().replace('_', " "))
    }
}

impl State {
    pub const ALL: [Self; 5] = [Self::Running, Self::Waiting, Self::Retrying, Self::Inactive, Self::Stopped];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Retrying => "retrying",
            Self::Inactive => "inactive",
            Self::Stopped => "stopped",
        }
    }

    pub fn is_active(self) -> bool {
        !matches!(self, Self::Inactive | Self::Stopped)
    }
}
