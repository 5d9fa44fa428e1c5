//! What identifies a connection, and the messages that it has sent.

use belfry_journal::SubscriptionRecord;
use belfry_message::{Fingerprint, Name};

/// One connection, for as long as the broker runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ClientKey {
    pub(crate) number: u64,
    /// Marks its messages. It is the same for connections of one user with one client id.
    pub(crate) sender: Fingerprint,
    /// The same for the client id alone, which is what a no-local subscription stores beside its owner.
    pub(crate) id: Fingerprint,
}

/// A user changes only these bits of its client id's fingerprint. So a subscription that was made before
/// there were users still knows its client by the others.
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
