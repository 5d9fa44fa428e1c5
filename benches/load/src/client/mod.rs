//! One minimal client for each protocol. They share no code with Belfry, and do no I/O.

mod amqp091;
mod amqp10;
mod http;
mod stomp;
mod template;

use std::ops::{Range, RangeInclusive};

use anyhow::Result;
use clap::ValueEnum;

use template::{DUE, DUPLICATE_ID, GROUP, PRIORITY, QUEUE};
pub(crate) use template::{JOB, MAX_GROUPS, MAX_QUEUES};

const SCHEDULER: &str = "ActiveMQ.Scheduler.Management";

/// The protocol state of one producer or consumer connection. Frames to send are appended to `out`.
pub(crate) trait Client {
    fn open(&mut self, out: &mut Vec<u8>);

    /// Handles the first frame of `input` and gives its length, or `None` while it is incomplete.
    /// A delivery is acknowledged here, with a frame of its own, unless [`ClientConfig::holds_acks`].
    fn read<'a>(&'a mut self, input: &'a [u8], out: &mut Vec<u8>) -> Result<Option<(usize, Event<'a>)>>;

    /// Whether the protocol's own flow control allows one more message.
    fn has_credit(&self) -> bool {
        true
    }

    fn send(&mut self, message: &OutgoingMessage, out: &mut Vec<u8>);

    /// Settles the held delivery at this index. The newest one then takes its place.
    fn settle(&mut self, index: usize, settlement: Settlement, out: &mut Vec<u8>);

    /// Acknowledges the `acks` oldest deliveries, commits, and begins the next transaction.
    fn commit(&mut self, acks: usize, out: &mut Vec<u8>);

    /// Called every second, for a protocol in which the broker can insist on heartbeats.
    fn heartbeat(&mut self, _out: &mut Vec<u8>) {}

    fn close(&mut self, out: &mut Vec<u8>);
}

/// How a consumer settles a delivery.
#[derive(Clone, Copy)]
pub(crate) enum Settlement {
    Ack,
    /// A failed attempt, after which the broker delivers it again.
    Fail,
}

/// What one frame from the broker means for the run.
pub(crate) enum Event<'a> {
    Nothing,
    /// The handshake is complete, and any subscriptions are in place.
    Ready,
    /// By [`OutgoingMessage::number`]. The range may cover messages that were confirmed before.
    Confirmed(RangeInclusive<u32>),
    /// The commit succeeded, and the next transaction is open.
    Committed,
    Delivered {
        body: &'a [u8],
        queue: u32,
    },
    Closed,
}

/// The parts of a message that differ from one send to the next.
pub(crate) struct OutgoingMessage<'a> {
    /// Counts from 0 on each connection.
    pub(crate) number: u32,
    /// For [`Schedule::Due`].
    pub(crate) due_millis: u64,
    /// Stands for [`JOB`] in the headers.
    pub(crate) job: u64,
    /// The number of its queue, where there are several.
    pub(crate) queue: u32,
    pub(crate) body: &'a [u8],
}

/// The protocols that the generator speaks.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Protocol {
    Stomp,
    Amqp091,
    Amqp10,
    /// Belfry's HTTP API
    Http,
}

impl Protocol {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Stomp => "stomp",
            Self::Amqp091 => "amqp091",
            Self::Amqp10 => "amqp10",
            Self::Http => "http",
        }
    }

    pub(crate) fn client(self, config: ClientConfig) -> Box<dyn Client> {
        match self {
            Self::Stomp => Box::new(stomp::Stomp::new(config)),
            Self::Amqp091 => Box::new(amqp091::Amqp091::new(config)),
            Self::Amqp10 => Box::new(amqp10::Amqp10::new(config)),
            Self::Http => Box::new(http::Http::new(config)),
        }
    }
}

