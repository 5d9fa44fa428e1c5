//! AMQP 1.0: one session, unsettled transfers, and a disposition for each delivery.

mod frames;
mod transaction;
mod types;

use std::collections::VecDeque;

use anyhow::{Context, Result, bail, ensure};
use bytes::BufMut;
use rustc_hash::FxHashMap;

use self::frames::*;
use self::transaction::{COORDINATOR_TARGET, Transaction};
use self::types::Field::{self, Binary, Bool, List, Null, Selector, Symbol, Text, Ubyte, Uint};
use self::types::Value;
use super::template::Template;
use super::{Client, ClientConfig, Event, OutgoingMessage, Role, Route, SCHEDULER, Settlement, decimal};

const SASL_HEADER: &[u8] = b"AMQP\x03\x01\0\0";
const AMQP_HEADER: &[u8] = b"AMQP\0\x01\0\0";
const FRAME_MAX: u32 = 128 * 1024;
/// At least as much as a frame header and a transfer of ours take together.
const TRANSFER_OVERHEAD: usize = 128;
/// Link credit alone paces the broker.
const SESSION_WINDOW: u32 = i32::MAX as u32;
/// A producer's only link, and a consumer's first.
const HANDLE: Field = Uint(0);

/// An AMQP 1.0 producer or consumer.
pub(super) struct Amqp10 {
    config: ClientConfig,
    closing: bool,
    opened: bool,
    /// Indexed by our handle, which is also the link's name. The coordinator has the next handle after
    /// these.
    links: Vec<Link>,
    /// Our handle for each of the broker's.
    handles: FxHashMap<u32, usize>,
    transaction: Transaction,

    /// A message's sections, up to the bytes of its body.
    sections: Template,
    /// The transfer of a message that takes one frame, outside a transaction.
    transfer: FrameTemplate,
    frame_payload: usize,
    frames_per_message: u32,
    next_delivery: u32,
    /// Transfer frames sent, and the count at which the broker's session window ends.
    next_outgoing: u32,
    outgoing_limit: u32,

    next_incoming: u32,
    accept: FrameTemplate,
    /// The ids of deliveries whose acknowledgements are held.
    unacked: VecDeque<u32>,
    /// The id of a delivery whose last frame is still to come.
    partial: Option<u32>,
    /// Holds a message that takes several frames, in either direction.
    whole: Vec<u8>,
}

/// Deliveries sent or received on a link, and the count at which its credit ends.
#[derive(Clone, Copy, Default)]
struct Link {
    count: u32,
    limit: u32,
}

