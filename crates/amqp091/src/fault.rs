//! Errors that close a channel or the connection, with their reply codes.

use std::fmt;

use belfry_codec::amqp091::{self as codec, Method, MethodId};
use belfry_dialect::amqp091 as dialect;
use belfry_session::{Refusal, RefusalKind};
use bytes::BytesMut;

/// A channel or connection exception. A 4xx code closes the channel, and any other the connection.
#[derive(Debug)]
pub(crate) struct Fault {
    pub(crate) code: ReplyCode,
    text: String,
    cause: MethodId,
}

/// The reply code of a `channel.close` or `connection.close`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReplyCode {
    ConnectionForced = 320,
    AccessRefused = 403,
    NotFound = 404,
    ResourceLocked = 405,
    PreconditionFailed = 406,
    FrameError = 501,
    CommandInvalid = 503,
    ChannelError = 504,
    UnexpectedFrame = 505,
    ResourceError = 506,
    NotAllowed = 530,
    NotImplemented = 540,
    InternalError = 541,
}

impl ReplyCode {
    pub(crate) fn because(self, reason: impl fmt::Display) -> Fault {
        let name = match self {
            Self::ConnectionForced => "CONNECTION_FORCED",
            Self::AccessRefused => "ACCESS_REFUSED",
            Self::NotFound => "NOT_FOUND",
            Self::ResourceLocked => "RESOURCE_LOCKED",
            Self::PreconditionFailed => "PRECONDITION_FAILED",
            Self::FrameError => "FRAME_ERROR",
            Self::CommandInvalid => "COMMAND_INVALID",
            Self::ChannelError => "CHANNEL_ERROR",
            Self::UnexpectedFrame => "UNEXPECTED_FRAME",
            Self::ResourceError => "RESOURCE_ERROR",
            Self::NotAllowed => "NOT_ALLOWED",
            Self::NotImplemented => "NOT_IMPLEMENTED",
            Self::InternalError => "INTERNAL_ERROR",
        };
        Fault { code: self, text: format!("{name} - {reason}"), cause: MethodId::default() }
    }
}

impl Fault {
    pub(crate) fn precondition(reason: impl fmt::Display) -> Self {
        ReplyCode::PreconditionFailed.because(reason)
    }

    pub(crate) fn unexpected(method: &Method<'_>) -> Self {
        let id @ MethodId { class, method } = method.id();
        ReplyCode::CommandInvalid
            .because(format_args!("method {method} of class {class} is out of place"))
            .during(id)
    }

    /// Records the method that caused the fault.
    pub(crate) fn during(self, cause: MethodId) -> Self {
        Self { cause, ..self }
    }

    pub(crate) fn closes_only_channel(&self) -> bool {
        (400..500).contains(&(self.code as u16))
    }

    /// Writes `channel.close`, or `connection.close` for channel 0.
    pub(crate) fn put_close(&self, out: &mut BytesMut, channel: u16) {
        let (code, text, cause) = (self.code as u16, self.text.as_str(), self.cause);
        match channel {
            0 => Method::ConnectionClose { code, text, cause }.put(out, 0),
            _ => Method::ChannelClose { code, text, cause }.put(out, channel),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal.kind {
            RefusalKind::NotFound => ReplyCode::NotFound,
            RefusalKind::Locked => ReplyCode::ResourceLocked,
            RefusalKind::InUse | RefusalKind::Reserved | RefusalKind::Forbidden => ReplyCode::AccessRefused,
            _ => ReplyCode::PreconditionFailed,
        };
        code.because(refusal)
    }
}

impl From<codec::Error> for Fault {
    fn from(error: codec::Error) -> Self {
        match error {
            codec::Error::FieldType(_) => ReplyCode::InternalError.because(error),
            codec::Error::ContentClass(_) => ReplyCode::UnexpectedFrame.because(error),
            codec::Error::UnknownMethod(id) => ReplyCode::NotImplemented.because(error).during(id),
            _ => ReplyCode::FrameError.because(error),
        }
    }
}

impl From<dialect::Refusal> for Fault {
    fn from(refusal: dialect::Refusal) -> Self {
        match refusal {
            dialect::Refusal::Malformed(error) => error.into(),
            dialect::Refusal::TooManyHeaders(_) => {
                Self::precondition(format_args!("{refusal} (max_headers)"))
            }
            _ => Self::precondition(refusal),
        }
    }
}
