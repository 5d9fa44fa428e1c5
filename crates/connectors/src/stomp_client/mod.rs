//! A STOMP client for another broker, used by forwarders and by the import from ActiveMQ.

mod connection;
mod message;
#[cfg(test)]
mod tests;
mod url;

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use belfry_codec::stomp::{Command, DecodeError, Frame, Limits, Version};
use tokio::time::timeout;

use self::connection::Connection;
use self::message::AckToken;
pub(crate) use self::message::RemoteMessage;
pub use self::url::RemoteUrl;

/// How much of the other broker's error is repeated.
const MAX_REFUSAL_CHARACTERS: usize = 300;

/// One STOMP connection. It is unusable after an error. When it fails or is dropped, the broker requeues
/// the messages that were not acknowledged.
pub(crate) struct StompClient {
    connection: Connection,
    server: String,
    timeout: Duration,
    /// Messages that arrived while a receipt was awaited.
    buffered: VecDeque<Frame>,
    /// The last id given to a subscription or a receipt.
    last_number: u64,
}

/// Timeouts and size limits for a connection.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ClientOptions {
    /// The limit for connecting, for a receipt, and for a write that makes no progress.
    pub(crate) timeout: Duration,
    pub(crate) heart_beat: Duration,
    pub(crate) max_message_size: usize,
    pub(crate) max_header_size: usize,
    pub(crate) max_headers: usize,
}

impl Default for ClientOptions {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(30),
            heart_beat: Duration::from_secs(10),
            max_message_size: 64 << 20,
            max_header_size: 256 << 10,
            max_headers: 1000,
        }
    }
}

/// Why a connection to another broker failed.
#[derive(Debug, thiserror::Error)]
pub enum RemoteError {
    #[error("cannot connect: {0}")]
    Connect(io::Error),
    #[error("the connection failed: {0}")]
    Lost(#[from] io::Error),
    #[error("the broker closed the connection")]
    Closed,
    #[error("the broker gave no answer for {}", humantime::format_duration(*.0))]
    Silent(Duration),
    #[error("the broker refused: {0}")]
    Refused(String),
    #[error("the broker sent a frame that cannot be taken: {0}")]
    Unreadable(#[from] DecodeError),
    #[error(
        "the port does not answer in STOMP 1.1 or 1.2; check its number, and whether it needs stomp+ssl://"
    )]
    NotStomp,
}

impl StompClient {
    pub(crate) async fn connect(url: &RemoteUrl, options: ClientOptions) -> Result<Self, RemoteError> {
        let limits = Limits {
            header_bytes: options.max_header_size,
            headers: options.max_headers,
            body_bytes: options.max_message_size,
        };
        let open =
            async { log_in(Connection::open(url, limits, options.timeout).await?, url, options).await };
        let (connection, server) =
            timeout(options.timeout, open).await.map_err(|_| RemoteError::Silent(options.timeout))??;
        Ok(Self { connection, server, timeout: options.timeout, buffered: VecDeque::new(), last_number: 0 })
    }

    /// The broker's `server` header, such as `ActiveMQ/6.1.0`.
    pub(crate) fn server(&self) -> &str {
        &self.server
    }

    /// Subscribes with individual acknowledgements, and at most `prefetch` messages in flight.
    pub(crate) async fn subscribe(
        &mut self,
        destination: &str,
        prefetch: u32,
        headers: &[(&str, &str)],
    ) -> Result<(), RemoteError> {
        let prefetch = prefetch.max(1).to_string();
        // ActiveMQ's spelling, and RabbitMQ's.
        let ack_headers = [
            ("ack", "client-individual"),
            ("activemq.prefetchSize", &prefetch),
            ("prefetch-count", &prefetch),
        ];
        self.subscribe_auto_ack(destination, &[&ack_headers, headers].concat()).await
    }

    /// Subscribes to messages that need no acknowledgement.
    pub(crate) async fn subscribe_auto_ack(
        &mut self,
        destination: &str,
        headers: &[(&str, &str)],
    ) -> Result<(), RemoteError> {
        let id = self.next_number();
        self.request(Command::Subscribe, &[&[("id", &*id), ("destination", destination)], headers].concat())
            .await
    }

