//! What connectors tell the alerts.

use belfry_message::{Name, Timestamp};

use crate::Kind;

/// A connector's trouble began, happened again, or is over.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Incident {
    pub(crate) kind: Kind,
    pub(crate) name: Name,
    pub(crate) vhost: Name,
    /// The local queue that the connector takes from or fills.
    pub(crate) queue: Option<Name>,
    pub(crate) trouble: Trouble,
    /// `None` announces the recovery.
    pub(crate) cause: Option<String>,
    pub(crate) at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Trouble {
    /// It deactivated itself.
    Stopped,
    /// What it works with cannot be reached.
    Outage,
    FileFailed,
}
