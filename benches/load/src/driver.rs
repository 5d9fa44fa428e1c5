//! Runs a workload's producers and consumers, all on the calling thread.

use std::net::TcpStream;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use hdrhistogram::Histogram;
use rustix::event::{PollFd, PollFlags, poll};

use crate::client::{ClientConfig, Protocol, Role, Settlement};
use crate::connection::{Connection, Endpoint, State};
use crate::sending::{NextSend, SendPlan, Sender, epoch_micros};
use crate::usage::Cpu;
use crate::verifier::{Arrival, Verifier};

/// How long consumers listen for a repeat, once everything has arrived.
const LINGER: Duration = Duration::from_millis(200);
/// The interval between heartbeats, and so the longest wait for the sockets.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

/// The broker to load, and the settings that all connections to it share.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) producing: Endpoint,
    pub(crate) consuming: Endpoint,
    pub(crate) pid: Option<u32>,
    /// Its `role` is replaced for each connection.
    pub(crate) config: ClientConfig,
    pub(crate) prefetch: u16,
    /// The size of a body, in bytes.
    pub(crate) size: usize,
    /// How long the broker may make no progress.
    pub(crate) patience: Duration,
    pub(crate) deadline: Instant,
}

/// What was measured in one phase of a workload.
pub(crate) struct Measurement {
    pub(crate) messages: u64,
    /// From the first send to the last confirm or arrival.
    pub(crate) elapsed: Duration,
    /// Microseconds from each message's scheduled send time, or each job's due time, to its arrival.
    pub(crate) latency: Histogram<u64>,
    pub(crate) cpu: Cpu,
}

impl Measurement {
    pub(crate) fn rate(&self) -> f64 {
        self.messages as f64 / self.elapsed.as_secs_f64()
    }
}

/// Opens connections, polls them, and measures the phases of one workload.
pub(crate) struct Driver {
    target: Target,
    verifier: Verifier,
    latency: Histogram<u64>,
    read_buffer: Vec<u8>,
    /// The messages are scheduled jobs, so one that arrives early fails the run.
    scheduled: bool,
    /// When the last message sent should arrive, in epoch microseconds.
    last_due: u64,
}

impl Driver {
    pub(crate) fn new(target: Target) -> Result<Self> {
        let latency = Histogram::new_with_max(24 * 3600 * 1_000_000, 3)?;
        let mut driver = Self {
            verifier: Verifier::new(target.size, target.config.route, target.config.fail_every),
            read_buffer: Vec::new(),
            target,
            latency,
            scheduled: false,
            last_due: 0,
        };
        let amqp = [&driver.target.producing, &driver.target.consuming]
            .into_iter()
            .find(|endpoint| matches!(endpoint.protocol, Protocol::Amqp091 | Protocol::Amqp10));
        if let Some(amqp) = amqp.filter(|_| driver.target.config.queue_type.is_some()) {
            // RabbitMQ makes no queue for an AMQP 1.0 link, but speaks 0-9-1 on the same port. And it
            // fails a consumer of a quorum queue that another connection is still declaring.
            let endpoint = Endpoint { protocol: Protocol::Amqp091, ..amqp.clone() };
            let declarer = driver.connect(&endpoint, Role::Declarer)?;
            driver.with_connections(vec![declarer], |_, _| Ok(()))?;
        }
        Ok(driver)
    }

    /// Sends and consumes at once.
    pub(crate) fn send_and_consume(&mut self, plan: SendPlan, consumers: usize) -> Result<Measurement> {
        self.run(Some(plan), consumers)
    }

    /// Sends until everything is confirmed, and leaves it with the broker.
    pub(crate) fn store(&mut self, plan: SendPlan) -> Result<Measurement> {
        ensure!(plan.max_lag == u64::MAX, "--max-lag needs a workload that consumes while it sends");
        self.run(Some(plan), 0)
    }

    /// Consumes what was stored.
    pub(crate) fn drain(&mut self, consumers: usize) -> Result<Measurement> {
        self.run(None, consumers)
    }

