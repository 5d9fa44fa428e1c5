use belfry_codec::amqp091::{FrameKind, Method, MethodId};
use belfry_message::Name;
use belfry_session::{CloseReason, Failure, Outcome};
use belfry_transport::Output;
use bytes::Bytes;

use crate::answers::Answer;
use crate::client::Client;
use crate::consuming::Consumers;
use crate::fault::{Code, Fault};
use crate::names::plain_queue;
use crate::publishing::Publisher;
use crate::settling::{Transaction, Unacked};

pub(crate) struct Channel {
    pub(crate) number: u16,
    pub(crate) mode: Mode,
    pub(crate) publisher: Publisher,
    pub(crate) consumers: Consumers,
    pub(crate) unacked: Unacked,
    /// What an empty queue name means.
    pub(crate) last_queue: Option<Name>,
}

pub(crate) enum Mode {
    Plain,
    Confirming {
        published: u64,
    },
    Transacted(Transaction),
    /// Belfry has closed the channel, and drops its frames until the client agrees.
    Failed,
}

impl Channel {
    pub(crate) fn new(number: u16) -> Self {
        let (publisher, consumers, unacked) = Default::default();
        Self { number, mode: Mode::Plain, publisher, consumers, unacked, last_queue: None }
    }

    pub(crate) fn has_failed(&self) -> bool {
        matches!(self.mode, Mode::Failed)
    }

    pub(crate) fn method(
        &mut self,
        client: &mut Client,
        method: Method<'_>,
        out: &mut Output,
    ) -> Result<(), Fault> {
        if self.has_failed() {
            return Ok(());
        }
        self.publisher.expect_method()?;
        let request = method.id();
        let reply = match method {
            Method::BasicPublish { immediate: true, .. } => {
                return Err(Code::NotImplemented.because("immediate=true"));
            }
            Method::BasicPublish { exchange, key, mandatory, .. } => {
                self.publisher.begin(exchange, key, mandatory);
                return Ok(());
            }
            Method::BasicAck { tag, multiple } => return self.settle(client, tag, multiple, Outcome::Accept),
            Method::BasicNack { tag, multiple, requeue } => {
                return self.settle(client, tag, multiple, failure(requeue));
            }
            Method::BasicReject { tag, requeue } => return self.settle(client, tag, false, failure(requeue)),
            Method::BasicRecoverAsync { requeue } => return self.recover(client, requeue),
            Method::BasicRecover { requeue } => {
                self.recover(client, requeue).map(|()| Method::BasicRecoverOk)?
            }

            Method::BasicQos { prefetch_size: 1.., .. } => {
                return Err(Code::NotImplemented.because("prefetch_size!=0"));
            }
            Method::BasicQos { prefetch_count, global, .. } => {
                self.set_prefetch(client, prefetch_count, global);
                Method::BasicQosOk
            }
            Method::BasicConsume { queue, consumer, no_ack, exclusive, no_wait, arguments, .. } => {
                let consumer = self.consume(client, queue, consumer, no_ack, exclusive, &arguments)?;
                // Deliveries are events, so none can come before this.
                self.reply(out, no_wait, &Method::BasicConsumeOk { consumer: &consumer });
                return Ok(());
            }
            Method::BasicCancel { consumer, no_wait } => {
                self.cancel(client, consumer);
                self.reply(out, no_wait, &Method::BasicCancelOk { consumer });
                return Ok(());
            }
            Method::BasicGet { queue, no_ack } => return self.get(client, queue, no_ack),

            Method::ConfirmSelect { no_wait } => {
                match self.mode {
                    Mode::Plain => self.mode = Mode::Confirming { published: 0 },
                    Mode::Transacted(_) => {
                        return Err(Fault::precondition("cannot switch from tx to confirm mode"));
                    }
                    _ => {}
                }
                self.reply(out, no_wait, &Method::ConfirmSelectOk);
                return Ok(());
            }
            Method::TxSelect => self.select_transactions(client).map(|()| Method::TxSelectOk)?,
            Method::TxCommit => return self.commit(client, request, out),
            Method::TxRollback => self.rollback(client).map(|()| Method::TxRollbackOk)?,

            Method::ChannelOpen => return Err(Code::ChannelError.because("second 'channel.open' seen")),
            Method::ChannelFlow { active: false } => return Err(Code::NotImplemented.because("active=false")),
            Method::ChannelFlow { active } => Method::ChannelFlowOk { active },
            Method::AccessRequest => Method::AccessRequestOk { confirm_id: 1 },
            // Some clients answer the cancel that tells them of a deleted queue.
            Method::BasicCancelOk { .. } => return Ok(()),
            method => return self.change_topology(client, method, out),
        };
        reply.put(out, self.number);
        Ok(())
    }

    pub(crate) fn content(
        &mut self,
        client: &mut Client,
        kind: FrameKind,
        payload: Bytes,
        out: &mut Output,
    ) -> Result<(), Fault> {
        if self.has_failed() {
            return Ok(());
        }
        let body = match kind {
            FrameKind::Header => self.publisher.take_header(client, &payload)?,
            _ => self.publisher.take_body(client, payload)?,
        };
        body.map_or(Ok(()), |body| self.publish(client, body, out))
    }

    pub(crate) fn reply(&self, out: &mut Output, no_wait: bool, reply: &Method<'_>) {
        if !no_wait {
            reply.put(out, self.number);
        }
    }

    pub(crate) fn reply_once_stored(&self, client: &mut Client, request: MethodId, reply: &Method<'_>) {
        let answer = Answer::reply(request, |out| reply.put(out, self.number));
        client.session.confirm(client.answers.owe(self.number, answer));
    }

    /// The queue that a method other than an active declare means.
    pub(crate) fn queue_named(&self, name: &str) -> Result<Name, Fault> {
        match name {
            "" => {
                self.last_queue.clone().ok_or_else(|| Code::NotFound.because("no previously declared queue"))
            }
            _ => Ok(plain_queue(name)),
        }
    }

    pub(crate) fn fail(&mut self, client: &mut Client) {
        self.end(client);
        self.mode = Mode::Failed;
    }

    /// Rolls back, ends the consumers and returns what they hold.
    pub(crate) fn end(&mut self, client: &mut Client) {
        self.publisher.abandon(client);
        if let Mode::Transacted(transaction) = std::mem::replace(&mut self.mode, Mode::Plain) {
            transaction.roll_back(&mut client.session, &mut self.unacked);
        }
        // A cancelled consumer is known only by what it still holds.
        let mut ids: Vec<_> = self.consumers.ids().chain(self.unacked.take_consumers()).collect();
        ids.sort_unstable();
        ids.dedup();
        if !ids.is_empty() {
            client.session.close_consumers(&ids, CloseReason::Left);
        }
        self.forget_consumers(client);
    }
}

fn failure(requeue: bool) -> Outcome {
    if requeue { Outcome::Fail(Failure::default()) } else { Outcome::Reject(Failure::default()) }
}
