//! Makes bodies, and checks that each comes back once and unchanged.

use anyhow::{Result, bail, ensure};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// A body starts with a checksum of the rest, its serial number and a time. Random bytes follow.
pub(crate) const SMALLEST_BODY: usize = 24;

pub(crate) struct Ledger {
    /// Seeds the checksum, so that what another run left in the queue does not pass.
    run: u64,
    random: fastrand::Rng,
    body: Vec<u8>,
    sent: u64,
    arrived: u64,
    /// One bit for each serial number.
    seen: Vec<u64>,
}

impl Ledger {
    pub(crate) fn new(size: usize) -> Self {
        assert!(size >= SMALLEST_BODY);
        let mut random = fastrand::Rng::new();
        Self { run: random.u64(..), random, body: vec![0; size], sent: 0, arrived: 0, seen: Vec::new() }
    }

    /// The next body, which carries `time` to the consumer.
    pub(crate) fn issue(&mut self, time: u64) -> &[u8] {
        self.body[8..16].copy_from_slice(&self.sent.to_le_bytes());
        self.body[16..24].copy_from_slice(&time.to_le_bytes());
        self.random.fill(&mut self.body[SMALLEST_BODY..]);
        let checksum = xxh3_64_with_seed(&self.body[8..], self.run);
        self.body[..8].copy_from_slice(&checksum.to_le_bytes());
        if self.sent.is_multiple_of(64) {
            self.seen.push(0);
        }
        self.sent += 1;
        &self.body
    }

    /// Checks an arrival, and gives the time that it was issued with.
    pub(crate) fn check(&mut self, body: &[u8]) -> Result<u64> {
        let size = self.body.len();
        ensure!(body.len() == size, "a message arrived damaged: it has {} bytes, not {size}", body.len());
        let word = |nth: usize| u64::from_le_bytes(body.as_chunks().0[nth]);
        ensure!(
            word(0) == xxh3_64_with_seed(&body[8..], self.run),
            "a message arrived damaged, or was in the queue before this run: its checksum is wrong"
        );
        let serial = word(1);
        let (seen, bit) = (&mut self.seen[(serial / 64) as usize], 1 << (serial % 64));
        ensure!(*seen & bit == 0, "message {serial} arrived twice");
        *seen |= bit;
        self.arrived += 1;
        Ok(word(2))
    }

    pub(crate) fn awaited(&self) -> u64 {
        self.sent - self.arrived
    }

    pub(crate) fn check_none_lost(&self) -> Result<()> {
        match (0..self.sent).find(|serial| self.seen[(serial / 64) as usize] >> (serial % 64) & 1 == 0) {
            Some(first) => {
                bail!("{} of {} messages never arrived, first message {first}", self.awaited(), self.sent)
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
        let mut ledger = Ledger::new(128);
        let body = ledger.issue(7).to_vec();
        for at in 0..body.len() {
            let mut changed = body.clone();
            changed[at] ^= 1;
            assert!(ledger.check(&changed).unwrap_err().to_string().contains("damaged"), "byte {at}");
            assert!(ledger.check(&body[..at]).unwrap_err().to_string().contains("damaged"), "length {at}");
        }
        assert_eq!(ledger.check(&body).unwrap(), 7);
    }

    #[test]
    fn a_message_of_another_run_does_not_pass() {
        let (mut ours, mut theirs) = (Ledger::new(64), Ledger::new(64));
        ours.issue(0);
        assert!(ours.check(theirs.issue(0)).is_err());
    }
}
