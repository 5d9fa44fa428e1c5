//! Requests to the HTTP API, and what each way of failing means.

use std::io::{self, BufReader, Read};
use std::str::FromStr;
use std::time::Duration;

use belfry_api_model as model;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use ureq::http::{self, HeaderValue, Method, StatusCode, Uri};
use ureq::{Agent, AsSendBody};

use crate::failure::{Failure, Kind, Outcome};
use crate::login::Login;
use crate::tls::{self, Tls};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// A longer body is announced first. Otherwise a refusal cuts the upload short, and its cause is lost.
const ANNOUNCED_BODY: usize = 32 * 1024;
const MAX_ERROR_SIZE: u64 = 1024 * 1024;

pub(crate) struct Api {
    agent: Agent,
    url: BaseUrl,
    vhost: String,
    authorization: Option<HeaderValue>,
    pub(crate) timeout: Duration,
}

impl Api {
    pub(crate) fn new(
        url: BaseUrl,
        vhost: String,
        timeout: Duration,
        login: Login,
        tls: Tls,
    ) -> Outcome<Self> {
        // Not while parsing, because clap would repeat the address with its password.
        if url.has_login {
            return Err(Kind::Usage.because("--url takes no login: use --user and BELFRY_PASSWORD"));
        }
        let config = Agent::config_builder()
            .tls_config(tls.config(url.is_https)?)
            // A proxy that is set for the web must see neither messages nor commands.
            .proxy(None)
            .max_redirects(0)
            // A header must fit in it, and one may hold all of a message's properties.
            .output_buffer_size(1 << 20)
            .http_status_as_error(false)
            .user_agent(concat!("belfry/", env!("CARGO_PKG_VERSION")))
            .timeout_resolve(Some(timeout))
            .timeout_connect(Some(timeout))
            .timeout_per_write(Some(timeout));
        Ok(Self { agent: config.build().into(), url, vhost, authorization: login.header()?, timeout })
    }

    pub(crate) fn get(&self, path: &[&str]) -> Request<'_> {
        self.request(Method::GET, path)
    }

    pub(crate) fn post(&self, path: &[&str]) -> Request<'_> {
        self.request(Method::POST, path)
    }

    pub(crate) fn put(&self, path: &[&str]) -> Request<'_> {
        self.request(Method::PUT, path)
    }

    pub(crate) fn delete(&self, path: &[&str]) -> Request<'_> {
        self.request(Method::DELETE, path)
    }

    fn request(&self, method: Method, path: &[&str]) -> Request<'_> {
        let path: Vec<_> = path.iter().map(|segment| encode(segment).to_string()).collect();
        let url = format!("{}/api/{}?vhost={}", self.url.prefix, path.join("/"), encode(&self.vhost));
        Request { api: self, method, url, headers: Vec::new(), patience: Some(self.timeout) }
            .header_if("authorization", self.authorization.clone())
    }
}

pub(crate) fn encode(text: &str) -> PercentEncode<'_> {
    utf8_percent_encode(text, RESERVED)
}

#[derive(Clone)]
pub(crate) struct Request<'a> {
    api: &'a Api,
    method: Method,
    url: String,
    headers: Vec<(&'static str, HeaderValue)>,
    patience: Option<Duration>,
}

impl Request<'_> {
    pub(crate) fn query(mut self, name: &str, value: impl ToString) -> Self {
        self.url += &format!("&{}={}", encode(name), encode(&value.to_string()));
        self
    }

    pub(crate) fn query_if(self, name: &str, value: Option<impl ToString>) -> Self {
        value.into_iter().fold(self, |request, value| request.query(name, value))
    }

    pub(crate) fn header_if(mut self, name: &'static str, value: Option<HeaderValue>) -> Self {
        self.headers.extend(value.map(|value| (name, value)));
        self
    }

    /// For an answer that is meant to take this long.
    pub(crate) fn waiting(self, wait: Duration) -> Self {
        Self { patience: Some(self.api.timeout + wait), ..self }
    }

    pub(crate) fn waiting_for_ever(self) -> Self {
        Self { patience: None, ..self }
    }

    pub(crate) fn call(self) -> Outcome<Answer> {
        if matches!(self.method, Method::GET | Method::DELETE) { self.exchange(()) } else { self.send(&[]) }
    }

    pub(crate) fn send(self, body: &[u8]) -> Outcome<Answer> {
        let expect = (body.len() > ANNOUNCED_BODY).then(|| HeaderValue::from_static("100-continue"));
        self.header_if("expect", expect).exchange(body)
    }

    pub(crate) fn send_json(self, body: &impl Serialize) -> Outcome<Answer> {
        let body = serde_json::to_vec(body).map_err(|error| Kind::Other.because(error.to_string()))?;
        self.header_if("content-type", Some(HeaderValue::from_static("application/json"))).send(&body)
    }

    fn exchange(self, body: impl AsSendBody) -> Outcome<Answer> {
        let Api { agent, url: BaseUrl { address, .. }, .. } = self.api;
        let changes = self.method != Method::GET;
        let request = http::Request::builder().method(self.method).uri(self.url);
        let request =
            self.headers.into_iter().fold(request, |request, (name, value)| request.header(name, value));
        let request = request
            .body(body)
            .map_err(|error| Kind::Usage.because(format!("the request cannot be made: {error}")))?;
        let request = agent.configure_request(request).timeout_per_read(self.patience).build();
        let response = agent.run(request).map_err(|error| unanswered(address, error, changes))?;

        let status = response.status();
        let etag = response.headers().get(http::header::ETAG).cloned();
        let answer =
            Answer { status, etag, body: response.into_body().into_reader(), address: address.clone() };
        if status.is_success() { Ok(answer) } else { Err(answer.into_failure()) }
    }
}

