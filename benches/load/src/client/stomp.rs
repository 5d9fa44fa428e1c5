//! STOMP 1.2: a receipt for each SEND or COMMIT, and `client-individual` acknowledgement.

use std::collections::VecDeque;

use anyhow::{Context, Result, bail, ensure};
use memchr::memchr;

use super::template::Template;
use super::{Client, ClientConfig, Event, OutgoingMessage, Role, SCHEDULER, Settlement, decimal};

/// One transaction is open at a time, so each has the same name.
const BEGIN: &[u8] = b"BEGIN\ntransaction:t\n\n\0";

/// A STOMP 1.2 producer or consumer.
pub(super) struct Stomp {
    config: ClientConfig,
    /// A SEND, up to the value of its last header: `receipt`, or else `transaction`.
    send: Template,
    /// The ids of deliveries whose acknowledgements are held.
    unacked: VecDeque<Vec<u8>>,
}

impl Stomp {
    pub(super) fn new(config: ClientConfig) -> Self {
        Self { send: send_template(&config), config, unacked: VecDeque::new() }
    }

    fn connected(&self, out: &mut Vec<u8>) -> Event<'static> {
        if self.config.transaction.is_some() {
            out.extend_from_slice(BEGIN);
        }
        let Role::Consumer { prefetch, queues } = &self.config.role else { return Event::Ready };
        for number in queues.clone() {
            let subscribe = format!(
                "SUBSCRIBE\n{}id:{number}\nack:client-individual\nprefetch-count:{prefetch}\n\
                 activemq.prefetchSize:{prefetch}\n{}{}\n\0",
                queue_headers(
                    &self.config,
                    &self.config.source(number, "/queue/", "/topic/{topic}::{queue}")
                ),
                self.config
                    .selector(number)
                    .map(|selector| format!("selector:{selector}\n"))
                    .unwrap_or_default(),
                if number + 1 == queues.end { "receipt:subscribed\n" } else { "" }
            );
            out.extend_from_slice(subscribe.as_bytes());
        }
        Event::Nothing
    }
}

fn send_template(config: &ClientConfig) -> Template {
    let Role::Producer(shape) = &config.role else { return Template::default() };
    let destination = if shape.to_scheduler {
        format!("destination:/topic/{SCHEDULER}\n")
    } else {
        queue_headers(config, &config.destination("/queue/"))
    };
    let mut send = String::from("SEND\n");
    for (name, value) in config.text_headers(shape) {
        send += &format!("{name}:{value}\n");
    }
    let last = if config.transaction.is_some() { "transaction:t" } else { "receipt:" };
    send += &format!("{destination}content-length:{}\n{last}", shape.size);
    Template::new(send.into_bytes(), config.marks)
}

fn queue_headers(config: &ClientConfig, destination: &str) -> String {
    // RabbitMQ takes `persistent:false` to describe the queue as well, unless `durable` follows it.
    let queue_type = config.queue_type.as_ref().map(|name| format!("x-queue-type:{name}\ndurable:true\n"));
    format!("destination:{}\n{}", destination.replace(':', "\\c"), queue_type.unwrap_or_default())
}

fn ack(id: &[u8], ending: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(b"ACK\nid:");
    out.extend_from_slice(id);
    out.extend_from_slice(ending);
}

impl Client for Stomp {
    fn open(&mut self, out: &mut Vec<u8>) {
        let ClientConfig { user, password, .. } = &self.config;
        let connect = format!(
            "CONNECT\naccept-version:1.2\nhost:/\nlogin:{user}\npasscode:{password}\nheart-beat:0,0\n\n\0"
        );
        out.extend_from_slice(connect.as_bytes());
    }

