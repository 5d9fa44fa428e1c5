//! Decides whether a message of another broker may be taken from it. Once it is acknowledged there,
//! whatever did not come along is lost.

use belfry_dialect::{Attempt, View};
use belfry_message::{Address, Draft, Envelope, Message, MessageId, Name, Overlay, Value};
use belfry_selector::Selector;
use belfry_vhost::now;

use crate::RemoteMessage;

/// By how their names begin. ActiveMQ's covers Artemis.
const SERVERS_WITH_SELECTORS: [&str; 2] = ["ActiveMQ", "Belfry"];

pub(super) struct Intake {
    queue: Name,
    /// Set if the other broker may have ignored it, as RabbitMQ does.
    selector: Option<Selector>,
    /// ActiveMQ shows a JMS map, object or stream message as empty text.
    doubts_empty_text: bool,
}

impl Intake {
    /// `server` is what the other broker calls itself.
    pub(super) fn new(server: &str, queue: Name, selector: Option<&str>, takes_empty_bodies: bool) -> Self {
        let has_selectors = SERVERS_WITH_SELECTORS.iter().any(|name| server.starts_with(name));
        let selector = selector.filter(|_| !has_selectors).unwrap_or_default();
        Self {
            queue,
            selector: Selector::parse(selector).expect("it was checked when it was read"),
            doubts_empty_text: !takes_empty_bodies && server.starts_with("ActiveMQ"),
        }
    }

    /// The message for Belfry to send, or why it must stay where it is.
    pub(super) fn admit(&self, remote: &RemoteMessage) -> Result<Draft, String> {
        let id = remote.id();
        let draft = remote.draft().map_err(|error| format!("{id:?}: {error}"))?;
        if self.doubts_empty_text && remote.body().is_empty() && remote.header("content-length").is_none() {
            return Err(format!(
                "{id:?} shows no body over STOMP, as a JMS map, object or stream message would; move it \
                 away there, or set empty_bodies = true if the queue has only text and bytes"
            ));
        }
        if self.selector.as_ref().is_some_and(|selector| !self.matches(selector, remote, &draft)) {
            return Err(format!(
                "{id:?} does not match the selector, so that broker ignores selectors; remove the \
                 selector, or route the wanted messages to a queue of their own there"
            ));
        }
        Ok(draft)
    }

    /// As if it were in a queue here.
    pub(super) fn message(&self, Draft { priority, group, content, .. }: Draft) -> Message {
        let envelope = Envelope {
            destination: Address::Queue(self.queue.clone()),
            persistent: true,
            priority,
            enqueued_at: now().wall,
            expires_at: None,
            group,
            sender: None,
        };
        let id = MessageId::default();
        Message { id, body_id: id, envelope, content, overlay: Overlay::default() }
    }

    fn matches(&self, selector: &Selector, remote: &RemoteMessage, draft: &Draft) -> bool {
        let is_set = |name| remote.header(name).as_deref() == Some("true");
        let mut message = self.message(draft.clone());
        message.envelope.persistent = is_set("persistent");
        let (view, attempt) =
            (View::of(&message), Attempt { redelivered: is_set("redelivered"), ..Attempt::default() });
        let field = |name: &str| match name {
            "JMSMessageID" => Some(Value::from(remote.id().into_owned())),
            _ => view.jms_field(name, &message, attempt),
        };
        selector.matches(field, true)
    }
}
