//! The reasons for which a frame is refused.

use belfry_codec::stomp::Command;
use belfry_dialect::stomp::BadHeader;
use belfry_message::{AddressError, DestinationError, MAX_NAME_BYTES, Name};
use belfry_session::RefusalKind;

/// Why a frame was refused. The text is the ERROR's `message`.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("no version is shared: this broker speaks STOMP 1.0, 1.1 and 1.2")]
    NoSharedVersion,
    #[error("heart-beat must be two numbers of milliseconds, such as 10000,10000")]
    BadHeartBeat,
    #[error("the first frame must be CONNECT or STOMP, not {0}")]
    NotConnected(Command),
    #[error("the connection is already open")]
    AlreadyConnected,
    #[error("{0} is not a command that a client sends")]
    ServersCommand(Command),
    #[error("{0} needs the header {1}")]
    MissingHeader(Command, &'static str),
    #[error("{0} is longer than the limit of {MAX_NAME_BYTES} bytes")]
    TooLong(&'static str),
    #[error(
        "the destination '{0}' is neither an existing queue nor of the form /queue/NAME, /topic/NAME or \
         /exchange/NAME/KEY"
    )]
    UnknownDestination(Name),
    #[error("no queue '{0}' was found, and only /queue/ would make it")]
    NoQueue(Name),
    #[error("'{0}' has a wildcard, which is for SUBSCRIBE: a SEND must name each of its queues")]
    SendToWildcard(Name),
    #[error("the header {header} is not supported: {remedy}")]
    Unsupported { header: String, remedy: String },
    #[error("{0} cannot be used with {1}")]
    Incompatible(&'static str, &'static str),
    #[error("the connection has reached the limit of {0} {1}")]
    TooMany(usize, &'static str),
    #[error("there is already a subscription with the id '{0}'")]
    SubscriptionExists(String),
    #[error("there is no subscription '{0}'")]
    UnknownSubscription(String),
    #[error("a durable subscription needs a client-id on CONNECT, unless it has shared:true")]
    NoClientId,
    #[error("shared:true needs subscription-name or durable-subscription-name")]
    NoSharedName,
    #[error("a durable subscription needs the header id")]
    DurableWithoutId,
    #[error(
        "the durable subscription '{0}' was made without queue arguments: use it so, or delete it with \
         UNSUBSCRIBE and durable:true"
    )]
    MadeWithoutArguments(String),
    #[error("the subscription's topic has these options in its name: subscribe to /exchange/amq.topic/{0}")]
    OptionsInStoredName(Name),
    #[error("the transaction '{0}' has already begun")]
    TransactionExists(String),
    #[error("there is no open transaction '{0}'")]
    UnknownTransaction(String),
    #[error("no delivery '{0}' waits for an ack on this connection")]
    UnknownDelivery(String),
    #[error("the delivery '{0}' went back to its queue when its subscription ended")]
    Unsubscribed(String),
    #[error(transparent)]
    Header(#[from] BadHeader),
    #[error(transparent)]
    Address(#[from] AddressError),
    #[error(transparent)]
    Destination(#[from] DestinationError),
    #[error(transparent)]
    Broker(#[from] belfry_session::Refusal),
}

impl Refusal {
    /// The same refusal in the session's type, so that the session can report it in order.
    pub(crate) fn for_session(&self) -> belfry_session::Refusal {
        match self {
            Self::Broker(refusal) => refusal.clone(),
            _ => belfry_session::Refusal::new(RefusalKind::Invalid, self),
        }
    }
}

/// Bounds a name that the connection will keep, or that an error may repeat.
pub(crate) fn check_length<T: AsRef<str>>(header: &'static str, value: T) -> Result<T, Refusal> {
    if value.as_ref().len() > MAX_NAME_BYTES { Err(Refusal::TooLong(header)) } else { Ok(value) }
}
