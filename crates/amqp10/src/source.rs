//! What a source asks for, in the broker's terms.

use belfry_codec::amqp10::{self as amqp, Described, Descriptor, Durability, EmptyList, Fields, Symbol};
use belfry_dialect::amqp10::{NodeKind, parse_address, properties_of, spell_address};
use belfry_message::{Address, ConsumerOptions, Destination, MAX_NAME_BYTES, Name};
use belfry_session::{Exclusivity, Role, Session, Source, Subscribe, SubscriptionName};

use crate::fault::{Condition, Fault};
use crate::filters::Filters;
use crate::link::Durable;
use crate::node::Node;
use crate::terminus::{self, has};

/// The link properties in which Artemis and RabbitMQ take a consumer's priority.
const PRIORITY_PROPERTIES: [&str; 2] = ["priority", "rabbitmq:priority"];

pub(crate) struct Request {
    pub source: Source,
    pub terms: Subscribe,
    pub durable: Option<Durable>,
}

impl Request {
    /// Leaves the terminus as the reply is to show it.
    pub(crate) fn read(
        terminus: &mut amqp::Source,
        link_name: &str,
        link_properties: &Fields,
        session: &mut Session,
        was_looked_up: bool,
    ) -> Result<Self, Fault> {
        let text = terminus
            .address
            .as_deref()
            .ok_or_else(|| Condition::InvalidField.because("the source has no address"))?;
        let Node { addresses, options, bound_topic, required_queues } =
            Node::read(text, terminus::kind(&terminus.capabilities), session)?;
        let has_topic = addresses.iter().any(|address| !address.exchange_name().is_empty());
        let shared = has_topic && has(&terminus.capabilities, "shared");
        let global = shared && has(&terminus.capabilities, "global");
        let durable = terminus::is_durable(terminus, has_topic)?;

        let mut terms = consumer_terms(Filters::read(&terminus.filter)?, options, link_properties)?;
        if terminus::wants_copies(terminus)? && !has_topic {
            terms.role = Role::Browser;
        }
        // Neither a queue nor a subscription of several clients can tell whose a message is.
        if terms.no_local && (!has_topic || global) {
            let text = "no-local applies only to a topic, and not to a global shared subscription";
            return Err(Condition::NotImplemented.because(text));
        }

        let is_one_required_queue = addresses.len() == 1 && !required_queues.is_empty();
        if !is_one_required_queue {
            required_queues.check(session)?;
        }

        let mut kept = None;
        let source = if is_one_required_queue {
            Source::ExistingQueue(addresses[0].name().clone())
        } else if let Some(topic) = bound_topic.filter(|_| terms.role != Role::Browser) {
            Source::BoundQueue { queue: addresses[0].name().clone(), topics: vec![topic] }
        } else if has_topic && !terminus.dynamic && (durable || shared) {
            let name = subscription_name(if shared { before_bar(link_name) } else { link_name })?;
            let client_id = session.client_id().filter(|_| !global).cloned();
            let name = SubscriptionName { client_id, name, durable };
            check_not_literal(session, &name, text, &addresses)?;
            kept = durable.then(|| Durable { name: name.clone(), was_looked_up });
            Source::Subscription { name, topics: addresses, shared }
        } else {
            Source::Addresses(addresses)
        };
        if kept.is_some() {
            (terminus.expiry_policy, terminus.timeout) = (Some("never".into()), None);
        }
        terminus::keep_known_capabilities(&mut terminus.capabilities);
        Ok(Self { source, terms, durable: kept })
    }
}

fn consumer_terms(
    mut filters: Filters,
    options: ConsumerOptions,
    link_properties: &Fields,
) -> Result<Subscribe, Fault> {
    let ConsumerOptions { exclusive, priority, prefetch, selector, no_local, browser } = options;
    if let Some(selector) = selector {
        filters.add_selector(selector)?;
    }
    Ok(Subscribe {
        selector: filters.selector,
        no_local: filters.no_local || no_local == Some(true),
        role: if browser == Some(true) { Role::Browser } else { Role::Consumer },
        exclusivity: if exclusive == Some(true) { Exclusivity::Preferred } else { Exclusivity::Shared },
        priority: priority.or(link_priority(link_properties)?).unwrap_or(0),
        // ActiveMQ's 0 means one message at a time, on request.
        prefetch: prefetch.map(|count| count.max(1)),
        ..Subscribe::default()
    })
}

