//! AMQP 1.0: one session, one link, unsettled transfers, and a disposition for each delivery.

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::BufMut;

use super::amqp10_types::Field::{self, Binary, Bool, List, Map, Null, Symbol, Text, Ubyte, Uint};
use super::amqp10_types::{BINARY32, Value, describe};
use super::template::Template;
use super::{Client, Event, Outgoing, Role, SCHEDULER, Setup, Shape};

const OPEN: u8 = 0x10;
const BEGIN: u8 = 0x11;
const ATTACH: u8 = 0x12;
const FLOW: u8 = 0x13;
const TRANSFER: u8 = 0x14;
const DISPOSITION: u8 = 0x15;
const DETACH: u8 = 0x16;
const END: u8 = 0x17;
const CLOSE: u8 = 0x18;
const ACCEPTED: u8 = 0x24;
const REJECTED: u8 = 0x25;
const SOURCE: u8 = 0x28;
const TARGET: u8 = 0x29;
const SASL_MECHANISMS: u8 = 0x40;
const SASL_INIT: u8 = 0x41;
const SASL_OUTCOME: u8 = 0x44;
const HEADER: u8 = 0x70;
const APPLICATION_PROPERTIES: u8 = 0x74;
const DATA: u8 = 0x75;

const SASL_HEADER: &[u8] = b"AMQP\x03\x01\0\0";
const AMQP_HEADER: &[u8] = b"AMQP\0\x01\0\0";
const FRAME_MAX: u32 = 128 * 1024;
/// At least as much as a frame header and a transfer of ours take together.
const TRANSFER_OVERHEAD: usize = 48;
/// Link credit alone paces the broker.
const SESSION_WINDOW: u32 = i32::MAX as u32;
const HANDLE: Field = Uint(0);

pub(super) struct Amqp10 {
    setup: Setup,
    closing: bool,
    opened: bool,
    /// Deliveries sent or received on the link, and the count at which its credit ends.
    delivery_count: u32,
    delivery_limit: u32,

    /// A message's sections, up to the bytes of its body.
    sections: Template,
    frame_payload: usize,
    frames_per_message: u32,
    /// Transfer frames sent, and the count at which the broker's session window ends.
    next_outgoing: u32,
    outgoing_limit: u32,

    next_incoming: u32,
    /// The id of a delivery whose last frame is still to come.
    partial: Option<u32>,
    /// Holds a message that takes several frames, in either direction.
    whole: Vec<u8>,
}

impl Amqp10 {
    pub(super) fn new(setup: Setup) -> Self {
        let sections = match &setup.role {
            Role::Producer(shape) => sections_template(shape),
            Role::Consumer { .. } => Template::default(),
        };
        Self {
            setup,
            closing: false,
            opened: false,
            delivery_count: 0,
            delivery_limit: 0,
            sections,
            frame_payload: 0,
            frames_per_message: 1,
            next_outgoing: 0,
            outgoing_limit: 0,
            next_incoming: 0,
            partial: None,
            whole: Vec::new(),
        }
    }

    fn handle<'a>(&'a mut self, mut frame: &'a [u8], out: &mut Vec<u8>) -> Result<Event<'a>> {
        let performative = Value::take(&mut frame)?;
        match performative.descriptor.context("a frame has no numeric descriptor")?.try_into()? {
            TRANSFER => return self.handle_transfer(performative, frame, out),
            DISPOSITION => return confirmed(performative),
            FLOW => self.handle_flow(performative)?,
            SASL_MECHANISMS => {
                let response = self.setup.sasl_plain();
                write_frame(out, SASL_INIT, &[Symbol("PLAIN"), Binary(response.as_bytes())], |_| {});
            }
            SASL_OUTCOME => {
                let [code] = performative.fields()?;
                ensure!(code.uint() == Some(0), "the broker refused the login");
                out.put_slice(AMQP_HEADER);
                let container = format!("belfry-load-{:016x}", fastrand::u64(..));
                write(out, OPEN, &[Text(&container), Null, Uint(FRAME_MAX)]);
            }
            OPEN => {
                let [_, _, frame_max] = performative.fields()?;
                let frame_max = frame_max.uint().unwrap_or(FRAME_MAX).clamp(512, FRAME_MAX);
                self.frame_payload = frame_max as usize - TRANSFER_OVERHEAD;
                if let Role::Producer(shape) = &self.setup.role {
                    self.frames_per_message =
                        (self.sections.len() + shape.size).div_ceil(self.frame_payload) as u32;
                }
                self.opened = true;
                write(out, BEGIN, &[Null, Uint(0), Uint(SESSION_WINDOW), Uint(SESSION_WINDOW)]);
            }
            BEGIN => {
                let [_, next_outgoing, incoming_window] = performative.fields()?;
                self.next_incoming = next_outgoing.uint().context("a begin has no next-outgoing-id")?;
                self.outgoing_limit = incoming_window.uint().context("a begin has no incoming-window")?;
                self.attach(out);
            }
            ATTACH => return self.handle_attach(performative, out),
            DETACH => {
                let [_, _, error] = performative.fields()?;
                self.expect_closing("detached the link", error)?;
                write(out, END, &[]);
            }
            END => {
                let [error] = performative.fields()?;
                self.expect_closing("ended the session", error)?;
                self.opened = false;
                write(out, CLOSE, &[]);
            }
            CLOSE => {
                let [error] = performative.fields()?;
                self.expect_closing("closed the connection", error)?;
                return Ok(Event::Closed);
            }
            other => bail!("the broker sent the unexpected performative {other:#04x}"),
        }
        Ok(Event::Nothing)
    }

