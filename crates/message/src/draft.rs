//! A message on its way in, before the broker has accepted it.

use std::time::Duration;

use crate::{Content, Fingerprint, Properties, Timestamp, Value};

/// A message as a client hands it over, before the broker gives it an id and a destination.
#[derive(Clone, Debug, PartialEq)]
pub struct Draft {
    pub persistent: bool,
    pub priority: Option<u8>,
    pub expiry: Expiry,
    pub group: Option<Fingerprint>,
    pub control_headers: ControlHeaders,
    pub content: Content,
}

/// When the sender wants the message to expire.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Expiry {
    #[default]
    Never,
    /// At a point in time. For a scheduled message, the time to live is from the sender's timestamp,
    /// `sent_at`, to the deadline.
    At { deadline: Timestamp, sent_at: Option<Timestamp> },
    /// After a time to live.
    After(Duration),
}

/// The headers, properties and annotations that are instructions to the broker, such as a delay. Most
/// messages have none.
///
/// They stay in the content too. The broker hides those that it has acted on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ControlHeaders(Properties);

impl ControlHeaders {
    /// Whether a dialect should copy a header of this name into the draft's control headers.
    ///
    /// That includes likely misspellings, so that the broker can refuse them. It runs for every header of
    /// every message, so it rules most out by their first byte.
    pub fn includes(name: &[u8]) -> bool {
        let begins =
            |prefix: &[u8]| name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix));
        match name.first() {
            Some(b'a' | b'A') if begins(b"amqp") => begins(b"amqp_sched"),
            Some(b'a' | b'A') => begins(b"amq") || begins(b"aqm_") || name.starts_with(b"ACTION_"),
            Some(b'b' | b'B') => begins(b"belf"),
            Some(b'_') => begins(b"_amq"),
            Some(b's') => name == b"scheduledJobId",
            Some(b'x' | b'X') if name.len() == b"x-delay".len() => begins(b"x-delay") || begins(b"x_delay"),
            Some(b'x' | b'X') => begins(b"x-opt-deliv") || begins(b"x_opt_deliv") || begins(b"x-opt-sched"),
            _ => false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn push(&mut self, name: &str, value: Value) {
        self.0.push((name.to_owned(), value));
    }

    /// The first value given for `name`.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.iter().find_map(|(given, value)| (given == name).then_some(value))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }
}

impl FromIterator<(String, Value)> for ControlHeaders {
    fn from_iter<I: IntoIterator<Item = (String, Value)>>(entries: I) -> Self {
        Self(entries.into_iter().collect())
    }
}
