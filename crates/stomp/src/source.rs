//! Deciding what a SUBSCRIBE consumes from, and which queues must be declared for it.

use belfry_dialect::stomp::QueueHeaders;
use belfry_message::{Address, Fingerprint, Name};
use belfry_session::{QueueDeclaration, Source, Subscribe, SubscriptionName};

use crate::destination::{is_topic, qualified_queue};
use crate::open_connection::OpenConnection;
use crate::queue_declaration::{declaration, declarations};
use crate::refusal::Refusal;
use crate::subscribe_headers::SubscribeHeaders;

/// Begins the name of the queue behind a durable subscription that has queue arguments.
const SUBSCRIPTION_QUEUE_PREFIX: &str = "stomp-subscription.";

/// What a SUBSCRIBE will consume from, and the queues to declare first.
pub(crate) struct SubscribePlan {
    pub source: Source,
    pub queues: Vec<QueueDeclaration>,
}

/// The durable subscription or the queue that collects a subscriber's messages while it is away.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Backlog {
    Subscription(SubscriptionName),
    Queue(Name),
}

impl Backlog {
    pub(crate) fn of(source: &Source) -> Option<Self> {
        match source {
            Source::Subscription { name, .. } if name.durable => Some(Self::Subscription(name.clone())),
            Source::BoundQueue { queue, .. } => Some(Self::Queue(queue.clone())),
            _ => None,
        }
    }
}

impl SubscribePlan {
    pub(crate) fn of(source: Source) -> Self {
        Self { source, queues: Vec::new() }
    }

    fn bound_queue(queue: Name, topics: Vec<Address>, headers: &QueueHeaders) -> Self {
        let queues = Vec::from_iter((!headers.is_plain()).then(|| declaration(&queue, headers)));
        Self { source: Source::BoundQueue { queue, topics }, queues }
    }

    /// A queue that the broker names, and that ends with its one consumer.
    fn private_queue(topics: Vec<Address>, headers: QueueHeaders) -> Self {
        let arguments = headers.arguments;
        let queue =
            QueueDeclaration { name: None, durable: false, exclusive: true, auto_delete: true, arguments };
        Self { source: Source::BoundQueue { queue: "".into(), topics }, queues: vec![queue] }
    }

    /// Refuses `no-local` and selectors that would be lost. A subscription filters what enters it, and a
    /// queue cannot.
    pub(crate) fn check(&self, consumer: &Subscribe) -> Result<(), Refusal> {
        let has_queue = match &self.source {
            Source::Addresses(addresses) => !addresses.iter().all(is_topic),
            Source::Subscription { .. } => false,
            Source::ExistingQueue(_) | Source::BoundQueue { .. } => true,
        };
        let is_own = |queue: &QueueDeclaration| {
            queue.name.as_ref().is_none_or(|name| name.starts_with(SUBSCRIPTION_QUEUE_PREFIX))
        };
        if consumer.no_local && has_queue {
            Err(Refusal::Incompatible("no-local", "a queue, or with queue arguments"))
        } else if consumer.selector.is_some() && self.queues.iter().any(is_own) {
            Err(Refusal::Incompatible("a selector on a topic", "queue arguments"))
        } else {
            Ok(())
        }
    }
}

