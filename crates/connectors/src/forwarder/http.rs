//! One attempt to deliver a message to an endpoint.

use std::fmt;
use std::time::{Duration, SystemTime};

use belfry_dialect::View;
use belfry_vhost::now;
use bytes::{Bytes, BytesMut};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, RETRY_AFTER};
use reqwest::{Certificate, Client, Method, StatusCode};
use tokio::time::timeout;

use super::headers::{self, Signer, text_value};
use super::soap;
use super::source::Parcel;
use crate::Stop;
use crate::endpoint::{Endpoint, describe};

/// A body that decides nothing is read only so that the connection can be used again.
const IDLE_BODY_PATIENCE: Duration = Duration::from_secs(1);

/// How much of a body an error repeats.
const EXCERPT_CHARACTERS: usize = 200;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Http {
    pub(super) url: Endpoint,
    pub(super) method: Method,
    pub(super) headers: HeaderMap,
    /// The properties that become headers of their own names.
    pub(super) property_headers: Vec<HeaderName>,
    pub(super) signer: Option<Signer>,
    /// PEM.
    pub(super) authorities: Vec<u8>,
    pub(super) timeout: Duration,
    pub(super) max_response_size: usize,
    pub(super) needs_whole_body: bool,
    pub(super) looks_for_faults: bool,
}

pub(super) struct Caller<'a> {
    http: &'a Http,
    client: Client,
}

pub(super) enum Answer {
    Response(Response),
    /// The connection could not be made, or broke before the status came.
    Unreachable(String),
    /// The endpoint was too slow, or its answer is of no use.
    Broken(String),
}

#[derive(Default)]
pub(super) struct Response {
    pub(super) status: StatusCode,
    pub(super) content_type: Option<String>,
    pub(super) retry_after: Option<Duration>,
    /// It may have been cut short, unless it is a reply.
    pub(super) body: Bytes,
    /// An excerpt of it.
    pub(super) soap_fault: Option<String>,
}

impl<'a> Caller<'a> {
    pub(super) fn new(http: &'a Http) -> Result<Self, Stop> {
        let authorities = Certificate::from_pem_bundle(&http.authorities).map_err(describe);
        let client = authorities.and_then(|authorities| http.url.client(http.timeout, authorities));
        Ok(Self { http, client: client.map_err(Stop::Fault)? })
    }

    pub(super) async fn call<H>(&self, parcel: &Parcel<H>, attempt: u32) -> Answer {
        let (http, view) = (self.http, View::of(&parcel.message));
        let (mut headers, body, key) = (http.headers.clone(), view.body.to_bytes(), &parcel.idempotency_key);
        headers.insert("idempotency-key", text_value(key));
        headers.insert("belfry-attempt", attempt.into());
        headers.insert("belfry-message-id", text_value(&parcel.id));
        if let Some(signer) = &http.signer {
            signer.sign(key, &body, now().wall, &mut headers);
        }
        headers::add_message(&view, &http.property_headers, &mut headers);
        let request = self.client.request(http.method.clone(), http.url.expose().clone());
        match request.headers(headers).body(body).send().await {
            Ok(response) => self.read(response).await,
            Err(error) if error.is_timeout() && !error.is_connect() => Answer::Broken(describe(error)),
            Err(error) => Answer::Unreachable(describe(error)),
        }
    }

    async fn read(&self, mut response: reqwest::Response) -> Answer {
        let (http, status) = (self.http, response.status());
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        let content_type = header(CONTENT_TYPE).map(str::to_owned);
        let retry_after = header(RETRY_AFTER).and_then(wait_asked_for);

        let mut body = BytesMut::new();
        let reading = read_up_to(&mut response, http.max_response_size, &mut body);
        let (is_reply, is_whole_enough) =
            (status.is_success() && http.needs_whole_body, !status.is_success());
        if is_reply || http.looks_for_faults {
            match reading.await {
                Ok(false) if is_reply => {
                    let limit = http.max_response_size;
                    return Answer::Broken(format!(
                        "{status}, with a body over max_response_size, {limit} bytes"
                    ));
                }
                Err(error) if !is_whole_enough => {
                    return Answer::Broken(format!(
                        "{status}, but its body did not come: {}",
                        describe(error)
                    ));
                }
                _ => {}
            }
        } else {
            timeout(IDLE_BODY_PATIENCE, reading).await.ok();
        }
        let text = http.looks_for_faults.then(|| String::from_utf8_lossy(&body));
        let soap_fault = text.as_deref().and_then(soap::fault).map(excerpt);
        Answer::Response(Response { status, content_type, retry_after, body: body.freeze(), soap_fault })
    }
}

/// Says whether that was all of it.
async fn read_up_to(
    response: &mut reqwest::Response,
    limit: usize,
    body: &mut BytesMut,
) -> reqwest::Result<bool> {
    while let Some(chunk) = response.chunk().await? {
        let room = limit - body.len();
        body.extend_from_slice(&chunk[..chunk.len().min(room)]);
        if chunk.len() > room {
            return Ok(false);
        }
    }
    Ok(true)
}

/// `Retry-After` is in seconds, or a date.
fn wait_asked_for(text: &str) -> Option<Duration> {
    match text.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok(),
    }
}

/// One short line.
fn excerpt(text: &str) -> String {
    let words = text.split(|symbol: char| symbol.is_whitespace() || symbol.is_control());
    let spaced = words.filter(|word| !word.is_empty()).flat_map(|word| [" ", word]).skip(1);
    spaced.flat_map(str::chars).take(EXCERPT_CHARACTERS).collect()
}

/// As the error of a failed attempt.
impl fmt::Display for Answer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreachable(cause) | Self::Broken(cause) => formatter.write_str(cause),
            Self::Response(Response { status, soap_fault: Some(fault), .. }) => {
                write!(formatter, "{status}, with a SOAP fault: {fault}")
            }
            Self::Response(Response { status, .. }) if status.is_redirection() => {
                write!(formatter, "{status}: redirects are not followed")
            }
            Self::Response(Response { status, body, .. }) if body.is_empty() => status.fmt(formatter),
            Self::Response(Response { status, body, .. }) => {
                write!(formatter, "{status}: {}", excerpt(&String::from_utf8_lossy(body)))
            }
        }
    }
}
