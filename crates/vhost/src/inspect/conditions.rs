//! Preconditions that keep an operator's request to the messages that the operator saw.

use std::fmt;
use std::str::FromStr;

use belfry_journal::QueueId;
use belfry_message::MessageId;

use super::Operator;
use super::jobs::JobDetails;
use crate::queue::{QueueRef, QueueState, Version};
use crate::refusal::{Refusal, RefusalKind};

/// The preconditions of an operator's request.
#[derive(Clone, Copy, Debug, Default)]
pub struct Conditions {
    /// Later messages are left alone.
    pub through: Option<Cutoff>,
    /// A message of another version is refused.
    pub version: Option<Version>,
}

/// Identifies the last message that one queue had received at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cutoff {
    taken: MessageId,
    queue: QueueId,
    /// The offset of the next message to arrive.
    pub(super) end: u64,
}

impl Cutoff {
    /// Whether the job had been scheduled by then.
    pub fn covers(&self, job: &JobDetails) -> bool {
        job.message.id < self.taken
    }
}

impl Operator<'_> {
    /// Increases each time the store is opened. Ids that are only counted in memory include it, so that none
    /// is reused.
    pub fn run_number(&self) -> u64 {
        self.next_id().run
    }

    pub fn cutoff(&self, name: &str) -> Result<Cutoff, Refusal> {
        let queue = self.any_queue(name)?;
        Ok(self.cutoff_of(&queue, &queue.lock()))
    }

    pub(super) fn cutoff_of(&self, queue: &QueueRef, state: &QueueState) -> Cutoff {
        Cutoff { taken: self.next_id(), queue: queue.id(), end: state.end() }
    }

    /// Returns the queue of this name, unless it was replaced or the broker restarted since the cutoff was
    /// taken.
    pub(super) fn queue_as_seen(&self, name: &str, seen: Option<Cutoff>) -> Result<QueueRef, Refusal> {
        let queue = self.any_queue(name)?;
        let change = match seen {
            // A restart reuses the offsets of messages that were never stored.
            Some(cutoff) if cutoff.taken.run != self.run_number() => "the broker has restarted",
            Some(cutoff) if cutoff.queue != queue.id() => "another queue has taken this name",
            _ => return Ok(queue),
        };
        let text = format_args!("{change} since the messages were counted: count them again");
        Err(Refusal::new(RefusalKind::Conflict, text))
    }
}

impl fmt::Display for Cutoff {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}-{}-{}", self.taken.run, self.taken.sequence, self.queue.0, self.end)
    }
}

impl FromStr for Cutoff {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let numbers: Result<Vec<u64>, _> = text.split('-').map(str::parse).collect();
        let Ok(&[run, sequence, queue, end]) = numbers.as_deref() else {
            return Err(Refusal::invalid(format_args!(
                "'{text}' is not the `through` of a queue or a dry run"
            )));
        };
        Ok(Self { taken: MessageId { run, sequence }, queue: QueueId(queue), end })
    }
}
