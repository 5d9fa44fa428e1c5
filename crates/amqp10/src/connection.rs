//! An open connection: where each frame and event goes, and what a fault ends.

use belfry_codec::amqp10::{Begin, Close, Detach, End, Flow, Performative, Role};
use belfry_node::{ContestedId, Limits};
use belfry_session::{
    CloseReason, ConfirmId, ConsumerId, DeliveryId, Event, PendingConfirms, Refusal, Session, TransactionId,
};
use belfry_transport::Output;
use bytes::{Bytes, BytesMut};
use rustc_hash::FxHashMap;

use crate::channel::Channel;
use crate::fault::{Breach, Condition, Fault, shortened};
use crate::leaving::Detached;
use crate::link::{LinkEnd, LinkId};
use crate::producing::Receipt;
use crate::transactions::{Control, Transaction};
use crate::wire::Wire;

pub(crate) const MAX_CHANNEL: u16 = 2047;

pub(crate) struct Connection {
    pub session: Session,
    pub peer: Peer,
    pub limits: Limits,
    pub wire: Wire,
    pub channels: FxHashMap<u16, Channel>,
    pub link_count: usize,
    pub consumers: FxHashMap<ConsumerId, LinkId>,
    /// Oldest first.
    pub detached: Vec<Detached>,
    pub transactions: FxHashMap<TransactionId, Transaction>,
    /// What to do as each ticket is answered. They are answered in order.
    pub answers: PendingConfirms<Answer>,
    pub hold: Option<Hold>,
    /// No frame is read until the driver has taken it. Then the held attach is tried once more.
    pub contested_id: Option<ContestedId>,
    pub retries_attach: bool,
    /// Producers that are low on credit, and those among them that wait for room in a queue.
    pub low_on_credit: Vec<LinkId>,
    pub lacking_room: Vec<LinkId>,
    /// Channels whose stalled delivery waits for the socket rather than for the window.
    pub lacking_socket: Vec<u16>,
    /// The size of all messages of which only some frames have come.
    pub partial_bytes: usize,
    /// Presettled deliveries, which are done once they are written.
    pub unwritten: Vec<DeliveryId>,
    /// Where the beginning of each outgoing message is put together.
    pub scratch: BytesMut,
}

/// What the client's `open` said.
pub(crate) struct Peer {
    pub max_frame_size: u32,
    pub max_channel: u16,
    pub idle_time_out: Option<u32>,
    pub is_qpid_jms: bool,
    /// No other connection can have its container id.
    pub has_id_alone: bool,
}

pub(crate) enum Answer {
    Send(Receipt),
    Control(Receipt, Box<Control>),
    /// All that the [`Hold`] waits for is on disk.
    Confirmed,
}

/// Why no frames are read until every ticket is answered.
pub(crate) enum Hold {
    /// A frame that has not been acted on, because it [`must_follow_sends`] or is to be tried again.
    Frame(u16, Performative),
    /// Belfry's answer to an attach or detach that changed a durable subscription.
    Reply(LinkId, Performative),
    /// The client has closed the connection, for this reason.
    Close(String),
}

impl Connection {
    pub(crate) fn new(session: Session, peer: Peer, limits: Limits) -> Self {
        Self {
            session,
            wire: Wire::new(peer.max_frame_size),
            peer,
            limits,
            channels: FxHashMap::default(),
            link_count: 0,
            consumers: FxHashMap::default(),
            detached: Vec::new(),
            transactions: FxHashMap::default(),
            answers: PendingConfirms::default(),
            hold: None,
            contested_id: None,
            retries_attach: false,
            low_on_credit: Vec::new(),
            lacking_room: Vec::new(),
            lacking_socket: Vec::new(),
            partial_bytes: 0,
            unwritten: Vec::new(),
            scratch: BytesMut::new(),
        }
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.contested_id.is_some() || (self.hold.is_some() && !self.answers.is_empty())
    }

    pub(crate) fn take_held(&mut self) -> Option<(u16, Performative)> {
        match self.hold.take_if(|hold| matches!(hold, Hold::Frame(..)))? {
            Hold::Frame(channel, performative) => Some((channel, performative)),
            _ => None,
        }
    }

    /// The reason, once the client has closed the connection and all that it did is on disk.
    pub(crate) fn take_closed(&mut self) -> Option<String> {
        match self.hold.take_if(|hold| matches!(hold, Hold::Close(_)) && self.answers.is_empty())? {
            Hold::Close(reason) => Some(reason),
            _ => None,
        }
    }

    pub(crate) fn hold_until_confirmed(&mut self, hold: Hold) {
        self.session.confirm(self.answers.push(Answer::Confirmed));
        self.hold = Some(hold);
    }

