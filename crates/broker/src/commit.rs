//! A session's sends and transactions, from submission to their answers.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use belfry_journal::{Batch, Change, JournalError, ReadAhead, Work};
use belfry_message::{Message, Name, Now};
use bytes::Bytes;
use smallvec::SmallVec;

use crate::arrivals::{Arrivals, Placements};
use crate::duplicates::DuplicateCheck;
use crate::jobs::{JobChanges, NewJob, Request};
use crate::outgoing::Intent;
use crate::routing::Delayed;
use crate::{
    Access, Broker, Claim, Inbox, Lease, Load, Notice, Outgoing, QueueRef, Receipt, Refusal, Ticket, Use,
};

/// What happens together or not at all, and gets one answer: a send, a transaction, or nothing
/// but the answer.
#[derive(Default)]
pub struct Unit {
    ticket: Option<Ticket>,
    sends: SmallVec<[Send; 1]>,
    accepts: Vec<Lease>,
    memos: Vec<(Name, Option<Bytes>)>,
    is_transaction: bool,
    needs_sync: bool,
    follows_writes: bool,
    footprint: usize,
    receipt: Receipt,
    refusal: Option<Refusal>,
}

struct Send {
    action: Action,
    /// What delayed exchanges on a published message's way hold back.
    delayed: Delayed,
    duplicate: Option<Box<DuplicateCheck>>,
    is_repeat: bool,
}

impl Send {
    /// If not, its duplicate id must not be remembered: the sender's retry would be confirmed and lost.
    fn stores_something(&self) -> bool {
        let Action::Publish(placements) = &self.action else { return true };
        !self.delayed.is_empty() || placements.iter().any(|placement| placement.queue.can_take_messages())
    }
}

enum Action {
    Publish(Placements),
    Schedule(Box<NewJob>),
    Manage(Box<(Request, Access)>),
}

/// What a unit costs while it waits, apart from its messages.
const UNIT_BYTES: usize = 256;

impl Unit {
    pub fn new(ticket: Option<Ticket>) -> Self {
        Self { ticket, footprint: UNIT_BYTES, ..Self::default() }
    }

    pub fn transaction(ticket: Option<Ticket>, accepts: Vec<Lease>) -> Self {
        Self { accepts, is_transaction: true, ..Self::new(ticket) }
    }

    /// Nothing but a refusal, which takes its turn among the answers.
    pub fn refused(self, refusal: Refusal) -> Self {
        Self { refusal: Some(refusal), ..Self::new(self.ticket) }
    }

    /// The answer then also means that all which was submitted before is on disk.
    pub fn synced(self) -> Self {
        Self { needs_sync: true, ..self }
    }

    /// The answer then comes after all that the journal was given before, by anyone. It asks for no sync.
    pub fn after_writes(self) -> Self {
        Self { follows_writes: true, ..self }
    }

    /// Sets or removes a connector's stored state along with the rest.
    pub fn remember(&mut self, key: Name, value: Option<Bytes>) {
        self.needs_sync = true;
        self.memos.push((key, value));
    }

    /// Routes a send, and gives back a message that reached no queue.
    pub fn add(&mut self, broker: &Broker, mut outgoing: Outgoing, now: Now) -> Option<Message> {
        if self.is_transaction {
            outgoing.restart_clock(now.wall);
        }
        self.footprint += outgoing.footprint();
        let (mut unrouted, mut delayed) = (None, Delayed::new());
        let action = match outgoing.intent {
            Intent::Schedule(job) => Action::Schedule(job),
            Intent::Manage(request) => Action::Manage(request),
            Intent::Publish(messages) => {
                let mut placements = Placements::new();
                for message in messages {
                    unrouted =
                        broker.route_or_delay(message, &mut placements, Some(&mut delayed), now).or(unrouted);
                }
                // An id that outlived its message would make the sender's retry vanish.
                placements
                    .iter_mut()
                    .for_each(|placement| placement.must_store |= outgoing.duplicate.is_some());
                Action::Publish(placements)
            }
        };
        self.sends.push(Send { action, delayed, duplicate: outgoing.duplicate, is_repeat: false });
        unrouted.map(Arc::unwrap_or_clone)
    }

    pub fn footprint(&self) -> usize {
        self.footprint
    }

    pub fn accepts(&self) -> &[Lease] {
        &self.accepts
    }

    pub(crate) fn is_transaction(&self) -> bool {
        self.is_transaction
    }

    pub(crate) fn has_duplicate_id(&self) -> bool {
        self.sends.iter().any(|send| send.duplicate.is_some())
    }

