//! A queue whose stored messages cannot be read is set aside, while the rest of the broker is served.
//!
//! It delivers nothing, because skipping the damage would make it a shorter queue. It keeps its counts
//! and stores what it is sent, all of which `belfry salvage` can recover. A purge puts it back in service.

use super::QueueState;
use super::paging::ReadKind;
use super::scan::ScanReply;
use crate::refusal::Refusal;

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
        let Some(active) = self.paging.active.take().filter(|active| !active.is_stale && !self.deleted)
        else {
            return;
        };
        match active.kind {
            // Consumers go on until they reach the damage themselves.
            ReadKind::MessageScan { .. } => self.refuse_first_scan(&reason),
            ReadKind::Contents(positions) => {
                // Messages that survive a purge will still need their content.
                self.paging.reloads.extend(positions);
                self.set_aside(reason);
            }
            _ => self.set_aside(reason),
        }
    }

    /// If the queue is set aside, refuses the scans that wait for a read, and returns `true`.
    pub(super) fn refuse_reads(&mut self) -> bool {
        let Some(reason) = self.paging.damage.clone() else { return false };
        while !self.paging.scans.is_empty() {
            self.refuse_first_scan(&reason);
        }
        true
    }

    fn refuse_first_scan(&mut self, reason: &Refusal) {
        let answer = self
            .paging
            .scans
            .pop_front()
            .map(|scan| ScanReply::new(scan.reply, Err(reason.clone()), Vec::new()));
        self.effects.answers.extend(answer);
    }
}
