//! Durations and sizes as the configuration writes them.

use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// A duration written like `"1500ms"`, `"30m"` or `"7d"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConfigDuration(pub Duration);

/// A number of bytes written like `"16MiB"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConfigSize(pub u64);

impl<'de> Deserialize<'de> for ConfigDuration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse(deserializer, r#"a duration in quotes, such as "1500ms", "30m" or "7d""#, |text| {
            humantime::parse_duration(text).ok().map(Self)
        })
    }
}

impl<'de> Deserialize<'de> for ConfigSize {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse(deserializer, r#"a size in quotes, such as "512KiB" or "16MiB""#, |text| {
            text.parse::<bytesize::ByteSize>().ok().map(|size| Self(size.as_u64()))
        })
    }
}

fn parse<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    expected: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<T, D::Error> {
    let text = String::deserialize(deserializer).ok();
    text.and_then(|text| parse(text.trim())).ok_or_else(|| D::Error::custom(format!("expected {expected}")))
}
