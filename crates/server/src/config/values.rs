//! Values that have more to them than their TOML type.

use std::fmt;
use std::path::PathBuf;

use axum::http::Uri;
use belfry_broker::{Policy, Size};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::value::SeqAccessDeserializer;
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::{KIB, MIB, text};

/// Escaped in full, such a name still fits a file name's 255 bytes.
const MAX_HOST_NAME_BYTES: usize = 80;

/// A virtual host's name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct HostName(String);

impl HostName {
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    /// Where its store is, within the data folder. No name can lead out of that.
    pub(crate) fn folder(&self) -> PathBuf {
        const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
        ["vhosts", &utf8_percent_encode(&self.0, ESCAPED).to_string()].iter().collect()
    }
}

impl Default for HostName {
    fn default() -> Self {
        Self("/".to_owned())
    }
}

impl<'de> Deserialize<'de> for HostName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        text::parse(deserializer, r#"a name in quotes, such as "staging""#, |name| {
            if name.is_empty() || name.len() > MAX_HOST_NAME_BYTES || name.contains(char::is_control) {
                return Err(format!(
                    "expected a name of 1 to {MAX_HOST_NAME_BYTES} bytes without control characters"
                ));
            }
            Ok(Self(name.to_owned()))
        })
    }
}

/// A site, spelled as a browser spells it in the `Origin` header.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Origin(pub(crate) String);

impl<'de> Deserialize<'de> for Origin {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        const EXPECTED: &str =
            r#"a scheme and a host, such as "https://app.example.com" or "http://localhost:3000""#;
        text::parse(deserializer, EXPECTED, |text| {
            as_browsers_write(text)
                .map(Self)
                .ok_or_else(|| format!("{text:?} is not an origin, expected {EXPECTED}"))
        })
    }
}

fn as_browsers_write(origin: &str) -> Option<String> {
    let uri: Uri = origin.to_ascii_lowercase().parse().ok()?;
    let (scheme, authority) = (uri.scheme_str()?, uri.authority()?.as_str());
    let authority = match (scheme, uri.port_u16()) {
        ("http", Some(80)) | ("https", Some(443)) => uri.host()?,
        _ => authority,
    };
    let is_bare = uri.path() == "/" && uri.query().is_none() && !authority.contains(['*', '@']);
    is_bare.then(|| format!("{scheme}://{authority}"))
}

pub(super) fn folder<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
    const EXPECTED: &str = r#"a folder in quotes, such as "/var/lib/belfry""#;
    text::parse(deserializer, EXPECTED, |path| match path {
        "" => Err(format!("expected {EXPECTED}")),
        _ if path.starts_with('~') => Err("only a shell expands ~; expected the path in full".to_owned()),
        _ => Ok(path.into()),
    })
}

pub(super) fn count<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    let count = u32::deserialize(deserializer).ok().filter(|&count| count > 0);
    count.ok_or_else(|| D::Error::custom("expected a whole number above 0 without quotes, such as 1000"))
}

/// The lower bound catches a forgotten unit, with which the broker would refuse everything.
pub(super) fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    let size = usize::try_from(Size::deserialize(deserializer)?.0).ok().filter(|&size| size >= KIB);
    size.ok_or_else(|| D::Error::custom(r#"expected a size of at least "1KiB", such as "64MiB""#))
}

/// The protocols and the store count a message's bytes in 32 bits.
pub(super) fn message_size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    let size = Some(size(deserializer)?).filter(|&size| size <= 1024 * MIB);
    size.ok_or_else(|| D::Error::custom(r#"expected a size of at most "1GiB""#))
}

pub(super) fn policies<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Policy>, D::Error> {
    struct Policies;

    impl<'de> Visitor<'de> for Policies {
        type Value = Vec<Policy>;

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            formatter.write_str("tables that each begin with the line [[policy]], in double brackets")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, tables: A) -> Result<Self::Value, A::Error> {
            Vec::deserialize(SeqAccessDeserializer::new(tables))
        }
    }

    deserializer.deserialize_seq(Policies)
}
