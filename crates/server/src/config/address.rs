//! The address of one port.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

use serde::{Deserialize, Deserializer};

const EXPECTED: &str =
    r#"a host and a port, such as "127.0.0.1:61613", "0.0.0.0:61613" or "[::1]:61613", or "off""#;

/// Where a protocol is served.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ListenAddress {
    Off,
    /// `host:port`. A name is resolved at start-up, and port 0 is any free one.
    At(String),
}

impl FromStr for ListenAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_host_name = |host: &str| {
            host.contains(|symbol: char| symbol.is_ascii_alphabetic())
                && host.chars().all(|symbol| symbol.is_ascii_alphanumeric() || "-._".contains(symbol))
        };
        let is_named = |(host, port): (&str, &str)| is_host_name(host) && port.parse::<u16>().is_ok();
        if text == "off" {
            Ok(Self::Off)
        } else if text.parse::<SocketAddr>().is_ok() || text.split_once(':').is_some_and(is_named) {
            Ok(Self::At(text.to_owned()))
        } else {
            Err(format!("{text:?} is not an address, expected {EXPECTED}"))
        }
    }
}

impl fmt::Display for ListenAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Off => "off",
            Self::At(address) => address,
        })
    }
}

impl<'de> Deserialize<'de> for ListenAddress {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        super::text::parse(deserializer, EXPECTED, Self::from_str)
    }
}