    /// Fails if a new consumer gets anything: a message whose ack had no effect, or a job that is not due.
    pub(crate) fn expect_empty(&mut self, consumers: usize) -> Result<()> {
        let new_consumers = self.consumers(consumers)?;
        self.with_connections(new_consumers, Self::linger).context("the queue is not empty afterwards")
    }

    fn run(&mut self, plan: Option<SendPlan>, consumers: usize) -> Result<Measurement> {
        let (entered, outstanding) =
            ((Instant::now(), Cpu::read(self.target.pid)?), self.verifier.outstanding());
        let mut connections = self.consumers(consumers)?;
        if let Some(plan) = &plan {
            self.scheduled = plan.kind.is_scheduled();
            for _ in 0..plan.producers {
                connections.push(
                    self.connect(&self.target.producing, Role::Producer(plan.shape(self.target.size)))?,
                );
            }
        }
        let (messages, elapsed, cpu) = self.with_connections(connections, |driver, group| {
            // A backlog starts to flow while its consumers are still connecting.
            let (started, cpu) =
                if plan.is_some() { (Instant::now(), Cpu::read(driver.target.pid)?) } else { entered };
            let messages = match plan {
                Some(plan) => driver.send(group, Sender::new(plan, started), consumers)?,
                None => outstanding,
            };
            if consumers > 0 {
                driver.receive(group)?;
            }
            let elapsed = started.elapsed();
            if consumers > 0 {
                driver.linger(group)?;
            }
            Ok((messages, elapsed, Cpu::read(driver.target.pid)?.since(cpu)))
        })?;
        if consumers > 0 {
            self.expect_empty(consumers)?;
        }
        let latency = self.latency.clone();
        self.latency.reset();
        Ok(Measurement { messages, elapsed, latency, cpu })
    }

    fn send(&mut self, group: &mut ConnectionGroup, mut sender: Sender, consumers: usize) -> Result<u64> {
        loop {
            let producers = &mut group.connections[consumers..];
            let next = sender.send(producers, &mut self.verifier)?;
            if let NextSend::Finished = next {
                producers.iter_mut().for_each(|producer| producer.commit(true));
            }
            let unconfirmed: usize = producers.iter().map(Connection::unconfirmed).sum();
            let wait = match next {
                NextSend::Finished if unconfirmed == 0 => break,
                NextSend::Finished | NextSend::Blocked => HEARTBEAT_INTERVAL,
                NextSend::After(wait) => wait,
            };
            if unconfirmed == 0 && matches!(next, NextSend::After(_)) {
                group.last_progress = Instant::now();
            }
            ensure!(
                group.last_progress.elapsed() <= self.target.patience,
                "the broker stalled with {unconfirmed} of {} messages unconfirmed",
                sender.sent
            );
            self.poll_once(group, wait)?;
        }
        self.last_due = sender.last_due;
        Ok(sender.sent)
    }

    /// Consumes until everything has arrived, and the last acknowledgements are committed.
    fn receive(&mut self, group: &mut ConnectionGroup) -> Result<()> {
        while self.verifier.outstanding() > 0 {
            let overdue = Duration::from_micros(epoch_micros().saturating_sub(self.last_due));
            if overdue.min(group.last_progress.elapsed()) > self.target.patience {
                self.verifier.check_none_lost()?;
            }
            self.poll_once(group, HEARTBEAT_INTERVAL)?;
        }
        while group.connections.iter().any(Connection::has_uncommitted) {
            ensure!(
                group.last_progress.elapsed() <= self.target.patience,
                "the broker does not answer a commit"
            );
            group.connections.iter_mut().for_each(|connection| connection.commit(true));
            self.poll_once(group, HEARTBEAT_INTERVAL)?;
        }
        Ok(())
    }

    /// Keeps consuming for a moment, to catch duplicates.
    fn linger(&mut self, group: &mut ConnectionGroup) -> Result<()> {
        let started = Instant::now();
        while let Some(left) = LINGER.checked_sub(started.elapsed()) {
            self.poll_once(group, left)?;
        }
        Ok(())
    }

    fn consumers(&self, count: usize) -> Result<Vec<Connection>> {
        let Target { ref consuming, prefetch, ref config, .. } = self.target;
        (0..count)
            .map(|nth| {
                self.connect(consuming, Role::Consumer { prefetch, queues: config.route.share(nth, count) })
            })
            .collect()
    }