fn link_priority(properties: &Fields) -> Result<Option<i32>, Fault> {
    let Some((name, value)) = properties.0.iter().find(|(name, _)| PRIORITY_PROPERTIES.contains(&&*name.0))
    else {
        return Ok(None);
    };
    let converted = properties_of(&Fields(vec![(name.clone(), value.clone())]), 2);
    let priority = converted.and_then(|converted| converted.first()?.1.as_integer()?.try_into().ok());
    priority.map(Some).ok_or_else(|| {
        Condition::InvalidField
            .because(format_args!("the link property '{}' must be a 32-bit integer", name.0))
    })
}

/// A subscription may be stored for a topic whose very name is `a,b`. Taking that text for a composite
/// would replace the subscription, and drop its backlog.
fn check_not_literal(
    session: &Session,
    name: &SubscriptionName,
    text: &str,
    topics: &[Address],
) -> Result<(), Fault> {
    let Ok(literal) = parse_address(text, NodeKind::Topic) else { return Ok(()) };
    let literal = [literal];
    if topics != literal && session.subscription(name).is_some_and(|stored| stored.sources == literal) {
        return Err(Condition::PreconditionFailed.because(format_args!(
            "the subscription '{}' is to one topic named '{}': receive its backlog from {}, and unsubscribe it",
            name.name,
            literal[0].name(),
            spell_address(&literal[0]),
        )));
    }
    Ok(())
}

/// JMS adds a suffix after a bar, to keep the links of one shared subscription apart.
fn before_bar(link_name: &str) -> &str {
    link_name.split_once('|').map_or(link_name, |(name, _)| name)
}

fn subscription_name(name: &str) -> Result<Name, Fault> {
    Address::check_name(name).map_err(|_| {
        let text = format_args!(
            "a subscription's link needs a name of 1 to {MAX_NAME_BYTES} bytes without control characters"
        );
        Condition::InvalidField.because(text)
    })
}

/// The source of the durable subscription that a link's name stands for.
pub(crate) fn stored(session: &Session, link_name: &str, desired: &[Symbol]) -> Result<amqp::Source, Fault> {
    let global = has(desired, "global");
    let find = |name: &str, shared: bool| {
        let client_id = session.client_id().filter(|_| !global).cloned();
        let record = session.subscription(&SubscriptionName { client_id, name: name.into(), durable: true });
        record.filter(|record| record.shared == shared)
    };
    let record = find(link_name, false).filter(|_| !global).or_else(|| find(before_bar(link_name), true));
    let record = record.ok_or_else(|| {
        Condition::NotFound.because(format_args!("there is no durable subscription '{link_name}'"))
    })?;
    let address = record.sources.iter().map(spell_address).collect::<Vec<_>>().join(",");
    // Attaching to other topics than its own would replace it, and drop its backlog.
    let parts = Destination::parse(&address).map_or(0, |destination| destination.parts().count());
    if parts != record.sources.len() {
        return Err(Condition::NotImplemented
            .because("the subscription has several exchanges, which no composite can express"));
    }

    let mut filter = Fields::default();
    if let Some(selector) = &record.selector {
        filter = filter.with("jms-selector", &Described(Descriptor::SELECTOR_FILTER, selector));
    }
    if record.skipped_sender.is_some() {
        filter = filter.with("no-local", &Described(Descriptor::NO_LOCAL_FILTER, EmptyList));
    }
    let capabilities = [("topic", true), ("shared", record.shared), ("global", global)];
    Ok(amqp::Source {
        address: Some(address),
        durable: Durability::UnsettledState,
        expiry_policy: Some("never".into()),
        distribution_mode: Some("copy".into()),
        filter,
        capabilities: capabilities
            .into_iter()
            .filter(|(_, applies)| *applies)
            .map(|(name, _)| name.into())
            .collect(),
        ..amqp::Source::default()
    })
}
