//! An open connection: which channel a frame or an event is for, and when it is a frame's turn.

use belfry_codec::amqp091::{Frame, FrameKind, Method, MethodId};
use belfry_session::{CloseReason, ConfirmId, ConsumerId, Event, Refusal, RefusalKind, Session};
use belfry_transport::Output;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::answers::Answer;
use crate::channel::Channel;
use crate::client::Client;
use crate::fault::{Code, Fault};
use crate::publishing::PUBLISH;

pub(crate) struct Open {
    client: Client,
    channels: FxHashMap<u16, Channel>,
    /// Channels that were closed, and have not been opened again.
    closed: FxHashSet<u16>,
    /// A request that had to wait for the answers before it.
    held: Option<Frame>,
    awaits_turn: bool,
    has_told_of_blocking: bool,
    /// Publishes that `x-overflow` turned away, and that no confirm could tell the client of.
    silently_refused: u64,
}

pub(crate) enum Flow {
    Continue,
    /// For bytes, or for an event.
    Wait,
    Close,
}

impl Open {
    pub(crate) fn new(client: Client) -> Self {
        let channels = FxHashMap::default();
        Self {
            client,
            channels,
            closed: FxHashSet::default(),
            held: None,
            awaits_turn: false,
            has_told_of_blocking: false,
            silently_refused: 0,
        }
    }

    pub(crate) fn session(&mut self) -> &mut Session {
        &mut self.client.session
    }

    pub(crate) fn half_received(&self) -> usize {
        self.client.half_received_bytes
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.awaits_turn || self.client.get.is_some()
    }

    pub(crate) fn receive(
        &mut self,
        decode: impl FnOnce() -> Result<Option<Frame>, Fault>,
        out: &mut Output,
    ) -> Result<Flow, Fault> {
        if self.is_waiting() {
            return Ok(Flow::Wait);
        }
        let has_waited = self.held.is_some();
        let Some(frame) = self.held.take().map_or_else(decode, |frame| Ok(Some(frame)))? else {
            return Ok(Flow::Wait);
        };
        let result = match frame.kind {
            FrameKind::Method => {
                let method = Method::parse(&frame.payload)?;
                if !is_pipelined(&method) {
                    if self.is_closing(frame.channel) && !matches!(method, Method::ChannelOpen) {
                        return Ok(Flow::Continue);
                    }
                    if self.ask_for_turn(&method, has_waited) {
                        (self.held, self.awaits_turn) = (Some(frame), true);
                        return Ok(Flow::Wait);
                    }
                    self.client.answers.put_confirms(out);
                }
                let id = method.id();
                self.method(frame.channel, method, out).map_err(|fault| fault.during(id))
            }
            FrameKind::Heartbeat if frame.channel == 0 => Ok(Flow::Continue),
            FrameKind::Heartbeat => Err(Code::UnexpectedFrame.because("a heartbeat belongs on channel 0")),
            FrameKind::Header | FrameKind::Body => {
                let Some(channel) = self.channels.get_mut(&frame.channel) else {
                    return self.discard_stray(frame.channel);
                };
                let result = channel.content(&mut self.client, frame.kind, frame.payload, out);
                result.map(|()| Flow::Continue).map_err(|fault| fault.during(PUBLISH))
            }
        };
        match result {
            Err(fault) if fault.spares_connection() => {
                self.fail_channel(frame.channel, &fault);
                // What the channel published before the fault is still confirmed.
                let close = Answer::reply(MethodId::default(), |out| fault.put_close(out, frame.channel));
                self.client.session.answer_in_turn(self.client.answers.owe(frame.channel, close));
                Ok(Flow::Continue)
            }
            result => result,
        }
    }

    /// Says whether the request has to wait for an [`Answer::Turn`].
    fn ask_for_turn(&mut self, request: &Method<'_>, has_waited: bool) -> bool {
        let Client { session, answers, writes_before_get, .. } = &mut self.client;
        // A get must also have heard of any queue that was deleted under its getter.
        let is_get = matches!(request, Method::BasicGet { .. });
        if is_get && *writes_before_get > 0 {
            *writes_before_get -= 1;
            session.answer_after_writes(answers.owe(0, Answer::Turn));
        } else if has_waited || (session.is_idle() && !is_get) {
            return false;
        } else {
            session.answer_in_turn(answers.owe(0, Answer::Turn));
        }
        true
    }

