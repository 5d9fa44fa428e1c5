//! Putting a message together from its frames, and handing it to the session.

use belfry_codec::amqp091::{ContentHeader, Method, MethodId};
use belfry_dialect::Attempt;
use belfry_dialect::amqp091::{Intake, prefixed_address, routing_key};
use belfry_message::{Address, Draft, Message, Name};
use belfry_session::{RefusalKind, SendOptions};
use belfry_transport::Output;
use bytes::Bytes;

use crate::answers::Answer;
use crate::channel::{Channel, Mode};
use crate::client::Client;
use crate::fault::{Code, Fault};

pub(crate) const PUBLISH: MethodId = MethodId { class: 60, method: 40 };

const NO_ROUTE: u16 = 312;

/// A larger body gets a buffer of its own. The draft copies a smaller one out of the read buffer.
const SMALL_BODY_BYTES: usize = 16 * 1024;

/// How much room for properties a channel keeps between messages.
const KEPT_PROPERTY_BYTES: usize = 1024;

/// A channel's latest publish. Most channels publish to one place, so its names are used again.
pub(crate) struct Publisher {
    destination: Address,
    mandatory: bool,
    properties: Vec<u8>,
    awaited: Awaited,
}

enum Awaited {
    Method,
    Header,
    Body { size: usize, received: Vec<u8> },
}

impl Default for Publisher {
    fn default() -> Self {
        Self {
            destination: default_exchange("".into()),
            mandatory: false,
            properties: Vec::new(),
            awaited: Awaited::Method,
        }
    }
}

impl Publisher {
    pub(crate) fn expect_method(&self) -> Result<(), Fault> {
        if matches!(self.awaited, Awaited::Method) { Ok(()) } else { Err(self.unexpected("a method")) }
    }

    fn unexpected(&self, got: &str) -> Fault {
        let expected = match self.awaited {
            Awaited::Method => "a method",
            Awaited::Header => "a content header",
            Awaited::Body { .. } => "a content body",
        };
        Code::UnexpectedFrame.because(format_args!("expected {expected}, got {got}"))
    }

    pub(crate) fn begin(&mut self, exchange: &str, key: &str, mandatory: bool) {
        let last = &self.destination;
        let is_same = matches!(last, Address::Exchange { more_keys: None, .. } | Address::Topic(_))
            && last.exchange_name() == exchange
            && **last.name() == *key;
        if !is_same {
            self.destination = destination(exchange, key);
        }
        (self.mandatory, self.awaited) = (mandatory, Awaited::Header);
    }

    /// Gives the body if that is empty.
    pub(crate) fn take_header(
        &mut self,
        client: &mut Client,
        payload: &[u8],
    ) -> Result<Option<Bytes>, Fault> {
        let Awaited::Header = self.awaited else { return Err(self.unexpected("a content header")) };
        let ContentHeader { body_size, properties } = ContentHeader::parse(payload)?;
        let (max_body, max_properties) = (client.limits.max_message_size, client.limits.max_header_size);
        let Some(size) = usize::try_from(body_size).ok().filter(|size| *size <= max_body) else {
            return Err(Fault::precondition(format_args!(
                "message size {body_size} is larger than max_message_size, {max_body}"
            )));
        };
        if properties.len() > max_properties {
            let size = properties.len();
            return Err(Fault::precondition(format_args!(
                "properties of {size} bytes are larger than max_header_size, {max_properties}"
            )));
        }
        let (total, limit) = (
            client.half_received_bytes + size + properties.len(),
            max_body.saturating_add(max_properties).saturating_mul(2),
        );
        if total > limit {
            return Err(Fault::precondition(format_args!(
                "a connection's half-received messages may total {limit} bytes"
            )));
        }
        client.half_received_bytes = total;
        self.properties.clear();
        self.properties.extend_from_slice(properties);
        self.awaited = Awaited::Body { size, received: Vec::new() };
        if size == 0 { self.take_body(client, Bytes::new()) } else { Ok(None) }
    }

    /// Gives the body once it is whole.
    pub(crate) fn take_body(&mut self, client: &mut Client, part: Bytes) -> Result<Option<Bytes>, Fault> {
        let Awaited::Body { size, received } = &mut self.awaited else {
            return Err(self.unexpected("a content body"));
        };
        let missing = *size - received.len();
        let body = if part.len() > missing {
            return Err(
                Code::FrameError.because(format_args!("a body is longer than the {size} bytes announced"))
            );
        } else if part.len() == *size && *size <= SMALL_BODY_BYTES {
            part
        } else {
            received.reserve_exact(missing);
            received.extend_from_slice(&part);
            if part.len() < missing {
                return Ok(None);
            }
            std::mem::take(received).into()
        };
        self.abandon(client);
        Ok(Some(body))
    }

