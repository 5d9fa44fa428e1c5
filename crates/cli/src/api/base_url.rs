//! The broker's address, as given in `--url`.

use std::str::FromStr;

use hyper::Uri;

/// The `http://` or `https://` address under which the broker serves its API.
#[derive(Clone, Debug)]
pub(crate) struct BaseUrl {
    /// The part of each URL before `/api`.
    pub(super) prefix: String,
    /// The host and port as the user wrote them, without any login.
    pub(super) address: String,
    /// The name or IP address to connect to.
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) is_https: bool,
    pub(super) has_login: bool,
}

impl FromStr for BaseUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected the broker's HTTP address, such as http://127.0.0.1:8161";
        let text = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
        let uri: Uri = text.parse().map_err(|_| EXPECTED)?;
        let authority = match (uri.scheme_str(), uri.authority()) {
            (Some("http" | "https"), Some(authority)) if !text.contains(['?', '#']) => authority,
            _ => return Err(EXPECTED),
        };
        let address = authority.as_str().rsplit('@').next().unwrap_or_default();
        // `Uri` ignores a port that is not a number, which would silently mean port 80.
        if authority.host().is_empty() || (address != authority.host() && authority.port().is_none()) {
            return Err(EXPECTED);
        }
        let is_https = uri.scheme_str() == Some("https");
        Ok(Self {
            prefix: text.trim_end_matches('/').to_owned(),
            address: address.to_owned(),
            host: authority.host().trim_matches(['[', ']']).to_owned(),
            port: authority.port_u16().unwrap_or(if is_https { 443 } else { 80 }),
            is_https,
            has_login: address != authority.as_str(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_people_write_them() {
        for (text, prefix, address) in [
            ("http://mq:8161/", "http://mq:8161", "mq:8161"),
            ("mq:8161", "http://mq:8161", "mq:8161"),
            ("[::1]:8161", "http://[::1]:8161", "[::1]:8161"),
            ("https://mq/belfry/", "https://mq/belfry", "mq"),
        ] {
            let url: BaseUrl = text.parse().unwrap();
            assert_eq!((url.prefix.as_str(), url.address.as_str()), (prefix, address));
        }
        for text in ["", "http://", "stomp://mq", "mq:port", "mq:99999", ":1", "mq/?a", "mq/#/queues"] {
            assert!(text.parse::<BaseUrl>().is_err(), "{text}");
        }
    }
}
