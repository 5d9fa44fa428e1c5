//! A queue whose stored messages cannot be read is set aside, while the rest of the broker is served.
//!
//! It delivers nothing, because skipping the damage would make it a shorter queue. It keeps its counts
//! and stores what it is sent, all of which `belfry salvage` can recover. A purge puts it back in service.

use belfry_journal::JournalError;

use super::ReadKind;
use crate::operator::Answer;
use crate::queue::{Queue, QueueState};
use crate::{Broker, Refusal, RefusalKind};

impl Broker {
    /// Tells the operator, and gives what clients are told. They learn no path on the server.
    pub(crate) fn report_damage(&self, queue: &Queue, error: &JournalError) -> Refusal {
        tracing::error!(vhost = ?self.config.name, queue = ?queue.name(), "a queue cannot be read, because {error}");
        self.observer.met_damage();
        let queue = self.describe("queue", queue.name());
        Refusal::new(
            RefusalKind::Conflict,
            format_args!("the stored data of {queue} is damaged: see the broker's log"),
        )
    }
}

impl QueueState {
    /// Why the queue is set aside, if it is.
    pub(crate) fn damage(&self) -> Option<&Refusal> {
        self.paging.damage.as_ref()
    }

    pub(crate) fn set_aside(&mut self, reason: Refusal) {
        self.evict_consumers(&reason);
        self.paging.damage = Some(reason);
    }

    pub(crate) fn read_failed(&mut self, reason: Refusal) {
        let Some(active) = self.paging.active.take().filter(|active| !active.is_void && !self.deleted) else {
            return;
        };
        match active.kind {
            // Consumers go on until they reach the damage themselves.
            ReadKind::Visit { .. } => self.refuse_first_visit(&reason),
            ReadKind::Contents(places) => {
                // The messages that a purge spares will still need theirs.
                self.paging.recalls.extend(places);
                self.set_aside(reason);
            }
            _ => self.set_aside(reason),
        }
    }

    /// Refuses what waits for a read if the queue is set aside, and says whether it is.
    pub(super) fn refuse_reads(&mut self) -> bool {
        let Some(reason) = self.paging.damage.clone() else { return false };
        while !self.paging.visits.is_empty() {
            self.refuse_first_visit(&reason);
        }
        true
    }

    fn refuse_first_visit(&mut self, reason: &Refusal) {
        let answer = self
            .paging
            .visits
            .pop_front()
            .map(|visit| Answer::new(visit.reply, Err(reason.clone()), Vec::new()));
        self.effects.answers.extend(answer);
    }
}