    /// Gives up the connection's share of memory for the message that is under way.
    pub(crate) fn abandon(&mut self, client: &mut Client) {
        if let Awaited::Body { size, .. } = std::mem::replace(&mut self.awaited, Awaited::Method) {
            client.half_received_bytes -= size + self.properties.len();
        }
    }
}

impl Channel {
    pub(crate) fn publish(
        &mut self,
        client: &mut Client,
        body: Bytes,
        out: &mut Output,
    ) -> Result<(), Fault> {
        let draft = self.draft(client, body)?;
        let Publisher { destination, mandatory, .. } = &mut self.publisher;
        // A requester that has gone is no fault of the responder's: the reply is merely unroutable.
        let is_reply = matches!(destination, Address::TemporaryQueue(_) | Address::TemporaryTopic(_));
        if is_reply && client.session.check_destination(destination).is_err() {
            *destination = default_exchange(routing_key(destination).into());
        }

        let mut options = SendOptions { mandatory: *mandatory, ..SendOptions::default() };
        let answer = match &mut self.mode {
            Mode::Confirming { published } => {
                *published += 1;
                Some(Answer::Published(Some(*published)))
            }
            Mode::Transacted(transaction) => {
                options.transaction = Some(transaction.id);
                None
            }
            // A job's id or a duplicate's body may be refused later, which must close this channel.
            _ => (!draft.control_headers.is_empty()).then_some(Answer::Published(None)),
        };
        options.confirm_id = answer.is_some().then(|| client.answers.next_confirm_id());
        match client.session.send(std::slice::from_ref(destination), draft, options) {
            Ok(Some(unrouted)) => self.put_return(client, &unrouted, out),
            Ok(None) => {}
            Err(refusal) if is_reply && refusal.kind == RefusalKind::NotFound => {
                options
                    .confirm_id
                    .into_iter()
                    .for_each(|confirm_id| client.session.answer_in_turn(confirm_id));
            }
            Err(refusal) => return Err(refusal.into()),
        }
        if let Some(answer) = answer {
            client.answers.owe(self.number, answer);
        }
        Ok(())
    }

    fn draft(&mut self, client: &Client, body: Bytes) -> Result<Draft, Fault> {
        let Publisher { destination, properties, .. } = &mut self.publisher;
        let mut intake = Intake::read(properties, client.limits.max_headers)?;
        let user = &client.terms.user;
        if let Some(claimed) = intake.user_id().filter(|claimed| *claimed != user.as_bytes()) {
            let claimed = String::from_utf8_lossy(claimed);
            return Err(Fault::precondition(format_args!(
                "user_id property set to '{claimed}' but authenticated user was '{user}'"
            )));
        }
        if intake.wants_direct_reply() {
            let missing = || {
                Fault::precondition("fast reply consumer does not exist: consume amq.rabbitmq.reply-to first")
            };
            intake.reply_directly_to(self.consumers.reply_queue().ok_or_else(missing)?);
        }
        // A temporary topic is a fanout, where more keys lead to nobody more.
        if !intake.more_keys().is_empty() && !matches!(destination, Address::TemporaryTopic(_)) {
            let (exchange, key) = (destination.exchange_name().into(), destination.name().clone());
            *destination = Address::Exchange { exchange, key, more_keys: Some(intake.more_keys().into()) };
        }
        let draft = intake.into_draft(body);
        properties.clear();
        properties.shrink_to(KEPT_PROPERTY_BYTES);
        Ok(draft)
    }

    pub(crate) fn put_return(&self, client: &Client, message: &Message, out: &mut Output) {
        let destination = &message.envelope.destination;
        let (exchange, key) = (destination.exchange_name(), &*routing_key(destination));
        Method::BasicReturn { code: NO_ROUTE, text: "NO_ROUTE", exchange, key }.put(out, self.number);
        client.put_content(out, self.number, message, Attempt::default());
    }
}

/// On the default exchange a key may spell any address, since that is where replies are published.
fn destination(exchange: &str, key: &str) -> Address {
    if !exchange.is_empty() {
        return Address::exchange(exchange.into(), key.into());
    }
    match prefixed_address(key) {
        Some(Address::Queue(name)) => default_exchange(name),
        Some(address) => address,
        None => default_exchange(key.into()),
    }
}

fn default_exchange(key: Name) -> Address {
    Address::exchange("".into(), key)
}