    /// Acknowledging and cancelling must go on during a shortage: they are how it ends.
    pub(crate) fn stores_more(&self) -> bool {
        self.sends.iter().any(|send| !matches!(send.action, Action::Manage(_)))
    }

    pub(crate) fn refuse_in_part(&mut self, refusal: Refusal) {
        self.refusal = Some(refusal);
    }

    pub(crate) fn placements_mut(&mut self) -> impl Iterator<Item = &mut Placements> {
        self.sends.iter_mut().filter_map(|send| match &mut send.action {
            Action::Publish(placements) => Some(placements),
            _ => None,
        })
    }

    /// Whether it only publishes, so that nothing has to be read to decide it.
    fn is_plain(&self) -> bool {
        self.sends.iter().all(|send| {
            send.duplicate.is_none() && send.delayed.is_empty() && matches!(send.action, Action::Publish(_))
        })
    }

    fn may_skip_journal(&mut self) -> bool {
        !self.needs_sync
            && !self.follows_writes
            && self.accepts.is_empty()
            && self.is_plain()
            && self
                .placements_mut()
                .flatten()
                .all(|placement| !placement.must_store || !placement.queue.durable)
    }

    /// Checks duplicates and changes jobs. Everything that can be refused is here.
    fn decide(
        &mut self,
        jobs: &mut JobChanges<'_>,
        batch: &mut Batch,
        now: Now,
    ) -> Result<Result<(), Refusal>, JournalError> {
        for send in &mut self.sends {
            match send.duplicate.as_ref().map(|check| check.earlier(batch, now.wall)).transpose()? {
                Some(Err(refusal)) => return Ok(Err(refusal)),
                Some(Ok(Some(seen))) => {
                    send.is_repeat = true;
                    self.receipt = Receipt { job: seen.job, duplicate: true, key: None };
                    continue;
                }
                _ => {}
            }
            for job in &send.delayed {
                let scheduled = match job {
                    Ok(job) => jobs.schedule(job, batch)?,
                    Err(refusal) => Err(refusal.clone()),
                };
                if let Err(refusal) = scheduled {
                    return Ok(Err(refusal));
                }
            }
            let job = match &send.action {
                Action::Publish(_) => Ok(None),
                Action::Schedule(job) => jobs.schedule(job, batch)?.map(Some),
                Action::Manage(request) => jobs.manage(&request.0, &request.1, batch)?.map(|()| None),
            };
            match job {
                Ok(job) => self.receipt = Receipt { job, ..Receipt::default() },
                Err(refusal) => return Ok(Err(refusal)),
            }
            if let Some(check) = send.duplicate.as_ref().filter(|_| send.stores_something()) {
                check.record(batch, self.receipt.job.clone(), now.wall);
            }
        }
        Ok(Ok(()))
    }

    fn answer(self) -> Option<Notice> {
        let receipt = if self.is_transaction { Receipt::default() } else { self.receipt };
        (self.ticket.is_some() || self.refusal.is_some())
            .then(|| Notice::Outcome { ticket: self.ticket, result: self.refusal.map_or(Ok(receipt), Err) })
    }
}

impl Broker {
    /// Carries out admitted units in order. Their answers come to the inbox in the same order.
    pub fn submit(&self, inbox: &Arc<Inbox>, units: &mut Vec<Unit>, now: Now) {
        // Messages that need no write must not pass their sender's messages that do.
        if inbox.condition(None).load.commits == 0 {
            let direct = units.iter_mut().position(|unit| !unit.may_skip_journal()).unwrap_or(units.len());
            let placements =
                units[..direct].iter_mut().flat_map(Unit::placements_mut).flat_map(std::mem::take);
            let left = self.arrive_directly(placements.collect(), now);
            if left.is_empty() {
                inbox.finish(Load::default(), units.drain(..direct).filter_map(Unit::answer));
            } else {
                units[0].sends.push(Send {
                    action: Action::Publish(left),
                    delayed: Delayed::new(),
                    duplicate: None,
                    is_repeat: false,
                });
            }
        }
        if units.is_empty() {
            return;
        }
        let mut claims = Vec::new();
        for (index, unit) in units.iter_mut().enumerate().filter(|(_, unit)| !unit.accepts.is_empty()) {
            unit.accepts.sort_by_key(|lease| lease.queue);
            for leases in unit.accepts.chunk_by(|left, right| left.queue == right.queue) {
                let Some(queue) = self.queue_by_id(leases[0].queue) else { continue };
                let leases = self.operate(&queue, now, |state| {
                    leases.iter().copied().filter(|lease| state.claim(*lease)).collect()
                });
                claims.push(Claims { unit: index, queue, leases });
            }
        }
        let load = Load { commits: 1, bytes: units.iter().map(Unit::footprint).sum() };
        inbox.begin(load);
        let mut memory = self.config.resources.claim(Use::Writing);
        memory.set(load.bytes);
        let (inbox, units) = (inbox.clone(), std::mem::replace(units, Vec::with_capacity(units.len())));
        self.journal.submit(Commit {
            inbox,
            load,
            _memory: memory,
            units,
            claims,
            arrivals: Arrivals::default(),
            changed_jobs: false,
        });
    }
}

