//! Reading the headers of SUBSCRIBE and UNSUBSCRIBE, under ActiveMQ's, Artemis's and RabbitMQ's names.

use belfry_codec::stomp::{Frame, Header};
use belfry_dialect::stomp::{BadHeader, parse_duration, parse_flag, parse_number};
use belfry_message::{Address, ConsumerOptions, Destination, Name};
use belfry_session::{Exclusivity, Role, Source, Subscribe, SubscriptionName};

use crate::destination::is_topic;
use crate::refusal::{Refusal, check_length};

/// ActiveMQ's defaults. A subscriber to a topic competes with nobody, so it may hold more.
const DEFAULT_PREFETCH: u32 = 1000;
const DEFAULT_TOPIC_PREFETCH: u32 = 32_767;

/// Artemis's window is in bytes and prefetch is in messages, so each is taken to be this large.
const WINDOW_BYTES_PER_MESSAGE: u32 = 1024;

/// The headers that name a durable subscription. ActiveMQ once documented the misspelt one.
pub(crate) const DURABLE_NAMES: [&str; 4] = [
    "durable-subscription-name",
    "durable-subscriber-name",
    "activemq.subscriptionName",
    "activemq.subcriptionName",
];

/// The `ack` header: how a subscription's messages are acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AckMode {
    /// By being written to the socket.
    Auto,
    /// By an ACK, which also covers the earlier deliveries.
    Client,
    /// By an ACK for each.
    ClientIndividual,
}

/// The headers of a SUBSCRIBE or an UNSUBSCRIBE.
#[derive(Clone, Copy)]
pub(crate) struct SubscribeHeaders<'a>(pub &'a Frame);

