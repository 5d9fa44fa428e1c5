//! Descriptors, which give a described value its type, by number or by name.

/// The type of a described value. The symbolic name of a known type is read as its code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Descriptor {
    Code(u64),
    /// A symbol that names no known type, or a value of a type that the standard reserves.
    Unknown,
}

impl Descriptor {
    pub const NO_LOCAL_FILTER: u64 = 0x0000_468c_0000_0003;
    pub const SELECTOR_FILTER: u64 = 0x0000_468c_0000_0004;

    pub(super) fn of_symbol(symbol: &[u8]) -> Self {
        NAMES
            .iter()
            .find(|(name, _)| name.as_bytes() == symbol)
            .map_or(Self::Unknown, |&(_, code)| Self::Code(code))
    }
}

const NAMES: &[(&str, u64)] = &[
    ("amqp:open:list", 0x10),
    ("amqp:begin:list", 0x11),
    ("amqp:attach:list", 0x12),
    ("amqp:flow:list", 0x13),
    ("amqp:transfer:list", 0x14),
    ("amqp:disposition:list", 0x15),
    ("amqp:detach:list", 0x16),
    ("amqp:end:list", 0x17),
    ("amqp:close:list", 0x18),
    ("amqp:error:list", 0x1d),
    ("amqp:received:list", 0x23),
    ("amqp:accepted:list", 0x24),
    ("amqp:rejected:list", 0x25),
    ("amqp:released:list", 0x26),
    ("amqp:modified:list", 0x27),
    ("amqp:source:list", 0x28),
    ("amqp:target:list", 0x29),
    ("amqp:delete-on-close:list", 0x2b),
    ("amqp:delete-on-no-links:list", 0x2c),
    ("amqp:delete-on-no-messages:list", 0x2d),
    ("amqp:delete-on-no-links-or-messages:list", 0x2e),
    ("amqp:coordinator:list", 0x30),
    ("amqp:declare:list", 0x31),
    ("amqp:discharge:list", 0x32),
    ("amqp:declared:list", 0x33),
    ("amqp:transactional-state:list", 0x34),
    ("amqp:sasl-mechanisms:list", 0x40),
    ("amqp:sasl-init:list", 0x41),
    ("amqp:sasl-challenge:list", 0x42),
    ("amqp:sasl-response:list", 0x43),
    ("amqp:sasl-outcome:list", 0x44),
    ("amqp:header:list", 0x70),
    ("amqp:delivery-annotations:map", 0x71),
    ("amqp:message-annotations:map", 0x72),
    ("amqp:properties:list", 0x73),
    ("amqp:application-properties:map", 0x74),
    ("amqp:data:binary", 0x75),
    ("amqp:amqp-sequence:list", 0x76),
    ("amqp:amqp-value:*", 0x77),
    ("amqp:footer:map", 0x78),
    ("apache.org:no-local-filter:list", Descriptor::NO_LOCAL_FILTER),
    ("apache.org:selector-filter:string", Descriptor::SELECTOR_FILTER),
];
