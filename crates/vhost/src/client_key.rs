//! What identifies a connection, and the messages that it has sent.

use belfry_journal::SubscriptionRecord;
use belfry_message::{Fingerprint, Name};

/// Identifies one connection within a run of the broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ClientKey {
    pub(crate) number: u64,
    /// Stamped on the messages that it sends. Connections with the same user and client id share it.
    pub(crate) sender: Fingerprint,
    /// The fingerprint of the client id alone, which a no-local subscription stores beside its owner.
    pub(crate) id: Fingerprint,
}

/// The user's name affects only these bits of a sender's fingerprint. A subscription that was created before
/// the broker had users can therefore still recognise its client by the other bits.
pub(crate) const USER_BITS: u64 = 0xffff;

pub(crate) fn sender_of(id: Fingerprint, user: Option<&Name>) -> Fingerprint {
    Fingerprint(id.0 ^ user.map_or(0, |user| Fingerprint::of(user.as_bytes()).0 & USER_BITS))
}

/// Whether a no-local subscription leaves out this sender's messages.
pub(crate) fn skips(subscription: &SubscriptionRecord, sender: Option<Fingerprint>) -> bool {
    subscription.skipped_sender.zip(sender).is_some_and(|(id, sender)| {
        (id.0 ^ sender.0) & !USER_BITS == 0
            && (sender == id
                || subscription.owner.as_ref().is_none_or(|owner| sender == sender_of(id, Some(owner))))
    })
}
