//! The `stomp://` URL of another broker.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use url::{Host, Url};

const EXPECTED: &str = "expected stomp://HOST:PORT or stomp+ssl://HOST:PORT, perhaps with USER:PASSWORD@ \
                        before the host and a virtual host as the path";

/// Where another broker is, and how to log in. It is shown without its login.
#[derive(Clone, PartialEq, Eq)]
pub struct RemoteUrl {
    has_tls: bool,
    host: String,
    port: u16,
    virtual_host: Option<String>,
    login: Option<(String, String)>,
}

impl RemoteUrl {
    pub fn with_login(self, user: &str, password: &str) -> Self {
        Self { login: Some((user.to_owned(), password.to_owned())), ..self }
    }

    pub fn login(&self) -> Option<(&str, &str)> {
        self.login.as_ref().map(|(user, password)| (user.as_str(), password.as_str()))
    }

    pub(super) fn has_tls(&self) -> bool {
        self.has_tls
    }

    pub(super) fn host_and_port(&self) -> (&str, u16) {
        (&self.host, self.port)
    }

    pub(super) fn virtual_host(&self) -> &str {
        self.virtual_host.as_deref().unwrap_or("/")
    }
}

impl FromStr for RemoteUrl {
    /// Never includes the URL, which may hold a password.
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = Url::parse(text).map_err(|_| EXPECTED)?;
        // `nio` comes from ActiveMQ's configuration, and makes no difference to a client.
        let (has_tls, usual_port) = match url.scheme() {
            "stomp" | "stomp+nio" => (false, 61613),
            "stomp+ssl" | "stomp+nio+ssl" => (true, 61612),
            "tcp" | "ssl" | "failover" => {
                return Err("that is an OpenWire address; expected that of the STOMP connector, such as \
                            stomp://HOST:61613");
            }
            _ => return Err(EXPECTED),
        };
        if url.query().is_some() || url.fragment().is_some() {
            return Err("expected no options after ? or #; in a password, write these as %3F and %23");
        }
        let host = match url.host().ok_or(EXPECTED)? {
            Host::Ipv6(address) => address.to_string(),
            host => host.to_string(),
        };
        let decode = |part: &str| {
            let text = percent_decode_str(part).decode_utf8().ok();
            text.filter(|text| !text.contains(char::is_control)).map(String::from).ok_or(EXPECTED)
        };
        let (user, password) = (decode(url.username())?, decode(url.password().unwrap_or_default())?);
        let path = url.path().strip_prefix('/').unwrap_or_default();
        if path.contains('@') {
            return Err("expected no @ after the host; in a password, write / as %2F");
        }
        Ok(Self {
            has_tls,
            host,
            port: url.port().unwrap_or(usual_port),
            virtual_host: Some(decode(path)?).filter(|name| !name.is_empty()),
            login: (!user.is_empty() || !password.is_empty()).then_some((user, password)),
        })
    }
}

impl<'de> Deserialize<'de> for RemoteUrl {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}

impl fmt::Display for RemoteUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.has_tls { "stomp+ssl" } else { "stomp" };
        let (open, close) = if self.host.contains(':') { ("[", "]") } else { ("", "") };
        write!(formatter, "{scheme}://{open}{}{close}:{}", self.host, self.port)?;
        self.virtual_host.iter().try_for_each(|name| write!(formatter, "/{name}"))
    }
}

impl fmt::Debug for RemoteUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
