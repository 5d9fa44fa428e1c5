//! AMQP 0-9-1: one channel, durable queues, publisher confirms, and a `basic.ack` for each delivery.

use std::collections::VecDeque;

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, BufMut};

use super::template::Template;
use super::{
    Client, ClientConfig, Event, MessageShape, OutgoingMessage, Role, Route, SCHEDULER, Settlement, decimal,
};

const METHOD: u8 = 1;
const HEADER: u8 = 2;
const BODY: u8 = 3;
const FRAME_END: u8 = 0xce;
const FRAME_OVERHEAD: usize = 8;
const FRAME_MAX: u32 = 128 * 1024;
const CHANNEL: u16 = 1;

/// A class and a method.
type Method = (u16, u16);
const START: Method = (10, 10);
const START_OK: Method = (10, 11);
const TUNE: Method = (10, 30);
const TUNE_OK: Method = (10, 31);
const OPEN: Method = (10, 40);
const OPEN_OK: Method = (10, 41);
const CLOSE: Method = (10, 50);
const CLOSE_OK: Method = (10, 51);
const CHANNEL_OPEN: Method = (20, 10);
const CHANNEL_OPEN_OK: Method = (20, 11);
const CHANNEL_CLOSE: Method = (20, 40);
const CHANNEL_CLOSE_OK: Method = (20, 41);
const DECLARE: Method = (50, 10);
const BIND: Method = (50, 20);
const QOS: Method = (60, 10);
const QOS_OK: Method = (60, 11);
const CONSUME: Method = (60, 20);
const CONSUME_OK: Method = (60, 21);
const PUBLISH: Method = (60, 40);
const DELIVER: Method = (60, 60);
const ACK: Method = (60, 80);
const NACK: Method = (60, 120);
const CONFIRM: Method = (85, 10);
const CONFIRM_OK: Method = (85, 11);
const SELECT: Method = (90, 10);
const SELECT_OK: Method = (90, 11);
const COMMIT: Method = (90, 20);
const COMMIT_OK: Method = (90, 21);

const TOPICS: &str = "amq.topic";

/// The arguments of a normal close: reply code 200, no text and no failing method.
const NORMAL_CLOSE: &[u8] = &[0, 200, 0, 0, 0, 0, 0];

/// An AMQP 0-9-1 producer or consumer.
pub(super) struct Amqp091 {
    config: ClientConfig,
    /// The method frame and the header frame of a message.
    publish: Template,
    frame_max: usize,
    delivery_tag: u64,
    queue: u32,
    /// The tags of deliveries whose acknowledgements are held.
    unacked: VecDeque<u64>,
    body_size: usize,
    /// Collects a body that comes in several frames.
    body: Vec<u8>,
}

impl Amqp091 {
    pub(super) fn new(config: ClientConfig) -> Self {
        let publish = match &config.role {
            Role::Producer(shape) => publish_template(&config, shape),
            _ => Template::default(),
        };
        Self {
            config,
            publish,
            frame_max: FRAME_MAX as usize,
            delivery_tag: 0,
            queue: 0,
            unacked: VecDeque::new(),
            body_size: 0,
            body: Vec::new(),
        }
    }

