//! STOMP 1.2: a receipt for each SEND, and `client-individual` acknowledgement.

use anyhow::{Context, Result, bail, ensure};
use memchr::memchr;

use super::template::Template;
use super::{Client, Event, Outgoing, Role, SCHEDULER, Setup};

pub(super) struct Stomp {
    setup: Setup,
    /// A SEND, up to the value of its last header, `receipt`.
    send: Template,
}

impl Stomp {
    pub(super) fn new(setup: Setup) -> Self {
        let Role::Producer(shape) = &setup.role else { return Self { setup, send: Template::default() } };
        let destination = if shape.to_scheduler {
            format!("destination:/topic/{SCHEDULER}\n")
        } else {
            queue_headers(&setup)
        };
        let mut send = format!("SEND\npersistent:{}\n{destination}", shape.persistent);
        for (name, value) in &shape.headers {
            send += &format!("{name}:{value}\n");
        }
        send += &format!("content-length:{}\nreceipt:", shape.size);
        Self { setup, send: Template::new(send.into_bytes()) }
    }

    fn connected(&self, out: &mut Vec<u8>) -> Event<'static> {
        let Role::Consumer { prefetch } = self.setup.role else { return Event::Ready };
        let subscribe = format!(
            "SUBSCRIBE\n{}id:0\nack:client-individual\nprefetch-count:{prefetch}\n\
             activemq.prefetchSize:{prefetch}\nreceipt:subscribed\n\n\0",
            queue_headers(&self.setup)
        );
        out.extend_from_slice(subscribe.as_bytes());
        Event::Nothing
    }
}

fn queue_headers(setup: &Setup) -> String {
    // RabbitMQ takes `persistent:false` to describe the queue as well, unless `durable` follows it.
    let queue_type = setup.queue_type.as_ref().map(|name| format!("x-queue-type:{name}\ndurable:true\n"));
    format!("destination:{}\n{}", setup.address("/queue/"), queue_type.unwrap_or_default())
}

impl Client for Stomp {
    fn open(&mut self, out: &mut Vec<u8>) {
        let Setup { user, password, .. } = &self.setup;
        let connect = format!(
            "CONNECT\naccept-version:1.2\nhost:/\nlogin:{user}\npasscode:{password}\nheart-beat:0,0\n\n\0"
        );
        out.extend_from_slice(connect.as_bytes());
    }

    fn read<'a>(&'a mut self, input: &'a [u8], out: &mut Vec<u8>) -> Result<Option<(usize, Event<'a>)>> {
        let Some(frame) = Frame::parse(input)? else { return Ok(None) };
        let event = match frame.command {
            b"MESSAGE" => {
                out.extend_from_slice(b"ACK\nid:");
                out.extend_from_slice(frame.ack.context("a MESSAGE has no ack header")?);
                out.extend_from_slice(b"\n\n\0");
                Event::Delivered(frame.body)
            }
            b"RECEIPT" => match frame.receipt.context("a RECEIPT has no receipt-id header")? {
                b"subscribed" => Event::Ready,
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

    fn send(&mut self, message: &Outgoing, out: &mut Vec<u8>) {
        self.send.write(message, out);
        out.extend_from_slice(itoa::Buffer::new().format(message.number).as_bytes());
        out.extend_from_slice(b"\n\n");
        out.extend_from_slice(message.body);
        out.push(0);
    }

    fn close(&mut self, out: &mut Vec<u8>) {
        out.extend_from_slice(b"DISCONNECT\nreceipt:closed\n\n\0");
    }
}

#[derive(Default)]
struct Frame<'a> {
    length: usize,
    command: &'a [u8],
    ack: Option<&'a [u8]>,
    receipt: Option<&'a [u8]>,
    body: &'a [u8],
}

impl<'a> Frame<'a> {
    fn parse(input: &'a [u8]) -> Result<Option<Self>> {
        let mut frame = Self::default();
        let mut content_length = None;
        let mut rest = input;
        loop {
            let Some(end) = memchr(b'\n', rest) else { return Ok(None) };
            let line = rest[..end].strip_suffix(b"\r").unwrap_or(&rest[..end]);
            rest = &rest[end + 1..];
            if frame.command.is_empty() {
                frame.command = line;
            } else if line.is_empty() {
                break;
            } else {
                frame.ack = frame.ack.or_else(|| line.strip_prefix(b"ack:"));
                frame.receipt = frame.receipt.or_else(|| line.strip_prefix(b"receipt-id:"));
                content_length = content_length.or_else(|| line.strip_prefix(b"content-length:"));
            }
        }
        let size = match content_length {
            Some(digits) => decimal(digits).context("a content-length is not a number")? as usize,
            None => memchr(0, rest).unwrap_or(rest.len()),
        };
        let Some(&terminator) = rest.get(size) else { return Ok(None) };
        ensure!(terminator == 0, "a frame does not end where its content-length says");
        frame.body = &rest[..size];
        frame.length = input.len() - rest.len() + size + 1;
        Ok(Some(frame))
    }
}

fn decimal(digits: &[u8]) -> Option<u32> {
    str::from_utf8(digits).ok()?.parse().ok()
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