impl Amqp10 {
    pub(super) fn new(config: ClientConfig) -> Self {
        let (sections, links, size) = match &config.role {
            Role::Producer(shape) => (sections_template(&config, shape), 1, shape.size),
            Role::Consumer { queues, .. } => (Template::default(), queues.len(), 0),
            Role::Declarer => unreachable!("queues are declared over AMQP 0-9-1"),
        };
        let (id, tag) = (FrameTemplate::ID, FrameTemplate::ID.to_be_bytes());
        Self {
            config,
            closing: false,
            opened: false,
            links: vec![Link::default(); links],
            handles: FxHashMap::default(),
            transaction: Transaction::default(),
            transfer: FrameTemplate::new(TRANSFER, &transfer(id, &tag, false, Null), sections.len() + size),
            accept: FrameTemplate::new(DISPOSITION, &disposition(id, List(ACCEPTED, &[])), 0),
            unacked: VecDeque::new(),
            sections,
            frame_payload: 0,
            frames_per_message: 1,
            next_delivery: 0,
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
            DISPOSITION => return self.handle_disposition(performative),
            FLOW => self.handle_flow(performative, out)?,
            SASL_MECHANISMS => {
                let response = self.config.sasl_plain();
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
                if let Role::Producer(shape) = &self.config.role {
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
        let mut attach = |handle: usize, receiver: bool, source: &[Field], target: Field| {
            let (name, handle, source) = (handle.to_string(), Uint(handle as u32), List(SOURCE, source));
            let (unsettled, first) = (Ubyte(0), Ubyte(0));
            let count = if receiver { Null } else { Uint(0) };
            write(
                out,
                ATTACH,
                &[Text(&name), handle, Bool(receiver), unsettled, first, source, target, Null, Null, count],
            );
        };
        match (&self.config.role, self.config.route) {
            (Role::Consumer { queues, .. }, _) => {
                for (handle, number) in queues.clone().enumerate() {
                    let address = self.config.source(number, "/queues/", "{topic}::{queue}");
                    let selector = self.config.selector(number);
                    let mut source = [Null; 8];
                    (source[0], source[7]) = (Text(&address), selector.as_deref().map_or(Null, Selector));
                    attach(handle, true, without_trailing_nulls(&source), List(TARGET, &[]));
                }
            }
            (Role::Producer(shape), _) if shape.to_scheduler => {
                attach(0, false, &[], List(TARGET, &[Text(&format!("topic://{SCHEDULER}"))]));
            }
            // Each message names its queue.
            (Role::Producer(_), Route::Spread(_)) => attach(0, false, &[], List(TARGET, &[])),
            _ => attach(0, false, &[], List(TARGET, &[Text(&self.config.destination("/queues/"))])),
        }
        if self.config.transaction.is_some() {
            attach(self.links.len(), false, &[], COORDINATOR_TARGET);
        }
    }

    fn handle_attach(&mut self, attach: Value, out: &mut Vec<u8>) -> Result<Event<'static>> {
        let [name, theirs, receiver, _, _, source, target, _, _, initial_count] = attach.fields()?;
        // A null terminus is a refusal, and the detach that follows gives the reason.
        if if receiver.is_true() { target } else { source }.is_null() {
            return Ok(Event::Nothing);
        }
        let handle = decimal(name.content()?).context("an attach is for no link of ours")? as usize;
        self.handles.insert(theirs.uint().context("an attach has no handle")?, handle);
        if let Some(link) = self.links.get_mut(handle).filter(|_| !receiver.is_true()) {
            let count = initial_count.uint().context("an attach has no initial-delivery-count")?;
            *link = Link { count, limit: count };
            self.top_up_credit(handle, out);
        }
        let ready = self.handles.len() == self.links.len() && self.config.transaction.is_none();
        Ok(if ready { Event::Ready } else { Event::Nothing })
    }

    fn our_handle(&self, theirs: Value) -> Option<usize> {
        self.handles.get(&theirs.uint()?).copied()
    }

    fn handle_flow(&mut self, flow: Value, out: &mut Vec<u8>) -> Result<()> {
        let [next_incoming, incoming_window, _, _, handle, delivery_count, credit] = flow.fields()?;
        let window = incoming_window.uint().context("a flow has no incoming-window")?;
        self.outgoing_limit = next_incoming.uint().unwrap_or(0).saturating_add(window);
        let Some((handle, credit)) = self.our_handle(handle).zip(credit.uint()) else { return Ok(()) };
        match (self.links.get_mut(handle), &self.config.role) {
            (Some(link), Role::Producer(_)) => {
                link.limit = delivery_count.uint().unwrap_or(0).saturating_add(credit)
            }
            (None, _) if credit > 0 => self.begin(out),
            _ => {}
        }
        Ok(())
    }

    fn handle_disposition(&mut self, disposition: Value) -> Result<Event<'static>> {
        let [from_receiver, first, last, _, state] = disposition.fields()?;
        if !from_receiver.is_true() {
            return Ok(Event::Nothing);
        }
        if self.config.transaction.is_some() {
            return self.handle_transactional(state);
        }
        expect_accepted(state)?;
        let first = first.uint().context("a disposition has no first delivery")?;
        Ok(Event::Confirmed(first..=last.uint().unwrap_or(first)))
    }

    fn handle_transfer<'a>(
        &'a mut self,
        transfer: Value,
        part: &'a [u8],
        out: &mut Vec<u8>,
    ) -> Result<Event<'a>> {
        let [handle, id, _, _, settled, more] = transfer.fields()?;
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
        let handle = self.our_handle(handle).filter(|&handle| handle < self.links.len());
        let (Some(handle), Role::Consumer { queues, .. }) = (handle, &self.config.role) else {
            bail!("a transfer is for no consumer");
        };
        let queue = queues.start + handle as u32;
        self.links[handle].count = self.links[handle].count.wrapping_add(1);
        if !self.closing {
            if self.config.holds_acks() {
                self.unacked.push_back(id);
            } else {
                self.accept.write(id, out);
            }
            self.top_up_credit(handle, out);
        }
        Ok(Event::Delivered { body: body(if continued.is_some() { &self.whole } else { part })?, queue })
    }

    /// Restores the whole prefetch once a quarter of it is used.
    fn top_up_credit(&mut self, handle: usize, out: &mut Vec<u8>) {
        let Role::Consumer { prefetch, .. } = self.config.role else { return };
        let (prefetch, link) = (u32::from(prefetch), &mut self.links[handle]);
        if link.limit.wrapping_sub(link.count) <= prefetch * 3 / 4 {
            link.limit = link.count.wrapping_add(prefetch);
            let [incoming, outgoing, window, handle, count, credit] =
                [self.next_incoming, self.next_outgoing, SESSION_WINDOW, handle as u32, link.count, prefetch]
                    .map(Uint);
            write(out, FLOW, &[incoming, window, outgoing, window, handle, count, credit]);
        }
    }

    fn expect_closing(&self, action: &str, error: Value) -> Result<()> {
        ensure!(self.closing && error.is_null(), "the broker {action}: {}", explain(error)?);
        Ok(())
    }
}

