//! One connection to the broker: a non-blocking socket, its buffers and its unconfirmed messages.

use std::collections::VecDeque;
use std::net::{SocketAddr, TcpStream};
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::client::{Client, ClientConfig, Event, OutgoingMessage, Protocol, Role, Settlement};
use crate::sending::epoch_micros;
use crate::transport::{Transport, TransportConfig};

/// How much one write aims to move: few system calls, yet within the processor's cache.
const WRITE_BYTES: usize = 256 * 1024;
/// How much one read takes. It is checked while it is still in the cache.
const READ_BYTES: usize = 128 * 1024;
/// Together more than a write, so that taking turns does not itself make a consumer fall behind a producer.
const READS_PER_TURN: usize = 4;
/// The longest unfinished frame that is copied to the shared read buffer. A longer one is read in place.
const CARRIED_BYTES: usize = 16 * 1024;

/// Where a connection goes, and what it speaks.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub(crate) address: SocketAddr,
    pub(crate) protocol: Protocol,
    pub(crate) transport: TransportConfig,
}

/// Moves bytes between a socket and a protocol's [`Client`].
pub(crate) struct Connection {
    /// For polling only.
    pub(crate) socket: Rc<TcpStream>,
    transport: Transport,
    /// The transport has output that the socket has not taken yet.
    unflushed: bool,
    pub(crate) state: State,
    client: Box<dyn Client>,
    /// Starts with the `filled` bytes of a frame that has not arrived whole.
    input: Vec<u8>,
    filled: usize,
    output: Vec<u8>,
    written: usize,
    confirms: Confirms,
    transactions: Option<Transactions>,
    /// Deliveries that are held outside a transaction, and how many of them may be.
    held: usize,
    hold_limit: Option<usize>,
}

/// The state of a transacted connection. It awaits each commit before the next transaction, as in JMS.
struct Transactions {
    size: usize,
    /// The transactions hold acknowledgements, not sends.
    of_acks: bool,
    /// Sends or deliveries that no commit has taken yet.
    waiting: usize,
    committing: bool,
}

/// How far a connection is from its handshake to its close.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum State {
    Opening,
    Ready,
    Closed,
}

impl Connection {
    pub(crate) fn open(endpoint: &Endpoint, config: ClientConfig, patience: Duration) -> Result<Self> {
        let address = endpoint.address;
        let socket = TcpStream::connect_timeout(&address, patience)
            .with_context(|| format!("cannot connect to {address}"))?;
        socket.set_read_timeout(Some(patience))?;
        socket.set_nodelay(true)?;
        let transport = endpoint.transport.open(socket.try_clone()?, address)?;
        socket.set_nonblocking(true)?;
        let of_acks = matches!(config.role, Role::Consumer { .. });
        let transactions =
            config.transaction.map(|size| Transactions { size, of_acks, waiting: 0, committing: false });
        let hold_limit =
            (config.holds_acks() && transactions.is_none()).then(|| config.shuffle_acks.unwrap_or(0));
        let (mut client, mut output) = (endpoint.protocol.client(config), Vec::new());
        client.open(&mut output);
        Ok(Self {
            socket: Rc::new(socket),
            transport,
            unflushed: false,
            held: 0,
            hold_limit,
            state: State::Opening,
            client,
            input: Vec::new(),
            filled: 0,
            output,
            written: 0,
            confirms: Confirms::default(),
            transactions,
        })
    }

    pub(crate) fn unconfirmed(&self) -> usize {
        self.confirms.outstanding
    }

    pub(crate) fn can_send(&self, window: usize) -> bool {
        let room = match &self.transactions {
            Some(transactions) => !transactions.committing,
            None => self.unconfirmed() < window,
        };
        room && self.output.len() < WRITE_BYTES && self.client.has_credit()
    }

    pub(crate) fn send(&mut self, due_millis: u64, job: u64, queue: u32, body: &[u8]) -> Result<()> {
        let number = self.confirms.add();
        self.client.send(&OutgoingMessage { number, due_millis, job, queue, body }, &mut self.output);
        if let Some(transactions) = &mut self.transactions {
            transactions.waiting += 1;
            self.commit(false);
        }
        self.end_frame()
    }

    /// Commits a transaction that is full or, at the end of a run, one that holds anything.
    pub(crate) fn commit(&mut self, ending: bool) {
        if let Some(transactions) = &mut self.transactions
            && !transactions.committing
            && transactions.waiting >= if ending { 1 } else { transactions.size }
        {
            let taken = transactions.waiting.min(transactions.size);
            transactions.waiting -= taken;
            transactions.committing = true;
            self.client.commit(if transactions.of_acks { taken } else { 0 }, &mut self.output);
        }
    }

    pub(crate) fn has_uncommitted(&self) -> bool {
        self.transactions.as_ref().is_some_and(|open| open.committing || open.waiting > 0)
    }

    pub(crate) fn heartbeat(&mut self) {
        self.client.heartbeat(&mut self.output);
    }

    pub(crate) fn close(&mut self) {
        while self.held > 0 {
            self.settle(fastrand::usize(..self.held), Settlement::Ack);
        }
        self.client.close(&mut self.output);
    }

    pub(crate) fn has_output(&self) -> bool {
        !self.output.is_empty() || self.unflushed
    }

    /// Writes as much as the socket takes now.
    pub(crate) fn flush(&mut self) -> Result<()> {
        if self.has_output() {
            self.write()?;
            self.unflushed = !self.transport.flush()?;
        }
        Ok(())
    }

    fn write(&mut self) -> Result<()> {
        while self.written < self.output.len() {
            let count = self.transport.write(&self.output[self.written..])?;
            self.written += count;
            if count == 0 || !self.transport.is_buffered() {
                break;
            }
        }
        if self.written == self.output.len() {
            self.output.clear();
            self.written = 0;
        }
        Ok(())
    }