/// What a client needs to log in, and to produce or consume.
#[derive(Clone)]
pub(crate) struct ClientConfig {
    pub(crate) user: String,
    pub(crate) password: String,
    pub(crate) queue: String,
    /// Replaces what the protocol usually puts before a queue's name.
    pub(crate) prefix: Option<String>,
    /// These two replace the usual addresses of a topic and of a subscriber's queue. They have placeholders.
    pub(crate) topic_address: Option<String>,
    pub(crate) subscriber_address: Option<String>,
    pub(crate) queue_type: Option<String>,
    pub(crate) marks: Marks,
    /// A consumer keeps this many deliveries unacknowledged, and acknowledges one of them at random as
    /// each further one arrives.
    pub(crate) shuffle_acks: Option<usize>,
    /// A consumer fails the first delivery of one message in this many.
    pub(crate) fail_every: Option<u64>,
    pub(crate) route: Route,
    /// Sends or acknowledgements in each transaction, if there are any.
    pub(crate) transaction: Option<usize>,
    pub(crate) role: Role,
}

/// What each message carries for the broker to act on.
#[derive(Clone, Copy, Default)]
pub(crate) struct Marks {
    /// Messages have this many priorities in turn, and likewise groups.
    pub(crate) priorities: Option<u32>,
    pub(crate) groups: Option<u32>,
    pub(crate) ttl_millis: Option<u32>,
    pub(crate) duplicate_ids: bool,
}

/// Which queues a message reaches. Several queues are named by a number after [`ClientConfig::queue`].
#[derive(Clone, Copy)]
pub(crate) enum Route {
    Queue,
    /// The next one of this many, in turn.
    Spread(u32),
    /// Each of this many, through a topic.
    Topic(u32),
    /// One queue, which this many selectors divide. Each selector's share counts as a queue.
    Selected(u32),
}

impl Route {
    pub(crate) fn queues(self) -> u32 {
        match self {
            Self::Queue => 1,
            Self::Spread(queues) | Self::Topic(queues) | Self::Selected(queues) => queues,
        }
    }

    /// The queues that the `nth` of `consumers` reads.
    pub(crate) fn share(self, nth: usize, consumers: usize) -> Range<u32> {
        let start = |nth| (self.queues() as usize * nth / consumers) as u32;
        start(nth)..start(nth + 1).max(start(nth) + 1)
    }
}

/// What a connection does.
#[derive(Clone)]
pub(crate) enum Role {
    Producer(MessageShape),
    Consumer {
        prefetch: u16,
        queues: Range<u32>,
    },
    /// It only declares the queues, over AMQP 0-9-1.
    Declarer,
}

/// What all of a producer's messages have in common, and so is encoded only once.
#[derive(Clone)]
pub(crate) struct MessageShape {
    pub(crate) size: usize,
    pub(crate) persistent: bool,
    pub(crate) schedule: Schedule,
    pub(crate) headers: Vec<(&'static str, String)>,
    /// The messages go to the scheduler's management destination, not to the queue.
    pub(crate) to_scheduler: bool,
}

/// When a message is due. Each client says it as brokers expect in its protocol.
#[derive(Clone, Copy)]
pub(crate) enum Schedule {
    None,
    /// In milliseconds.
    Delay(u64),
    /// At [`OutgoingMessage::due_millis`].
    Due,
}

impl Schedule {
    /// For the protocols in which a schedule is a header like the others.
    fn header(self) -> Option<(&'static str, String)> {
        match self {
            Self::None => None,
            Self::Delay(millis) => Some(("AMQ_SCHEDULED_DELAY", millis.to_string())),
            Self::Due => Some(("AMQ_SCHEDULED_TIME", DUE.into())),
        }
    }
}

impl ClientConfig {
    /// Whether a delivery stays unsettled until [`Client::settle`] or [`Client::commit`].
    pub(crate) fn holds_acks(&self) -> bool {
        self.transaction.is_some() || self.shuffle_acks.is_some() || self.fail_every.is_some()
    }

