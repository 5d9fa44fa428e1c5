//! The product name and version that clients see.

use std::fmt;
use std::str::FromStr;

const MAX_PART_BYTES: usize = 64;

/// The product that the broker claims to be (`answer_as`). Some clients choose their dialect by it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServerIdentity {
    pub product: String,
    pub version: String,
}

impl Default for ServerIdentity {
    fn default() -> Self {
        Self { product: "Belfry".to_owned(), version: env!("CARGO_PKG_VERSION").to_owned() }
    }
}

/// As in STOMP's `server` header: `RabbitMQ/4.2.5`.
impl fmt::Display for ServerIdentity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.product, self.version)
    }
}

impl FromStr for ServerIdentity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // STOMP's CONNECTED frame has no escapes, so only plain characters will do.
        let is_plain = |part: &str| {
            (1..=MAX_PART_BYTES).contains(&part.len())
                && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_+".contains(&byte))
        };
        match text.split_once('/') {
            Some((product, version)) if is_plain(product) && is_plain(version) => {
                Ok(Self { product: product.to_owned(), version: version.to_owned() })
            }
            _ => Err(format!(r#"expected a name and a version, such as "RabbitMQ/4.2.5", not {text:?}"#)),
        }
    }
}