    fn method(&mut self, number: u16, method: Method<'_>, out: &mut Output) -> Result<Flow, Fault> {
        let client = &mut self.client;
        match (self.channels.get_mut(&number), method) {
            (None, Method::ConnectionClose { .. }) if number == 0 => {
                self.channels.values_mut().for_each(|channel| channel.end(client));
                // The close-ok then means that the client's acks are on disk.
                client.session.confirm(client.answers.owe(0, Answer::Nothing));
                client.session.close(CloseReason::Left);
                return Ok(Flow::Close);
            }
            (None, Method::ConnectionUpdateSecret { .. }) if number == 0 => {
                Method::ConnectionUpdateSecretOk.put(out, 0)
            }
            // Only a client that can be blocked itself would send these, and it asks for no reply.
            (None, Method::ConnectionBlocked { .. } | Method::ConnectionUnblocked) if number == 0 => {}
            (None, method) if number == 0 => return Err(Fault::unexpected(&method)),
            (None, Method::ChannelOpen) if number > client.terms.channel_max => {
                let limit = client.terms.channel_max;
                return Err(
                    Code::NotAllowed.because(format_args!("channel {number} is beyond channel_max, {limit}"))
                );
            }
            (None, Method::ChannelOpen) => {
                self.closed.remove(&number);
                self.channels.insert(number, Channel::new(number));
                Method::ChannelOpenOk.put(out, number);
            }
            (Some(channel), close @ Method::ChannelClose { .. }) => {
                channel.end(client);
                channel.reply_once_stored(client, close.id(), &Method::ChannelCloseOk);
                self.free_channel(number);
            }
            (Some(channel), Method::ChannelCloseOk) if channel.has_failed() => self.free_channel(number),
            // When closes cross, the client's own has freed the channel already.
            (_, Method::ChannelCloseOk) => {}
            (Some(channel), method) => channel.method(client, method, out)?,
            (None, Method::TxCommit) if !client.answers.is_replying_on(number) => {
                return Err(not_open(number));
            }
            (None, method) if is_pipelined(&method) => return self.discard_stray(number),
            (None, _) => return Err(not_open(number)),
        }
        Ok(Flow::Continue)
    }

    fn free_channel(&mut self, number: u16) {
        self.channels.remove(&number);
        self.closed.insert(number);
    }

    /// Whether the client's close has yet to be answered. Until then the channel's requests are discarded.
    fn is_closing(&self, number: u16) -> bool {
        self.closed.contains(&number) && self.client.answers.is_replying_on(number)
    }

    /// One of a client's threads may publish or acknowledge while another closes the channel. Such a
    /// frame can cross the close-ok, and must not cost the other channels their connection.
    fn discard_stray(&self, number: u16) -> Result<Flow, Fault> {
        if self.closed.contains(&number) { Ok(Flow::Continue) } else { Err(not_open(number)) }
    }

    fn fail_channel(&mut self, number: u16, fault: &Fault) {
        let vhost = self.client.session.virtual_host();
        tracing::info!(?vhost, channel = number, reason = ?fault.to_string(), "channel closed");
        if let Some(channel) = self.channels.get_mut(&number) {
            channel.fail(&mut self.client);
        }
    }

    pub(crate) fn handle(&mut self, event: Event, out: &mut Output) -> Result<(), Fault> {
        let client = &mut self.client;
        match event {
            Event::Delivery(delivery) => {
                if let Some(channel) = channel_of_consumer(&mut self.channels, client, delivery.id.consumer) {
                    channel.deliver(client, &delivery, out);
                }
            }
            Event::ConsumerEnded { consumer, .. } => {
                if let Some(channel) = channel_of_consumer(&mut self.channels, client, consumer) {
                    channel.consumer_ended(client, consumer, out);
                }
            }
            Event::Drained(_) => client.end_get(out),
            Event::Outcome { confirm_id: Some(confirm_id), result } => {
                self.answer(confirm_id, result.err(), out)?
            }
            Event::Outcome { confirm_id: None, result: Err(refusal) } => self.refuse_unconfirmed(&refusal)?,
            Event::Outcome { confirm_id: None, result: Ok(_) } | Event::Browsed(_) | Event::Room => {}
        }
        Ok(())
    }

