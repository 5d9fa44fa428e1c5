//! AMQP 1.0's descriptors, frames and message sections.

use anyhow::{Result, bail};
use bytes::BufMut;

use super::types::Field::{self, Bool, List, Long, Map, Null, Symbol, Text};
use super::types::{BINARY32, Value, describe};
use crate::client::MessageShape;
use crate::client::template::Template;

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

pub(super) fn sections_template(shape: &MessageShape, to: Option<&str>) -> Template {
    let mut bytes = Vec::new();
    List(HEADER, &[Bool(shape.persistent)]).write(&mut bytes);
    if let Some(millis) = shape.delay {
        Map(MESSAGE_ANNOTATIONS, &[Symbol("x-opt-delivery-delay"), Long(millis)]).write(&mut bytes);
    }
    if let Some(address) = to {
        List(PROPERTIES, &[Null, Null, Text(address)]).write(&mut bytes);
    }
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
