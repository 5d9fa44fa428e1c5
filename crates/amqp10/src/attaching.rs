//! Attaching and detaching links.

use belfry_codec::amqp10::{
    Attach, Coordinator, Described, Detach, EmptyList, Fields, Performative, Role, SenderSettleMode, Symbol,
    TargetKind,
};
use belfry_dialect::amqp10::{NodeKind, spell_address};
use belfry_edge::Output;
use belfry_message::Address;
use belfry_session::{Departure, Outcome, Refusal, RefusalKind, Subscribe};

use crate::connection::{Connection, Hold, departure};
use crate::fault::{Breach, Condition, Fault};
use crate::link::{Consumer, Drain, Link, LinkEnd, LinkId, Producer, Target};
use crate::settling::verdict;
use crate::source::{self, Request};

const MAX_LINKS: usize = 8192;

const DELETE_ON_CLOSE: u64 = 0x2b;

impl Connection {
    pub(crate) fn attach(&mut self, id: LinkId, request: Attach, out: &mut Output) -> Result<(), Breach> {
        let channel = self.channel(id.channel);
        if id.handle > channel.max_handle {
            let text =
                format_args!("handle {} is past the session's handle-max, {}", id.handle, channel.max_handle);
            return Err(Condition::Framing.because(text).ends_connection());
        } else if channel.links.contains_key(&id.handle) {
            return Err(Condition::HandleInUse
                .because(format_args!("handle {} is in use", id.handle))
                .ends_channel(id.channel));
        }
        let too_many = || {
            Condition::ResourceLimitExceeded.because(format_args!("a connection may have {MAX_LINKS} links"))
        };
        // A refused link is remembered until the client detaches it.
        if self.link_count >= 2 * MAX_LINKS {
            return Err(too_many().ends_connection());
        }

        let is_producer = request.role == Role::Sender;
        let mut reply = Attach {
            name: request.name,
            handle: id.handle,
            role: if is_producer { Role::Receiver } else { Role::Sender },
            snd_settle_mode: request.snd_settle_mode,
            rcv_settle_mode: request.rcv_settle_mode,
            source: request.source,
            target: request.target,
            initial_delivery_count: (!is_producer).then_some(0),
            max_message_size: Some(self.limits.max_message_size as u64),
            ..Attach::default()
        };
        let mut owned = None;
        let end = if self.link_count >= MAX_LINKS {
            Err(too_many())
        } else if is_producer {
            self.new_producer(&mut reply, request.initial_delivery_count.unwrap_or(0), &mut owned)
                .map(LinkEnd::Producer)
        } else {
            let max_message_size = request.max_message_size.filter(|&size| size > 0);
            self.new_consumer(&mut reply, &request.desired_capabilities, max_message_size, &mut owned)
                .map(LinkEnd::Consumer)
        };

        let (end, refusal) = end.map_or_else(|fault| (LinkEnd::Closing, Some(fault)), |end| (end, None));
        match &end {
            LinkEnd::Producer(_) => self.low_on_credit.push(id),
            LinkEnd::Consumer(consumer) => drop(self.consumers.insert(consumer.id, id)),
            // A null terminus tells the client that a detach with the reason follows.
            LinkEnd::Closing if is_producer => reply.target = None,
            LinkEnd::Closing => reply.source = None,
        }
        let is_durable = matches!(end, LinkEnd::Consumer(Consumer { durable: Some(_), .. }));
        self.channel(id.channel).links.insert(id.handle, Link { end, owned });
        self.link_count += 1;
        if is_durable {
            self.hold_until_confirmed(Hold::Reply(id, Performative::Attach(Box::new(reply))));
        } else {
            self.wire.put_if_it_fits(id.channel, &reply, out)?;
        }
        refusal.map_or(Ok(()), |fault| Err(fault.ends_link(id)))
    }

    fn new_producer(
        &mut self,
        reply: &mut Attach,
        delivery_count: u32,
        owned: &mut Option<Address>,
    ) -> Result<Producer, Fault> {
        let target = match &mut reply.target {
            None => return Err(Condition::InvalidField.because("a sending link needs a target")),
            Some(TargetKind::Coordinator(coordinator)) => {
                let offered =
                    ["amqp:local-transactions", "amqp:multi-txns-per-ssn", "amqp:multi-ssns-per-txn"];
                *coordinator = Coordinator { capabilities: offered.map(Symbol::from).into() };
                let outcomes = reply.source.as_ref().map_or(&[][..], |source| &source.outcomes);
                let takes_rejections = outcomes.is_empty() || source::has(outcomes, "amqp:rejected:list");
                Target::Coordinator { takes_rejections }
            }
            Some(TargetKind::Node(node)) if node.dynamic => {
                let address = owned.insert(self.create_temporary(&node.capabilities)?);
                (node.address, node.dynamic_node_properties) = (Some(spell_address(address)), lifetime());
                Target::Node(address.clone())
            }
            Some(TargetKind::Node(node)) => match node.address.as_deref() {
                None | Some("") => Target::Relay,
                Some(text) => {
                    let address = source::node(text, source::kind(&node.capabilities))?.address;
                    self.session.check_destination(&address)?;
                    Target::Node(address)
                }
            },
        };
        Ok(Producer { target, delivery_count, credit: 0, wants_credit: true, partial: None })
    }

