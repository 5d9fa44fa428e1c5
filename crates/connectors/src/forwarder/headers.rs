//! A request's headers: those of the configuration, Belfry's own, and the message's properties.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use belfry_dialect::{Body, View};
use belfry_message::{Timestamp, Value};
use hmac::{Hmac, KeyInit, Mac};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use sha2::Sha256;

use crate::Secret;

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// Only the HTTP client can get these right.
const FRAMING: [&str; 8] =
    ["connection", "content-length", "expect", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"];

/// A message's sender must not choose who a request seems to come from, what it does, or how it is answered.
const GUARDED: [&str; 10] = [
    "accept-encoding",
    "authorization",
    "cookie",
    "forwarded",
    "host",
    "origin",
    "x-method-override",
    "x-original-url",
    "x-real-ip",
    "x-rewrite-url",
];
const GUARDED_PREFIXES: [&str; 5] = ["content-", "proxy-", "webhook-", "x-forwarded-", "x-http-method"];

/// Signs as the Standard Webhooks specification says.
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

/// The configuration's headers. An error does not repeat a value.
pub(super) fn fixed(given: Vec<(String, Secret)>) -> Result<HeaderMap, String> {
    let mut headers = HeaderMap::new();
    for (text, value) in given {
        let name = HeaderName::try_from(&text).ok().filter(|name| !FRAMING.contains(&name.as_str()));
        let name = name.ok_or_else(|| format!("{text:?} is not a header that can be set"))?;
        let mut value = HeaderValue::try_from(value.expose())
            .map_err(|_| format!("the header {text} has a line break or another control character"))?;
        value.set_sensitive(true);
        if headers.insert(name, value).is_some() {
            return Err(format!("the header {text} is set twice"));
        }
    }
    Ok(headers)
}

/// Adds what is not there yet, so a message cannot replace a header.
pub(super) fn add_message(view: &View, headers: &mut HeaderMap) {
    let content_type = match (&view.content_type, &view.body) {
        (_, Body::Structured(_)) => "application/json",
        (Some(given), _) => given,
        (None, Body::Text(_)) => "text/plain; charset=utf-8",
        (None, _) => "application/octet-stream",
    };
    // Servers that pass headers on as variables take an underscore for a hyphen.
    let set: Vec<_> = headers.keys().map(hyphenated).collect();
    let mut add = |name: HeaderName, text: &str| {
        // A map holds tens of thousands, and no server takes that many.
        if !set.contains(&hyphenated(&name))
            && let Ok(entry) = headers.try_entry(name)
        {
            entry.or_try_insert(text_value(text)).ok();
        }
    };
    add(CONTENT_TYPE, content_type);
    view.content_encoding.iter().for_each(|encoding| add(CONTENT_ENCODING, encoding));
    let correlation_id = view.correlation_id.as_ref().map(|id| belfry_dialect::jms_id(id, false));
    let fields =
        [("correlation-id", &correlation_id), ("type", &view.subject), ("jmsxgroupid", &view.group_id)];
    for (name, value) in fields {
        value.iter().for_each(|value| add(HeaderName::from_static(name), value));
    }
    for (name, value) in view.properties.iter().filter(|(_, value)| *value != Value::Null) {
        if let Some(name) = HeaderName::try_from(name).ok().filter(is_open_to_senders) {
            add(name, &value.as_text().map_or_else(|| value.to_string().into(), Cow::Borrowed));
        }
    }
}

fn hyphenated(name: &HeaderName) -> String {
    name.as_str().replace('_', "-")
}

fn is_open_to_senders(name: &HeaderName) -> bool {
    let name = hyphenated(name);
    !FRAMING.iter().chain(&GUARDED).any(|own| *own == name)
        && !GUARDED_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// Text that is not all printable ASCII is percent-encoded.
pub(super) fn text_value(text: &str) -> HeaderValue {
    let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    let text = if is_plain { Cow::Borrowed(text) } else { utf8_percent_encode(text, ESCAPED).into() };
    HeaderValue::try_from(&*text).expect("it is printable ASCII")
}
