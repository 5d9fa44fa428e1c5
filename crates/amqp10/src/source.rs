//! Converting a link's source into a request to subscribe.

use belfry_codec::amqp10::{self as amqp, Described, Descriptor, Durability, EmptyList, Fields, Symbol};
use belfry_dialect::amqp10::{NodeKind, parse_address, properties_of, spell_address};
use belfry_message::{Address, ConsumerOptions, Destination, MAX_NAME_BYTES, Name};
use belfry_session::{Exclusivity, Role, Session, Source, Subscribe, SubscriptionName};

use crate::address::ParsedAddress;
use crate::fault::{Condition, Fault};
use crate::filters::Filters;
use crate::link::DurableSubscription;
use crate::terminus::{self, has_symbol};

/// The link properties in which Artemis and RabbitMQ take a consumer's priority.
const PRIORITY_PROPERTIES: [&str; 2] = ["priority", "rabbitmq:priority"];

/// The arguments for `Session::subscribe` that a receiver's attach amounts to.
pub(crate) struct ConsumerRequest {
    pub source: Source,
    pub subscribe: Subscribe,
    pub durable: Option<DurableSubscription>,
}

impl ConsumerRequest {
    /// Also changes `terminus` to what Belfry's attach will answer.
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
        let ParsedAddress { addresses, options, bound_topic, required_queues } =
            ParsedAddress::parse(text, terminus::kind(&terminus.capabilities), session)?;
        let has_topic = addresses.iter().any(|address| !address.exchange_name().is_empty());
        let shared = has_topic && has_symbol(&terminus.capabilities, "shared");
        let global = shared && has_symbol(&terminus.capabilities, "global");
        let durable = terminus::is_durable(terminus, has_topic)?;

        let mut subscribe = subscribe_options(Filters::read(&terminus.filter)?, options, link_properties)?;
        if terminus::wants_copies(terminus)? && !has_topic {
            subscribe.role = Role::Browser;
        }
        // A queue or a subscription that several clients share has no single client whose messages to skip.
        if subscribe.no_local && (!has_topic || global) {
            let text = "no-local applies only to a topic, and not to a global shared subscription";
            return Err(Condition::NotImplemented.because(text));
        }

        let is_one_required_queue = addresses.len() == 1 && !required_queues.is_empty();
        if !is_one_required_queue {
            required_queues.check(session)?;
        }

        let mut durable_subscription = None;
        let source = if is_one_required_queue {
            Source::ExistingQueue(addresses[0].name().clone())
        } else if let Some(topic) = bound_topic.filter(|_| subscribe.role != Role::Browser) {
            Source::BoundQueue { queue: addresses[0].name().clone(), topics: vec![topic] }
        } else if has_topic && !terminus.dynamic && (durable || shared) {
            let name = subscription_name(if shared { without_jms_suffix(link_name) } else { link_name })?;
            let client_id = session.client_id().filter(|_| !global).cloned();
            let name = SubscriptionName { client_id, name, durable };
            check_no_literal_subscription(session, &name, text, &addresses)?;
            durable_subscription = durable.then(|| DurableSubscription { name: name.clone(), was_looked_up });
            Source::Subscription { name, topics: addresses, shared }
        } else {
            Source::Addresses(addresses)
        };
        if durable_subscription.is_some() {
            (terminus.expiry_policy, terminus.timeout) = (Some("never".into()), None);
        }
        terminus::keep_known_capabilities(&mut terminus.capabilities);
        Ok(Self { source, subscribe, durable: durable_subscription })
    }
}

fn subscribe_options(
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

/// Refuses to treat `a,b` as a composite if the subscription is stored for one topic of that name. That would
/// replace the subscription, and drop its backlog.
fn check_no_literal_subscription(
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
fn without_jms_suffix(link_name: &str) -> &str {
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

/// Rebuilds the source of the durable subscription with this link's name, for an attach that has no source.
pub(crate) fn stored_source(
    session: &Session,
    link_name: &str,
    desired: &[Symbol],
) -> Result<amqp::Source, Fault> {
    let global = has_symbol(desired, "global");
    let find = |name: &str, shared: bool| {
        let client_id = session.client_id().filter(|_| !global).cloned();
        let record = session.subscription(&SubscriptionName { client_id, name: name.into(), durable: true });
        record.filter(|record| record.shared == shared)
    };
    let record =
        find(link_name, false).filter(|_| !global).or_else(|| find(without_jms_suffix(link_name), true));
    let record = record.ok_or_else(|| {
        Condition::NotFound.because(format_args!("there is no durable subscription '{link_name}'"))
    })?;
    let address = record.sources.iter().map(spell_address).collect::<Vec<_>>().join(",");
    // If the address parsed to other topics, attaching would replace the subscription and drop its backlog.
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
