//! Makes bodies, and checks that each comes back unchanged, once from each queue that it is meant for.

use anyhow::{Result, bail, ensure};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::client::Route;

/// A body starts with its serial number and a checksum. Then come a time, if there is room, and filler.
pub(crate) const MIN_BODY_BYTES: usize = 8;
pub(crate) const MIN_TIMED_BODY_BYTES: usize = 16;
/// The filler repeats after this many bytes of bodies. That is too far apart for LZ4 or deflate to
/// compress, and still fits the processor's cache. It is prime, so each body starts at another offset.
const FILLER_PERIOD: u64 = 131_071;

/// Generates a run's message bodies, and detects any that is lost, repeated, damaged or misrouted.
pub(crate) struct Verifier {
    /// Seeds the checksum, so that a message left over from another run is rejected.
    run: u64,
    size: usize,
    /// Random bytes. A body's serial number says where its filler is in them, so it can be compared whole,
    /// which is cheaper than a checksum over it.
    filler: Vec<u8>,
    /// Messages go to this many queues in turn.
    spread: u64,
    /// This many queues get a copy of each message. Either this or `spread` is 1.
    copies: u64,
    /// The consumer fails the first delivery of one message in this many.
    fail_every: Option<u64>,
    sent: u64,
    arrived: u64,
    /// These two have one bit for each copy of each serial number.
    seen: Bits,
    failed: Bits,
}

/// What a consumer does with an intact delivery.
#[derive(Debug, PartialEq)]
pub(crate) enum Arrival {
    /// Acknowledge it. Its body carries this time, or 0 if it has no room for one.
    Done(u64),
    /// Fail it. It counts as lost until it comes again.
    Fail,
}

impl Verifier {
    pub(crate) fn new(size: usize, route: Route, fail_every: Option<u64>) -> Self {
        assert!(size >= MIN_BODY_BYTES);
        let mut filler = vec![0; FILLER_PERIOD as usize + size];
        fastrand::fill(&mut filler);
        let queues = route.queues().into();
        let (spread, copies) = if let Route::Topic(_) = route { (1, queues) } else { (queues, 1) };
        let (seen, failed) = Default::default();
        Self {
            run: fastrand::u64(..),
            size,
            filler,
            spread,
            copies,
            fail_every,
            sent: 0,
            arrived: 0,
            seen,
            failed,
        }
    }

    /// Passes the next body, which carries `time` to the consumer, and the number of its queue to `send`.
    pub(crate) fn issue(&mut self, time: u64, send: impl FnOnce(&[u8], u32)) {
        let (serial, length) = (self.sent, self.head_length());
        let (head, start) = (self.head(serial, time), self.start_of(serial));
        // Writing the head over the filler for a moment saves copying the body.
        let body = &mut self.filler[start..][..self.size];
        let mut covered = [0; MIN_TIMED_BODY_BYTES];
        covered[..length].copy_from_slice(&body[..length]);
        body[..length].copy_from_slice(&head[..length]);
        send(body, (serial % self.spread) as u32);
        body[..length].copy_from_slice(&covered[..length]);
        self.sent += 1;
    }

    pub(crate) fn check(&mut self, body: &[u8], queue: u32) -> Result<Arrival> {
        let (size, length) = (self.size, self.head_length());
        ensure!(body.len() == size, "a message arrived damaged: it has {} bytes, not {size}", body.len());
        let words = body.as_chunks().0;
        let serial = u64::from_le_bytes(words[0]) & u64::from(u32::MAX);
        let time = words.get(1).map_or(0, |word| u64::from_le_bytes(*word));
        ensure!(
            serial < self.sent && self.head(serial, time).starts_with(&words[0]),
            "a message arrived damaged, or was in the queue before this run: its checksum is wrong"
        );
        let filler = &self.filler[self.start_of(serial)..][length..size];
        ensure!(body[length..] == *filler, "message {serial} arrived damaged");
        let copy = u64::from(queue).wrapping_sub(serial % self.spread);
        ensure!(copy < self.copies, "message {serial} arrived from the wrong queue, number {queue}");
        let index = serial * self.copies + copy;
        if self.fail_every.is_some_and(|every| serial.is_multiple_of(every)) && self.failed.insert(index) {
            return Ok(Arrival::Fail);
        }
        ensure!(self.seen.insert(index), "message {serial} arrived twice");
        self.arrived += 1;
        Ok(Arrival::Done(time))
    }

    /// How many deliveries have not arrived yet.
    pub(crate) fn outstanding(&self) -> u64 {
        self.sent * self.copies - self.arrived
    }

    pub(crate) fn check_none_lost(&self) -> Result<()> {
        let expected = self.sent * self.copies;
        match (0..expected).find(|&index| !self.seen.contains(index)) {
            Some(index) => {
                let first = index / self.copies;
                bail!("{} of {expected} messages never arrived, first message {first}", self.outstanding())
            }
            None => Ok(()),
        }
    }

    fn head_length(&self) -> usize {
        if self.size < MIN_TIMED_BODY_BYTES { MIN_BODY_BYTES } else { MIN_TIMED_BODY_BYTES }
    }