    fn handle_method(&mut self, mut arguments: &[u8], out: &mut Vec<u8>) -> Result<Event<'static>> {
        match (arguments.try_get_u16()?, arguments.try_get_u16()?) {
            DELIVER => {
                self.queue =
                    decimal(take_short_string(&mut arguments)?).context("a delivery is for no consumer")?;
                self.delivery_tag = arguments.try_get_u64()?;
            }
            ACK => {
                let number =
                    arguments.try_get_u64()?.checked_sub(1).context("a confirm has tag 0")?.try_into()?;
                let multiple = arguments.try_get_u8()? & 1 == 1;
                return Ok(Event::Confirmed(if multiple { 0 } else { number }..=number));
            }
            NACK => bail!("the broker refused a message with basic.nack"),
            START => method(out, 0, START_OK, |out| {
                sized(out, |out| {
                    short_string(out, "capabilities");
                    out.push(b'F');
                    sized(out, |out| {
                        // Asks for a reason, not just a closed socket, when the login is refused.
                        short_string(out, "authentication_failure_close");
                        out.put_slice(b"t\x01");
                    });
                });
                short_string(out, "PLAIN");
                long_string(out, &self.config.sasl_plain());
                short_string(out, "en_US");
            }),
            TUNE => {
                let (channel_max, offered) = (arguments.try_get_u16()?, arguments.try_get_u32()?);
                let frame_max = if offered == 0 { FRAME_MAX } else { offered.clamp(4096, FRAME_MAX) };
                self.frame_max = frame_max as usize;
                method(out, 0, TUNE_OK, |out| {
                    out.put_u16(channel_max);
                    out.put_u32(frame_max);
                    out.put_u16(0); // no heartbeats
                });
                method(out, 0, OPEN, |out| out.put_slice(b"\x01/\0\0"));
            }
            OPEN_OK => method(out, CHANNEL, CHANNEL_OPEN, |out| out.put_u8(0)),
            CHANNEL_OPEN_OK => match (&self.config.role, self.config.transaction) {
                (_, Some(_)) => method(out, CHANNEL, SELECT, |_| {}),
                (Role::Producer(_), None) => method(out, CHANNEL, CONFIRM, |out| out.put_u8(0)),
                (_, None) => self.prepare(out),
            },
            CONFIRM_OK | SELECT_OK => self.prepare(out),
            QOS_OK => return Ok(self.consume(out)),
            CONSUME_OK => return Ok(Event::Ready),
            COMMIT_OK => return Ok(Event::Committed),
            CHANNEL_CLOSE_OK => method(out, 0, CLOSE, |out| out.put_slice(NORMAL_CLOSE)),
            CLOSE_OK => return Ok(Event::Closed),
            CLOSE | CHANNEL_CLOSE => {
                let code = arguments.try_get_u16()?;
                bail!(
                    "the broker closed with {code} {:?}",
                    String::from_utf8_lossy(take_short_string(&mut arguments)?)
                );
            }
            (class, method) => bail!("the broker sent the unexpected method {class}.{method}"),
        }
        Ok(Event::Nothing)
    }

    /// Declares without waiting, and ends with a `basic.qos`, whose answer shows that all of it is done.
    fn prepare(&self, out: &mut Vec<u8>) {
        let (prefetch, queues) = match (&self.config.role, self.config.route) {
            (Role::Consumer { prefetch, queues }, _) => (*prefetch, queues.clone()),
            (Role::Declarer, route) => (0, 0..route.queues()),
            (Role::Producer(_), Route::Queue | Route::Selected(_)) => (0, 0..1),
            (Role::Producer(_), Route::Spread(_) | Route::Topic(_)) => (0, 0..0),
        };
        for name in queues.map(|number| self.config.queue_name(number)) {
            method(out, CHANNEL, DECLARE, |out| {
                out.put_u16(0);
                short_string(out, &name);
                out.put_u8(0b1_0010); // durable, no-wait
                sized(out, |out| {
                    if let Some(name) = &self.config.queue_type {
                        text_entry(out, "x-queue-type", name);
                    }
                    // A quorum queue has priorities without asking, and refuses the argument.
                    if let Some(priorities) = self.config.marks.priorities
                        && self.config.queue_type.as_deref() != Some("quorum")
                    {
                        short_string(out, "x-max-priority");
                        out.push(b'I');
                        out.put_u32(priorities - 1);
                    }
                });
            });
            if let Route::Topic(_) = self.config.route {
                method(out, CHANNEL, BIND, |out| {
                    out.put_u16(0);
                    for text in [&name, TOPICS, &self.config.queue] {
                        short_string(out, text);
                    }
                    out.put_u8(1); // no-wait
                    out.put_u32(0); // no arguments
                });
            }
        }
        method(out, CHANNEL, QOS, |out| {
            out.put_u32(0);
            out.put_u16(prefetch);
            out.put_u8(0);
        });
    }

    fn consume(&self, out: &mut Vec<u8>) -> Event<'static> {
        let Role::Consumer { queues, .. } = &self.config.role else { return Event::Ready };
        for number in queues.clone() {
            method(out, CHANNEL, CONSUME, |out| {
                out.put_u16(0);
                short_string(out, &self.config.queue_name(number));
                short_string(out, &number.to_string());
                out.put_u8(if number + 1 == queues.end { 0 } else { 0b1000 }); // no-wait, but for the last
                table(out, self.config.selector(number).map(|selector| ("x-selector", selector)).as_slice());
            });
        }
        Event::Nothing
    }

    fn handle_body<'a>(&'a mut self, part: &'a [u8], out: &mut Vec<u8>) -> Event<'a> {
        let whole = self.body.is_empty() && part.len() >= self.body_size;
        if !whole {
            self.body.extend_from_slice(part);
            if self.body.len() < self.body_size {
                return Event::Nothing;
            }
        }
        if self.config.holds_acks() {
            self.unacked.push_back(self.delivery_tag);
        } else {
            settle(self.delivery_tag, Settlement::Ack, out);
        }
        Event::Delivered { body: if whole { part } else { &self.body }, queue: self.queue }
    }
}

