//! A request's headers: those of the configuration, Belfry's own, and the message's properties.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use belfry_dialect::{Body, View};
use belfry_message::{Timestamp, Value};
use hmac::{Hmac, KeyInit, Mac};
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use sha2::Sha256;

use crate::config::Secret;

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// Headers that only the HTTP client may set.
const FRAMING: [&str; 8] =
    ["connection", "content-length", "expect", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"];

/// Belfry sets these for each message.
const OWN: [&str; 3] = ["belfry-attempt", "belfry-message-id", "idempotency-key"];
const SIGNATURE: [&str; 3] = ["webhook-id", "webhook-signature", "webhook-timestamp"];

/// These come from a message's own fields, or from the URL.
const NOT_FROM_PROPERTIES: [&str; 3] = ["content-encoding", "content-type", "host"];

/// No endpoint or proxy gives such a header a meaning, so a sender cannot steer the request with it.
const PROPERTY_PREFIX: &str = "belfry-property-";

const ESCAPED_IN_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// The key that signs requests, as the Standard Webhooks specification describes.
#[derive(Clone, PartialEq)]
pub(super) struct Signer(Vec<u8>);

impl Signer {
    pub(super) fn new(secret: &Secret) -> Result<Self, &'static str> {
        let key = match secret.expose().strip_prefix("whsec_") {
            Some(encoded) => BASE64_STANDARD.decode(encoded).ok(),
            None => Some(secret.expose().into()),
        };
        key.filter(|key| !key.is_empty()).map(Self).ok_or("hmac_secret must be text, or whsec_ and base64")
    }

    pub(super) fn sign(&self, key: &str, body: &[u8], now: Timestamp, headers: &mut HeaderMap) {
        let seconds = now.as_millis() / 1000;
        let mut mac = Hmac::<Sha256>::new_from_slice(&self.0).expect("a key may have any length");
        mac.update(format!("{key}.{seconds}.").as_bytes());
        mac.update(body);
        let signature = format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes()));
        headers.insert("webhook-id", text_value(key));
        headers.insert("webhook-timestamp", seconds.into());
        headers.insert("webhook-signature", text_value(&signature));
    }
}

impl std::fmt::Debug for Signer {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("(secret)")
    }
}

pub(super) fn basic_login(user: &Secret, password: Option<&Secret>) -> (String, Secret) {
    let pair = format!("{}:{}", user.expose(), password.map_or("", Secret::expose));
    ("Authorization".to_owned(), format!("Basic {}", BASE64_STANDARD.encode(pair)).into())
}

pub(super) fn bearer_login(token: &Secret) -> (String, Secret) {
    ("Authorization".to_owned(), format!("Bearer {}", token.expose()).into())
}

/// Validates the headers that the configuration sets. Errors never include a value, which may be secret.
pub(super) fn fixed(given: Vec<(String, Secret)>, is_signed: bool) -> Result<HeaderMap, String> {
    let mut headers = HeaderMap::new();
    for (text, value) in given {
        let name = settable(&text, is_signed)?;
        let mut value = HeaderValue::try_from(value.expose())
            .map_err(|_| format!("the header {text} has a line break or another control character"))?;
        value.set_sensitive(true);
        if headers.insert(name, value).is_some() {
            return Err(format!("the header {text} is set twice"));
        }
    }
    Ok(headers)
}

/// Validates the key `property_headers`.
pub(super) fn listed(
    names: &[String],
    fixed: &HeaderMap,
    is_signed: bool,
) -> Result<Vec<HeaderName>, String> {
    let check = |text: &String| match settable(text, is_signed)? {
        name if NOT_FROM_PROPERTIES.contains(&name.as_str()) => {
            Err(format!("the header {text} cannot come from a property"))
        }
        name if fixed.contains_key(&name) => Err(format!("the header {text} is set twice")),
        name => Ok(name),
    };
    names.iter().map(check).collect::<Result<_, _>>().map_err(|cause| format!("property_headers: {cause}"))
}

/// Parses a header name, and refuses those that Belfry or the HTTP client sets.
fn settable(text: &str, is_signed: bool) -> Result<HeaderName, String> {
    let signature = SIGNATURE.iter().filter(|_| is_signed);
    let mut reserved = FRAMING.iter().chain(&OWN).chain(signature);
    let name = HeaderName::try_from(text).ok().filter(|name| !reserved.any(|own| name == own));
    name.ok_or_else(|| format!("{text:?} is not a header that can be set"))
}

/// Adds a message's fields and properties, without replacing any header. Properties that are not `listed`
/// get a prefix.
pub(super) fn add_message(view: &View, listed: &[HeaderName], headers: &mut HeaderMap) {
    let content_type = match (&view.content_type, &view.body) {
        (_, Body::Structured(_)) => "application/json",
        (Some(given), _) => given,
        (None, Body::Text(_)) => "text/plain; charset=utf-8",
        (None, _) => "application/octet-stream",
    };
    let correlation_id = view.correlation_id.as_ref().map(|id| belfry_dialect::jms_id(id, false));
    let fields = [
        ("content-type", Some(content_type)),
        ("content-encoding", view.content_encoding.as_deref()),
        ("correlation-id", correlation_id.as_deref()),
        ("type", view.subject.as_deref()),
        ("jmsxgroupid", view.group_id.as_deref()),
    ];
    for (name, value) in fields {
        if let Some(value) = value {
            headers.entry(name).or_insert_with(|| text_value(value));
        }
    }
    for (name, value) in view.properties.iter().filter(|(_, value)| *value != Value::Null) {
        let own = listed.iter().find(|own| own.as_str().eq_ignore_ascii_case(name));
        let header = own.filter(|own| !headers.contains_key(*own)).cloned().or_else(|| prefixed(name));
        let text = value.as_text().map_or_else(|| value.to_string().into(), Cow::Borrowed);
        // This fails only at tens of thousands of headers or of bytes in a name, which no server takes.
        header.and_then(|header| headers.try_append(header, text_value(&text)).ok());
    }
}

fn prefixed(property: &str) -> Option<HeaderName> {
    format!("{PROPERTY_PREFIX}{}", utf8_percent_encode(property, ESCAPED_IN_NAME)).try_into().ok()
}

/// Text that is not all printable ASCII is percent-encoded.
pub(super) fn text_value(text: &str) -> HeaderValue {
    let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    let text = if is_plain { Cow::Borrowed(text) } else { utf8_percent_encode(text, ESCAPED).into() };
    HeaderValue::try_from(&*text).expect("it is printable ASCII")
}