    /// The serial number and the checksum in 32 bits each, and then the time.
    fn head(&self, serial: u64, time: u64) -> [u8; MIN_TIMED_BODY_BYTES] {
        let time = if self.size < MIN_TIMED_BODY_BYTES { 0 } else { time };
        let fields = u128::from(time) << 64 | u128::from(serial);
        let checksum = xxh3_64_with_seed(&fields.to_le_bytes(), self.run) as u32;
        (fields | u128::from(checksum) << 32).to_le_bytes()
    }

    fn start_of(&self, serial: u64) -> usize {
        (serial * self.size as u64 % FILLER_PERIOD) as usize
    }
}

/// A set of small numbers.
#[derive(Default)]
struct Bits(Vec<u64>);

impl Bits {
    /// Returns whether it is new.
    fn insert(&mut self, index: u64) -> bool {
        let (word, is_new) = ((index / 64) as usize, !self.contains(index));
        if self.0.len() <= word {
            self.0.resize(word + 1, 0);
        }
        self.0[word] |= 1 << (index % 64);
        is_new
    }

    fn contains(&self, index: u64) -> bool {
        self.0.get((index / 64) as usize).is_some_and(|word| word >> (index % 64) & 1 == 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The next body, and its queue.
    fn issue(verifier: &mut Verifier, time: u64) -> (Vec<u8>, u32) {
        let mut issued = None;
        verifier.issue(time, |body, queue| issued = Some((body.to_vec(), queue)));
        issued.unwrap()
    }

    #[test]
    fn a_change_to_any_byte_or_to_the_length_is_damage() {
        for (size, time) in [(8, 0), (10, 0), (16, 7), (128, 7)] {
            let mut verifier = Verifier::new(size, Route::Queue, None);
            let [(body, _), _] = [(); 2].map(|()| issue(&mut verifier, 7));
            for at in 0..size {
                let mut changed = body.clone();
                changed[at] ^= 1;
                for damaged in [&changed, &body[..at]] {
                    let error = verifier.check(damaged, 0).unwrap_err().to_string();
                    assert!(error.contains("damaged"), "byte {at} of {size}");
                }
            }
            assert_eq!(verifier.check(&body, 0).unwrap(), Arrival::Done(time));
        }
    }

    #[test]
    fn a_body_with_the_filler_of_another_is_damage() {
        let mut verifier = Verifier::new(1024, Route::Queue, None);
        let bodies: Vec<_> = (0..300).map(|_| issue(&mut verifier, 0).0).collect();
        for other in &bodies[1..] {
            let mixed = [&bodies[0][..16], &other[16..]].concat();
            assert_eq!(verifier.check(&mixed, 0).unwrap_err().to_string(), "message 0 arrived damaged");
            verifier.check(other, 0).unwrap();
        }
    }

    #[test]
    fn a_message_of_another_run_does_not_pass() {
        let [mut ours, mut theirs] = [(); 2].map(|()| Verifier::new(8, Route::Queue, None));
        issue(&mut ours, 0);
        assert!(ours.check(&issue(&mut theirs, 0).0, 0).is_err());
    }

    #[test]
    fn a_failed_message_must_come_exactly_once_more() {
        let mut verifier = Verifier::new(64, Route::Queue, Some(2));
        let [failing, other] = [(); 2].map(|()| issue(&mut verifier, 7).0);
        assert_eq!(verifier.check(&failing, 0).unwrap(), Arrival::Fail);
        assert_eq!(verifier.check(&other, 0).unwrap(), Arrival::Done(7));
        assert!(verifier.check_none_lost().is_err());
        assert_eq!(verifier.check(&failing, 0).unwrap(), Arrival::Done(7));
        assert_eq!(verifier.check(&failing, 0).unwrap_err().to_string(), "message 0 arrived twice");
    }

    #[test]
    fn a_spread_message_must_come_from_its_own_queue() {
        let mut verifier = Verifier::new(64, Route::Spread(3), None);
        for expected in [0, 1, 2, 0] {
            let (body, queue) = issue(&mut verifier, 0);
            assert_eq!(queue, expected);
            for other in (0..4).filter(|&other| other != queue) {
                assert!(verifier.check(&body, other).unwrap_err().to_string().contains("wrong queue"));
            }
            verifier.check(&body, queue).unwrap();
        }
        verifier.check_none_lost().unwrap();
    }

    #[test]
    fn each_subscriber_must_get_one_copy() {
        let mut verifier = Verifier::new(64, Route::Topic(100), None);
        let bodies = [(); 2].map(|()| issue(&mut verifier, 0).0);
        for copy in 0..199 {
            verifier.check(&bodies[copy / 100], copy as u32 % 100).unwrap();
        }
        assert_eq!(verifier.check(&bodies[1], 98).unwrap_err().to_string(), "message 1 arrived twice");
        let lost = verifier.check_none_lost().unwrap_err().to_string();
        assert_eq!(lost, "1 of 200 messages never arrived, first message 1");
    }
}
