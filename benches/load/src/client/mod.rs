//! One minimal client for each protocol. They share no code with Belfry, and do no I/O.

mod amqp091;
mod amqp10;
mod stomp;
mod template;

use std::ops::{Range, RangeInclusive};

use anyhow::Result;
use clap::ValueEnum;

use template::QUEUE;
pub(crate) use template::{DUE, JOB, MAX_QUEUES};

const SCHEDULER: &str = "ActiveMQ.Scheduler.Management";

/// The protocol state of one producer or consumer connection. Frames to send are appended to `out`.
pub(crate) trait Client {
    fn open(&mut self, out: &mut Vec<u8>);

    /// Handles the first frame of `input` and gives its length, or `None` while it is incomplete.
    /// A delivery is acknowledged here, with a frame of its own, unless that is left to a commit.
    fn read<'a>(&'a mut self, input: &'a [u8], out: &mut Vec<u8>) -> Result<Option<(usize, Event<'a>)>>;

    /// Whether the protocol's own flow control allows one more message.
    fn has_credit(&self) -> bool {
        true
    }

    fn send(&mut self, message: &OutgoingMessage, out: &mut Vec<u8>);

    /// Acknowledges the `acks` oldest deliveries, commits, and begins the next transaction.
    fn commit(&mut self, acks: usize, out: &mut Vec<u8>);

    /// Called every second, for a protocol in which the broker can insist on heartbeats.
    fn heartbeat(&mut self, _out: &mut Vec<u8>) {}

    fn close(&mut self, out: &mut Vec<u8>);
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
    /// Stands for [`DUE`] in the headers.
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
}

impl Protocol {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Stomp => "stomp",
            Self::Amqp091 => "amqp091",
            Self::Amqp10 => "amqp10",
        }
    }

    pub(crate) fn client(self, config: ClientConfig) -> Box<dyn Client> {
        match self {
            Self::Stomp => Box::new(stomp::Stomp::new(config)),
            Self::Amqp091 => Box::new(amqp091::Amqp091::new(config)),
            Self::Amqp10 => Box::new(amqp10::Amqp10::new(config)),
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
    pub(crate) queue_type: Option<String>,
    pub(crate) route: Route,
    /// Sends or acknowledgements in each transaction, if there are any.
    pub(crate) transaction: Option<usize>,
    pub(crate) role: Role,
}

/// Which queues a message reaches. Several queues are named by a number after [`ClientConfig::queue`].
#[derive(Clone, Copy)]
pub(crate) enum Route {
    Queue,
    /// The next one of this many, in turn.
    Spread(u32),
    /// Each of this many, through a topic.
    Topic(u32),
}

impl Route {
    pub(crate) fn queues(self) -> u32 {
        match self {
            Self::Queue => 1,
            Self::Spread(queues) | Self::Topic(queues) => queues,
        }
    }

    /// The queues that the `nth` of `consumers` reads.
    pub(crate) fn share(self, nth: usize, consumers: usize) -> Range<u32> {
        let start = |nth| (self.queues() as usize * nth / consumers) as u32;
        start(nth)..start(nth + 1).max(start(nth) + 1)
    }
}

/// Whether a connection produces or consumes.
#[derive(Clone)]
pub(crate) enum Role {
    Producer(MessageShape),
    Consumer { prefetch: u16, queues: Range<u32> },
}

/// What all of a producer's messages have in common, and so is encoded only once.
#[derive(Clone, Default)]
pub(crate) struct MessageShape {
    pub(crate) size: usize,
    pub(crate) persistent: bool,
    /// In milliseconds. Each client sends it in the header that brokers expect in its protocol.
    pub(crate) delay: Option<u64>,
    pub(crate) headers: Vec<(&'static str, String)>,
    /// The messages go to the scheduler's management destination, not to the queue.
    pub(crate) to_scheduler: bool,
}

impl MessageShape {
    /// For the protocols in which the delay is a header like the others.
    fn headers_with_delay(&self) -> Vec<(&'static str, String)> {
        let delay = self.delay.map(|millis| ("AMQ_SCHEDULED_DELAY", millis.to_string()));
        self.headers.iter().cloned().chain(delay).collect()
    }
}

impl ClientConfig {
    fn queue_name(&self, number: u32) -> String {
        match self.route {
            Route::Queue => self.queue.clone(),
            Route::Spread(_) | Route::Topic(_) => format!("{}.{number:01$}", self.queue, QUEUE.len()),
        }
    }

    /// The queue or the topic that a producer names.
    fn destination_name(&self) -> String {
        match self.route {
            Route::Queue | Route::Topic(_) => self.queue.clone(),
            Route::Spread(_) => format!("{}.{QUEUE}", self.queue),
        }
    }

    /// Where a producer sends, in STOMP and AMQP 1.0.
    fn destination(&self, usual_prefix: &str) -> String {
        let prefix = match self.route {
            Route::Topic(_) => "/topic/",
            Route::Queue | Route::Spread(_) => self.prefix.as_deref().unwrap_or(usual_prefix),
        };
        format!("{prefix}{}", self.destination_name())
    }

    /// Where a consumer reads, in STOMP and AMQP 1.0.
    fn source(&self, number: u32, usual_prefix: &str, topic_prefix: &str) -> String {
        let name = self.queue_name(number);
        match self.route {
            Route::Topic(_) => format!("{topic_prefix}{}::{name}", self.queue),
            Route::Queue | Route::Spread(_) => {
                format!("{}{name}", self.prefix.as_deref().unwrap_or(usual_prefix))
            }
        }
    }

    fn sasl_plain(&self) -> String {
        format!("\0{}\0{}", self.user, self.password)
    }
}

fn decimal(digits: &[u8]) -> Option<u32> {
    str::from_utf8(digits).ok()?.parse().ok()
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
