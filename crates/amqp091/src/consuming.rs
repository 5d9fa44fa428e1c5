//! Consumers, gets and their deliveries.

use std::collections::HashMap;
use std::time::Duration;

use belfry_codec::amqp091::Method;
use belfry_dialect::amqp091::{DIRECT_REPLY_TO, routing_key};
use belfry_message::{Address, Name, Properties, Value};
use belfry_session::{ConsumerId, Delivery, Exclusivity, PoolId, Role, Source, Subscribe};
use belfry_transport::Output;
use belfry_vhost::ArgumentsOf;

use crate::answers::Answer;
use crate::channel::Channel;
use crate::client::Client;
use crate::fault::{Code, Fault};
use crate::names::field;

/// For one connection, getters included.
const MAX_CONSUMERS: usize = 65_536;

/// The names under which `basic.consume` takes a JMS selector.
const SELECTOR_ARGUMENTS: [&str; 3] = ["selector", "x-selector", "JMSSelector"];

/// One of the session's consumers.
pub(crate) struct Consumer {
    pub(crate) channel: u16,
    key: Key,
    no_ack: bool,
}

/// How a channel finds a consumer.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Tag(Name),
    /// It serves all of the channel's gets from this queue in one mode.
    Getter {
        queue: Name,
        no_ack: bool,
    },
}

/// A get that is under way.
pub(crate) struct Get {
    channel: u16,
    is_answered: bool,
}

/// A channel's consumers.
#[derive(Default)]
pub(crate) struct Consumers {
    by_key: HashMap<Key, ConsumerId>,
    /// For each consumer that starts from now on.
    prefetch: Option<u32>,
    /// The consumer of direct replies, and its temporary queue.
    replies: Option<(ConsumerId, Address)>,
    named: u64,
}

impl Consumers {
    pub(crate) fn ids(&self) -> impl Iterator<Item = ConsumerId> {
        self.by_key.values().copied()
    }

    pub(crate) fn reply_queue(&self) -> Option<&Name> {
        self.replies.as_ref().map(|(_, queue)| queue.name())
    }
}

impl Channel {
    fn pool(&self) -> PoolId {
        PoolId(self.number.into())
    }

    pub(crate) fn set_prefetch(&mut self, client: &mut Client, count: u16, global: bool) {
        let limit = (count > 0).then_some(count.into());
        client.session.set_pool_prefetch(self.pool(), limit.filter(|_| global));
        if global {
            return;
        }
        self.consumers.prefetch = limit;
        if client.terms.resizes_consumers {
            let running = self.consumers.by_key.iter().filter(|(key, _)| matches!(key, Key::Tag(_)));
            running.for_each(|(_, id)| client.session.set_prefetch(*id, limit));
        }
    }

    /// Gives the consumer's tag.
    pub(crate) fn consume(
        &mut self,
        client: &mut Client,
        queue: &str,
        tag: &str,
        no_ack: bool,
        exclusive: bool,
        arguments: &Properties,
    ) -> Result<Name, Fault> {
        let tag = if tag.is_empty() { self.new_tag(client) } else { tag.into() };
        let key = Key::Tag(tag.clone());
        if self.consumers.by_key.contains_key(&key) {
            return Err(Code::NotAllowed.because(format_args!("attempt to reuse consumer tag '{tag}'")));
        }
        ArgumentsOf::Consumer.check(arguments)?;
        let terms = Subscribe {
            exclusivity: if exclusive { Exclusivity::Sole } else { Exclusivity::Shared },
            selector: selector(arguments)?,
            priority: priority(arguments)?,
            ack_timeout: ack_timeout(arguments)?,
            auto_accept: no_ack,
            prefetch: self.consumers.prefetch,
            pool: Some(self.pool()),
            ..Subscribe::default()
        };
        if queue != DIRECT_REPLY_TO {
            self.subscribe(client, self.queue_named(queue)?, key, terms)?;
        } else if !no_ack {
            return Err(Fault::precondition("reply consumer cannot acknowledge"));
        } else if self.consumers.replies.is_some() {
            return Err(Fault::precondition("reply consumer already set"));
        } else {
            let queue = client.session.create_temporary_queue()?;
            // Replies must get past a full prefetch window, since its deliveries may be waiting for them.
            let id = self.subscribe(client, queue.name().clone(), key, Subscribe { pool: None, ..terms });
            let id = id.inspect_err(|_| client.session.delete_temporary(&queue))?;
            self.consumers.replies = Some((id, queue));
        }
        Ok(tag)
    }

    /// Some clients keep a connection's consumers in one table, so tags differ across channels.
    fn new_tag(&mut self, client: &Client) -> Name {
        self.consumers.named += 1;
        let moment = client.session.now().wall.as_millis();
        format!("amq.ctag-{moment:x}-{}-{}", self.number, self.consumers.named).into()
    }

    fn subscribe(
        &mut self,
        client: &mut Client,
        queue: Name,
        key: Key,
        terms: Subscribe,
    ) -> Result<ConsumerId, Fault> {
        if client.consumers.len() == MAX_CONSUMERS {
            return Err(Fault::precondition(format_args!("a connection may have {MAX_CONSUMERS} consumers")));
        }
        let no_ack = terms.auto_accept;
        let id = client.session.subscribe(&Source::ExistingQueue(queue), terms)?;
        self.consumers.by_key.insert(key.clone(), id);
        client.consumers.insert(id, Consumer { channel: self.number, key, no_ack });
        Ok(id)
    }