    fn new_consumer(
        &mut self,
        reply: &mut Attach,
        desired: &[Symbol],
        max_message_size: Option<u64>,
        owned: &mut Option<Address>,
    ) -> Result<Consumer, Fault> {
        let was_looked_up = reply.source.is_none();
        let terminus = match &mut reply.source {
            Some(terminus) => terminus,
            absent => absent.insert(source::stored(&self.session, &reply.name, desired)?),
        };
        if terminus.dynamic {
            let address = owned.insert(self.create_temporary(&terminus.capabilities)?);
            (terminus.address, terminus.dynamic_node_properties) = (Some(spell_address(address)), lifetime());
        }
        let Request { source, role, selector, no_local, durable } =
            Request::read(terminus, &reply.name, self.session.client_id(), was_looked_up)?;
        let terms = Subscribe { role, selector, no_local, uses_credit: true, ..Subscribe::default() };
        let presettled = match reply.snd_settle_mode {
            SenderSettleMode::Mixed => role == belfry_session::Role::Browser,
            mode => mode == SenderSettleMode::Settled,
        };
        let default_outcome = terminus.default_outcome.as_ref().map(verdict).transpose()?;
        Ok(Consumer {
            id: self.session.subscribe(&source, terms)?,
            delivery_count: 0,
            credit: 0,
            wants_drain: false,
            drain: Drain::NotAsked,
            presettled,
            default_outcome: default_outcome.map_or(Outcome::Accept, |verdict| verdict.outcome),
            max_message_size,
            durable,
        })
    }

    fn create_temporary(&mut self, capabilities: &[Symbol]) -> Result<Address, Refusal> {
        match source::kind(capabilities) {
            NodeKind::Topic | NodeKind::TemporaryTopic => self.session.create_temporary_topic(),
            NodeKind::Queue | NodeKind::TemporaryQueue => self.session.create_temporary_queue(),
        }
    }

    pub(crate) fn detach(&mut self, id: LinkId, detach: &Detach, out: &mut Output) -> Result<(), Breach> {
        // fe2o3-amqp detaches a refused link twice.
        if !self.channel(id.channel).links.contains_key(&id.handle) {
            return Ok(());
        }
        let (is_answer, durable) = match self.link_end(id)? {
            LinkEnd::Closing => (true, None),
            // A client that fails does not mean to give up its backlog.
            LinkEnd::Consumer(consumer) => {
                (false, consumer.durable.take().filter(|_| detach.closed && detach.error.is_none()))
            }
            LinkEnd::Producer(_) => (false, None),
        };
        self.release_links(id.channel, &[id.handle], departure(detach.error.is_some()), out);
        self.channel(id.channel).links.remove(&id.handle);
        self.link_count -= 1;

        let mut reply = Detach { handle: id.handle, closed: detach.closed, error: None };
        if let Some(durable) = durable {
            // One of several consumers may simply leave, but an unsubscribe must not fail in silence.
            if let Err(refusal) = self.session.delete_subscription(&durable.name)
                && durable.was_looked_up
                && matches!(refusal.kind, RefusalKind::InUse | RefusalKind::Forbidden)
            {
                reply.error = self.wire.error(refusal.into());
            }
            self.hold_until_confirmed(Hold::Reply(id, Performative::Detach(reply)));
        } else if !is_answer {
            self.wire.put(id.channel, &reply, out);
        }
        Ok(())
    }

    /// Gives back all that the links hold, and leaves them closing.
    pub(crate) fn release_links(
        &mut self,
        number: u16,
        handles: &[u32],
        departure: Departure,
        out: &mut Output,
    ) {
        let (mut consumers, mut owned, mut had_coordinator, mut had_producer) =
            (Vec::new(), Vec::new(), false, false);
        let Some(channel) = self.channels.get_mut(&number) else { return };
        for handle in handles {
            let Some(link) = channel.links.get_mut(handle) else { continue };
            owned.extend(link.owned.take());
            match std::mem::replace(&mut link.end, LinkEnd::Closing) {
                LinkEnd::Consumer(consumer) => consumers.push(consumer.id),
                LinkEnd::Producer(producer) => {
                    self.partial_bytes -= producer.partial.map_or(0, |partial| partial.1.len());
                    had_coordinator |= matches!(producer.target, Target::Coordinator { .. });
                    had_producer = true;
                }
                LinkEnd::Closing => {}
            }
        }
        if had_producer {
            let stays = |link: &LinkId| link.channel != number || !handles.contains(&link.handle);
            self.low_on_credit.retain(stays);
            self.lacking_room.retain(stays);
        }
        if had_coordinator {
            self.roll_back_where(|coordinator| {
                coordinator.channel == number && handles.contains(&coordinator.handle)
            });
        }
        if !consumers.is_empty() {
            // They are on their way, ahead of the detach.
            self.accept_presettled();
            self.session.close_consumers(&consumers, departure);
            for consumer in &consumers {
                self.consumers.remove(consumer);
            }
            if let Some(channel) = self.channels.get_mut(&number) {
                channel
                    .unsettled
                    .retain(|_, unsettled| self.consumers.contains_key(&unsettled.delivery.consumer));
            }
            self.resume(number, out);
        }
        owned.iter().for_each(|address| self.session.delete_temporary(address));
    }
}

/// Whatever was asked for, a dynamic node goes with its link.
fn lifetime() -> Fields {
    Fields::default().with("lifetime-policy", &Described(DELETE_ON_CLOSE, EmptyList))
}