    /// Gives each frame a WebSocket message of its own, as browsers' clients do.
    fn end_frame(&mut self) -> Result<()> {
        if matches!(self.transport, Transport::WebSocket(_)) && !self.output.is_empty() {
            self.unflushed = true;
            self.write()?;
        }
        Ok(())
    }

    /// Reads and handles what has arrived. Returns whether any of it was progress, unlike a heartbeat.
    ///
    /// All connections read into `shared`, which therefore stays in the cache. `delivered` is given each
    /// body, its queue and its time of arrival.
    pub(crate) fn receive(
        &mut self,
        shared: &mut Vec<u8>,
        mut delivered: impl FnMut(&[u8], u32, u64) -> Result<Settlement>,
    ) -> Result<bool> {
        let borrowed = self.filled <= CARRIED_BYTES;
        if borrowed {
            self.swap_input(shared);
        }
        let mut progress = false;
        for turn in 1.. {
            let count = self.transport.read(&mut self.input, self.filled, READ_BYTES)?;
            self.filled += count;
            let arrival = epoch_micros();
            progress |= self.handle_input(|body, queue| delivered(body, queue, arrival))?;
            let more = if self.transport.is_buffered() {
                count > 0
            } else {
                count == READ_BYTES && turn < READS_PER_TURN
            };
            if !more || self.state == State::Closed {
                break;
            }
        }
        if borrowed && self.filled <= CARRIED_BYTES {
            self.swap_input(shared);
        }
        self.commit(false);
        Ok(progress)
    }

    /// Goes on in the other buffer, with the unfinished frame.
    fn swap_input(&mut self, other: &mut Vec<u8>) {
        if other.len() < self.filled {
            other.resize(self.filled, 0);
        }
        other[..self.filled].copy_from_slice(&self.input[..self.filled]);
        std::mem::swap(&mut self.input, other);
    }

    fn handle_input(&mut self, mut delivered: impl FnMut(&[u8], u32) -> Result<Settlement>) -> Result<bool> {
        let (mut start, mut progress) = (0, false);
        while let Some((length, event)) =
            self.client.read(&self.input[start..self.filled], &mut self.output)?
        {
            start += length;
            match event {
                Event::Nothing => continue,
                Event::Ready => self.state = State::Ready,
                Event::Closed => self.state = State::Closed,
                Event::Confirmed(numbers) => self.confirms.confirm(numbers)?,
                Event::Committed => {
                    self.transactions.as_mut().context("a commit that was not asked for")?.committing = false;
                    if let Some(last) = self.confirms.next_number().checked_sub(1) {
                        self.confirms.confirm(0..=last)?;
                    }
                }
                Event::Delivered { body, queue } => {
                    let settlement = delivered(body, queue)?;
                    self.count_delivery(settlement);
                    self.end_frame()?;
                }
            }
            progress = true;
        }
        if start > 0 {
            self.input.copy_within(start..self.filled, 0);
            self.filled -= start;
        }
        Ok(progress)
    }

    fn count_delivery(&mut self, settlement: Settlement) {
        if let Some(transactions) = &mut self.transactions {
            transactions.waiting += 1;
        } else if let Some(limit) = self.hold_limit {
            self.held += 1;
            match settlement {
                Settlement::Fail => self.settle(self.held - 1, settlement),
                Settlement::Ack if self.held > limit => self.settle(fastrand::usize(..self.held), settlement),
                Settlement::Ack => {}
            }
        }
    }

    fn settle(&mut self, index: usize, settlement: Settlement) {
        self.client.settle(index, settlement, &mut self.output);
        self.held -= 1;
    }
}

/// Tracks unconfirmed messages. Confirms may come in any order, singly or in overlapping ranges.
#[derive(Default)]
struct Confirms {
    /// The oldest unconfirmed number, and for it and each later one whether it is confirmed.
    oldest: u32,
    confirmed: VecDeque<bool>,
    outstanding: usize,
}

impl Confirms {
    fn next_number(&self) -> u32 {
        self.oldest + self.confirmed.len() as u32
    }

    fn add(&mut self) -> u32 {
        let number = self.next_number();
        self.confirmed.push_back(false);
        self.outstanding += 1;
        number
    }

    fn confirm(&mut self, numbers: RangeInclusive<u32>) -> Result<()> {
        let (first, last) = numbers.into_inner();
        ensure!(last < self.next_number(), "the broker confirmed message {last}, which was not sent");
        if (first, last) == (self.oldest, self.oldest) && self.outstanding == self.confirmed.len() {
            self.confirmed.pop_front();
            self.oldest += 1;
            self.outstanding -= 1;
            return Ok(());
        }
        for number in first.max(self.oldest)..=last {
            let was_confirmed = std::mem::replace(&mut self.confirmed[(number - self.oldest) as usize], true);
            self.outstanding -= usize::from(!was_confirmed);
        }
        while self.confirmed.front() == Some(&true) {
            self.confirmed.pop_front();
            self.oldest += 1;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_confirms_count_each_message_once() {
        let mut confirms = Confirms::default();
        assert_eq!([(); 5].map(|()| confirms.add()), [0, 1, 2, 3, 4]);
        for (numbers, outstanding) in [(2..=2, 4), (2..=2, 4), (0..=2, 2), (0..=1, 2), (4..=4, 1), (0..=4, 0)]
        {
            confirms.confirm(numbers).unwrap();
            assert_eq!(confirms.outstanding, outstanding);
        }
        assert!(confirms.confirm(5..=5).is_err());
    }
}