    /// An error ends the connection.
    pub(crate) fn receive(
        &mut self,
        channel: u16,
        performative: Performative,
        payload: Bytes,
        out: &mut Output,
    ) -> Result<(), Fault> {
        self.dispatch(channel, performative, payload, out).or_else(|breach| self.contain(breach, out))
    }

    fn dispatch(
        &mut self,
        number: u16,
        performative: Performative,
        payload: Bytes,
        out: &mut Output,
    ) -> Result<(), Breach> {
        let illegal = |text: &str| Err(Condition::IllegalState.because(text).ends_connection());
        let link = |handle| LinkId { channel: number, handle };
        let is_ending = self.channels.get(&number).map(|channel| channel.is_ending);
        match (performative, is_ending) {
            (Performative::Open(_), _) => return illegal("the connection is open already"),
            (Performative::Close(close), _) => self.close(close),
            (Performative::Begin(begin), None) => self.begin(number, &begin, out)?,
            (Performative::Begin(_), Some(_)) => {
                return illegal(&format!("channel {number} has a session already"));
            }
            (_, None) => return illegal(&format!("channel {number} has no session")),
            (later, _) if !self.answers.is_empty() && must_follow_sends(&later) => {
                self.hold = Some(Hold::Frame(number, later));
            }
            (Performative::End(end), _) => {
                self.end_channel(number, departure(end.error.is_some()), None, out);
                self.channels.remove(&number);
            }
            (_, Some(true)) => {}
            (Performative::Attach(attach), _) => self.attach(link(attach.handle), *attach, out)?,
            (Performative::Flow(flow), _) => self.flow(number, &flow, out)?,
            (Performative::Transfer(transfer), _) => {
                self.transfer(link(transfer.handle), transfer, payload, out)?
            }
            (Performative::Disposition(disposition), _) => self.disposition(number, disposition, out)?,
            (Performative::Detach(detach), _) => self.detach(link(detach.handle), &detach, out)?,
        }
        Ok(())
    }

    /// An error ends the connection.
    pub(crate) fn handle(&mut self, event: Event, out: &mut Output) -> Result<(), Fault> {
        let handled = match event {
            Event::Delivery(delivery) => self.deliver(&delivery, out),
            Event::Outcome { confirm_id: Some(id), result } => self.answer(id, result.map(drop), out),
            Event::Drained(consumer) => {
                self.drained(consumer, out);
                Ok(())
            }
            Event::ConsumerEnded { consumer, reason } => match self.consumers.get(&consumer) {
                Some(&link) => Err(Condition::ResourceDeleted.because(reason).ends_link(link)),
                None => Ok(()),
            },
            Event::Room => {
                self.low_on_credit.append(&mut self.lacking_room);
                Ok(())
            }
            // A browser learns that it has seen everything by draining.
            Event::Browsed(_) | Event::Outcome { confirm_id: None, .. } => Ok(()),
        };
        handled.or_else(|breach| self.contain(breach, out))
    }

    fn answer(&mut self, id: ConfirmId, result: Result<(), Refusal>, out: &mut Output) -> Result<(), Breach> {
        match self.answers.pop(id) {
            Answer::Send(receipt) => self.tell_outcome(receipt, None, result.map_err(Fault::from), out),
            Answer::Control(receipt, control) => self.tell_control(receipt, *control, result, out),
            Answer::Confirmed => self.put_held_reply(None, out),
        }
    }

    /// With `only`, it must be that link's.
    fn put_held_reply(&mut self, only: Option<LinkId>, out: &mut Output) -> Result<(), Breach> {
        match self
            .hold
            .take_if(|hold| matches!(hold, Hold::Reply(link, _) if only.is_none_or(|only| only == *link)))
        {
            Some(Hold::Reply(link, reply)) => self.wire.put_if_it_fits(link.channel, &reply, out),
            _ => Ok(()),
        }
    }

    pub(crate) fn end_round(&mut self, out: &mut Output) {
        self.close_overdue_detached();
        self.grant_credit(out);
        for channel in std::mem::take(&mut self.lacking_socket) {
            self.resume(channel, out);
        }
        self.wire.flush(out);
    }

    /// Ends a link or a channel. What ends more is given back.
    fn contain(&mut self, breach: Breach, out: &mut Output) -> Result<(), Fault> {
        match breach {
            Breach::Connection(fault) => return Err(fault),
            Breach::Channel(channel, fault) => {
                tracing::warn!(channel, condition = fault.condition.symbol(), reason = ?fault.description, "AMQP session ended");
                self.end_channel(channel, CloseReason::Lost, Some(fault), out);
            }
            Breach::Link(link, fault) => {
                tracing::warn!(condition = fault.condition.symbol(), reason = ?fault.description, "AMQP link closed");
                self.put_held_reply(Some(link), out).or_else(|breach| self.contain(breach, out))?;
                // A message that was too large to be sent has not been seen, let alone failed.
                let departure = departure(fault.condition != Condition::MessageSizeExceeded);
                self.release_links(link.channel, &[link.handle], departure, out);
                let detach = Detach { handle: link.handle, closed: true, error: self.wire.error(fault) };
                self.wire.put(link.channel, &detach, out);
            }
        }
        Ok(())
    }

