//! From the protocol header to an open virtual host.

use belfry_codec::amqp091::{FRAME_MIN_BYTES, Method, Table};
use belfry_message::{Now, Properties, Value};
use belfry_node::{Credentials, Node, ServerIdentity};
use belfry_session::{Access, Client, Session};
use bytes::BytesMut;

use crate::fault::{Code, Fault};
use crate::names::field;

const CHANNEL_MAX: u16 = 2047;
/// pika takes no more.
const FRAME_MAX: u32 = 131_072;
/// Until a frame size is agreed, which is after the login. It is RabbitMQ's, and has room for a token.
const FIRST_FRAME_MAX: usize = 8192;
const HEARTBEAT_SECONDS: u16 = 60;

/// RabbitMQ's name for a client that gives none.
const ANONYMOUS_USER: &str = "guest";

const CAPABILITIES: [&str; 9] = [
    "authentication_failure_close",
    "basic.nack",
    "connection.blocked",
    "consumer_cancel_notify",
    "consumer_priorities",
    "direct_reply_to",
    "exchange_exchange_bindings",
    "per_consumer_qos",
    "publisher_confirms",
];

/// What has been agreed with the client, and what it said about itself.
#[derive(Clone, Debug)]
pub(crate) struct Terms {
    pub(crate) user: String,
    pub(crate) connection_name: Option<String>,
    pub(crate) channel_max: u16,
    pub(crate) frame_max: usize,
    pub(crate) heartbeat_seconds: u16,
    pub(crate) hears_of_failed_login: bool,
    pub(crate) hears_of_blocking: bool,
    pub(crate) hears_of_cancels: bool,
    /// Celery widens a running consumer's prefetch for each task that it holds until later, and
    /// starves if that is ignored. Other clients expect a new limit to leave running consumers alone.
    pub(crate) resizes_consumers: bool,
}

#[derive(Clone, Copy, Debug)]
enum Awaited {
    StartOk,
    TuneOk,
    Open,
}

pub(crate) struct Handshake {
    awaited: Awaited,
    /// A login that waits to be checked.
    pub(crate) login: Option<Option<Credentials>>,
    /// There is none until the login has been accepted.
    access: Option<Access>,
    pub(crate) terms: Terms,
}

impl Handshake {
    pub(crate) fn new() -> Self {
        let terms = Terms {
            user: String::new(),
            connection_name: None,
            channel_max: CHANNEL_MAX,
            frame_max: FIRST_FRAME_MAX,
            heartbeat_seconds: 0,
            hears_of_failed_login: false,
            hears_of_blocking: false,
            hears_of_cancels: false,
            resizes_consumers: false,
        };
        Self { awaited: Awaited::StartOk, login: None, access: None, terms }
    }

    pub(crate) fn greet(identity: &ServerIdentity, out: &mut BytesMut) {
        let capabilities = CAPABILITIES.map(|name| (name.to_owned(), Value::Bool(true)));
        let properties = vec![
            ("capabilities".to_owned(), Value::Map(capabilities.into())),
            ("product".to_owned(), identity.product.as_str().into()),
            ("version".to_owned(), identity.version.as_str().into()),
            // Whatever Belfry answers as, a person can tell what it is.
            ("information".to_owned(), ServerIdentity::default().to_string().into()),
            ("platform".to_owned(), "Rust".into()),
        ];
        let (mechanisms, locales) = (b"PLAIN AMQPLAIN ANONYMOUS", b"en_US");
        Method::ConnectionStart { major: 0, minor: 9, properties, mechanisms, locales }.put(out, 0);
    }

    /// The last step gives the session.
    pub(crate) fn step(
        &mut self,
        method: Method<'_>,
        node: &Node,
        out: &mut BytesMut,
        now: Now,
    ) -> Result<Option<Session>, Fault> {
        match (self.awaited, method) {
            (Awaited::StartOk, Method::ConnectionStartOk { properties, mechanism, response, .. }) => {
                self.meet(&properties);
                let unreadable = || {
                    Code::AccessRefused
                        .because(format_args!("the login cannot be read with mechanism '{mechanism}'"))
                };
                let credentials = credentials(mechanism, response).ok_or_else(unreadable)?;
                self.terms.user = credentials.as_ref().map_or(ANONYMOUS_USER, |given| &given.user).to_owned();
                self.login = Some(credentials);
            }
            (Awaited::TuneOk, Method::ConnectionTuneOk { channel_max, frame_max, heartbeat }) => {
                self.terms.channel_max =
                    agree("channel_max", channel_max.into(), 1, CHANNEL_MAX.into())? as u16;
                self.terms.frame_max =
                    agree("frame_max", frame_max, FRAME_MIN_BYTES as u32, FRAME_MAX)? as usize;
                self.terms.heartbeat_seconds = heartbeat;
                self.awaited = Awaited::Open;
            }
            (Awaited::Open, Method::ConnectionOpen { virtual_host }) => {
                let vhost = node.vhost(virtual_host).ok_or_else(|| {
                    Code::NotAllowed.because(format_args!(
                        "vhost '{virtual_host}' not found: it is not among virtual_hosts"
                    ))
                })?;
                let client =
                    Client::without_id(self.access.take().expect("open is awaited only after a login"));
                let session =
                    node.open_session(vhost, client, now).map_err(|why| Code::NotAllowed.because(why))?;
                Method::ConnectionOpenOk.put(out, 0);
                return Ok(Some(session));
            }
            (_, method) => return Err(Fault::unexpected(&method)),
        }
        Ok(None)
    }

    pub(crate) fn accept_login(&mut self, access: Access, out: &mut BytesMut) {
        (self.access, self.awaited) = (Some(access), Awaited::TuneOk);
        Method::ConnectionTune {
            channel_max: CHANNEL_MAX,
            frame_max: FRAME_MAX,
            heartbeat: HEARTBEAT_SECONDS,
        }
        .put(out, 0);
    }

    fn meet(&mut self, client: &Properties) {
        let can = |name| match field(client, "capabilities") {
            Some(Value::Map(capabilities)) => field(capabilities, name) == Some(&Value::Bool(true)),
            _ => false,
        };
        self.terms.hears_of_failed_login = can("authentication_failure_close");
        self.terms.hears_of_blocking = can("connection.blocked");
        self.terms.hears_of_cancels = can("consumer_cancel_notify");
        let text = |name| field(client, name).and_then(Value::as_text);
        self.terms.resizes_consumers = text("product") == Some("py-amqp");
        self.terms.connection_name = text("connection_name").map(str::to_owned);
    }
}

/// An anonymous login can be read, and has none.
fn credentials(mechanism: &str, response: &[u8]) -> Option<Option<Credentials>> {
    match mechanism {
        "PLAIN" => Credentials::from_plain(response).map(Some),
        "AMQPLAIN" => {
            let table = Table::parse(response).ok()?.to_properties();
            let text = |name| field(&table, name).and_then(Value::as_text);
            let password = text("PASSWORD").unwrap_or_default().into();
            Some(Some(Credentials { user: text("LOGIN")?.to_owned(), password }))
        }
        "ANONYMOUS" => Some(None),
        _ => None,
    }
}

/// Zero leaves the choice to Belfry.
fn agree(name: &str, wanted: u32, least: u32, most: u32) -> Result<u32, Fault> {
    match wanted {
        0 => Ok(most),
        _ if (least..=most).contains(&wanted) => Ok(wanted),
        _ => {
            Err(Code::NotAllowed.because(format_args!("{name} must be from {least} to {most}, not {wanted}")))
        }
    }
}
