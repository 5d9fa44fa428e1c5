//! Belfry's HTTP API, one request at a time: a send, or a receive and then its acknowledgement.

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::template::Template;
use super::{Client, ClientConfig, Event, OutgoingMessage, Role, Settlement, decimal};

/// How long a receive waits for a message. Closing waits for it, so it is short.
const WAIT_MILLIS: u32 = 100;

/// An HTTP producer or consumer.
pub(super) struct Http {
    config: ClientConfig,
    /// From the version on a request's first line up to the value of its last header, `content-length`.
    headers: String,
    send: Template,
    unanswered: Option<Request>,
    closing: bool,
    body: Vec<u8>,
}

/// What the next response answers.
#[derive(Clone, Copy)]
enum Request {
    CreateQueue,
    Send(u32),
    Receive,
    Acknowledge,
    /// HTTP has no goodbye, so a harmless request marks the end.
    Last,
}

impl Http {
    pub(super) fn new(config: ClientConfig) -> Self {
        let login = BASE64_STANDARD.encode(format!("{}:{}", config.user, config.password));
        let headers =
            format!("HTTP/1.1\r\nhost: localhost\r\nauthorization: Basic {login}\r\ncontent-length: ");
        let send = match &config.role {
            Role::Producer(shape) => {
                let query: Vec<_> = config
                    .text_headers(shape)
                    .iter()
                    .map(|(name, value)| format!("{name}={value}"))
                    .collect();
                let path = format!("/api/queues/{}/messages?{}", config.queue, query.join("&"));
                Template::new(
                    format!("POST {path} {headers}{}\r\n\r\n", shape.size).into_bytes(),
                    config.marks,
                )
            }
            _ => Template::default(),
        };
        Self { config, headers, send, unanswered: None, closing: false, body: Vec::new() }
    }

    fn request(&mut self, request: Request, method_and_path: &str, out: &mut Vec<u8>) {
        out.extend_from_slice(format!("{method_and_path} {}0\r\n\r\n", self.headers).as_bytes());
        self.unanswered = Some(request);
    }

    /// Makes the request that follows when no other is due.
    fn go_on(&mut self, out: &mut Vec<u8>) {
        if self.closing {
            self.request(Request::Last, "GET /healthz", out);
        } else if let Role::Consumer { .. } = self.config.role {
            let receive = format!("POST /api/queues/{}/receive?wait={WAIT_MILLIS}", self.config.queue);
            self.request(Request::Receive, &receive, out);
        }
    }

    fn handle_message(&mut self, json: &[u8], out: &mut Vec<u8>) -> Result<Event<'_>> {
        let message: Value = serde_json::from_slice(json).context("a received message is not JSON")?;
        self.body = match (message["body"].as_str(), message["body_base64"].as_str()) {
            (Some(text), _) => text.into(),
            (None, encoded) => BASE64_STANDARD.decode(encoded.context("a received message has no body")?)?,
        };
        let lease = message["lease"].as_str().context("a received message has no lease")?;
        self.request(Request::Acknowledge, &format!("POST /api/leases/{lease}/ack"), out);
        Ok(Event::Delivered { body: &self.body, queue: 0 })
    }
}

impl Client for Http {
    fn open(&mut self, out: &mut Vec<u8>) {
        self.request(Request::CreateQueue, &format!("PUT /api/queues/{}", self.config.queue), out);
    }

    fn read<'a>(&'a mut self, input: &'a [u8], out: &mut Vec<u8>) -> Result<Option<(usize, Event<'a>)>> {
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut response = httparse::Response::new(&mut headers);
        let httparse::Status::Complete(head) = response.parse(input)? else { return Ok(None) };
        let size =
            match response.headers.iter().find(|header| header.name.eq_ignore_ascii_case("content-length")) {
                Some(header) => decimal(header.value).context("a content-length is not a number")? as usize,
                None => 0,
            };
        let Some(content) = input.get(head..head + size) else { return Ok(None) };
        let request = self.unanswered.take().context("a response that was not asked for")?;
        let event = match (request, response.code.unwrap_or(0)) {
            (Request::Receive, 200) => return Ok(Some((head + size, self.handle_message(content, out)?))),
            (Request::Last, _) => return Ok(Some((head + size, Event::Closed))),
            (Request::CreateQueue, 200..=204) => Event::Ready,
            (Request::Send(number), 201) => Event::Confirmed(number..=number),
            (Request::Receive | Request::Acknowledge, 200..=204) => Event::Nothing,
            (_, status) => bail!("the broker answered {status} {}", String::from_utf8_lossy(content)),
        };
        self.go_on(out);
        Ok(Some((head + size, event)))
    }

    fn has_credit(&self) -> bool {
        self.unanswered.is_none()
    }

    fn send(&mut self, message: &OutgoingMessage, out: &mut Vec<u8>) {
        self.send.write(message, out);
        out.extend_from_slice(message.body);
        self.unanswered = Some(Request::Send(message.number));
    }

    fn settle(&mut self, _: usize, _: Settlement, _: &mut Vec<u8>) {
        unreachable!("the command line refuses held acknowledgements over HTTP");
    }

    fn commit(&mut self, _: usize, _: &mut Vec<u8>) {
        unreachable!("the command line refuses transactions over HTTP");
    }

    fn close(&mut self, out: &mut Vec<u8>) {
        self.closing = true;
        if self.unanswered.is_none() {
            self.go_on(out);
        }
    }
}
