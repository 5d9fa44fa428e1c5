use belfry_message::{Address, Content, DEFAULT_PRIORITY, Dialect, Message, Properties, Timestamp, Value};
use bytes::Bytes;

/// A message in no protocol's terms, with the broker's overlay applied. Persistence, priority,
/// expiry and destination are in the envelope.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct View {
    /// The sender's own id, where it gave one that still stands.
    pub message_id: Option<Value>,
    pub correlation_id: Option<Value>,
    pub reply_to: Option<ReplyTo>,
    pub content_type: Option<String>,
    pub content_encoding: Option<String>,
    /// `JMSType`: STOMP's and AMQP 0-9-1's `type`, and AMQP 1.0's `subject`.
    pub subject: Option<String>,
    pub group_id: Option<String>,
    pub group_sequence: Option<i32>,
    pub user_id: Option<String>,
    pub app_id: Option<String>,
    /// The sender's timestamp.
    pub created_at: Option<Timestamp>,
    pub properties: Properties,
    pub annotations: Properties,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ReplyTo {
    Address(Address),
    /// Text with no known prefix. It is passed on as it is, and names a queue.
    Verbatim(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Body {
    #[default]
    Empty,
    /// Valid UTF-8.
    Text(Bytes),
    Binary(Bytes),
    /// A map, list or other typed value, as in a JMS map or stream message.
    Structured(Value),
}

impl Body {
    /// For a protocol that has only bytes. A structured body becomes JSON.
    pub fn to_bytes(&self) -> Bytes {
        match self {
            Self::Empty => Bytes::new(),
            Self::Text(bytes) | Self::Binary(bytes) => bytes.clone(),
            Self::Structured(value) => crate::json::to_json(value).into(),
        }
    }

    /// The content type of those bytes, if the sender names none.
    pub fn implied_type(&self) -> Option<&'static str> {
        match self {
            Self::Empty | Self::Binary(_) => None,
            Self::Text(_) => Some("text/plain"),
            Self::Structured(_) => Some("application/json"),
        }
    }

    /// Whether a body that came over HTTP makes a JMS `TextMessage`.
    pub fn is_text(content_type: Option<&str>, body: &[u8]) -> bool {
        let is_textual = |content_type: &str| {
            let essence = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
            // The last is what `curl -d` calls anything.
            essence.starts_with("text/")
                || matches!(
                    essence.rsplit(['/', '+']).next(),
                    Some("json" | "xml" | "yaml" | "x-www-form-urlencoded")
                )
        };
        content_type.is_none_or(is_textual) && str::from_utf8(body).is_ok()
    }
}

/// What one delivery says about those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Attempt {
    /// The message may have reached a consumer before.
    pub redelivered: bool,
    /// Earlier deliveries, not counting those that were released unseen.
    pub deliveries: u32,
    /// Earlier failed attempts.
    pub failures: u32,
}

impl Attempt {
    /// `JMSXDeliveryCount`, which starts at 1.
    pub fn delivery_count(self) -> u32 {
        self.deliveries.max(self.redelivered.into()).saturating_add(1)
    }
}

impl View {
    pub fn of(message: &Message) -> Self {
        let mut view = Self::of_content(&message.content);
        let overlay = &message.overlay;
        overlay.properties.apply(&mut view.properties);
        overlay.annotations.apply(&mut view.annotations);
        if overlay.renamed {
            view.message_id = None;
        }
        if overlay.retimed && message.envelope.expires_at.is_some() {
            view.created_at = Some(message.envelope.enqueued_at);
        }
        view
    }

    /// What a sender has said, without a look at the body.
    pub fn of_head(content: &Content) -> Self {
        Self::of_content(&Content {
            dialect: content.dialect,
            head: content.head.clone(),
            body: Bytes::new(),
        })
    }

    fn of_content(content: &Content) -> Self {
        match content.dialect {
            Dialect::Stomp => crate::stomp::view(content),
            Dialect::Amqp10 => crate::amqp10::view(content),
            Dialect::Amqp091 => crate::amqp091::view(content),
        }
    }

    pub fn property(&self, name: &str) -> Option<&Value> {
        self.properties.iter().find_map(|(given, value)| (given == name).then_some(value))
    }

