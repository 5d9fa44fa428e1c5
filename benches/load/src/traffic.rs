//! Runs a workload's producers and consumers, all on the calling thread.

use std::net::{SocketAddr, TcpStream};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use hdrhistogram::Histogram;
use rustix::event::{PollFd, PollFlags, poll};

use crate::client::{Protocol, Role, Setup, Shape};
use crate::connection::{Connection, State};
use crate::ledger::Ledger;
use crate::sending::{Next, Sender, Sending, epoch_micros};
use crate::usage::Cpu;

/// How long consumers listen for a repeat, once everything has arrived.
const LINGER: Duration = Duration::from_millis(200);
const BEAT: Duration = Duration::from_secs(1);

/// The broker and the queue, and what holds for every connection to them.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) protocol: Protocol,
    pub(crate) address: SocketAddr,
    pub(crate) pid: Option<u32>,
    /// Each connection has a role of its own.
    pub(crate) setup: Setup,
    pub(crate) prefetch: u16,
    pub(crate) size: usize,
    /// How long the broker may make no progress.
    pub(crate) patience: Duration,
    pub(crate) deadline: Instant,
}

pub(crate) struct Outcome {
    pub(crate) messages: u64,
    /// From the first send to the last confirm or arrival.
    pub(crate) elapsed: Duration,
    /// Microseconds from each message's turn, or each job's due time, to its arrival.
    pub(crate) latency: Histogram<u64>,
    pub(crate) cpu: Cpu,
}

impl Outcome {
    pub(crate) fn rate(&self) -> f64 {
        self.messages as f64 / self.elapsed.as_secs_f64()
    }
}

pub(crate) struct Traffic {
    target: Target,
    ledger: Ledger,
    latency: Histogram<u64>,
    scheduled: bool,
    last_due: u64,
}

impl Traffic {
    pub(crate) fn new(target: Target) -> Result<Self> {
        let latency = Histogram::new_with_max(24 * 3600 * 1_000_000, 3)?;
        let mut traffic = Self {
            ledger: Ledger::new(target.size, target.setup.route),
            target,
            latency,
            scheduled: false,
            last_due: 0,
        };
        if traffic.target.protocol != Protocol::Stomp && traffic.target.setup.queue_type.is_some() {
            // RabbitMQ makes no queue for an AMQP 1.0 link, but speaks 0-9-1 on the same port. And it
            // fails a consumer of a quorum queue that another connection is still declaring.
            let declarer = traffic.connect(Protocol::Amqp091, Role::Producer(Shape::default()))?;
            traffic.with_connections(vec![declarer], |_, _| Ok(()))?;
        }
        Ok(traffic)
    }

    /// Sends and consumes at once.
    pub(crate) fn exchange(&mut self, sending: Sending, consumers: usize) -> Result<Outcome> {
        self.run(Some(sending), consumers)
    }

    /// Sends until everything is confirmed, and leaves it with the broker.
    pub(crate) fn store(&mut self, sending: Sending) -> Result<Outcome> {
        self.run(Some(sending), 0)
    }

    /// Consumes what was stored.
    pub(crate) fn drain(&mut self, consumers: usize) -> Result<Outcome> {
        self.run(None, consumers)
    }

    /// Fails if a new consumer gets anything: a message whose ack had no effect, or a job that is not due.
    pub(crate) fn expect_empty(&mut self, consumers: usize) -> Result<()> {
        let latecomers = self.consumers(consumers)?;
        self.with_connections(latecomers, Self::linger).context("the queue is not empty afterwards")
    }

    fn run(&mut self, sending: Option<Sending>, consumers: usize) -> Result<Outcome> {
        let (entered, awaited) = ((Instant::now(), Cpu::read(self.target.pid)?), self.ledger.awaited());
        let mut connections = self.consumers(consumers)?;
        if let Some(sending) = &sending {
            self.scheduled = sending.kind.is_scheduled();
            for _ in 0..sending.producers {
                connections.push(
                    self.connect(self.target.protocol, Role::Producer(sending.shape(self.target.size)))?,
                );
            }
        }
        let (messages, elapsed, cpu) = self.with_connections(connections, |traffic, group| {
            // A backlog starts to flow while its consumers are still connecting.
            let (started, cpu) =
                if sending.is_some() { (Instant::now(), Cpu::read(traffic.target.pid)?) } else { entered };
            let messages = match sending {
                Some(sending) => traffic.send(group, Sender::new(sending, started), consumers)?,
                None => awaited,
            };
            if consumers > 0 {
                traffic.receive(group)?;
            }
            let elapsed = started.elapsed();
            if consumers > 0 {
                traffic.linger(group)?;
            }
            Ok((messages, elapsed, Cpu::read(traffic.target.pid)?.since(cpu)))
        })?;
        if consumers > 0 {
            self.expect_empty(consumers)?;
        }
        let latency = self.latency.clone();
        self.latency.reset();
        Ok(Outcome { messages, elapsed, latency, cpu })
    }