impl<'a> SubscribeHeaders<'a> {
    /// The first header with any of these names.
    pub(crate) fn find(self, names: &[&str]) -> Option<Header<'a>> {
        self.0.headers().find(|header| names.iter().any(|name| name.as_bytes() == header.escaped_name()))
    }

    fn flag(self, names: &[&str]) -> Result<Option<bool>, BadHeader> {
        self.find(names).map(parse_flag).transpose()
    }

    fn is_set(self, names: &[&str]) -> Result<bool, BadHeader> {
        Ok(self.flag(names)? == Some(true))
    }

    pub(crate) fn name(self, names: &[&str]) -> Result<Option<Name>, BadHeader> {
        let check = |header: Header<'_>| {
            Address::check_name(&header.value())
                .map_err(|_| BadHeader::new(header, "a name of 1 to 1024 printable bytes"))
        };
        self.find(names).map(check).transpose()
    }

    pub(crate) fn id(self) -> Result<Option<Name>, Refusal> {
        self.0.header("id").map(|id| check_length("id", id).map(Name::from)).transpose()
    }

    pub(crate) fn ack_mode(self) -> Result<AckMode, BadHeader> {
        self.find(&["ack"]).map_or(Ok(AckMode::Auto), |header| match header.escaped_value() {
            b"auto" => Ok(AckMode::Auto),
            b"client" => Ok(AckMode::Client),
            b"client-individual" => Ok(AckMode::ClientIndividual),
            _ => Err(BadHeader::new(header, "auto, client or client-individual")),
        })
    }

    /// The durable subscription that the frame names in ActiveMQ's or Artemis's way.
    pub(crate) fn durable_name(
        self,
        client_id: Option<&Name>,
    ) -> Result<Option<SubscriptionName>, BadHeader> {
        Ok(self.name(&DURABLE_NAMES)?.map(|name| SubscriptionName {
            client_id: client_id.cloned(),
            name,
            durable: true,
        }))
    }

    /// Whether the frame asks for durability in RabbitMQ's way, with a flag in place of a name.
    pub(crate) fn is_marked_durable(self) -> Result<bool, BadHeader> {
        self.is_set(&["durable", "persistent"])
    }

    /// The subscription that the frame names in ActiveMQ's or Artemis's way, and whether it is shared.
    pub(crate) fn named_subscription(
        self,
        client_id: Option<&Name>,
    ) -> Result<Option<(SubscriptionName, bool)>, Refusal> {
        let shared = self.is_set(&["shared"])?;
        let name = match (self.durable_name(client_id)?, self.name(&["subscription-name"])?) {
            (Some(_), _) if client_id.is_none() && !shared => return Err(Refusal::NoClientId),
            (Some(durable), _) => durable,
            (None, Some(name)) if shared => {
                SubscriptionName { client_id: client_id.cloned(), name, durable: false }
            }
            (None, Some(_)) => {
                return Err(Refusal::MissingHeader(self.0.command, "shared:true for subscription-name"));
            }
            (None, None) if shared => return Err(Refusal::NoSharedName),
            (None, None) => return Ok(None),
        };
        Ok(Some((name, shared)))
    }

    /// Whether the frame has the `browser` header or option, with either value.
    pub(crate) fn may_browse(self) -> bool {
        let has_option =
            |text: &str| Destination::parse(text).is_ok_and(|parsed| parsed.options.browser.is_some());
        self.find(&["browser"]).is_some()
            || self.0.header("destination").is_some_and(|text| has_option(&text))
    }

    /// The options of the session's consumer. As in ActiveMQ, a destination's option overrides the header of
    /// the same meaning.
    pub(crate) fn consumer(self, source: &Source, options: ConsumerOptions) -> Result<Subscribe, Refusal> {
        let selector =
            self.0.header("selector").filter(|selector| !selector.trim().is_empty()).map(String::from);
        if selector.is_some() && options.selector.is_some() {
            return Err(Refusal::Incompatible("the header selector", "the option consumer.selector"));
        }
        let priority = self.find(&["activemq.priority", "x-priority"]);
        let priority = priority.map_or(Ok(0), |header| parse_number(header, "a whole number"))?;
        let ack_timeout = self.find(&["x-consumer-timeout"]).map(parse_duration).transpose()?;
        let is_exclusive = options.exclusive.unwrap_or(self.is_set(&["activemq.exclusive"])?);
        let is_browser = options.browser.unwrap_or(self.is_set(&["browser"])?);
        Ok(Subscribe {
            selector: selector.or(options.selector),
            role: if is_browser { Role::Browser } else { Role::Consumer },
            exclusivity: if is_exclusive { Exclusivity::Preferred } else { Exclusivity::Shared },
            priority: options.priority.unwrap_or(priority),
            no_local: options.no_local.unwrap_or(self.is_set(&["no-local", "activemq.noLocal"])?),
            auto_accept: self.ack_mode()? == AckMode::Auto,
            ack_timeout,
            prefetch: options.prefetch.map(|count| count.max(1)).or(self.prefetch(source)?),
            ..Subscribe::default()
        })
    }

    fn prefetch(self, source: &Source) -> Result<Option<u32>, BadHeader> {
        let Some(header) = self.find(&["activemq.prefetchSize", "prefetch-count", "consumer-window-size"])
        else {
            let is_private = matches!(source, Source::Addresses(addresses) if addresses.iter().all(is_topic));
            return Ok(Some(if is_private { DEFAULT_TOPIC_PREFETCH } else { DEFAULT_PREFETCH }));
        };
        let count = || parse_number::<u32>(header, "a number of messages");
        Ok(match header.escaped_name() {
            // STOMP has no way to ask for a message, so ActiveMQ's 0 would deliver nothing.
            b"activemq.prefetchSize" => Some(count()?.max(1)),
            b"prefetch-count" => Some(count()?).filter(|&count| count > 0),
            _ if header.escaped_value() == b"-1" => None,
            _ => Some(
                (parse_number::<u32>(header, "a number of bytes, or -1")? / WINDOW_BYTES_PER_MESSAGE).max(1),
            ),
        })
    }
}