    /// What a selector sees under `name`: a JMS header field or a property.
    pub fn jms_field(&self, name: &str, message: &Message, attempt: Attempt) -> Option<Value> {
        let envelope = &message.envelope;
        let millis = |time: Timestamp| Value::U64(time.as_millis());
        match name {
            "JMSMessageID" => Some(match &self.message_id {
                Some(id) => jms_id(id, true).into(),
                None => message.id.to_string().into(),
            }),
            "JMSCorrelationID" => self.correlation_id.as_ref().map(|id| jms_id(id, false).into()),
            "JMSDeliveryMode" => {
                Some(if envelope.persistent { "PERSISTENT" } else { "NON_PERSISTENT" }.into())
            }
            "JMSPriority" => Some(Value::U8(envelope.priority.unwrap_or(DEFAULT_PRIORITY).min(9))),
            "JMSTimestamp" => Some(millis(self.created_at.unwrap_or(envelope.enqueued_at))),
            "JMSExpiration" => Some(millis(envelope.expires_at.unwrap_or(Timestamp::EPOCH))),
            "JMSType" => self.subject.clone().map(Value::Text),
            "JMSRedelivered" => Some(Value::Bool(attempt.redelivered)),
            "JMSXDeliveryCount" => Some(Value::U32(attempt.delivery_count())),
            "JMSXGroupID" => self.group_id.clone().map(Value::Text),
            "JMSXGroupSeq" => self.group_sequence.map(Value::I32),
            "JMSXUserID" => self.user_id.clone().map(Value::Text),
            _ => self.property(name).cloned().or_else(|| self.aliased_field(name, message, attempt)),
        }
    }

    /// Artemis's names for the header fields, and those of STOMP's that take quotes in a selector.
    fn aliased_field(&self, name: &str, message: &Message, attempt: Attempt) -> Option<Value> {
        let Message { envelope, content, .. } = message;
        let jms = |name| self.jms_field(name, message, attempt);
        match name {
            "AMQPriority" => jms("JMSPriority"),
            "AMQExpiration" => jms("JMSExpiration"),
            "AMQTimestamp" => jms("JMSTimestamp"),
            "AMQGroupID" => jms("JMSXGroupID"),
            "AMQUserID" | "message-id" => jms("JMSMessageID"),
            "AMQDurable" => Some(if envelope.persistent { "DURABLE" } else { "NON_DURABLE" }.into()),
            "AMQSize" => Some(Value::U64((content.head.len() + content.body.len()) as u64)),
            "AMQAddress" => Some((&**envelope.destination.name()).into()),
            "correlation-id" => jms("JMSCorrelationID"),
            "content-type" => self.content_type.clone().map(Value::Text),
            "content-encoding" => self.content_encoding.clone().map(Value::Text),
            "app-id" => self.app_id.clone().map(Value::Text),
            "reply-to" => self.reply_to.as_ref().map(|reply_to| match reply_to {
                ReplyTo::Address(address) => address.to_string().into(),
                ReplyTo::Verbatim(text) => text.as_str().into(),
            }),
            _ => None,
        }
    }
}

/// An id as a JMS application sees it. Only a message id must begin with `ID:`.
pub fn jms_id(id: &Value, needs_prefix: bool) -> String {
    match id {
        Value::Text(text) if needs_prefix && !text.starts_with("ID:") => format!("ID:AMQP_NO_PREFIX:{text}"),
        Value::Uuid(_) => format!("ID:AMQP_UUID:{id}"),
        Value::U64(_) => format!("ID:AMQP_ULONG:{id}"),
        Value::Binary(_) => format!("ID:AMQP_BINARY:{id}"),
        _ => id.to_string(),
    }
}

/// Undoes `jms_id`, so that a reply which copies an AMQP request's id gives it back in its own type.
pub(crate) fn typed_id(text: String) -> Value {
    let typed = text.strip_prefix("ID:AMQP_").and_then(|rest| match rest.split_once(':')? {
        ("ULONG", digits) => digits.parse().ok().map(Value::U64),
        ("UUID", digits) => hex::decode(digits.replace('-', "")).ok()?.try_into().ok().map(Value::Uuid),
        ("BINARY", digits) => hex::decode(digits).ok().map(|bytes| Value::Binary(bytes.into())),
        _ => None,
    });
    typed.unwrap_or(Value::Text(text))
}