fn transfer<'a>(id: u32, tag: &'a [u8], more: bool, state: Field<'a>) -> [Field<'a>; 8] {
    [HANDLE, Uint(id), Binary(tag), Uint(0), Bool(false), Bool(more), Null, state]
}

/// A consumer's settlement of one delivery.
fn disposition(id: u32, state: Field<'_>) -> [Field<'_>; 5] {
    [Bool(true), Uint(id), Null, Bool(true), state]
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
        self.links[0].limit > self.links[0].count
            && self.outgoing_limit >= self.next_outgoing.saturating_add(self.frames_per_message)
    }

    fn send(&mut self, message: &OutgoingMessage, out: &mut Vec<u8>) {
        // Outside transactions, a delivery's id is the message's number.
        let (id, tag) = (self.next_delivery, self.next_delivery.to_be_bytes());
        let state = [Binary(&self.transaction.id)];
        let state = self.config.transaction.map_or(Null, |_| List(TRANSACTIONAL_STATE, &state));
        let transfer = |more| transfer(id, &tag, more, state);
        let encode = |out: &mut Vec<u8>| {
            self.sections.write(message, out);
            out.extend_from_slice(message.body);
        };
        if self.frames_per_message == 1 && self.config.transaction.is_none() {
            self.transfer.write(id, out);
            encode(out);
        } else if self.frames_per_message == 1 {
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
        self.links[0].count += 1;
        self.next_delivery += 1;
        self.next_outgoing += self.frames_per_message;
    }

    fn settle(&mut self, index: usize, settlement: Settlement, out: &mut Vec<u8>) {
        // A delivery that came while the link was closing is not held.
        let Some(id) = self.unacked.swap_remove_back(index) else { return };
        match settlement {
            Settlement::Ack => self.accept.write(id, out),
            Settlement::Fail => write(out, DISPOSITION, &disposition(id, List(MODIFIED, &[Bool(true)]))),
        }
    }

    fn commit(&mut self, acks: usize, out: &mut Vec<u8>) {
        self.discharge(acks, out);
    }

    fn heartbeat(&mut self, out: &mut Vec<u8>) {
        if self.opened {
            out.put_slice(&[0, 0, 0, 8, 2, 0, 0, 0]);
        }
    }

    fn close(&mut self, out: &mut Vec<u8>) {
        self.closing = true;
        write(out, DETACH, &[HANDLE, Bool(true)]);
    }
}
