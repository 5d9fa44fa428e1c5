//! The `[[policy]]` tables of the configuration, and matching them to a name.

use std::time::Duration;

use belfry_message::Address;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::pattern::Pattern;
use super::units::{ConfigDuration, ConfigSize};

const HALF_AN_HOUR: Duration = Duration::from_secs(30 * 60);
const A_DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// One `[[policy]]` of the configuration. For each key, the last matching policy that sets it wins.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Policy {
    #[serde(rename = "match")]
    pub pattern: Pattern,
    pub ack_timeout: Option<ConfigDuration>,
    pub transaction_timeout: Option<ConfigDuration>,
    pub max_delivery_attempts: Option<u32>,
    pub on_exhausted: Option<OnExhausted>,
    #[serde(default, deserialize_with = "queue_template")]
    pub dead_letter_queue: Option<String>,
    pub retry_delays: Option<Vec<ConfigDuration>>,
    #[serde(default, deserialize_with = "fraction")]
    pub retry_jitter: Option<f64>,
    pub on_expired: Option<OnExpired>,
    pub sequential: Option<bool>,
    pub duplicate_window: Option<ConfigDuration>,
    pub message_log: Option<ConfigDuration>,
    pub max_length: Option<u64>,
    pub max_bytes: Option<ConfigSize>,
    pub on_full: Option<OnFull>,
    pub remove_when_unused: Option<ConfigDuration>,
    pub max_subscriber_backlog: Option<ConfigSize>,
}

/// What happens to a message that has used up its attempts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OnExhausted {
    DeadLetter,
    Drop,
    Hold,
}

/// What happens to a message whose time to live has passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OnExpired {
    Drop,
    DeadLetter,
}

/// What happens to a send to a queue that is at its limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OnFull {
    Block,
    Refuse,
    DropOldest,
}

/// The policies that match one name.
#[derive(Clone, Copy)]
pub(crate) struct Matching<'a> {
    pub(crate) policies: &'a [Policy],
    pub(crate) name: &'a str,
    /// Leaves out the policies that match by a wildcard.
    pub(crate) exact: bool,
}

impl<'a> Matching<'a> {
    pub(crate) fn new(policies: &'a [Policy], name: &'a str) -> Self {
        Self { policies, name, exact: false }
    }

    pub(crate) fn get<T>(self, key: impl Fn(&'a Policy) -> Option<T>) -> Option<T> {
        self.policies.iter().rev().find_map(|policy| {
            let applies =
                |pattern: &Pattern| pattern.matches(self.name) && !(self.exact && pattern.has_wildcards());
            key(policy).filter(|_| applies(&policy.pattern))
        })
    }

    pub(crate) fn ack_timeout(self, has_default: bool) -> Option<Duration> {
        unless_zero(self.get(|policy| policy.ack_timeout), has_default.then_some(HALF_AN_HOUR))
    }

    pub(crate) fn transaction_timeout(self) -> Option<Duration> {
        unless_zero(self.get(|policy| policy.transaction_timeout), Some(HALF_AN_HOUR))
    }

    pub(crate) fn duplicate_window(self) -> Option<Duration> {
        unless_zero(self.get(|policy| policy.duplicate_window), Some(A_DAY))
    }
}

/// In the configuration, zero turns a duration off.
pub(crate) fn unless_zero(given: Option<ConfigDuration>, default: Option<Duration>) -> Option<Duration> {
    given.map(|span| span.0).or(default).filter(|duration| !duration.is_zero())
}

fn fraction<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<f64>, D::Error> {
    match f64::deserialize(deserializer) {
        Ok(fraction) if (0.0..=1.0).contains(&fraction) => Ok(Some(fraction)),
        _ => Err(D::Error::custom("expected a number from 0 to 1, such as 0.2")),
    }
}

fn queue_template<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let text = String::deserialize(deserializer)?;
    match Address::parse(&text) {
        Ok(Address::Queue(name)) if !name.replace("{queue}", "").contains(['{', '}']) => {
            Ok(Some(name.to_string()))
        }
        _ => Err(D::Error::custom(r#"expected a queue's name, such as "errors" or "DLQ.{queue}""#)),
    }
}
