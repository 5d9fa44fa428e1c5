//! Makes bodies, and checks that each comes back unchanged, once from each queue that it is meant for.

use anyhow::{Result, bail, ensure};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::client::Route;

/// A body starts with a checksum of the rest, its serial number and a time. Random bytes follow.
pub(crate) const SMALLEST_BODY: usize = 24;

pub(crate) struct Ledger {
    /// Seeds the checksum, so that what another run left in the queue does not pass.
    run: u64,
    random: fastrand::Rng,
    body: Vec<u8>,
    /// Messages go to this many queues in turn, and this many queues get a copy of each. One of the two is 1.
    spread: u64,
    copies: u64,
    sent: u64,
    arrived: u64,
    /// One bit for each copy of each serial number.
    seen: Vec<u64>,
}

impl Ledger {
    pub(crate) fn new(size: usize, route: Route) -> Self {
        assert!(size >= SMALLEST_BODY);
        let mut random = fastrand::Rng::new();
        let queues = route.queues().into();
        let (spread, copies) = if let Route::Topic(_) = route { (1, queues) } else { (queues, 1) };
        Self {
            run: random.u64(..),
            random,
            body: vec![0; size],
            spread,
            copies,
            sent: 0,
            arrived: 0,
            seen: Vec::new(),
        }
    }

    /// The queue that the next body is for.
    pub(crate) fn next_queue(&self) -> u32 {
        (self.sent % self.spread) as u32
    }

    /// The next body, which carries `time` to the consumer.
    pub(crate) fn issue(&mut self, time: u64) -> &[u8] {
        self.body[8..16].copy_from_slice(&self.sent.to_le_bytes());
        self.body[16..24].copy_from_slice(&time.to_le_bytes());
        self.random.fill(&mut self.body[SMALLEST_BODY..]);
        let checksum = xxh3_64_with_seed(&self.body[8..], self.run);
        self.body[..8].copy_from_slice(&checksum.to_le_bytes());
        self.sent += 1;
        self.seen.resize((self.sent * self.copies).div_ceil(64) as usize, 0);
        &self.body
    }

    /// Checks an arrival, and gives the time that it was issued with.
    pub(crate) fn check(&mut self, body: &[u8], queue: u32) -> Result<u64> {
        let size = self.body.len();
        ensure!(body.len() == size, "a message arrived damaged: it has {} bytes, not {size}", body.len());
        let word = |nth: usize| u64::from_le_bytes(body.as_chunks().0[nth]);
        ensure!(
            word(0) == xxh3_64_with_seed(&body[8..], self.run),
            "a message arrived damaged, or was in the queue before this run: its checksum is wrong"
        );
        let serial = word(1);
        let copy = u64::from(queue).wrapping_sub(serial % self.spread);
        ensure!(copy < self.copies, "message {serial} arrived from the wrong queue, number {queue}");
        let index = serial * self.copies + copy;
        let (seen, bit) = (&mut self.seen[(index / 64) as usize], 1 << (index % 64));
        ensure!(*seen & bit == 0, "message {serial} arrived twice");
        *seen |= bit;
        self.arrived += 1;
        Ok(word(2))
    }

    pub(crate) fn awaited(&self) -> u64 {
        self.sent * self.copies - self.arrived
    }

    pub(crate) fn check_none_lost(&self) -> Result<()> {
        let expected = self.sent * self.copies;
        match (0..expected).find(|index| self.seen[(index / 64) as usize] >> (index % 64) & 1 == 0) {
            Some(index) => {
                let first = index / self.copies;
                bail!("{} of {expected} messages never arrived, first message {first}", self.awaited())
            }
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_to_any_byte_or_to_the_length_is_damage() {
        let mut ledger = Ledger::new(128, Route::Queue);
        let body = ledger.issue(7).to_vec();
        for at in 0..body.len() {
            let mut changed = body.clone();
            changed[at] ^= 1;
            assert!(ledger.check(&changed, 0).unwrap_err().to_string().contains("damaged"), "byte {at}");
            assert!(ledger.check(&body[..at], 0).unwrap_err().to_string().contains("damaged"), "length {at}");
        }
        assert_eq!(ledger.check(&body, 0).unwrap(), 7);
    }

    #[test]
    fn a_message_of_another_run_does_not_pass() {
        let (mut ours, mut theirs) = (Ledger::new(64, Route::Queue), Ledger::new(64, Route::Queue));
        ours.issue(0);
        assert!(ours.check(theirs.issue(0), 0).is_err());
    }

    #[test]
    fn a_spread_message_must_come_from_its_own_queue() {
        let mut ledger = Ledger::new(64, Route::Spread(3));
        for queue in [0, 1, 2, 0] {
            assert_eq!(ledger.next_queue(), queue);
            let body = ledger.issue(0).to_vec();
            for other in (0..4).filter(|&other| other != queue) {
                assert!(ledger.check(&body, other).unwrap_err().to_string().contains("wrong queue"));
            }
            ledger.check(&body, queue).unwrap();
        }
        ledger.check_none_lost().unwrap();
    }

    #[test]
    fn each_subscriber_must_get_one_copy() {
        let mut ledger = Ledger::new(64, Route::Topic(100));
        let bodies = [(); 2].map(|()| ledger.issue(0).to_vec());
        for copy in 0..199 {
            ledger.check(&bodies[copy / 100], copy as u32 % 100).unwrap();
        }
        assert_eq!(ledger.check(&bodies[1], 98).unwrap_err().to_string(), "message 1 arrived twice");
        let lost = ledger.check_none_lost().unwrap_err().to_string();
        assert_eq!(lost, "1 of 200 messages never arrived, first message 1");
    }
}
