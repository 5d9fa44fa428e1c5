//! A STOMP client for another broker.

mod link;
mod message;
#[cfg(test)]
mod tests;
mod url;

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use belfry_codec::stomp::{Command, DecodeError, Frame, Limits, Version};
use tokio::time::timeout;

use self::link::Link;
pub use self::message::{AckToken, RemoteMessage};
pub use self::url::RemoteUrl;

/// How much of the other broker's error is repeated.
const MAX_REFUSAL_CHARACTERS: usize = 300;

/// One connection. After an error it is of no further use, and what it had not acknowledged goes
/// back to its queues, as it does when this is dropped.
pub struct Remote {
    link: Link,
    server: String,
    timeout: Duration,
    /// What arrived while a receipt was awaited.
    early: VecDeque<Frame>,
    /// Numbers subscriptions and receipts.
    last_number: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct RemoteOptions {
    /// For connecting, for a receipt, and for a write that makes no progress.
    pub timeout: Duration,
    pub heart_beat: Duration,
    pub max_message_size: usize,
    pub max_header_size: usize,
    pub max_headers: usize,
}

impl Default for RemoteOptions {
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

impl Remote {
    pub async fn connect(url: &RemoteUrl, options: RemoteOptions) -> Result<Self, RemoteError> {
        let limits = Limits {
            header_bytes: options.max_header_size,
            headers: options.max_headers,
            body_bytes: options.max_message_size,
        };
        let open = async { log_in(Link::open(url, limits, options.timeout).await?, url, options).await };
        let (link, server) =
            timeout(options.timeout, open).await.map_err(|_| RemoteError::Silent(options.timeout))??;
        Ok(Self { link, server, timeout: options.timeout, early: VecDeque::new(), last_number: 0 })
    }

    /// What the broker calls itself, such as `ActiveMQ/6.1.0`.
    pub(crate) fn server(&self) -> &str {
        &self.server
    }

    /// Each message must be settled by itself, and at most `prefetch` are out at a time.
    pub async fn subscribe(
        &mut self,
        destination: &str,
        prefetch: u32,
        headers: &[(&str, &str)],
    ) -> Result<(), RemoteError> {
        let prefetch = prefetch.max(1).to_string();
        // ActiveMQ's spelling, and RabbitMQ's.
        let terms = [
            ("ack", "client-individual"),
            ("activemq.prefetchSize", &prefetch),
            ("prefetch-count", &prefetch),
        ];
        self.listen(destination, &[&terms, headers].concat()).await
    }

    /// Subscribes to messages that need no acknowledgement.
    pub async fn listen(&mut self, destination: &str, headers: &[(&str, &str)]) -> Result<(), RemoteError> {
        let id = self.next_number();
        self.request(
            Command::Subscribe,
            &[&[("id", &*id), ("destination", destination)], headers].concat(),
            &[],
        )
        .await
    }

    /// Cancelling this loses nothing.
    pub async fn next(&mut self) -> Result<RemoteMessage, RemoteError> {
        loop {
            let frame = match self.early.pop_front() {
                Some(frame) => frame,
                None => read(&mut self.link).await?,
            };
            if frame.command == Command::Message {
                return Ok(RemoteMessage::new(frame, self.link.version()));
            }
        }
    }

    pub fn ack(&self, token: &AckToken) {
        self.link.write(Command::Ack, &token.headers(), &[]);
    }

    /// ActiveMQ ignores `requeue`, and takes the message for a dead letter.
    pub fn nack(&self, token: &AckToken, requeue: bool) {
        let mut headers = token.headers();
        headers.push(("requeue", if requeue { "true" } else { "false" }));
        self.link.write(Command::Nack, &headers, &[]);
    }

    /// Returns once the broker has confirmed the message.
    pub async fn send(
        &mut self,
        destination: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Result<(), RemoteError> {
        self.request(Command::Send, &[&[("destination", destination)], headers].concat(), body).await
    }

    /// Sends a message without a body, and asks for no receipt. A refusal fails a later call.
    pub fn post(&self, destination: &str, headers: &[(&str, &str)]) {
        self.link.write(Command::Send, &[&[("destination", destination)], headers].concat(), &[]);
    }

    /// Sends a heart-beat now.
    pub(crate) fn beat(&self) {
        self.link.beat();
    }

    /// Returns once the broker has acted on every earlier frame.
    pub async fn close(mut self) -> Result<(), RemoteError> {
        self.request(Command::Disconnect, &[], &[]).await
    }

    async fn request(
        &mut self,
        command: Command,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Result<(), RemoteError> {
        let receipt = self.next_number();
        self.link.write(command, &[&[("receipt", &*receipt)], headers].concat(), body);
        let answer = async {
            loop {
                let frame = read(&mut self.link).await?;
                match frame.command {
                    Command::Receipt if frame.header("receipt-id").as_deref() == Some(&receipt) => {
                        return Ok(());
                    }
                    Command::Message => self.early.push_back(frame),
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

/// Gives the broker's name too.
async fn log_in(
    mut link: Link,
    url: &RemoteUrl,
    options: RemoteOptions,
) -> Result<(Link, String), RemoteError> {
    let offer = format!("{0},{0}", options.heart_beat.as_millis());
    let mut headers =
        vec![("accept-version", "1.1,1.2"), ("host", url.virtual_host()), ("heart-beat", &offer)];
    if let Some((user, password)) = url.login() {
        headers.extend([("login", user), ("passcode", password)]);
    }
    link.write(Command::Connect, &headers, &[]);
    let answer = read(&mut link).await.map_err(|error| match error {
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
    link.agree(version, agreed(wants), agreed(can_send));
    Ok((link, answer.header("server").unwrap_or_default().into_owned()))
}

/// The next frame, unless it is an ERROR.
async fn read(link: &mut Link) -> Result<Frame, RemoteError> {
    let frame = link.read().await?;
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
