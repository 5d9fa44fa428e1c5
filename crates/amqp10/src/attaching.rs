//! Attaching and detaching links.

use belfry_codec::amqp10::{
    Attach, Coordinator, Detach, Fields, Performative, Role, SenderSettleMode, Symbol, TargetKind,
};
use belfry_dialect::amqp10::{NodeKind, spell_address};
use belfry_message::Address;
use belfry_node::ContestedId;
use belfry_session::{CloseReason, RefusalKind, Subscribe};
use belfry_transport::Output;

use crate::connection::{Connection, Hold, departure};
use crate::fault::{Breach, Condition, Fault};
use crate::link::{Consumer, Drain, Link, LinkEnd, LinkId, Producer, Target};
use crate::node::{Node, RequiredQueues};
use crate::settling::verdict;
use crate::source::{self, Request};
use crate::terminus;

const MAX_LINKS: usize = 8192;

/// What a receiver's attach asks for beside its source.
#[derive(Clone, Copy)]
struct Wishes<'a> {
    capabilities: &'a [Symbol],
    properties: &'a Fields,
    max_message_size: Option<u64>,
}

impl Connection {
    pub(crate) fn attach(&mut self, id: LinkId, request: Attach, out: &mut Output) -> Result<(), Breach> {
        // The new link may reuse a handle, and must find earlier messages back in their place.
        self.close_detached(id.channel);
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
        let is_retry = std::mem::take(&mut self.retries_attach);
        let retry = (!is_producer && !is_retry && !self.peer.has_id_alone).then(|| request.clone());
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
            let wishes = Wishes {
                capabilities: &request.desired_capabilities,
                properties: &request.properties,
                max_message_size,
            };
            self.new_consumer(&mut reply, wishes, &mut owned).map(LinkEnd::Consumer)
        };

        // The subscription's consumer may be this client's own earlier connection, and dead.
        if let (Err(Fault { condition: Condition::ResourceLocked, .. }), Some(request), None) =
            (&end, retry, &owned)
        {
            (self.contested_id, self.retries_attach) = (ContestedId::shared_by(&self.session), true);
            self.hold = Some(Hold::Frame(id.channel, Performative::Attach(Box::new(request))));
            return Ok(());
        }
        let (end, refusal) = end.map_or_else(|fault| (LinkEnd::Closing, Some(fault)), |end| (end, None));
        match &end {
            LinkEnd::Producer(_) => self.low_on_credit.push(id),
            LinkEnd::Consumer(consumer) => drop(self.consumers.insert(consumer.id, id)),
            // A null terminus tells the client that a detach with the reason follows.
            LinkEnd::Closing if is_producer => reply.target = None,
            LinkEnd::Closing => reply.source = None,
        }
        let is_durable = matches!(end, LinkEnd::Consumer(Consumer { durable: Some(_), .. }));
        self.channel(id.channel).is_transacted |=
            matches!(end, LinkEnd::Producer(Producer { target: Target::Coordinator { .. }, .. }));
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
                let takes_rejections = outcomes.is_empty() || terminus::has(outcomes, "amqp:rejected:list");
                Target::Coordinator { takes_rejections }
            }
            Some(TargetKind::Node(node)) if node.dynamic => {
                let address = owned
                    .insert(self.create_temporary(&node.capabilities, &mut node.dynamic_node_properties)?);
                node.address = Some(spell_address(address));
                Target::Node(vec![address.clone()], RequiredQueues::default())
            }
            Some(TargetKind::Node(node)) => match node.address.as_deref() {
                None | Some("") => Target::Relay,
                Some(text) => {
                    let Node { addresses, required_queues, .. } =
                        Node::read(text, terminus::kind(&node.capabilities), &mut self.session)?;
                    addresses.iter().try_for_each(|address| self.session.check_destination(address))?;
                    required_queues.check(&self.session)?;
                    Target::Node(addresses, required_queues)
                }
            },
        };
        if let Some(TargetKind::Node(node)) = &mut reply.target {
            terminus::keep_known_capabilities(&mut node.capabilities);
        }
        Ok(Producer { target, delivery_count, credit: 0, wants_credit: true, partial: None })
    }

    fn new_consumer(
        &mut self,
        reply: &mut Attach,
        wishes: Wishes<'_>,
        owned: &mut Option<Address>,
    ) -> Result<Consumer, Fault> {
        let was_looked_up = reply.source.is_none();
        let terminus = match &mut reply.source {
            Some(terminus) => terminus,
            absent => absent.insert(source::stored(&self.session, &reply.name, wishes.capabilities)?),
        };
        if terminus.dynamic {
            let address =
                self.create_temporary(&terminus.capabilities, &mut terminus.dynamic_node_properties)?;
            terminus.address = Some(spell_address(owned.insert(address)));
        }
        let Request { source, terms, durable } =
            Request::read(terminus, &reply.name, wishes.properties, &mut self.session, was_looked_up)?;
        let terms = Subscribe { uses_credit: true, ..terms };
        let presettled = match reply.snd_settle_mode {
            SenderSettleMode::Mixed => terms.role == belfry_session::Role::Browser,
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
            default_outcome,
            latest_settled: None,
            settled_below: 0,
            max_message_size: wishes.max_message_size,
            durable,
        })
    }

    fn create_temporary(
        &mut self,
        capabilities: &[Symbol],
        properties: &mut Fields,
    ) -> Result<Address, Fault> {
        *properties = terminus::dynamic_node_properties(properties)?;
        Ok(match terminus::kind(capabilities).unwrap_or_default() {
            NodeKind::Topic | NodeKind::TemporaryTopic => self.session.create_temporary_topic()?,
            NodeKind::Queue | NodeKind::TemporaryQueue => self.session.create_temporary_queue()?,
        })
    }

    pub(crate) fn detach(&mut self, id: LinkId, detach: &Detach, out: &mut Output) -> Result<(), Breach> {
        // fe2o3-amqp detaches a refused link twice.
        if !self.channel(id.channel).links.contains_key(&id.handle) {
            return Ok(());
        }
        let is_durable =
            self.channel(id.channel).consumer(id.handle).is_some_and(|link| link.durable.is_some());
        let (is_answer, durable) = match self.link_end(id)? {
            LinkEnd::Closing => (true, None),
            // A client that fails does not mean to give up its backlog.
            LinkEnd::Consumer(consumer) => {
                (false, consumer.durable.take().filter(|_| detach.closed && detach.error.is_none()))
            }
            LinkEnd::Producer(_) => (false, None),
        };
        if detach.error.is_none() {
            self.detach_consumer(id, is_durable, out);
        }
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
        departure: CloseReason,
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
                consumers.sort_unstable();
                channel
                    .unsettled
                    .retain(|_, unsettled| consumers.binary_search(&unsettled.delivery.consumer).is_err());
            }
            self.resume(number, out);
        }
        owned.iter().for_each(|address| self.session.delete_temporary(address));
    }
}
