use std::time::Duration;

use crate::{Content, Fingerprint, Properties, Timestamp, Value};

/// A message as a client hands it over, before the broker gives it an id and a destination.
#[derive(Clone, Debug, PartialEq)]
pub struct Draft {
    pub persistent: bool,
    pub priority: Option<u8>,
    pub expiry: Expiry,
    pub group: Option<Fingerprint>,
    pub directives: Directives,
    pub content: Content,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Expiry {
    #[default]
    Never,
    /// `sent_at` is the sender's timestamp, from which a scheduled message's time to live follows.
    At {
        deadline: Timestamp,
        sent_at: Option<Timestamp>,
    },
    After(Duration),
}

/// The headers, properties and annotations that address the broker. Most messages have none.
///
/// They stay in the content too; the broker hides those that it has acted on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Directives(Properties);

impl Directives {
    /// Whether a dialect should lift this name out of the content.
    pub fn includes(name: &[u8]) -> bool {
        const PREFIXES: [&[u8]; 5] = [b"AMQ_SCHEDULE", b"_AMQ_", b"BELFRY_", b"x-opt-delivery-", b"ACTION_"];
        const NAMES: [&[u8]; 3] = [b"scheduledJobId", b"x-delay", b"x-opt-scheduled-enqueue-time"];
        PREFIXES.iter().any(|prefix| name.starts_with(prefix)) || NAMES.contains(&name)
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

impl FromIterator<(String, Value)> for Directives {
    fn from_iter<I: IntoIterator<Item = (String, Value)>>(entries: I) -> Self {
        Self(entries.into_iter().collect())
    }
}
