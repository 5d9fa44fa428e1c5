//! The bodies of AMQP frames.

use super::composite::{choice, composite, one_of};
use super::{DeliveryState, Fields, ShortBinary, Source, Symbol, TargetKind, Unused};

one_of! {
    /// The body of an AMQP frame. The types follow section 2.7 of the standard, field for field.
    pub enum Performative = "a performative" {
        Open(Box<Open>),
        Begin(Box<Begin>),
        Attach(Box<Attach>),
        Flow(Flow),
        Transfer(Transfer),
        Disposition(Disposition),
        Detach(Detach),
        End(End),
        Close(Close),
    }
}

composite! {
    /// Opens a connection, and states the peer's limits.
    pub struct Open = 0x10 {
        container_id: String,
        hostname: Option<String>,
        max_frame_size: Option<u32>,
        channel_max: Option<u16>,
        /// Milliseconds.
        idle_time_out: Option<u32>,
        outgoing_locales: Unused,
        incoming_locales: Unused,
        offered_capabilities: Vec<Symbol>,
        desired_capabilities: Vec<Symbol>,
        properties: Fields,
    }

    /// Begins a session on a channel.
    pub struct Begin = 0x11 {
        remote_channel: Option<u16>,
        next_outgoing_id: u32,
        incoming_window: u32,
        outgoing_window: u32,
        handle_max: Option<u32>,
        offered_capabilities: Vec<Symbol>,
        desired_capabilities: Vec<Symbol>,
        properties: Fields,
    }

    /// Attaches a link, which carries messages one way between a source and a target.
    pub struct Attach = 0x12 {
        name: String,
        handle: u32,
        role: Role,
        snd_settle_mode: SenderSettleMode,
        rcv_settle_mode: ReceiverSettleMode,
        source: Option<Source>,
        target: Option<TargetKind>,
        unsettled: Unused,
        incomplete_unsettled: bool,
        initial_delivery_count: Option<u32>,
        max_message_size: Option<u64>,
        offered_capabilities: Vec<Symbol>,
        desired_capabilities: Vec<Symbol>,
        properties: Fields,
    }

    /// Updates a session's windows and, with a `handle`, a link's credit.
    pub struct Flow = 0x13 {
        next_incoming_id: Option<u32>,
        incoming_window: u32,
        next_outgoing_id: u32,
        outgoing_window: u32,
        handle: Option<u32>,
        delivery_count: Option<u32>,
        link_credit: Option<u32>,
        available: Option<u32>,
        drain: bool,
        echo: bool,
        properties: Fields,
    }

    /// Carries a message, or one part of it.
    pub struct Transfer = 0x14 {
        handle: u32,
        delivery_id: Option<u32>,
        delivery_tag: Option<ShortBinary>,
        message_format: Option<u32>,
        settled: Option<bool>,
        more: bool,
        rcv_settle_mode: Option<ReceiverSettleMode>,
        state: Option<DeliveryState>,
        resume: bool,
        aborted: bool,
        batchable: bool,
    }

    /// Gives the state of a range of deliveries, and may settle them.
    pub struct Disposition = 0x15 {
        role: Role,
        first: u32,
        last: Option<u32>,
        settled: bool,
        state: Option<DeliveryState>,
        batchable: bool,
    }

    /// Detaches a link, or with `closed` ends it for good.
    pub struct Detach = 0x16 {
        handle: u32,
        closed: bool,
        error: Option<Box<Error>>,
    }

    /// Ends a session.
    pub struct End = 0x17 {
        error: Option<Box<Error>>,
    }

    /// Closes the connection.
    pub struct Close = 0x18 {
        error: Option<Box<Error>>,
    }

    /// Why a link, session or connection ended, or why a message was rejected.
    pub struct Error = 0x1d {
        condition: Symbol,
        description: Option<String>,
        info: Fields,
    }
}

choice! {
    /// Which end of a link a peer is.
    pub enum Role: bool = "a role", absent None;
    #[default]
    Sender = false,
    Receiver = true,
}

choice! {
    /// Whether the sender settles its deliveries as it sends them.
    pub enum SenderSettleMode: u8 = "0, 1 or 2", absent Some(Self::Mixed);
    Unsettled = 0,
    Settled = 1,
    #[default]
    Mixed = 2,
}

choice! {
    /// Whether the receiver settles at once, or only after the sender has.
    pub enum ReceiverSettleMode: u8 = "0 or 1", absent Some(Self::First);
    #[default]
    First = 0,
    Second = 1,
}
