//! Exchanges and bindings.

use belfry_message::{Name, Properties};

use super::QueueId;

#[derive(Clone, Debug, PartialEq)]
pub struct ExchangeRecord {
    pub name: Name,
    pub kind: ExchangeKind,
    /// It holds a message with an `x-delay` header until that has passed.
    pub delayed: bool,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub alternate: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExchangeKind {
    Direct,
    Fanout,
    Topic,
    Headers,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BindingRecord {
    pub exchange: Name,
    pub target: BindingTarget,
    pub key: Name,
    pub arguments: Properties,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum BindingTarget {
    Queue(QueueId),
    Exchange(Name),
}