impl Client for Amqp091 {
    fn open(&mut self, out: &mut Vec<u8>) {
        out.put_slice(b"AMQP\0\0\x09\x01");
    }

    fn read<'a>(&'a mut self, input: &'a [u8], out: &mut Vec<u8>) -> Result<Option<(usize, Event<'a>)>> {
        ensure!(!input.starts_with(b"AMQP"), "the broker does not speak AMQP 0-9-1");
        let Some((&[kind, _, _, size @ ..], rest)) = input.split_first_chunk::<7>() else { return Ok(None) };
        let size = u32::from_be_bytes(size) as usize;
        ensure!(size + FRAME_OVERHEAD <= self.frame_max, "a frame of {size} bytes is over the agreed size");
        let Some(&end) = rest.get(size) else { return Ok(None) };
        ensure!(end == FRAME_END, "a frame does not end where its size says");
        let mut payload = &rest[..size];
        let event = match kind {
            METHOD => self.handle_method(payload, out)?,
            HEADER => {
                let _class_and_weight = payload.try_get_u32()?;
                self.body_size = payload.try_get_u64()?.try_into()?;
                self.body.clear();
                if self.body_size == 0 { self.handle_body(&[], out) } else { Event::Nothing }
            }
            BODY => self.handle_body(payload, out),
            _ => Event::Nothing,
        };
        Ok(Some((size + FRAME_OVERHEAD, event)))
    }

    fn send(&mut self, message: &OutgoingMessage, out: &mut Vec<u8>) {
        self.publish.write(message, out);
        for part in message.body.chunks(self.frame_max - FRAME_OVERHEAD) {
            frame(out, BODY, CHANNEL, |out| out.put_slice(part));
        }
    }

    fn settle(&mut self, index: usize, settlement: Settlement, out: &mut Vec<u8>) {
        settle(self.unacked.swap_remove_back(index).expect("the delivery is held"), settlement, out);
    }

    fn commit(&mut self, acks: usize, out: &mut Vec<u8>) {
        self.unacked.drain(..acks).for_each(|tag| settle(tag, Settlement::Ack, out));
        method(out, CHANNEL, COMMIT, |_| {});
    }

    fn close(&mut self, out: &mut Vec<u8>) {
        method(out, CHANNEL, CHANNEL_CLOSE, |out| out.put_slice(NORMAL_CLOSE));
    }
}

