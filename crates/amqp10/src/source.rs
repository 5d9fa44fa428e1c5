//! What a terminus asks for, in the broker's terms.

use belfry_codec::amqp10::{
    self as amqp, Decode, Described, Descriptor, Durability, EmptyList, Fields, Symbol,
};
use belfry_dialect::amqp10::{NodeKind, QUEUE_PREFIX, TOPIC_PREFIX, parse_address, spell_address};
use belfry_message::{Address, MAX_NAME_BYTES, Name};
use belfry_session::{Role, Session, Source, SubscriptionName};

use crate::fault::{Condition, Fault};
use crate::link::Durable;

pub(crate) struct Node {
    pub address: Address,
    /// The topic in Artemis's `topic::queue`.
    topic: Option<Address>,
}

pub(crate) struct Request {
    pub source: Source,
    pub role: Role,
    pub selector: Option<String>,
    pub no_local: bool,
    pub durable: Option<Durable>,
}

pub(crate) fn has(symbols: &[Symbol], wanted: &str) -> bool {
    symbols.iter().any(|symbol| *symbol == wanted)
}

pub(crate) fn kind(capabilities: &[Symbol]) -> NodeKind {
    capabilities.iter().find_map(|capability| NodeKind::of_capability(&capability.0)).unwrap_or_default()
}

pub(crate) fn node(text: &str, kind: NodeKind) -> Result<Node, Fault> {
    let plain = text.strip_prefix(QUEUE_PREFIX).or_else(|| text.strip_prefix(TOPIC_PREFIX)).unwrap_or(text);
    let Some((topic, queue)) =
        plain.split_once("::").filter(|_| !plain.starts_with('/') && !plain.contains("://"))
    else {
        return Ok(Node { address: parse_address(text, kind)?, topic: None });
    };
    // In Artemis, a plain queue lives at the address of the same name.
    let topic = (topic != queue).then(|| Address::check_name(topic)).transpose()?.map(Address::Topic);
    Ok(Node { address: Address::Queue(Address::check_name(queue)?), topic })
}

impl Request {
    /// Leaves in the terminus only the filters that apply.
    pub(crate) fn read(
        terminus: &mut amqp::Source,
        link_name: &str,
        client_id: Option<&Name>,
        was_looked_up: bool,
    ) -> Result<Self, Fault> {
        let text = terminus
            .address
            .as_deref()
            .ok_or_else(|| Condition::InvalidField.because("the source has no address"))?;
        let Node { address, topic } = node(text, kind(&terminus.capabilities))?;
        let is_queue = address.exchange_name().is_empty();
        let shared = !is_queue && has(&terminus.capabilities, "shared");
        let global = shared && has(&terminus.capabilities, "global");
        let durable = terminus.durable != Durability::None
            || terminus.expiry_policy.as_ref().is_some_and(|policy| *policy == "never");
        let copies = terminus.distribution_mode.as_ref().is_some_and(|mode| *mode == "copy");

        let mut selectors = Vec::new();
        let mut no_local = false;
        for (key, filter) in std::mem::take(&mut terminus.filter.0) {
            match filter.item().descriptor() {
                Some(Descriptor::Code(Descriptor::SELECTOR_FILTER)) => {
                    let text = String::decode(filter.item());
                    selectors.push(
                        text.map_err(|_| Condition::InvalidField.because("a selector must be a string"))?,
                    );
                }
                // Among several clients, no message is anyone's own.
                Some(Descriptor::Code(Descriptor::NO_LOCAL_FILTER)) if !is_queue && !global => {
                    no_local = true
                }
                _ => continue,
            }
            terminus.filter.0.push((key, filter));
        }
        if selectors.len() > 1 {
            return Err(Condition::InvalidField.because("a source may have only one selector"));
        }

        let mut request = Self {
            source: Source::Addresses(Vec::new()),
            role: Role::Consumer,
            selector: selectors.pop(),
            no_local,
            durable: None,
        };
        request.source = if is_queue && copies {
            request.role = Role::Browser;
            Source::Addresses(vec![address])
        } else if let Some(topic) = topic {
            Source::BoundQueue { queue: address.name().clone(), topics: vec![topic] }
        } else if !is_queue && !terminus.dynamic && (durable || shared) {
            let name = subscription_name(if shared { before_bar(link_name) } else { link_name })?;
            let name = SubscriptionName { client_id: client_id.filter(|_| !global).cloned(), name, durable };
            request.durable = durable.then(|| Durable { name: name.clone(), was_looked_up });
            Source::Subscription { name, topics: vec![address], shared }
        } else {
            Source::Addresses(vec![address])
        };
        Ok(request)
    }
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
    // Attaching to it as to any other would replace it, and drop its backlog.
    let [topic] = &record.sources[..] else {
        return Err(Condition::NotImplemented
            .because("the subscription has several topics, which AMQP cannot express"));
    };

    let mut filter = Fields::default();
    if let Some(selector) = &record.selector {
        filter = filter.with("jms-selector", &Described(Descriptor::SELECTOR_FILTER, selector));
    }
    if record.skipped_sender.is_some() {
        filter = filter.with("no-local", &Described(Descriptor::NO_LOCAL_FILTER, EmptyList));
    }
    let capabilities = [("topic", true), ("shared", record.shared), ("global", global)];
    Ok(amqp::Source {
        address: Some(spell_address(topic)),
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
