//! Deserializes a value that is written as a string.

use std::fmt;

use serde::de::{Deserializer, Error, Visitor};

/// Reads a string through `parse`. Unlike `String::deserialize`, it tells someone who wrote a
/// number what is `expected`, and a fault is reported at the value's own line.
pub(super) fn parse<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    expected: &'static str,
    parse: fn(&str) -> Result<T, String>,
) -> Result<T, D::Error> {
    deserializer.deserialize_str(Text { expected, parse })
}

/// The serde visitor behind [`parse`].
struct Text<T> {
    expected: &'static str,
    parse: fn(&str) -> Result<T, String>,
}

impl<T> Visitor<'_> for Text<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.expected)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        (self.parse)(text).map_err(E::custom)
    }
}