    fn read<'a>(&'a mut self, input: &'a [u8], out: &mut Vec<u8>) -> Result<Option<(usize, Event<'a>)>> {
        let Some(frame) = Frame::parse(input)? else { return Ok(None) };
        let event = match frame.command {
            b"MESSAGE" => {
                let id = frame.ack.context("a MESSAGE has no ack header")?;
                if self.config.holds_acks() {
                    self.unacked.push_back(id.to_vec());
                } else {
                    ack(id, b"\n\n\0", out);
                }
                let queue =
                    frame.subscription.and_then(decimal).context("a MESSAGE is for no subscription")?;
                Event::Delivered { body: frame.body, queue }
            }
            b"RECEIPT" => match frame.receipt.context("a RECEIPT has no receipt-id header")? {
                b"subscribed" => Event::Ready,
                b"committed" => Event::Committed,
                b"closed" => Event::Closed,
                digits => {
                    let number = decimal(digits).context("a RECEIPT that was not asked for")?;
                    Event::Confirmed(number..=number)
                }
            },
            b"CONNECTED" => self.connected(out),
            _ => {
                bail!("the broker sent {:?}", String::from_utf8_lossy(input[..frame.length - 1].trim_ascii()))
            }
        };
        Ok(Some((frame.length, event)))
    }

    fn send(&mut self, message: &OutgoingMessage, out: &mut Vec<u8>) {
        self.send.write(message, out);
        if self.config.transaction.is_none() {
            out.extend_from_slice(itoa::Buffer::new().format(message.number).as_bytes());
        }
        out.extend_from_slice(b"\n\n");
        out.extend_from_slice(message.body);
        out.push(0);
    }

    fn settle(&mut self, index: usize, settlement: Settlement, out: &mut Vec<u8>) {
        let id = self.unacked.swap_remove_back(index).expect("the delivery is held");
        if let Settlement::Fail = settlement {
            out.push(b'N');
        }
        ack(&id, b"\n\n\0", out);
    }

    fn commit(&mut self, acks: usize, out: &mut Vec<u8>) {
        for id in self.unacked.drain(..acks) {
            ack(&id, b"\ntransaction:t\n\n\0", out);
        }
        out.extend_from_slice(b"COMMIT\ntransaction:t\nreceipt:committed\n\n\0");
        out.extend_from_slice(BEGIN);
    }

    fn close(&mut self, out: &mut Vec<u8>) {
        out.extend_from_slice(b"DISCONNECT\nreceipt:closed\n\n\0");
    }
}

/// The parts of a received frame that the client uses.
#[derive(Default)]
struct Frame<'a> {
    length: usize,
    command: &'a [u8],
    ack: Option<&'a [u8]>,
    subscription: Option<&'a [u8]>,
    receipt: Option<&'a [u8]>,
    body: &'a [u8],
}

impl<'a> Frame<'a> {
    fn parse(input: &'a [u8]) -> Result<Option<Self>> {
        let mut frame = Self::default();
        let mut content_length = None;
        let mut rest = input;
        loop {
            let Some(end) = line_end(rest) else { return Ok(None) };
            let line = rest[..end].strip_suffix(b"\r").unwrap_or(&rest[..end]);
            rest = &rest[end + 1..];
            if frame.command.is_empty() {
                frame.command = line;
            } else if line.is_empty() {
                break;
            } else {
                // The first of a repeated header counts.
                match line[0] {
                    b'a' => frame.ack = frame.ack.or_else(|| line.strip_prefix(b"ack:")),
                    b's' => {
                        frame.subscription =
                            frame.subscription.or_else(|| line.strip_prefix(b"subscription:"))
                    }
                    b'r' => frame.receipt = frame.receipt.or_else(|| line.strip_prefix(b"receipt-id:")),
                    b'c' => content_length = content_length.or_else(|| line.strip_prefix(b"content-length:")),
                    _ => {}
                }
            }
        }
        let size = match content_length {
            Some(digits) => decimal(digits).context("a content-length is not a number")? as usize,
            None if rest.first() == Some(&0) => 0,
            None => memchr(0, rest).unwrap_or(rest.len()),
        };
        let Some(&terminator) = rest.get(size) else { return Ok(None) };
        ensure!(terminator == 0, "a frame does not end where its content-length says");
        frame.body = &rest[..size];
        frame.length = input.len() - rest.len() + size + 1;
        Ok(Some(frame))
    }
}

/// Finds a line feed, eight bytes at a time. Lines are so short that calling `memchr` costs more than the
/// search.
#[inline(always)]
fn line_end(bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let (words, tail) = bytes.as_chunks();
    for (nth, word) in words.iter().enumerate() {
        let others = u64::from_le_bytes(*word) ^ (ONES * u64::from(b'\n'));
        let zeros = others.wrapping_sub(ONES) & !others & (ONES << 7);
        if zeros != 0 {
            return Some(nth * 8 + zeros.trailing_zeros() as usize / 8);
        }
    }
    tail.iter().position(|&byte| byte == b'\n').map(|at| words.len() * 8 + at)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_read_only_once_it_is_whole() {
        let wire = b"\n\r\nMESSAGE\r\nack:a\\cb\nack:later\ncontent-length:3\n\n\0\n\0\0";
        for cut in 0..wire.len() {
            assert!(Frame::parse(&wire[..cut]).unwrap().is_none(), "cut at {cut}");
        }
        let frame = Frame::parse(wire).unwrap().unwrap();
        assert_eq!(frame.length, wire.len());
        assert_eq!(
            (frame.command, frame.ack, frame.body),
            (&b"MESSAGE"[..], Some(&b"a\\cb"[..]), &b"\0\n\0"[..])
        );
    }
}