    fn send(&mut self, group: &mut Group, mut sender: Sender, consumers: usize) -> Result<u64> {
        loop {
            let producers = &mut group.connections[consumers..];
            let next = sender.send(producers, &mut self.ledger)?;
            if let Next::Finished = next {
                producers.iter_mut().for_each(|producer| producer.commit(true));
            }
            let unconfirmed: usize = producers.iter().map(Connection::unconfirmed).sum();
            let wait = match next {
                Next::Finished if unconfirmed == 0 => break,
                Next::Finished | Next::Blocked => BEAT,
                Next::After(wait) => wait,
            };
            if unconfirmed == 0 && matches!(next, Next::After(_)) {
                group.progressed = Instant::now();
            }
            ensure!(
                group.progressed.elapsed() <= self.target.patience,
                "the broker stalled with {unconfirmed} of {} messages unconfirmed",
                sender.sent
            );
            self.turn(group, wait)?;
        }
        self.last_due = sender.last_due;
        Ok(sender.sent)
    }

    /// Until everything has arrived, and the last acknowledgements are committed.
    fn receive(&mut self, group: &mut Group) -> Result<()> {
        while self.ledger.awaited() > 0 {
            let overdue = Duration::from_micros(epoch_micros().saturating_sub(self.last_due));
            if overdue.min(group.progressed.elapsed()) > self.target.patience {
                self.ledger.check_none_lost()?;
            }
            self.turn(group, BEAT)?;
        }
        while group.connections.iter().any(Connection::has_uncommitted) {
            ensure!(
                group.progressed.elapsed() <= self.target.patience,
                "the broker does not answer a commit"
            );
            group.connections.iter_mut().for_each(|connection| connection.commit(true));
            self.turn(group, BEAT)?;
        }
        Ok(())
    }

    fn linger(&mut self, group: &mut Group) -> Result<()> {
        let started = Instant::now();
        while let Some(left) = LINGER.checked_sub(started.elapsed()) {
            self.turn(group, left)?;
        }
        Ok(())
    }

    fn consumers(&self, count: usize) -> Result<Vec<Connection>> {
        let Target { protocol, prefetch, ref setup, .. } = self.target;
        (0..count)
            .map(|nth| {
                self.connect(protocol, Role::Consumer { prefetch, queues: setup.route.share(nth, count) })
            })
            .collect()
    }

    fn connect(&self, protocol: Protocol, role: Role) -> Result<Connection> {
        let setup = Setup { role, ..self.target.setup.clone() };
        Connection::open(self.target.address, protocol, setup, self.target.patience)
    }

    /// Completes the handshakes, does the work, and closes in order.
    fn with_connections<T>(
        &mut self,
        connections: Vec<Connection>,
        work: impl FnOnce(&mut Self, &mut Group) -> Result<T>,
    ) -> Result<T> {
        let sockets: Vec<_> = connections.iter().map(|connection| Rc::clone(&connection.socket)).collect();
        let now = Instant::now();
        let mut group =
            Group { connections, sockets: &sockets, polled: Vec::new(), progressed: now, beaten: now };
        self.reach(&mut group, State::Ready).context("while connecting")?;
        let result = work(self, &mut group)?;
        group.connections.iter_mut().for_each(Connection::close);
        self.reach(&mut group, State::Closed).context("while closing")?;
        Ok(result)
    }

    fn reach(&mut self, group: &mut Group, state: State) -> Result<()> {
        group.progressed = Instant::now();
        while group.connections.iter().any(|connection| connection.state != state) {
            ensure!(group.progressed.elapsed() <= self.target.patience, "the broker does not answer");
            self.turn(group, BEAT)?;
        }
        Ok(())
    }

    /// Waits up to `wait` for the sockets, and serves each one that is ready once.
    fn turn(&mut self, group: &mut Group, wait: Duration) -> Result<()> {
        let now = Instant::now();
        ensure!(now < self.target.deadline, "the run took longer than --timeout");
        if now - group.beaten >= BEAT {
            group.beaten = now;
            group.connections.iter_mut().for_each(Connection::beat);
        }
        group.polled.clear();
        for (connection, socket) in group.connections.iter().zip(group.sockets) {
            if connection.state != State::Closed {
                let writing = if connection.has_output() { PollFlags::OUT } else { PollFlags::empty() };
                group.polled.push(PollFd::new(socket, PollFlags::IN | writing));
            }
        }
        // Unlike epoll's, this timeout is finer than a millisecond, which pacing needs.
        match poll(&mut group.polled, Some(&wait.min(BEAT).try_into()?)) {
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(error) => bail!("cannot wait for the sockets: {error}"),
        }
        let open = group.connections.iter_mut().filter(|connection| connection.state != State::Closed);
        for (connection, polled) in open.zip(&group.polled) {
            if !polled.revents().difference(PollFlags::OUT).is_empty() {
                connection.fill()?;
                let arrival = epoch_micros();
                if connection.handle_input(|body, queue| self.record(body, queue, arrival))? {
                    group.progressed = Instant::now();
                }
            }
            if !polled.revents().is_empty() {
                connection.flush()?;
            }
        }
        Ok(())
    }

    fn record(&mut self, body: &[u8], queue: u32, arrival: u64) -> Result<()> {
        let due = self.ledger.check(body, queue)?;
        if self.scheduled && arrival < due {
            bail!("a job arrived {:?} early", Duration::from_micros(due - arrival));
        }
        self.latency.saturating_record(arrival.saturating_sub(due));
        Ok(())
    }
}

/// Connections that are served together: first the consumers, then the producers.
struct Group<'a> {
    connections: Vec<Connection>,
    /// The same sockets again, because `polled` borrows them while the connections change.
    sockets: &'a [Rc<TcpStream>],
    polled: Vec<PollFd<'a>>,
    progressed: Instant,
    beaten: Instant,
}
