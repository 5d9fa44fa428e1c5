//! One connection to the broker: a non-blocking socket, its buffers and its unconfirmed messages.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::client::{Client, ClientConfig, Event, OutgoingMessage, Protocol, Role};

/// How much one write aims to move: few system calls, yet within the processor's cache.
const WRITE_BYTES: usize = 256 * 1024;
/// More than a write, so that taking turns does not itself make a consumer fall behind a producer.
const READ_BYTES: usize = 2 * WRITE_BYTES;

/// Moves bytes between a socket and a protocol's [`Client`].
pub(crate) struct Connection {
    pub(crate) socket: Rc<TcpStream>,
    pub(crate) state: State,
    client: Box<dyn Client>,
    input: Vec<u8>,
    filled: usize,
    output: Vec<u8>,
    written: usize,
    confirms: Confirms,
    transactions: Option<Transactions>,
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
    pub(crate) fn open(
        address: SocketAddr,
        protocol: Protocol,
        config: ClientConfig,
        patience: Duration,
    ) -> Result<Self> {
        let socket = TcpStream::connect_timeout(&address, patience)
            .with_context(|| format!("cannot connect to {address}"))?;
        socket.set_nodelay(true)?;
        socket.set_nonblocking(true)?;
        let of_acks = matches!(config.role, Role::Consumer { .. });
        let transactions =
            config.transaction.map(|size| Transactions { size, of_acks, waiting: 0, committing: false });
        let (mut client, mut output) = (protocol.client(config), Vec::new());
        client.open(&mut output);
        Ok(Self {
            socket: Rc::new(socket),
            state: State::Opening,
            client,
            input: vec![0; READ_BYTES],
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

    pub(crate) fn send(&mut self, due_millis: u64, job: u64, queue: u32, body: &[u8]) {
        let number = self.confirms.add();
        self.client.send(&OutgoingMessage { number, due_millis, job, queue, body }, &mut self.output);
        if let Some(transactions) = &mut self.transactions {
            transactions.waiting += 1;
            self.commit(false);
        }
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
        self.client.close(&mut self.output);
    }

    pub(crate) fn has_output(&self) -> bool {
        !self.output.is_empty()
    }

    /// Writes as much as the socket takes now.
    pub(crate) fn flush(&mut self) -> Result<()> {
        if self.has_output() {
            match (&*self.socket).write(&self.output[self.written..]) {
                Ok(count) => self.written += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error).context("cannot write to the broker"),
            }
            if self.written == self.output.len() {
                self.output.clear();
                self.written = 0;
            }
        }
        Ok(())
    }

    /// Reads once from the socket.
    pub(crate) fn fill(&mut self) -> Result<()> {
        if self.filled == self.input.len() {
            self.input.resize(self.filled * 2, 0);
        }
        match (&*self.socket).read(&mut self.input[self.filled..]) {
            Ok(0) => bail!("the broker closed the connection"),
            Ok(count) => self.filled += count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error).context("cannot read from the broker"),
        }
        Ok(())
    }

    /// Handles every complete frame that was read. Returns whether any was progress, unlike a heartbeat.
    pub(crate) fn handle_input(
        &mut self,
        mut delivered: impl FnMut(&[u8], u32) -> Result<()>,
    ) -> Result<bool> {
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
                    delivered(body, queue)?;
                    if let Some(transactions) = &mut self.transactions {
                        transactions.waiting += 1;
                    }
                }
            }
            progress = true;
        }
        self.input.copy_within(start..self.filled, 0);
        self.filled -= start;
        self.commit(false);
        Ok(progress)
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
