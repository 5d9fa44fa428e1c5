//! One minimal client for each protocol. They share no code with Belfry, and do no I/O.

mod amqp091;
mod amqp10;
mod amqp10_types;
mod stomp;
mod template;

use std::ops::RangeInclusive;

use anyhow::Result;
use clap::ValueEnum;

pub(crate) use template::{DUE, JOB};

const SCHEDULER: &str = "ActiveMQ.Scheduler.Management";

/// One connection that either produces or consumes. Whatever it has to say is appended to `out`.
pub(crate) trait Client {
    fn open(&mut self, out: &mut Vec<u8>);

    /// Handles the first frame of `input` and gives its length, or `None` while it is incomplete.
    /// A delivery is acknowledged here, with a frame of its own.
    fn read<'a>(&'a mut self, input: &'a [u8], out: &mut Vec<u8>) -> Result<Option<(usize, Event<'a>)>>;

    /// Whether the protocol's own flow control allows one more message.
    fn has_credit(&self) -> bool {
        true
    }

    fn send(&mut self, message: &Outgoing, out: &mut Vec<u8>);

    /// Called every second, for a protocol in which the broker can insist on heartbeats.
    fn beat(&mut self, _out: &mut Vec<u8>) {}

    fn close(&mut self, out: &mut Vec<u8>);
}

pub(crate) enum Event<'a> {
    Nothing,
    Ready,
    /// By [`Outgoing::number`]. The range may cover messages that were confirmed before.
    Confirmed(RangeInclusive<u32>),
    Delivered(&'a [u8]),
    Closed,
}

pub(crate) struct Outgoing<'a> {
    /// Counts from 0 on each connection.
    pub(crate) number: u32,
    /// Stands for [`DUE`] in the headers.
    pub(crate) due_millis: u64,
    /// Stands for [`JOB`] in the headers.
    pub(crate) job: u64,
    pub(crate) body: &'a [u8],
}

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

    pub(crate) fn client(self, setup: Setup) -> Box<dyn Client> {
        match self {
            Self::Stomp => Box::new(stomp::Stomp::new(setup)),
            Self::Amqp091 => Box::new(amqp091::Amqp091::new(setup)),
            Self::Amqp10 => Box::new(amqp10::Amqp10::new(setup)),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Setup {
    pub(crate) user: String,
    pub(crate) password: String,
    pub(crate) queue: String,
    /// Replaces what the protocol usually puts before a queue's name.
    pub(crate) prefix: Option<String>,
    pub(crate) queue_type: Option<String>,
    pub(crate) role: Role,
}

#[derive(Clone)]
pub(crate) enum Role {
    Producer(Shape),
    Consumer { prefetch: u16 },
}

/// What all of a producer's messages have in common, and so is encoded only once.
#[derive(Clone, Default)]
pub(crate) struct Shape {
    pub(crate) size: usize,
    pub(crate) persistent: bool,
    pub(crate) headers: Vec<(&'static str, String)>,
    /// The messages go to the scheduler's management destination, not to the queue.
    pub(crate) to_scheduler: bool,
}

impl Setup {
    fn address(&self, usual_prefix: &str) -> String {
        format!("{}{}", self.prefix.as_deref().unwrap_or(usual_prefix), self.queue)
    }

    fn sasl_plain(&self) -> String {
        format!("\0{}\0{}", self.user, self.password)
    }
}
