//! What the producers send, and when.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::client::{JOB, MessageShape, Schedule};
use crate::connection::Connection;
use crate::verifier::Verifier;

const DAY_MILLIS: u64 = 24 * 60 * 60 * 1000;

pub(crate) fn epoch_micros() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).expect("the clock is past 1970").as_micros() as u64
}

/// What a workload's producers send, how fast and for how long.
#[derive(Clone, Copy)]
pub(crate) struct SendPlan<'a> {
    pub(crate) kind: MessageKind,
    pub(crate) persistent: bool,
    pub(crate) producers: usize,
    /// Unconfirmed messages that each producer may have.
    pub(crate) window: usize,
    /// They wait while this many deliveries have yet to arrive.
    pub(crate) max_lag: u64,
    /// Messages a second from all producers together. Without it they send as fast as they may.
    pub(crate) rate: Option<u32>,
    /// Sending ends with whichever of these three comes first.
    pub(crate) count: u64,
    pub(crate) duration: Option<Duration>,
    pub(crate) stop: Option<&'a AtomicBool>,
}

/// Whether the producers send plain messages, scheduled jobs or cancellations.
#[derive(Clone, Copy)]
pub(crate) enum MessageKind {
    Message,
    /// Jobs with a relative delay, which every broker with a scheduler understands.
    Delayed(Duration),
    /// Jobs with an absolute due time, this long after each one's scheduled send time.
    DueAfter(Duration),
    /// Jobs that are all due in this epoch millisecond.
    DueAt(u64),
    /// Jobs with chosen ids, due at random between one day and one year from now.
    Named(JobIds),
    Cancel(JobIds),
}

impl MessageKind {
    pub(crate) fn is_scheduled(self) -> bool {
        !matches!(self, Self::Message)
    }
}

impl SendPlan<'_> {
    pub(crate) fn shape(&self, size: usize) -> MessageShape {
        let headers = match self.kind {
            MessageKind::Message
            | MessageKind::Delayed(_)
            | MessageKind::DueAfter(_)
            | MessageKind::DueAt(_) => vec![],
            MessageKind::Named(_) => vec![("BELFRY_JOB_ID", JOB.into())],
            MessageKind::Cancel(_) => {
                vec![("AMQ_SCHEDULER_ACTION", "REMOVE".into()), ("scheduledJobId", JOB.into())]
            }
        };
        let to_scheduler = matches!(self.kind, MessageKind::Cancel(_));
        MessageShape {
            size: if to_scheduler { 0 } else { size },
            persistent: self.persistent,
            schedule: match self.kind {
                MessageKind::Message | MessageKind::Cancel(_) => Schedule::None,
                MessageKind::Delayed(delay) => Schedule::Delay(delay.as_millis() as u64),
                MessageKind::DueAfter(_) | MessageKind::DueAt(_) | MessageKind::Named(_) => Schedule::Due,
            },
            headers,
            to_scheduler,
        }
    }
}

/// Carries out a [`SendPlan`], and tracks its progress.
pub(crate) struct Sender<'a> {
    plan: SendPlan<'a>,
    started: Instant,
    pub(crate) sent: u64,
    /// When the last of the messages so far should arrive, in epoch microseconds.
    pub(crate) last_due: u64,
}

/// When the sender can send again.
pub(crate) enum NextSend {
    Finished,
    /// Every producer waits for confirms, credit or its socket.
    Blocked,
    /// The next message is due after this long.
    After(Duration),
}

impl<'a> Sender<'a> {
    pub(crate) fn new(plan: SendPlan<'a>, started: Instant) -> Self {
        Self { plan, started, sent: 0, last_due: 0 }
    }

    /// Sends whatever may go now.
    pub(crate) fn send(
        &mut self,
        producers: &mut [Connection],
        verifier: &mut Verifier,
    ) -> anyhow::Result<NextSend> {
        let (elapsed, now) = (self.started.elapsed(), epoch_micros());
        if self.plan.stop.is_some_and(|stop| stop.load(Ordering::Relaxed)) {
            return Ok(NextSend::Finished);
        }
        let SendPlan { window, max_lag, .. } = self.plan;
        let can_send = |producer: &Connection, verifier: &Verifier| {
            producer.can_send(window) && verifier.outstanding() < max_lag
        };
        let mut next = NextSend::Blocked;
        for producer in producers {
            while let Some(send_time) = self.next_send_time(elapsed).filter(|&send_time| send_time <= elapsed)
                && can_send(producer, verifier)
            {
                // A message that is held up keeps its scheduled send time, so a stall shows as latency.
                self.send_one(producer, verifier, now - (elapsed - send_time).as_micros() as u64)?;
            }
            producer.flush()?;
            if can_send(producer, verifier) {
                next = NextSend::After(Duration::ZERO);
            }
        }
        Ok(match self.next_send_time(elapsed) {
            None => NextSend::Finished,
            Some(send_time) if send_time > elapsed => {
                NextSend::After(send_time.saturating_sub(self.started.elapsed()))
            }
            Some(_) => next,
        })
    }

    /// When the next message should go, counted from the start, if there is one.
    fn next_send_time(&self, elapsed: Duration) -> Option<Duration> {
        let send_time = self.plan.rate.map_or(elapsed, |rate| Duration::from_secs(self.sent) / rate);
        (self.sent < self.plan.count && self.plan.duration.is_none_or(|duration| send_time < duration))
            .then_some(send_time)
    }

    fn send_one(
        &mut self,
        producer: &mut Connection,
        verifier: &mut Verifier,
        send_micros: u64,
    ) -> anyhow::Result<()> {
        let (due_micros, job) = match self.plan.kind {
            MessageKind::Message => (send_micros, 0),
            MessageKind::Delayed(wait) | MessageKind::DueAfter(wait) => {
                ((send_micros / 1000 + wait.as_millis() as u64) * 1000, 0)
            }
            MessageKind::DueAt(millis) => (millis * 1000, 0),
            MessageKind::Named(ids) | MessageKind::Cancel(ids) => {
                (send_micros + fastrand::u64(DAY_MILLIS..365 * DAY_MILLIS) * 1000, ids.nth(self.sent))
            }
        };
        if let MessageKind::Cancel(_) = self.plan.kind {
            producer.send(due_micros / 1000, job, 0, &[])?;
        } else {
            let mut result = Ok(());
            verifier
                .issue(due_micros, |body, queue| result = producer.send(due_micros / 1000, job, queue, body));
            result?;
        }
        self.sent += 1;
        self.last_due = due_micros;
        Ok(())
    }
}

/// A sequence of job ids for one queue. They look random, but are the same in every run.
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

    /// Visits each of the first `population` jobs once, starting at step `first`. It takes long strides,
    /// so that jobs that were stored together are not looked up together.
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
