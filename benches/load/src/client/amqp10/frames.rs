//! AMQP 1.0's descriptors, frames and message sections.

use anyhow::{Result, bail};
use bytes::BufMut;
use memchr::memmem;

use super::types::Field::{self, Bool, List, Long, Map, Null, Symbol, Text, Ubyte, Uint};
use super::types::{BINARY32, Value, describe};
use crate::client::template::{BINARY_DUE, GROUP, Template};
use crate::client::{ClientConfig, MessageShape, Route, Schedule};

pub(super) const OPEN: u8 = 0x10;
pub(super) const BEGIN: u8 = 0x11;
pub(super) const ATTACH: u8 = 0x12;
pub(super) const FLOW: u8 = 0x13;
pub(super) const TRANSFER: u8 = 0x14;
pub(super) const DISPOSITION: u8 = 0x15;
pub(super) const DETACH: u8 = 0x16;
pub(super) const END: u8 = 0x17;
pub(super) const CLOSE: u8 = 0x18;
pub(super) const ACCEPTED: u8 = 0x24;
const REJECTED: u8 = 0x25;
pub(super) const MODIFIED: u8 = 0x27;
pub(super) const SOURCE: u8 = 0x28;
pub(super) const TARGET: u8 = 0x29;
pub(super) const COORDINATOR: u8 = 0x30;
pub(super) const DECLARE: u8 = 0x31;
pub(super) const DISCHARGE: u8 = 0x32;
pub(super) const DECLARED: u8 = 0x33;
pub(super) const TRANSACTIONAL_STATE: u8 = 0x34;
pub(super) const SASL_MECHANISMS: u8 = 0x40;
pub(super) const SASL_INIT: u8 = 0x41;
pub(super) const SASL_OUTCOME: u8 = 0x44;
const HEADER: u8 = 0x70;
const MESSAGE_ANNOTATIONS: u8 = 0x72;
const PROPERTIES: u8 = 0x73;
const APPLICATION_PROPERTIES: u8 = 0x74;
const DATA: u8 = 0x75;
pub(super) const VALUE: u8 = 0x77;

pub(super) fn expect_accepted(outcome: Value) -> Result<()> {
    match outcome.descriptor.and_then(|code| u8::try_from(code).ok()) {
        Some(ACCEPTED) => Ok(()),
        Some(REJECTED) => {
            let [error] = outcome.fields()?;
            bail!("the broker rejected a message: {}", explain(error)?)
        }
        other => bail!("the broker did not accept a message: its state is {other:#04x?}"),
    }
}

pub(super) fn explain(error: Value) -> Result<String> {
    if error.is_null() {
        return Ok("no reason given".into());
    }
    let [condition, description] = error.fields()?;
    let text = |value: Value<'_>| String::from_utf8_lossy(value.content().unwrap_or_default()).into_owned();
    Ok(format!("{:?} {:?}", text(condition), text(description)))
}

pub(super) fn body(mut sections: &[u8]) -> Result<&[u8]> {
    while !sections.is_empty() {
        let section = Value::take(&mut sections)?;
        if section.descriptor == Some(DATA.into()) {
            return section.content();
        }
    }
    bail!("a message arrived damaged: it has no data section")
}

pub(super) fn sections_template(config: &ClientConfig, shape: &MessageShape) -> Template {
    let (marks, mut bytes) = (config.marks, Vec::new());
    let header = [
        Bool(shape.persistent),
        marks.priorities.map_or(Null, |_| Ubyte(0)),
        marks.ttl_millis.map_or(Null, Uint),
    ];
    List(HEADER, without_trailing_nulls(&header)).write(&mut bytes);
    // The priority follows the first constructor of a ubyte.
    let priority_at = marks.priorities.and_then(|_| Some(memchr::memchr(0x50, &bytes)? + 1));
    let annotation = match shape.schedule {
        Schedule::None => None,
        Schedule::Delay(millis) => Some([Symbol("x-opt-delivery-delay"), Long(millis)]),
        Schedule::Due => Some([Symbol("x-opt-delivery-time"), Long(u64::from_be_bytes(BINARY_DUE))]),
    };
    if let Some(annotation) = annotation {
        Map(MESSAGE_ANNOTATIONS, &annotation).write(&mut bytes);
    }
    let to = matches!(config.route, Route::Spread(_)).then(|| config.destination("/queues/"));
    let mut properties = [Null; 11];
    properties[2] = to.as_deref().map_or(Null, Text);
    properties[10] = marks.groups.map_or(Null, |_| Text(GROUP));
    if let fields @ [_, ..] = without_trailing_nulls(&properties) {
        List(PROPERTIES, fields).write(&mut bytes);
    }
    let headers = config.properties(shape);
    if !headers.is_empty() {
        let entries: Vec<_> = headers.iter().flat_map(|(name, value)| [Text(name), Text(value)]).collect();
        Map(APPLICATION_PROPERTIES, &entries).write(&mut bytes);
    }
    describe(&mut bytes, DATA);
    bytes.push(BINARY32);
    bytes.put_u32(shape.size as u32);
    Template::new(bytes, marks).with_binary_priority(priority_at)
}

pub(super) fn without_trailing_nulls<'a, 'b>(fields: &'a [Field<'b>]) -> &'a [Field<'b>] {
    &fields[..fields.iter().rposition(|field| !matches!(field, Null)).map_or(0, |last| last + 1)]
}

/// The start of a frame that is encoded once, and then differs only in a delivery's id.
#[derive(Default)]
pub(super) struct FrameTemplate {
    bytes: Vec<u8>,
    ids_at: Vec<usize>,
}

impl FrameTemplate {
    /// Stands for the id in `fields`.
    pub(super) const ID: u32 = u32::from_be_bytes(*b"{id}");

    /// The frame's size allows for `payload` more bytes.
    pub(super) fn new(performative: u8, fields: &[Field], payload: usize) -> Self {
        let mut bytes = Vec::new();
        write(&mut bytes, performative, fields);
        let ids_at = memmem::find_iter(&bytes, &Self::ID.to_be_bytes()).collect();
        let size = (bytes.len() + payload) as u32;
        bytes[..4].copy_from_slice(&size.to_be_bytes());
        Self { bytes, ids_at }
    }

    pub(super) fn write(&self, id: u32, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(&self.bytes);
        for at in &self.ids_at {
            out[start + at..][..4].copy_from_slice(&id.to_be_bytes());
        }
    }
}

pub(super) fn write(out: &mut Vec<u8>, performative: u8, fields: &[Field]) {
    write_frame(out, performative, fields, |_| {});
}

pub(super) fn write_frame(
    out: &mut Vec<u8>,
    performative: u8,
    fields: &[Field],
    payload: impl FnOnce(&mut Vec<u8>),
) {
    let start = out.len();
    let frame_type = u8::from(performative == SASL_INIT);
    out.extend_from_slice(&[0, 0, 0, 0, 2, frame_type, 0, 0]);
    List(performative, fields).write(out);
    payload(out);
    let size = (out.len() - start) as u32;
    out[start..start + 4].copy_from_slice(&size.to_be_bytes());
}
