//! Makes bodies, and checks that each comes back unchanged, once from each queue that it is meant for.

use anyhow::{Result, bail, ensure};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::client::Route;

/// A body starts with a checksum of the rest, its serial number and a time. Random bytes follow.
pub(crate) const MIN_BODY_BYTES: usize = 24;

/// Generates a run's message bodies, and detects any that is lost, repeated, damaged or misrouted.
pub(crate) struct Verifier {
    /// Seeds the checksum, so that a message left over from another run is rejected.
    run: u64,
    random: fastrand::Rng,
    body: Vec<u8>,
    /// Messages go to this many queues in turn.
    spread: u64,
    /// This many queues get a copy of each message. Either this or `spread` is 1.
    copies: u64,
    sent: u64,
    arrived: u64,
    /// One bit for each copy of each serial number.
    seen: Vec<u64>,
}

impl Verifier {
    pub(crate) fn new(size: usize, route: Route) -> Self {
        assert!(size >= MIN_BODY_BYTES);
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
    pub(crate) fn next_body(&mut self, time: u64) -> &[u8] {
        self.body[8..16].copy_from_slice(&self.sent.to_le_bytes());
        self.body[16..24].copy_from_slice(&time.to_le_bytes());
        self.random.fill(&mut self.body[MIN_BODY_BYTES..]);
        let checksum = xxh3_64_with_seed(&self.body[8..], self.run);
        self.body[..8].copy_from_slice(&checksum.to_le_bytes());
        self.sent += 1;
        self.seen.resize((self.sent * self.copies).div_ceil(64) as usize, 0);
        &self.body
    }

    /// Checks a delivered body, and returns the time that it carries.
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

    /// How many deliveries have not arrived yet.
    pub(crate) fn outstanding(&self) -> u64 {
        self.sent * self.copies - self.arrived
    }

    pub(crate) fn check_none_lost(&self) -> Result<()> {
        let expected = self.sent * self.copies;
        match (0..expected).find(|index| self.seen[(index / 64) as usize] >> (index % 64) & 1 == 0) {
            Some(index) => {
                let first = index / self.copies;
                bail!("{} of {expected} messages never arrived, first message {first}", self.outstanding())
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
        let mut verifier = Verifier::new(128, Route::Queue);
        let body = verifier.next_body(7).to_vec();
        for at in 0..body.len() {
            let mut changed = body.clone();
            changed[at] ^= 1;
            assert!(verifier.check(&changed, 0).unwrap_err().to_string().contains("damaged"), "byte {at}");
            assert!(
                verifier.check(&body[..at], 0).unwrap_err().to_string().contains("damaged"),
                "length {at}"
            );
        }
        assert_eq!(verifier.check(&body, 0).unwrap(), 7);
    }

    #[test]
    fn a_message_of_another_run_does_not_pass() {
        let (mut ours, mut theirs) = (Verifier::new(64, Route::Queue), Verifier::new(64, Route::Queue));
        ours.next_body(0);
        assert!(ours.check(theirs.next_body(0), 0).is_err());
    }

    #[test]
    fn a_spread_message_must_come_from_its_own_queue() {
        let mut verifier = Verifier::new(64, Route::Spread(3));
        for queue in [0, 1, 2, 0] {
            assert_eq!(verifier.next_queue(), queue);
            let body = verifier.next_body(0).to_vec();
            for other in (0..4).filter(|&other| other != queue) {
                assert!(verifier.check(&body, other).unwrap_err().to_string().contains("wrong queue"));
            }
            verifier.check(&body, queue).unwrap();
        }
        verifier.check_none_lost().unwrap();
    }

    #[test]
    fn each_subscriber_must_get_one_copy() {
        let mut verifier = Verifier::new(64, Route::Topic(100));
        let bodies = [(); 2].map(|()| verifier.next_body(0).to_vec());
        for copy in 0..199 {
            verifier.check(&bodies[copy / 100], copy as u32 % 100).unwrap();
        }
        assert_eq!(verifier.check(&bodies[1], 98).unwrap_err().to_string(), "message 1 arrived twice");
        let lost = verifier.check_none_lost().unwrap_err().to_string();
        assert_eq!(lost, "1 of 200 messages never arrived, first message 1");
    }
}
