//! Keys that several kinds of connector have.

use belfry_message::{Address, Destination, Name};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

const MAX_NAME_BYTES: usize = 80;

/// Reads a connector's name, which must need no escaping in URLs and commands.
pub(crate) fn name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Name, D::Error> {
    let is_name = |name: &String| {
        name.len() <= MAX_NAME_BYTES
            && name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.chars().all(|symbol| symbol.is_ascii_alphanumeric() || "-_.".contains(symbol))
    };
    String::deserialize(deserializer).ok().filter(is_name).map(Name::from).ok_or_else(|| {
        D::Error::custom(format!(
            r#"expected up to {MAX_NAME_BYTES} letters, digits, "-", "_" and "." in quotes, such as "orders-to-erp""#
        ))
    })
}

pub(crate) fn default_vhost() -> Name {
    "/".into()
}

pub(crate) fn default_active() -> bool {
    true
}

/// A key that names exactly one queue, in any spelling of an address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct QueueName(pub(crate) Name);

impl QueueName {
    pub(crate) fn address(&self) -> Address {
        Address::Queue(self.0.clone())
    }
}

impl<'de> Deserialize<'de> for QueueName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        if !Destination::is_plain(&text) {
            let expected =
                "expected one queue without options; if that is its name, write /amq/queue/ before it";
            return Err(D::Error::custom(expected));
        }
        match Address::parse(&text).map_err(D::Error::custom)? {
            Address::Queue(name) if !name.split('.').any(|word| word == "*" || word == ">") => Ok(Self(name)),
            _ => Err(D::Error::custom(r#"expected one queue's name, such as "orders""#)),
        }
    }
}

/// Parses one TOML value.
#[cfg(test)]
pub(crate) fn from_toml<T: serde::de::DeserializeOwned>(value: &str) -> Result<T, String> {
    #[derive(Deserialize)]
    struct Document<T> {
        value: T,
    }
    let document = toml::from_str::<Document<T>>(&format!("value = {value}"));
    document.map(|document| document.value).map_err(|error| error.message().to_owned())
}