impl OpenConnection {
    /// Chooses the source from the headers of ActiveMQ, Artemis or RabbitMQ.
    pub(crate) fn plan(
        &mut self,
        subscribe: SubscribeHeaders<'_>,
        addresses: Vec<Address>,
    ) -> Result<SubscribePlan, Refusal> {
        let headers = QueueHeaders::read(subscribe.0.headers())?;
        let queue_name = subscribe.name(&["x-queue-name"])?;
        let is_durable = subscribe.is_marked_durable()?;
        if is_durable && subscribe.id()?.is_none() {
            return Err(Refusal::DurableWithoutId);
        }
        if let Some((name, shared)) = subscribe.named_subscription(self.session.client_id())? {
            let contradicts = if name.durable { !headers.is_plain() } else { is_durable };
            if contradicts || queue_name.is_some() || !headers.arguments.is_empty() {
                return Err(Refusal::Incompatible("a subscription's name", "headers that describe a queue"));
            }
            return Ok(SubscribePlan::of(Source::Subscription { name, topics: addresses, shared }));
        }
        if !addresses.iter().all(is_topic) {
            return plan_for_queues(addresses, &headers);
        }
        if let Some(queue) = queue_name {
            return Ok(SubscribePlan::bound_queue(queue, addresses, &headers));
        }
        if let Some(id) = subscribe.id()?.filter(|_| is_durable && headers.auto_delete == Some(false)) {
            return self.plan_rabbitmq_durable(&id, addresses, &headers);
        }
        if let [address] = &addresses[..]
            && let Some((topic, queue)) = qualified_queue(address)?
        {
            return Ok(SubscribePlan::bound_queue(queue, vec![Address::Topic(topic)], &headers));
        }
        Ok(if headers.arguments.is_empty() {
            SubscribePlan::of(Source::Addresses(addresses))
        } else {
            SubscribePlan::private_queue(addresses, headers)
        })
    }

    /// A stored subscription may be to a topic that is literally named `a?consumer.x=1`. Reading that as
    /// topic `a` with an option would replace the subscription and lose its backlog, so it is refused.
    pub(crate) fn check_options_not_in_stored_name(
        &self,
        destination: &str,
        source: &Source,
    ) -> Result<(), Refusal> {
        let (Source::Subscription { name, topics, .. }, Some(start)) = (source, destination.find('?')) else {
            return Ok(());
        };
        let options = destination[start..].trim_end();
        // The name of a subscription of RabbitMQ's kind ends with its topic, and so with the options.
        let with_options =
            SubscriptionName { name: format!("{}{options}", name.name).into(), ..name.clone() };
        let stored = [name, &with_options].into_iter().filter_map(|name| self.session.subscription(name));
        let mut stored_topics = stored.flat_map(|subscription| subscription.sources);
        match stored_topics.find(|topic| topic.name().ends_with(options) && !topics.contains(topic)) {
            Some(topic) => Err(Refusal::OptionsInStoredName(topic.name().clone())),
            None => Ok(()),
        }
    }

    /// RabbitMQ's kind of durable subscription. With queue arguments it is a bound queue, since only a queue
    /// can have them.
    fn plan_rabbitmq_durable(
        &mut self,
        id: &str,
        topics: Vec<Address>,
        headers: &QueueHeaders,
    ) -> Result<SubscribePlan, Refusal> {
        // Different clients use the same ids, such as `0`, so the name includes the topics.
        let spelled: Vec<_> = topics.iter().map(Address::to_string).collect();
        let name: Name = format!("{id}@{}", spelled.join(",")).into();
        let user = self.session.user().map_or("", |user| user);
        let hash = Fingerprint::of(format!("{user}\n{name}")).0;
        let queue: Name = format!("{SUBSCRIPTION_QUEUE_PREFIX}{hash:016x}").into();
        let name = SubscriptionName { client_id: None, name, durable: true };

        // If the subscription or the queue exists, it has the backlog and must be the one that is used.
        if headers.is_plain() && self.session.inspect_queue(&queue).is_err() {
            Ok(SubscribePlan::of(Source::Subscription { name, topics, shared: true }))
        } else if !headers.is_plain() && self.session.subscription(&name).is_some() {
            Err(Refusal::MadeWithoutArguments(id.to_owned()))
        } else {
            Ok(SubscribePlan::bound_queue(queue, topics, headers))
        }
    }
}

fn plan_for_queues(addresses: Vec<Address>, headers: &QueueHeaders) -> Result<SubscribePlan, Refusal> {
    // Temporary queues and topics are private already, so only arguments would be lost on them.
    if !headers.arguments.is_empty() && !addresses.iter().all(|address| matches!(address, Address::Queue(_)))
    {
        return Err(Refusal::Incompatible(
            "queue arguments",
            "a temporary queue, or a mix of queues and topics",
        ));
    }
    Ok(SubscribePlan { queues: declarations(&addresses, headers)?, source: Source::Addresses(addresses) })
}