    fn attach(&self, out: &mut Vec<u8>) {
        let address = match &self.setup.role {
            Role::Producer(shape) if shape.to_scheduler => format!("topic://{SCHEDULER}"),
            _ => self.setup.address("/queues/"),
        };
        let node = &[Text(&address)][..];
        let receiver = matches!(self.setup.role, Role::Consumer { .. });
        let (source, target) = if receiver { (node, &[][..]) } else { (&[][..], node) };
        let (unsettled, first) = (Ubyte(0), Ubyte(0));
        let (source, target) = (List(SOURCE, source), List(TARGET, target));
        let count = if receiver { Null } else { Uint(0) };
        write(
            out,
            ATTACH,
            &[Text("load"), HANDLE, Bool(receiver), unsettled, first, source, target, Null, Null, count],
        );
    }

    fn handle_attach(&mut self, attach: Value, out: &mut Vec<u8>) -> Result<Event<'static>> {
        let [_, _, _, _, _, source, target, _, _, initial_count] = attach.fields()?;
        // A null terminus is a refusal, and the detach that follows gives the reason.
        match self.setup.role {
            Role::Producer(_) if !target.is_null() => Ok(Event::Ready),
            Role::Consumer { .. } if !source.is_null() => {
                self.delivery_count =
                    initial_count.uint().context("an attach has no initial-delivery-count")?;
                self.delivery_limit = self.delivery_count;
                self.top_up_credit(out);
                Ok(Event::Ready)
            }
            _ => Ok(Event::Nothing),
        }
    }

    fn handle_flow(&mut self, flow: Value) -> Result<()> {
        let [next_incoming, incoming_window, _, _, _, delivery_count, credit] = flow.fields()?;
        let window = incoming_window.uint().context("a flow has no incoming-window")?;
        self.outgoing_limit = next_incoming.uint().unwrap_or(0).saturating_add(window);
        if let (Role::Producer(_), Some(credit)) = (&self.setup.role, credit.uint()) {
            self.delivery_limit = delivery_count.uint().unwrap_or(0).saturating_add(credit);
        }
        Ok(())
    }

    fn handle_transfer<'a>(
        &'a mut self,
        transfer: Value,
        part: &'a [u8],
        out: &mut Vec<u8>,
    ) -> Result<Event<'a>> {
        let [_, id, _, _, settled, more] = transfer.fields()?;
        ensure!(!settled.is_true(), "the broker settled a delivery without waiting for its acknowledgement");
        self.next_incoming = self.next_incoming.wrapping_add(1);
        let continued = self.partial.take();
        let id = continued.or(id.uint()).context("a transfer has no delivery-id")?;
        if continued.is_none() {
            self.whole.clear();
        }
        if continued.is_some() || more.is_true() {
            self.whole.extend_from_slice(part);
        }
        if more.is_true() {
            self.partial = Some(id);
            return Ok(Event::Nothing);
        }
        self.delivery_count = self.delivery_count.wrapping_add(1);
        if !self.closing {
            write(out, DISPOSITION, &[Bool(true), Uint(id), Null, Bool(true), List(ACCEPTED, &[])]);
            self.top_up_credit(out);
        }
        Ok(Event::Delivered(body(if continued.is_some() { &self.whole } else { part })?))
    }

    /// Restores the whole prefetch once a quarter of it is used.
    fn top_up_credit(&mut self, out: &mut Vec<u8>) {
        let Role::Consumer { prefetch } = self.setup.role else { return };
        let prefetch = u32::from(prefetch);
        if self.delivery_limit.wrapping_sub(self.delivery_count) <= prefetch * 3 / 4 {
            self.delivery_limit = self.delivery_count.wrapping_add(prefetch);
            let (next, window, count) =
                (Uint(self.next_incoming), Uint(SESSION_WINDOW), Uint(self.delivery_count));
            write(out, FLOW, &[next, window, Uint(0), window, HANDLE, count, Uint(prefetch)]);
        }
    }

    fn expect_closing(&self, action: &str, error: Value) -> Result<()> {
        ensure!(self.closing && error.is_null(), "the broker {action}: {}", explain(error)?);
        Ok(())
    }
}

impl Client for Amqp10 {
    fn open(&mut self, out: &mut Vec<u8>) {
        out.put_slice(SASL_HEADER);
    }