    /// The headers that no protocol has a field for.
    fn properties(&self, shape: &MessageShape) -> Vec<(&'static str, String)> {
        let part = matches!(self.route, Route::Selected(_)).then(|| ("part", QUEUE.into()));
        let id = self.marks.duplicate_ids.then(|| ("_AMQ_DUPL_ID", DUPLICATE_ID.into()));
        shape.headers.iter().cloned().chain(part).chain(id).collect()
    }

    /// The same with the schedule and the group, which only AMQP 1.0 has fields for.
    fn headers(&self, shape: &MessageShape) -> Vec<(&'static str, String)> {
        let mut headers = self.properties(shape);
        headers.extend(shape.schedule.header());
        headers.extend(self.marks.groups.map(|_| ("JMSXGroupID", GROUP.into())));
        headers
    }

    /// Everything as a header, for STOMP and HTTP.
    fn text_headers(&self, shape: &MessageShape) -> Vec<(&'static str, String)> {
        let mut headers = vec![("persistent", shape.persistent.to_string())];
        headers.extend(self.headers(shape));
        headers.extend(self.marks.priorities.map(|_| ("priority", PRIORITY.into())));
        headers.extend(self.marks.ttl_millis.map(|millis| ("expiration", millis.to_string())));
        headers
    }

    fn selector(&self, number: u32) -> Option<String> {
        matches!(self.route, Route::Selected(_)).then(|| format!("part = '{number:00$}'", QUEUE.len()))
    }

    fn queue_name(&self, number: u32) -> String {
        match self.route {
            Route::Queue | Route::Selected(_) => self.queue.clone(),
            Route::Spread(_) | Route::Topic(_) => format!("{}.{number:01$}", self.queue, QUEUE.len()),
        }
    }

    /// The queue or the topic that a producer names.
    fn destination_name(&self) -> String {
        match self.route {
            Route::Queue | Route::Topic(_) | Route::Selected(_) => self.queue.clone(),
            Route::Spread(_) => format!("{}.{QUEUE}", self.queue),
        }
    }

    /// Where a producer sends, in STOMP and AMQP 1.0.
    fn destination(&self, usual_prefix: &str) -> String {
        match self.route {
            Route::Topic(_) => {
                self.topic_address.as_deref().unwrap_or("/topic/{topic}").replace("{topic}", &self.queue)
            }
            _ => format!("{}{}", self.prefix.as_deref().unwrap_or(usual_prefix), self.destination_name()),
        }
    }

    /// Where a consumer reads, in STOMP and AMQP 1.0.
    fn source(&self, number: u32, usual_prefix: &str, usual_subscriber: &str) -> String {
        let name = self.queue_name(number);
        match self.route {
            Route::Topic(_) => (self.subscriber_address.as_deref().unwrap_or(usual_subscriber))
                .replace("{topic}", &self.queue)
                .replace("{queue}", &name)
                .replace("{number}", &number.to_string()),
            _ => format!("{}{name}", self.prefix.as_deref().unwrap_or(usual_prefix)),
        }
    }

    fn sasl_plain(&self) -> String {
        format!("\0{}\0{}", self.user, self.password)
    }
}

fn decimal(digits: &[u8]) -> Option<u32> {
    let add = |number: u32, digit: &u8| number.checked_mul(10)?.checked_add(char::from(*digit).to_digit(10)?);
    digits.iter().try_fold(0, add).filter(|_| !digits.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn consumers_divide_the_queues_and_none_is_left_without() {
        let shares = |route: Route| [0, 1, 2].map(|nth| route.share(nth, 3));
        assert_eq!(shares(Route::Spread(10)), [0..3, 3..6, 6..10]);
        assert_eq!(shares(Route::Topic(2)), [0..1, 0..1, 1..2]);
        assert_eq!(shares(Route::Queue), [0..1, 0..1, 0..1]);
    }
}
