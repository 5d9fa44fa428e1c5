use std::borrow::Cow;

use belfry_codec::stomp::{Frame, Headers, Version};
use belfry_dialect::stomp::{BadHeader, Intake};
use belfry_message::{ControlHeaders, Draft};
use bytes::Bytes;

/// A MESSAGE frame from another broker.
#[derive(Clone, Debug)]
pub struct RemoteMessage {
    pub ack: AckToken,
    frame: Frame,
}

/// Names a delivery to the connection that it came on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AckToken(Vec<(&'static str, String)>);

impl AckToken {
    pub(super) fn headers(&self) -> Vec<(&str, &str)> {
        self.0.iter().map(|(name, value)| (*name, value.as_str())).collect()
    }
}

impl RemoteMessage {
    pub(super) fn new(frame: Frame, version: Version) -> Self {
        let names: &[_] = match version {
            Version::V1_2 => &[("id", "ack")],
            _ => &[("message-id", "message-id"), ("subscription", "subscription")],
        };
        let token =
            names.iter().filter_map(|&(ours, theirs)| Some((ours, frame.header(theirs)?.into_owned())));
        Self { ack: AckToken(token.collect()), frame }
    }

    /// ActiveMQ and Belfry give the same one on a redelivery. RabbitMQ does not.
    pub fn id(&self) -> Cow<'_, str> {
        self.header("message-id").unwrap_or_default()
    }

    pub fn header(&self, name: &str) -> Option<Cow<'_, str>> {
        self.frame.header(name)
    }

    pub fn headers(&self) -> Headers<'_> {
        self.frame.headers()
    }

    pub fn body(&self) -> &Bytes {
        &self.frame.body
    }

    /// The same message for Belfry to send. It is persistent, because the other broker forgets it.
    /// Headers that address a broker have done their work there, and do not act again.
    pub fn draft(&self) -> Result<Draft, BadHeader> {
        let draft = Intake::default().read(self.headers()).into_draft(self.body().clone(), None)?;
        Ok(Draft { persistent: true, control_headers: ControlHeaders::default(), ..draft })
    }
}
