use std::fmt;

use belfry_codec::amqp091::{self as codec, Method, MethodId};
use belfry_dialect::amqp091 as dialect;
use belfry_session::{Refusal, RefusalKind};
use bytes::BytesMut;

/// Why a channel or the connection is closed. The code decides which.
#[derive(Debug)]
pub(crate) struct Fault {
    pub(crate) code: Code,
    text: String,
    cause: MethodId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Code {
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

impl Code {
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
        Code::PreconditionFailed.because(reason)
    }

    pub(crate) fn unexpected(method: &Method<'_>) -> Self {
        let id @ MethodId { class, method } = method.id();
        Code::CommandInvalid
            .because(format_args!("method {method} of class {class} is out of place"))
            .during(id)
    }

    pub(crate) fn during(self, cause: MethodId) -> Self {
        Self { cause, ..self }
    }

    pub(crate) fn spares_connection(&self) -> bool {
        (400..500).contains(&(self.code as u16))
    }

    /// Channel 0 is the connection.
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
            RefusalKind::NotFound => Code::NotFound,
            RefusalKind::Locked => Code::ResourceLocked,
            RefusalKind::InUse | RefusalKind::Reserved | RefusalKind::Forbidden => Code::AccessRefused,
            _ => Code::PreconditionFailed,
        };
        code.because(refusal)
    }
}

impl From<codec::Error> for Fault {
    fn from(error: codec::Error) -> Self {
        match error {
            codec::Error::FieldType(_) => Code::InternalError.because(error),
            codec::Error::ContentClass(_) => Code::UnexpectedFrame.because(error),
            codec::Error::UnknownMethod(id) => Code::NotImplemented.because(error).during(id),
            _ => Code::FrameError.because(error),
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