    fn read<'a>(&'a mut self, input: &'a [u8], out: &mut Vec<u8>) -> Result<Option<(usize, Event<'a>)>> {
        let Some(header @ &[size @ .., data_offset, _, _, _]) = input.first_chunk::<8>() else {
            return Ok(None);
        };
        if &size == b"AMQP" {
            ensure!(header == SASL_HEADER || header == AMQP_HEADER, "the broker does not speak AMQP 1.0");
            return Ok(Some((header.len(), Event::Nothing)));
        }
        let size = u32::from_be_bytes(size);
        ensure!((8..=FRAME_MAX).contains(&size), "a frame of {size} bytes is outside the agreed size");
        let Some(frame) = input.get(..size as usize) else { return Ok(None) };
        let content =
            frame.get(usize::from(data_offset) * 4..).context("a frame's data offset is past its end")?;
        let event = if content.is_empty() { Event::Nothing } else { self.handle(content, out)? };
        Ok(Some((frame.len(), event)))
    }

    fn has_credit(&self) -> bool {
        self.delivery_limit > self.delivery_count
            && self.outgoing_limit >= self.next_outgoing.saturating_add(self.frames_per_message)
    }

    fn send(&mut self, message: &Outgoing, out: &mut Vec<u8>) {
        let tag = message.number.to_be_bytes();
        let transfer = |more| [HANDLE, Uint(message.number), Binary(&tag), Uint(0), Bool(false), Bool(more)];
        let encode = |out: &mut Vec<u8>| {
            self.sections.write(message, out);
            out.extend_from_slice(message.body);
        };
        if self.frames_per_message == 1 {
            write_frame(out, TRANSFER, &transfer(false), encode);
        } else {
            self.whole.clear();
            encode(&mut self.whole);
            for (part, nth) in self.whole.chunks(self.frame_payload).zip(1..) {
                write_frame(out, TRANSFER, &transfer(nth < self.frames_per_message), |out| {
                    out.put_slice(part)
                });
            }
        }
        self.delivery_count += 1;
        self.next_outgoing += self.frames_per_message;
    }

    fn beat(&mut self, out: &mut Vec<u8>) {
        if self.opened {
            out.put_slice(&[0, 0, 0, 8, 2, 0, 0, 0]);
        }
    }

    fn close(&mut self, out: &mut Vec<u8>) {
        self.closing = true;
        write(out, DETACH, &[HANDLE, Bool(true)]);
    }
}

fn confirmed(disposition: Value) -> Result<Event<'static>> {
    let [from_receiver, first, last, _, state] = disposition.fields()?;
    if !from_receiver.is_true() {
        return Ok(Event::Nothing);
    }
    let first = first.uint().context("a disposition has no first delivery")?;
    match state.descriptor.and_then(|code| u8::try_from(code).ok()) {
        Some(ACCEPTED) => Ok(Event::Confirmed(first..=last.uint().unwrap_or(first))),
        Some(REJECTED) => {
            let [error] = state.fields()?;
            Err(anyhow!("the broker rejected a message: {}", explain(error)?))
        }
        other => Err(anyhow!("the broker did not accept a message: its state is {other:#04x?}")),
    }
}

fn explain(error: Value) -> Result<String> {
    if error.is_null() {
        return Ok("no reason given".into());
    }
    let [condition, description] = error.fields()?;
    let text = |value: Value<'_>| String::from_utf8_lossy(value.content().unwrap_or_default()).into_owned();
    Ok(format!("{:?} {:?}", text(condition), text(description)))
}

fn body(mut sections: &[u8]) -> Result<&[u8]> {
    while !sections.is_empty() {
        let section = Value::take(&mut sections)?;
        if section.descriptor == Some(DATA.into()) {
            return section.content();
        }
    }
    bail!("a message arrived damaged: it has no data section")
}

fn sections_template(shape: &Shape) -> Template {
    let mut bytes = Vec::new();
    List(HEADER, &[Bool(shape.persistent)]).write(&mut bytes);
    if !shape.headers.is_empty() {
        let entries: Vec<_> =
            shape.headers.iter().flat_map(|(name, value)| [Text(name), Text(value)]).collect();
        Map(APPLICATION_PROPERTIES, &entries).write(&mut bytes);
    }
    describe(&mut bytes, DATA);
    bytes.push(BINARY32);
    bytes.put_u32(shape.size as u32);
    Template::new(bytes)
}

fn write(out: &mut Vec<u8>, performative: u8, fields: &[Field]) {
    write_frame(out, performative, fields, |_| {});
}

fn write_frame(out: &mut Vec<u8>, performative: u8, fields: &[Field], payload: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    let frame_type = u8::from(performative == SASL_INIT);
    out.extend_from_slice(&[0, 0, 0, 0, 2, frame_type, 0, 0]);
    List(performative, fields).write(out);
    payload(out);
    let size = (out.len() - start) as u32;
    out[start..start + 4].copy_from_slice(&size.to_be_bytes());
}
