//! What an AMQP 1.0 client sends.
#![no_main]

use belfry_codec::amqp10::{Decode, Encode, Frame, FrameDecoder, Item, Performative};
use belfry_dialect::amqp10::{
    HeadLimits, Incoming, NodeKind, parse_address, spell_address, transaction_control,
};
use belfry_fuzz::{deliver_everywhere, frames};
use belfry_message::Address;
use bytes::{Bytes, BytesMut};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for frame in frames(|| FrameDecoder::new(4096), input) {
        match frame {
            Frame::Amqp { performative, payload, .. } => {
                write_and_read(&performative);
                read_message(&payload);
            }
            Frame::Sasl(sasl) => write_and_read(&sasl),
            Frame::Header(_) | Frame::Heartbeat => {}
        }
    }
    // Also unframed, where a mutation need not get the frame's size right.
    if let Ok(performative) = Item::read(input).and_then(|(item, _)| Performative::decode(item)) {
        write_and_read(&performative);
    }
    read_message(&Bytes::copy_from_slice(input));
});

fn write_and_read<T: Encode + for<'a> Decode<'a> + PartialEq + std::fmt::Debug>(value: &T) {
    let mut out = BytesMut::new();
    value.encode(&mut out);
    let (item, rest) = Item::read(&out).expect("the value is whole");
    assert_eq!((T::decode(item).as_ref(), rest), (Ok(value), &[][..]));
}

fn read_message(payload: &Bytes) {
    if let Ok(control) = transaction_control(payload) {
        write_and_read(&control);
    }
    let Ok(incoming) = Incoming::read(payload, HeadLimits { max_bytes: 2048, max_entries: 32 }) else {
        return;
    };
    if let Some(Ok(address)) =
        incoming.to.map(|to| parse_address(to, incoming.to_kind.unwrap_or(NodeKind::Queue)))
    {
        spell_and_read(address);
    }
    deliver_everywhere(incoming.draft);
}

fn spell_and_read(address: Address) {
    let spelled = spell_address(&address);
    let expected = match address {
        // The default exchange leads to the queue that the key names.
        Address::Exchange { exchange, key, .. } if exchange.is_empty() => {
            Address::check_name(&key).map(Address::Queue).ok()
        }
        other => Some(other),
    };
    assert_eq!(parse_address(&spelled, NodeKind::Queue).ok(), expected, "{spelled}");
}
