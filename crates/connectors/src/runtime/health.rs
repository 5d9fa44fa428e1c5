//! The events through which connectors tell the alerts of failures and recoveries.

use belfry_message::{Name, Timestamp};

use super::status::Kind;

/// A connector's failure began, happened again, or is over.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct HealthEvent {
    pub(crate) kind: Kind,
    pub(crate) name: Name,
    pub(crate) vhost: Name,
    /// The local queue that the connector consumes from or fills.
    pub(crate) queue: Option<Name>,
    pub(crate) failure: FailureKind,
    /// `None` announces the recovery.
    pub(crate) cause: Option<String>,
    pub(crate) at: Timestamp,
}

/// The failures of a connector that raise an alert.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum FailureKind {
    /// The connector deactivated itself.
    Stopped,
    /// Its endpoint, remote broker or folder cannot be reached.
    Outage,
    /// A file was moved to `error/`.
    FileFailed,
}
