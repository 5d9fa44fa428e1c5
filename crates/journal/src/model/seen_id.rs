//! What duplicate detection remembers.

use belfry_message::{Fingerprint, Name, Timestamp};

/// A duplicate id that a destination has seen, which is remembered until `until`.
#[derive(Clone, Debug, PartialEq)]
pub struct SeenId {
    pub until: Timestamp,
    /// The fingerprint of the first message's body.
    pub body: Fingerprint,
    /// The job that the first send made, if any.
    pub job: Option<Name>,
}