/// Settles this delivery only. The frame is put together on the stack, as there is one for each message.
fn settle(tag: u64, settlement: Settlement, out: &mut Vec<u8>) {
    const REQUEUE: u8 = 0b10;
    let ((class, method), flags) = match settlement {
        Settlement::Ack => (ACK, 0),
        Settlement::Fail => (NACK, REQUEUE),
    };
    let mut frame = [0; FRAME_OVERHEAD + 13];
    frame[..7].copy_from_slice(&[METHOD, 0, CHANNEL as u8, 0, 0, 0, 13]);
    frame[7..11].copy_from_slice(&[0, class as u8, 0, method as u8]);
    frame[11..19].copy_from_slice(&tag.to_be_bytes());
    frame[19..].copy_from_slice(&[flags, FRAME_END]);
    out.extend_from_slice(&frame);
}

fn publish_template(config: &ClientConfig, shape: &MessageShape) -> Template {
    const HAS_HEADERS: u16 = 1 << 13;
    const HAS_DELIVERY_MODE: u16 = 1 << 12;
    const HAS_PRIORITY: u16 = 1 << 11;
    const HAS_EXPIRATION: u16 = 1 << 8;
    let (exchange, key) = match config.route {
        _ if shape.to_scheduler => (TOPICS, SCHEDULER.into()),
        Route::Topic(_) => (TOPICS, config.destination_name()),
        _ => ("", config.destination_name()),
    };
    let (headers, marks, mut priority_at) = (config.headers(shape), config.marks, None);
    let mut bytes = Vec::new();
    method(&mut bytes, CHANNEL, PUBLISH, |out| {
        out.put_u16(0);
        short_string(out, exchange);
        short_string(out, &key);
        out.put_u8(0);
    });
    frame(&mut bytes, HEADER, CHANNEL, |out| {
        out.put_u16(PUBLISH.0);
        out.put_u16(0);
        out.put_u64(shape.size as u64);
        let flag = |present: bool, flag: u16| if present { flag } else { 0 };
        out.put_u16(
            flag(!headers.is_empty(), HAS_HEADERS)
                | HAS_DELIVERY_MODE
                | flag(marks.priorities.is_some(), HAS_PRIORITY)
                | flag(marks.ttl_millis.is_some(), HAS_EXPIRATION),
        );
        if !headers.is_empty() {
            table(out, &headers);
        }
        out.put_u8(if shape.persistent { 2 } else { 1 });
        if marks.priorities.is_some() {
            priority_at = Some(out.len());
            out.put_u8(0);
        }
        if let Some(millis) = marks.ttl_millis {
            short_string(out, &millis.to_string());
        }
    });
    Template::new(bytes, marks).with_binary_priority(priority_at)
}

fn method(out: &mut Vec<u8>, channel: u16, (class, method): Method, arguments: impl FnOnce(&mut Vec<u8>)) {
    frame(out, METHOD, channel, |out| {
        out.put_u16(class);
        out.put_u16(method);
        arguments(out);
    });
}

fn frame(out: &mut Vec<u8>, kind: u8, channel: u16, payload: impl FnOnce(&mut Vec<u8>)) {
    out.push(kind);
    out.put_u16(channel);
    sized(out, payload);
    out.push(FRAME_END);
}

fn table(out: &mut Vec<u8>, entries: &[(&str, String)]) {
    sized(out, |out| entries.iter().for_each(|(name, value)| text_entry(out, name, value)));
}

fn text_entry(out: &mut Vec<u8>, name: &str, value: &str) {
    short_string(out, name);
    out.push(b'S');
    long_string(out, value);
}

fn sized(out: &mut Vec<u8>, content: impl FnOnce(&mut Vec<u8>)) {
    out.put_u32(0);
    let start = out.len();
    content(out);
    let size = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&size.to_be_bytes());
}

fn long_string(out: &mut Vec<u8>, text: &str) {
    sized(out, |out| out.put_slice(text.as_bytes()));
}

fn short_string(out: &mut Vec<u8>, text: &str) {
    out.push(text.len().try_into().expect("names are checked with the command line"));
    out.put_slice(text.as_bytes());
}

fn take_short_string<'a>(input: &mut &'a [u8]) -> Result<&'a [u8]> {
    let length = usize::from(input.try_get_u8()?);
    input.split_off(..length).context("a string runs past its frame")
}