    fn connect(&self, endpoint: &Endpoint, role: Role) -> Result<Connection> {
        let config = ClientConfig { role, ..self.target.config.clone() };
        Connection::open(endpoint, config, self.target.patience)
    }

    /// Completes the handshakes, does the work, and closes in order.
    fn with_connections<T>(
        &mut self,
        connections: Vec<Connection>,
        work: impl FnOnce(&mut Self, &mut ConnectionGroup) -> Result<T>,
    ) -> Result<T> {
        let sockets: Vec<_> = connections.iter().map(|connection| Rc::clone(&connection.socket)).collect();
        let now = Instant::now();
        let mut group = ConnectionGroup {
            connections,
            sockets: &sockets,
            polled: Vec::new(),
            last_progress: now,
            last_heartbeat: now,
        };
        self.wait_for_state(&mut group, State::Ready).context("while connecting")?;
        let result = work(self, &mut group)?;
        group.connections.iter_mut().for_each(Connection::close);
        self.wait_for_state(&mut group, State::Closed).context("while closing")?;
        Ok(result)
    }

    /// Polls until every connection is in `state`.
    fn wait_for_state(&mut self, group: &mut ConnectionGroup, state: State) -> Result<()> {
        group.last_progress = Instant::now();
        while group.connections.iter().any(|connection| connection.state != state) {
            ensure!(group.last_progress.elapsed() <= self.target.patience, "the broker does not answer");
            self.poll_once(group, HEARTBEAT_INTERVAL)?;
        }
        Ok(())
    }

    /// Waits up to `wait` for the sockets, and serves each one that is ready once.
    fn poll_once(&mut self, group: &mut ConnectionGroup, wait: Duration) -> Result<()> {
        let now = Instant::now();
        ensure!(now < self.target.deadline, "the run took longer than --timeout");
        if now - group.last_heartbeat >= HEARTBEAT_INTERVAL {
            group.last_heartbeat = now;
            group.connections.iter_mut().for_each(Connection::heartbeat);
        }
        group.polled.clear();
        for (connection, socket) in group.connections.iter().zip(group.sockets) {
            if connection.state != State::Closed {
                let writing = if connection.has_output() { PollFlags::OUT } else { PollFlags::empty() };
                group.polled.push(PollFd::new(socket, PollFlags::IN | writing));
            }
        }
        // Unlike epoll's, this timeout is finer than a millisecond, which pacing needs.
        match poll(&mut group.polled, Some(&wait.min(HEARTBEAT_INTERVAL).try_into()?)) {
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(error) => bail!("cannot wait for the sockets: {error}"),
        }
        let open = group.connections.iter_mut().filter(|connection| connection.state != State::Closed);
        for (connection, polled) in open.zip(&group.polled) {
            if !polled.revents().difference(PollFlags::OUT).is_empty() {
                let mut buffer = std::mem::take(&mut self.read_buffer);
                let progress =
                    connection.receive(&mut buffer, |body, queue, at| self.record(body, queue, at))?;
                self.read_buffer = buffer;
                if progress {
                    group.last_progress = Instant::now();
                }
            }
            if !polled.revents().is_empty() {
                connection.flush()?;
            }
        }
        Ok(())
    }

    fn record(&mut self, body: &[u8], queue: u32, arrival: u64) -> Result<Settlement> {
        let Arrival::Done(due) = self.verifier.check(body, queue)? else { return Ok(Settlement::Fail) };
        if self.scheduled && arrival < due {
            bail!("a job arrived {:?} early", Duration::from_micros(due - arrival));
        }
        self.latency.saturating_record(arrival.saturating_sub(due));
        Ok(Settlement::Ack)
    }
}

/// Connections that are served together: first the consumers, then the producers.
struct ConnectionGroup<'a> {
    connections: Vec<Connection>,
    /// The same sockets again, because `polled` borrows them while the connections change.
    sockets: &'a [Rc<TcpStream>],
    polled: Vec<PollFd<'a>>,
    /// When the broker last did anything but send a heartbeat.
    last_progress: Instant,
    last_heartbeat: Instant,
}
