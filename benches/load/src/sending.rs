//! What the producers send, and when.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::client::{DUE, JOB, Shape};
use crate::connection::Connection;
use crate::ledger::Ledger;

const DAY_MILLIS: u64 = 24 * 60 * 60 * 1000;

pub(crate) fn epoch_micros() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).expect("the clock is past 1970").as_micros() as u64
}

#[derive(Clone, Copy)]
pub(crate) struct Sending<'a> {
    pub(crate) kind: Kind,
    pub(crate) persistent: bool,
    pub(crate) producers: usize,
    /// Unconfirmed messages that each producer may have.
    pub(crate) window: usize,
    /// Messages a second from all producers together. Without it they send as fast as they may.
    pub(crate) rate: Option<u32>,
    /// Sending ends with whichever of these three comes first.
    pub(crate) count: u64,
    pub(crate) duration: Option<Duration>,
    pub(crate) stop: Option<&'a AtomicBool>,
}

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Message,
    /// Jobs with a relative delay, the one spelling that every broker with a scheduler knows.
    Delayed(Duration),
    /// Jobs with an absolute due time, this long after each one's turn to be sent.
    DueAfter(Duration),
    /// Jobs that are all due in this epoch millisecond.
    DueAt(u64),
    /// Jobs with chosen ids, due at random between one day and one year from now.
    Named(JobIds),
    Cancel(JobIds),
}

impl Kind {
    pub(crate) fn is_scheduled(self) -> bool {
        !matches!(self, Self::Message)
    }
}

impl Sending<'_> {
    pub(crate) fn shape(&self, size: usize) -> Shape {
        let due = ("AMQ_SCHEDULED_TIME", DUE.into());
        let headers = match self.kind {
            Kind::Message | Kind::Delayed(_) => vec![],
            Kind::DueAfter(_) | Kind::DueAt(_) => vec![due],
            Kind::Named(_) => vec![due, ("BELFRY_JOB_ID", JOB.into())],
            Kind::Cancel(_) => {
                vec![("AMQ_SCHEDULER_ACTION", "REMOVE".into()), ("scheduledJobId", JOB.into())]
            }
        };
        let to_scheduler = matches!(self.kind, Kind::Cancel(_));
        Shape {
            size: if to_scheduler { 0 } else { size },
            persistent: self.persistent,
            delay: if let Kind::Delayed(delay) = self.kind { Some(delay.as_millis() as u64) } else { None },
            headers,
            to_scheduler,
        }
    }
}

/// The progress of a [`Sending`].
pub(crate) struct Sender<'a> {
    plan: Sending<'a>,
    started: Instant,
    pub(crate) sent: u64,
    /// When the last of the messages so far should arrive, in epoch microseconds.
    pub(crate) last_due: u64,
}

pub(crate) enum Next {
    Finished,
    /// Every producer waits for confirms, credit or its socket.
    Blocked,
    After(Duration),
}

impl<'a> Sender<'a> {
    pub(crate) fn new(plan: Sending<'a>, started: Instant) -> Self {
        Self { plan, started, sent: 0, last_due: 0 }
    }

    /// Sends whatever may go now.
    pub(crate) fn send(&mut self, producers: &mut [Connection], ledger: &mut Ledger) -> anyhow::Result<Next> {
        let (elapsed, now) = (self.started.elapsed(), epoch_micros());
        if self.plan.stop.is_some_and(|stop| stop.load(Ordering::Relaxed)) {
            return Ok(Next::Finished);
        }
        let mut next = Next::Blocked;
        for producer in producers {
            while let Some(turn) = self.next_turn(elapsed).filter(|&turn| turn <= elapsed)
                && producer.can_send(self.plan.window)
            {
                // A message that is held up keeps the time of its turn, so a stall shows as latency.
                self.send_one(producer, ledger, now - (elapsed - turn).as_micros() as u64);
            }
            producer.flush()?;
            if producer.can_send(self.plan.window) {
                next = Next::After(Duration::ZERO);
            }
        }
        Ok(match self.next_turn(elapsed) {
            None => Next::Finished,
            Some(turn) if turn > elapsed => Next::After(turn.saturating_sub(self.started.elapsed())),
            Some(_) => next,
        })
    }

    /// When the next message should go, counted from the start, if there is one.
    fn next_turn(&self, elapsed: Duration) -> Option<Duration> {
        let turn = self.plan.rate.map_or(elapsed, |rate| Duration::from_secs(self.sent) / rate);
        (self.sent < self.plan.count && self.plan.duration.is_none_or(|duration| turn < duration))
            .then_some(turn)
    }

    fn send_one(&mut self, producer: &mut Connection, ledger: &mut Ledger, turn_micros: u64) {
        let (due_micros, job) = match self.plan.kind {
            Kind::Message => (turn_micros, 0),
            Kind::Delayed(wait) | Kind::DueAfter(wait) => {
                ((turn_micros / 1000 + wait.as_millis() as u64) * 1000, 0)
            }
            Kind::DueAt(millis) => (millis * 1000, 0),
            Kind::Named(ids) | Kind::Cancel(ids) => {
                (turn_micros + fastrand::u64(DAY_MILLIS..365 * DAY_MILLIS) * 1000, ids.nth(self.sent))
            }
        };
        let queue = ledger.next_queue();
        let body = if matches!(self.plan.kind, Kind::Cancel(_)) { &[] } else { ledger.issue(due_micros) };
        producer.send(due_micros / 1000, job, queue, body);
        self.sent += 1;
        self.last_due = due_micros;
    }
}

/// Names a queue's jobs, alike in every run, with ids that are as scattered as random ones.
#[derive(Clone, Copy)]
pub(crate) struct JobIds {
    seed: u64,
    first: u64,
    stride: u64,
    population: u64,
}

impl JobIds {
    /// Jobs number `first`, `first + 1` and so on.
    pub(crate) fn in_order(queue: &str, first: u64) -> Self {
        Self { seed: xxh3_64(queue.as_bytes()), first, stride: 1, population: u64::MAX }
    }

    /// A walk from its step `first` that visits each of the first `population` jobs once, in long
    /// leaps, so that jobs that were stored together are not looked up together.
    pub(crate) fn scattered(queue: &str, first: u64, population: u64) -> Self {
        let golden_section = (population as f64 * 0.618) as u64;
        let stride =
            (golden_section..).find(|&stride| gcd(stride, population) == 1).expect("n + 1 is prime to n");
        Self { stride, population, ..Self::in_order(queue, first) }
    }

    fn nth(self, nth: u64) -> u64 {
        let number = (self.first + nth) * self.stride % self.population;
        xxh3_64_with_seed(&number.to_le_bytes(), self.seed)
    }
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_scattered_walk_names_every_stored_job_once() {
        for population in [1, 2, 10, 97, 1000, 1024] {
            let ids = |ids: JobIds| (0..population).map(|nth| ids.nth(nth)).collect::<BTreeSet<_>>();
            let stored = ids(JobIds::in_order("q", 0));
            assert_eq!(stored.len() as u64, population);
            assert_eq!(ids(JobIds::scattered("q", 0, population)), stored);
        }
    }
}