    /// Waits for the next message. This is cancel safe.
    pub(crate) async fn next(&mut self) -> Result<RemoteMessage, RemoteError> {
        loop {
            let frame = match self.buffered.pop_front() {
                Some(frame) => frame,
                None => read(&mut self.connection).await?,
            };
            if frame.command == Command::Message {
                return Ok(RemoteMessage::new(frame, self.connection.version()));
            }
        }
    }

    pub(crate) fn ack(&self, token: &AckToken) {
        self.connection.write(Command::Ack, &token.headers());
    }

    /// Sends a message without a body, and asks for no receipt. A refusal fails a later call.
    pub(crate) fn send(&self, destination: &str, headers: &[(&str, &str)]) {
        self.connection.write(Command::Send, &[&[("destination", destination)], headers].concat());
    }

    /// Sends a heart-beat now.
    pub(crate) fn heart_beat(&self) {
        self.connection.heart_beat();
    }

    /// Returns once the broker has acted on every earlier frame.
    pub(crate) async fn close(mut self) -> Result<(), RemoteError> {
        self.request(Command::Disconnect, &[]).await
    }

    async fn request(&mut self, command: Command, headers: &[(&str, &str)]) -> Result<(), RemoteError> {
        let receipt = self.next_number();
        self.connection.write(command, &[&[("receipt", &*receipt)], headers].concat());
        let answer = async {
            loop {
                let frame = read(&mut self.connection).await?;
                match frame.command {
                    Command::Receipt if frame.header("receipt-id").as_deref() == Some(&receipt) => {
                        return Ok(());
                    }
                    Command::Message => self.buffered.push_back(frame),
                    _ => {}
                }
            }
        };
        timeout(self.timeout, answer).await.map_err(|_| RemoteError::Silent(self.timeout))?
    }

    fn next_number(&mut self) -> String {
        self.last_number += 1;
        self.last_number.to_string()
    }
}

/// Sends CONNECT and negotiates the version and heart-beats. Also returns the `server` header.
async fn log_in(
    mut connection: Connection,
    url: &RemoteUrl,
    options: ClientOptions,
) -> Result<(Connection, String), RemoteError> {
    let offer = format!("{0},{0}", options.heart_beat.as_millis());
    let mut headers =
        vec![("accept-version", "1.1,1.2"), ("host", url.virtual_host()), ("heart-beat", &offer)];
    if let Some((user, password)) = url.login() {
        headers.extend([("login", user), ("passcode", password)]);
    }
    connection.write(Command::Connect, &headers);
    let answer = read(&mut connection).await.map_err(|error| match error {
        RemoteError::Unreadable(_) | RemoteError::Closed => RemoteError::NotStomp,
        error => error,
    })?;
    let version = match (answer.command, answer.header("version").as_deref()) {
        (Command::Connected, Some("1.1")) => Version::V1_1,
        (Command::Connected, Some("1.2")) => Version::V1_2,
        _ => return Err(RemoteError::NotStomp),
    };
    let beats = answer.header("heart-beat").unwrap_or_default();
    let (can_send, wants) = beats.split_once(',').unwrap_or_default();
    let agreed = |theirs: &str| {
        let millis = theirs.trim().parse::<u32>().ok().filter(|&millis| millis > 0)?;
        (!options.heart_beat.is_zero()).then(|| options.heart_beat.max(Duration::from_millis(millis.into())))
    };
    connection.set_negotiated(version, agreed(wants), agreed(can_send));
    Ok((connection, answer.header("server").unwrap_or_default().into_owned()))
}

/// Reads the next frame, and turns an ERROR frame into an error.
async fn read(connection: &mut Connection) -> Result<Frame, RemoteError> {
    let frame = connection.read().await?;
    if frame.command != Command::Error {
        return Ok(frame);
    }
    // ActiveMQ's body is a stack trace, and RabbitMQ's says more than its header.
    let (summary, body) = (frame.header("message").unwrap_or_default(), String::from_utf8_lossy(&frame.body));
    let cause = match body.lines().next().unwrap_or_default() {
        detail if detail.is_empty() || (!summary.is_empty() && detail.contains(&*summary)) => {
            summary.into_owned()
        }
        detail if summary.is_empty() => detail.to_owned(),
        detail => format!("{summary}: {detail}"),
    };
    let plain = cause.chars().map(|symbol| if symbol.is_control() { ' ' } else { symbol });
    Err(RemoteError::Refused(plain.take(MAX_REFUSAL_CHARACTERS).collect()))
}