    pub(crate) fn cancel(&mut self, client: &mut Client, tag: &str) {
        if let Some(&id) = self.consumers.by_key.get(&Key::Tag(tag.into())) {
            client.session.cancel(id);
            self.forget(client, id);
        }
    }

    /// Its queue was deleted.
    pub(crate) fn consumer_ended(&mut self, client: &mut Client, id: ConsumerId, out: &mut Output) {
        if let Some(Key::Tag(tag)) = self.forget(client, id)
            && client.terms.hears_of_cancels
        {
            let cancel = Method::BasicCancel { consumer: &tag, no_wait: true };
            if client.answers.is_replying_on(self.number) {
                // If this channel deleted the queue, amqplib needs the delete-ok first.
                let answer = Answer::reply(cancel.id(), |out| cancel.put(out, self.number));
                client.session.answer_in_turn(client.answers.owe(self.number, answer));
            } else {
                cancel.put(out, self.number);
            }
        }
    }

    fn forget(&mut self, client: &mut Client, id: ConsumerId) -> Option<Key> {
        let Consumer { key, .. } = client.consumers.remove(&id)?;
        self.consumers.by_key.remove(&key);
        if let Some((_, queue)) = self.consumers.replies.take_if(|(consumer, _)| *consumer == id) {
            client.session.delete_temporary(&queue);
        }
        Some(key)
    }

    /// Leaves nothing for the next channel with this number.
    pub(crate) fn forget_consumers(&mut self, client: &mut Client) {
        for id in self.consumers.ids().collect::<Vec<_>>() {
            self.forget(client, id);
        }
        client.session.set_pool_prefetch(self.pool(), None);
    }

    pub(crate) fn get(&mut self, client: &mut Client, queue: &str, no_ack: bool) -> Result<(), Fault> {
        let queue = self.queue_named(queue)?;
        let key = Key::Getter { queue: queue.clone(), no_ack };
        let id = match self.consumers.by_key.get(&key) {
            Some(id) => *id,
            None => {
                let terms = Subscribe {
                    role: Role::Getter,
                    auto_accept: no_ack,
                    uses_credit: true,
                    ..Subscribe::default()
                };
                self.subscribe(client, queue, key, terms)?
            }
        };
        client.session.set_credit(id, 1);
        client.session.drain(id);
        client.get = Some(Get { channel: self.number, is_answered: false });
        Ok(())
    }

    pub(crate) fn deliver(&mut self, client: &mut Client, delivery: &Delivery, out: &mut Output) {
        let Delivery { id, message, attempt } = delivery;
        let consumer = &client.consumers[&id.consumer];
        let (tag, redelivered) = (self.unacked.add(*id, consumer.no_ack), attempt.redelivered);
        let destination = &message.envelope.destination;
        let (exchange, key) = (destination.exchange_name(), &*routing_key(destination));
        match &consumer.key {
            Key::Tag(consumer) => {
                Method::BasicDeliver { consumer, tag, redelivered, exchange, key }.put(out, self.number)
            }
            Key::Getter { queue, .. } => {
                let messages = client.session.inspect_queue(queue).map_or(0, |queue| count(queue.waiting));
                Method::BasicGetOk { tag, redelivered, exchange, key, messages }.put(out, self.number);
                client.get = Some(Get { channel: self.number, is_answered: true });
            }
        }
        client.put_content(out, self.number, message, *attempt);
    }
}

impl Client {
    /// The getter has had all that it can get.
    pub(crate) fn end_get(&mut self, out: &mut Output) {
        if let Some(Get { channel, is_answered: false }) = self.get.take() {
            Method::BasicGetEmpty.put(out, channel);
        }
    }
}

/// A count as a method can hold it.
pub(crate) fn count(number: u64) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}

fn selector(arguments: &Properties) -> Result<Option<String>, Fault> {
    let mut given = (arguments.iter())
        .filter(|(name, value)| SELECTOR_ARGUMENTS.contains(&name.as_str()) && *value != Value::Null);
    let Some((name, value)) = given.next() else { return Ok(None) };
    if let Some((other, _)) = given.next() {
        return Err(Fault::precondition(format_args!(
            "invalid arg '{other}': '{name}' gives a selector already"
        )));
    }
    let invalid = || Fault::precondition(format_args!("invalid arg '{name}': expected text, not '{value}'"));
    Ok(Some(value.as_text().ok_or_else(invalid)?.to_owned()))
}

fn priority(arguments: &Properties) -> Result<i32, Fault> {
    let Some(given) = field(arguments, "x-priority") else { return Ok(0) };
    let invalid =
        || Fault::precondition(format_args!("invalid arg 'x-priority': expected an integer, not '{given}'"));
    Ok(given.as_integer().ok_or_else(invalid)?.clamp(i32::MIN.into(), i32::MAX.into()) as i32)
}

fn ack_timeout(arguments: &Properties) -> Result<Option<Duration>, Fault> {
    let Some(given) = field(arguments, "x-consumer-timeout") else { return Ok(None) };
    let millis = given.as_integer().and_then(|millis| u64::try_from(millis).ok()).ok_or_else(|| {
        Fault::precondition(format_args!(
            "invalid arg 'x-consumer-timeout': expected milliseconds, 0 or more, not '{given}'"
        ))
    })?;
    Ok(Some(Duration::from_millis(millis)))
}