fn unanswered(address: &str, error: ureq::Error, changes: bool) -> Failure {
    use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    use ureq::Timeout::{Connect, Resolve};

    let of_tls = match &error {
        ureq::Error::Rustls(error) => Some(error),
        ureq::Error::Io(error) => error.get_ref().and_then(|cause| cause.downcast_ref()),
        _ => None,
    };
    if let Some(error) = of_tls {
        return tls::failure(address, error);
    }
    let (cause, connected) = match error {
        ureq::Error::Protocol(_) => {
            return not_the_api(address, "it does not speak HTTP, or only at an https:// address");
        }
        ureq::Error::Timeout(stage) => {
            ("--timeout has passed".to_owned(), !matches!(stage, Resolve | Connect))
        }
        ureq::Error::Io(error) => (
            error.to_string(),
            matches!(error.kind(), BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof),
        ),
        error => (error.to_string(), false),
    };
    let failure = Kind::Unreachable.because(format!("no answer from {address}: {cause}"));
    match (connected, changes) {
        (true, true) => failure.leaving("the request may or may not have been carried out"),
        (true, false) => failure,
        (false, _) => failure.leaving("check that the broker runs, and that --url or BELFRY_URL names it"),
    }
}

fn not_the_api(address: &str, evidence: &str) -> Failure {
    Kind::Other.because(format!("{address} does not answer as this version of Belfry's HTTP API: {evidence}"))
}

pub(crate) struct Answer {
    status: StatusCode,
    pub(crate) etag: Option<HeaderValue>,
    body: ureq::BodyReader<'static>,
    address: String,
}

impl Answer {
    pub(crate) fn is_empty(&self) -> bool {
        self.status == StatusCode::NO_CONTENT
    }

    pub(crate) fn is_created(&self) -> bool {
        self.status == StatusCode::CREATED
    }

    pub(crate) fn into_reader(self) -> impl Read + use<> {
        self.body
    }

    pub(crate) fn bytes(mut self) -> Outcome<Vec<u8>> {
        let mut bytes = Vec::new();
        self.body.read_to_end(&mut bytes).map_err(|error| broken_off(&self.address, &error))?;
        Ok(bytes)
    }

    pub(crate) fn json<T: DeserializeOwned>(self) -> Outcome<T> {
        serde_json::from_reader(BufReader::new(self.body)).map_err(|error| unreadable(&self.address, &error))
    }

    /// Each value, as soon as it arrives.
    pub(crate) fn json_lines<T: DeserializeOwned>(self) -> impl Iterator<Item = Outcome<T>> {
        let values = serde_json::Deserializer::from_reader(BufReader::new(self.body)).into_iter();
        values.map(move |value| value.map_err(|error| unreadable(&self.address, &error)))
    }

    fn into_failure(self) -> Failure {
        let kind = match self.status.as_u16() {
            400 | 414 | 431 => Kind::Usage,
            404 => Kind::NotFound,
            401 | 403 => Kind::Denied,
            402..=499 => Kind::Refused,
            502..=504 => Kind::Unreachable,
            _ => Kind::Other,
        };
        match serde_json::from_reader(BufReader::new(self.body.take(MAX_ERROR_SIZE))) {
            Ok(model::Failure { error }) if self.status == StatusCode::UNAUTHORIZED => {
                kind.because(error).leaving("see --user and BELFRY_PASSWORD")
            }
            Ok(model::Failure { error }) => kind.because(error),
            // Some other server's 404 must not pass for a queue that is gone.
            Err(_) if matches!(kind, Kind::NotFound | Kind::Other) => {
                not_the_api(&self.address, &format!("it said {}", self.status))
            }
            Err(_) => kind.because(format!("{} answered {}", self.address, self.status)),
        }
    }
}

fn unreadable(address: &str, error: &serde_json::Error) -> Failure {
    if error.is_io() { broken_off(address, error) } else { not_the_api(address, &error.to_string()) }
}

fn broken_off(address: &str, error: &dyn std::error::Error) -> Failure {
    Kind::Unreachable.because(format!("the answer from {address} broke off: {error}"))
}

#[derive(Clone, Debug)]
pub(crate) struct BaseUrl {
    /// What comes before `/api`.
    prefix: String,
    /// For messages, so without any password.
    address: String,
    is_https: bool,
    has_login: bool,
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
        // `Uri` takes a port that is no number for none, which would mean port 80.
        if authority.host().is_empty() || (address != authority.host() && authority.port().is_none()) {
            return Err(EXPECTED);
        }
        Ok(Self {
            prefix: text.trim_end_matches('/').to_owned(),
            address: address.to_owned(),
            is_https: uri.scheme_str() == Some("https"),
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