struct Commit {
    inbox: Arc<Inbox>,
    load: Load,
    _memory: Claim,
    units: Vec<Unit>,
    claims: Vec<Claims>,
    arrivals: Arrivals,
    changed_jobs: bool,
}

/// The deliveries from one queue that one unit accepts.
struct Claims {
    unit: usize,
    queue: QueueRef,
    leases: Vec<Lease>,
}

impl Work<Broker> for Commit {
    fn foresee(&self, ahead: &mut ReadAhead) {
        for send in self.units.iter().flat_map(|unit| &unit.sends) {
            send.duplicate.iter().for_each(|check| check.foresee(ahead));
            match &send.action {
                Action::Publish(all) => {
                    all.iter().for_each(|placement| ahead.want_for_message(&placement.message))
                }
                Action::Schedule(job) => job.foresee(ahead),
                Action::Manage(request) => request.0.foresee(ahead),
            }
        }
    }

    fn prepare(&mut self, broker: &Broker, batch: &mut Batch, now: Now) -> Result<(), JournalError> {
        let mut claims = self.claims.iter().peekable();
        let first_expiry = batch.first_expiry();
        for (index, unit) in self.units.iter_mut().enumerate() {
            let mut holds = true;
            if !unit.is_plain() {
                let mut jobs = JobChanges::new(broker, now);
                match batch.attempt(|batch| unit.decide(&mut jobs, batch, now))? {
                    Ok(()) => self.changed_jobs |= jobs.apply(batch, &mut self.arrivals)?,
                    Err(refusal) => (holds, unit.refusal) = (false, Some(refusal)),
                }
                // Even a repeat: its original may be in this very batch.
                batch.require_sync();
            }
            for send in unit.sends.drain(..) {
                if send.is_repeat {
                    broker.duplicates.fetch_add(1, Ordering::Relaxed);
                }
                let Action::Publish(placements) = send.action else { continue };
                let has_one_queue = placements.len() == 1;
                for mut placement in placements {
                    if holds && !send.is_repeat {
                        self.arrivals.add(broker, placement, batch, now)?;
                        unit.receipt.key = self.arrivals.last_key().filter(|_| has_one_queue);
                    } else {
                        broker.cancel_promise(&mut placement, now);
                    }
                }
            }
            while let Some(claims) = claims.next_if(|claims| claims.unit == index) {
                let state = claims.queue.lock();
                for change in claims
                    .leases
                    .iter()
                    .filter(|_| holds)
                    .flat_map(|lease| state.acknowledgement(lease.place, None, now.wall))
                {
                    batch.apply(change)?;
                    batch.require_sync();
                }
            }
            unit.memos.retain(|_| holds);
            for (key, value) in unit.memos.iter().cloned() {
                batch.apply(Change::SetMemo { key, value })?;
            }
            if unit.needs_sync {
                batch.require_sync();
            }
        }
        if batch.first_expiry() != first_expiry {
            broker.watch_expiries(batch.first_expiry());
        }
        Ok(())
    }

    fn written(self: Box<Self>, broker: &Broker, now: Now) {
        for Claims { unit, queue, leases } in self.claims {
            broker.operate(&queue, now, |state| {
                for lease in leases {
                    match &self.units[unit].refusal {
                        None => state.claim_committed(lease),
                        Some(refusal) => state.claim_refused(lease, refusal, now.wall),
                    }
                }
            });
        }
        for (key, value) in self.units.iter().flat_map(|unit| unit.memos.iter().cloned()) {
            match value {
                Some(value) => drop(broker.memos.insert(key, value)),
                None => drop(broker.memos.remove(&key)),
            }
        }
        self.arrivals.arrive(broker, now);
        if self.changed_jobs {
            broker.plan_jobs(&mut broker.jobs.lock(), now);
        }
        self.inbox.finish(self.load, self.units.into_iter().filter_map(Unit::answer));
    }
}