    fn answer(
        &mut self,
        confirm_id: ConfirmId,
        refusal: Option<Refusal>,
        out: &mut Output,
    ) -> Result<(), Fault> {
        let answers = &mut self.client.answers;
        let (channel, answer) = answers.take(confirm_id);
        if let (Answer::Published(Some(number)), None) = (&answer, &refusal) {
            answers.confirm(out, channel, *number);
            return Ok(());
        }
        answers.put_confirms(out);
        match (answer, refusal) {
            (Answer::Turn, _) => self.awaits_turn = false,
            (Answer::Nothing, _) | (Answer::Published(_), None) => {}
            (Answer::Reply(_, frame), None) => out.extend_from_slice(&frame),
            (Answer::Published(number), Some(refusal)) if refusal.kind == RefusalKind::Full => match number {
                Some(tag) => Method::BasicNack { tag, multiple: false, requeue: false }.put(out, channel),
                None => self.refuse_unconfirmed(&refusal)?,
            },
            (Answer::Published(_), Some(refusal)) => self.refuse_late(channel, PUBLISH, refusal, out),
            (Answer::Reply(request, _), Some(refusal)) => self.refuse_late(channel, request, refusal, out),
        }
        Ok(())
    }

    /// Closes a channel for a request that the session had taken on.
    fn refuse_late(&mut self, channel: u16, request: MethodId, refusal: Refusal, out: &mut Output) {
        let fault = Fault::from(refusal).during(request);
        self.client.answers.forget(channel);
        self.fail_channel(channel, &fault);
        fault.put_close(out, channel);
    }

    /// Without confirms, only a close can tell a publisher that its message is lost. It is the
    /// connection's, because tracing each publish to its channel would slow all of them.
    fn refuse_unconfirmed(&mut self, refusal: &Refusal) -> Result<(), Fault> {
        if !refusal.is_overflow {
            let reason = format_args!("a message without a confirm was not stored: {refusal}");
            return Err(Code::ResourceError.because(reason).during(PUBLISH));
        }
        // Whoever declared the queue asked for this, and RabbitMQ's clients expect to carry on.
        self.silently_refused += 1;
        // A publisher that cannot hear the refusals will not stop, and must not fill the log.
        if self.silently_refused.is_power_of_two() {
            let (reason, count) = (refusal.to_string(), self.silently_refused);
            tracing::warn!(?reason, count, "publish refused on a channel without confirms");
        }
        Ok(())
    }

    pub(crate) fn end_round(&mut self, out: &mut Output) {
        self.client.answers.put_confirms(out);
        let blocked_reason =
            self.client.session.blocked_reason().filter(|_| self.client.terms.hears_of_blocking);
        match (std::mem::replace(&mut self.has_told_of_blocking, blocked_reason.is_some()), blocked_reason) {
            (false, Some(reason)) => Method::ConnectionBlocked { reason }.put(out, 0),
            (true, None) => Method::ConnectionUnblocked.put(out, 0),
            _ => {}
        }
    }
}

/// Whether a method is acted on without waiting for the answers to earlier ones.
fn is_pipelined(method: &Method<'_>) -> bool {
    matches!(
        method,
        Method::BasicPublish { .. }
            | Method::BasicAck { .. }
            | Method::BasicNack { .. }
            | Method::BasicReject { .. }
            | Method::TxCommit
    )
}

fn channel_of_consumer<'a>(
    channels: &'a mut FxHashMap<u16, Channel>,
    client: &Client,
    id: ConsumerId,
) -> Option<&'a mut Channel> {
    channels.get_mut(&client.consumers.get(&id)?.channel)
}

fn not_open(number: u16) -> Fault {
    Code::ChannelError.because(format_args!("channel {number} is not open: expected 'channel.open'"))
}