    pub(crate) fn channel(&mut self, number: u16) -> &mut Channel {
        self.channels.get_mut(&number).expect("a frame is dispatched only to a channel that exists")
    }

    pub(crate) fn link_end(&mut self, link: LinkId) -> Result<&mut LinkEnd, Breach> {
        self.channel(link.channel).links.get_mut(&link.handle).map(|found| &mut found.end).ok_or_else(|| {
            Condition::UnattachedHandle
                .because(format_args!("no link has the handle {}", link.handle))
                .ends_channel(link.channel)
        })
    }

    pub(crate) fn put_flow(&mut self, channel: u16, handle: Option<u32>, out: &mut Output) {
        let flow = self.channel(channel).flow(handle);
        self.wire.put(channel, &flow, out);
    }

    fn begin(&mut self, number: u16, begin: &Begin, out: &mut Output) -> Result<(), Breach> {
        if number > self.peer.max_channel {
            let text = format_args!(
                "channel {number} is past the connection's channel-max, {}",
                self.peer.max_channel
            );
            return Err(Condition::Framing.because(text).ends_connection());
        } else if begin.remote_channel.is_some() {
            return Err(Condition::IllegalState
                .because("the begin answers one that Belfry never sent")
                .ends_connection());
        }
        let (channel, answer) = Channel::begin(number, begin);
        self.channels.insert(number, channel);
        self.wire.put(number, &answer, out);
        Ok(())
    }

    fn flow(&mut self, channel: u16, flow: &Flow, out: &mut Output) -> Result<(), Breach> {
        self.channel(channel).read_window(flow);
        self.resume(channel, out);
        if let Some(handle) = flow.handle {
            let link = LinkId { channel, handle };
            match self.link_end(link)? {
                LinkEnd::Consumer(_) => self.read_credit(link, flow)?,
                LinkEnd::Producer(_) => {}
                LinkEnd::Closing => return Ok(()),
            }
        }
        if flow.echo {
            self.put_flow(channel, flow.handle, out);
        }
        Ok(())
    }

    fn end_channel(&mut self, number: u16, departure: CloseReason, fault: Option<Fault>, out: &mut Output) {
        if std::mem::replace(&mut self.channel(number).is_ending, true) {
            return;
        }
        self.roll_back_where(|coordinator| coordinator.channel == number);
        self.leave_channel(number, departure);
        let channel = self.channel(number);
        channel.stalled = None;
        let handles: Vec<_> = channel.links.keys().copied().collect();
        self.release_links(number, &handles, departure, out);
        self.channel(number).links.clear();
        self.link_count -= handles.len();
        self.wire.put(number, &End { error: fault.and_then(|fault| self.wire.error(fault)) }, out);
    }

    fn leave_channel(&mut self, number: u16, departure: CloseReason) {
        self.close_detached(number);
        if departure == CloseReason::Detached {
            self.end_consumers(number);
        }
    }

    fn close(&mut self, close: Close) {
        self.accept_presettled();
        self.roll_back_where(|_| true);
        let departure = departure(close.error.is_some());
        // Otherwise a consumer on one channel could be handed what another gives back.
        self.consumers.keys().for_each(|consumer| self.session.set_credit(*consumer, 0));
        for number in self.channels.keys().copied().collect::<Vec<_>>() {
            self.leave_channel(number, departure);
        }
        self.session.close(departure);
        self.low_on_credit.clear();
        self.lacking_socket.clear();
        let reason = match close.error.map(|error| (error.condition.0, error.description.unwrap_or_default()))
        {
            Some((condition, text)) => {
                shortened(format!("the client closed it with {condition}: {text}"), 512)
            }
            None => "the client closed it".to_owned(),
        };
        self.hold_until_confirmed(Hold::Close(reason));
    }
}

/// A handle or channel must not be used again while an outcome for it is still to come, and a new
/// browser or a drain must see what the client itself has sent.
fn must_follow_sends(performative: &Performative) -> bool {
    match performative {
        Performative::Detach(_) | Performative::End(_) => true,
        Performative::Attach(attach) => attach.role == Role::Receiver,
        Performative::Flow(flow) => flow.drain,
        _ => false,
    }
}

/// After an error, the application may have seen what is unsettled.
pub(crate) fn departure(has_error: bool) -> CloseReason {
    if has_error { CloseReason::Lost } else { CloseReason::Detached }
}
