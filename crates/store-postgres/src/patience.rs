//! When to repeat a call that has failed, and how long to give it.

use std::time::Duration;

/// A short lease does not make the database any faster.
const SHORTEST_LIMIT: Duration = Duration::from_secs(5);
pub(crate) const LONGEST_LIMIT: Duration = Duration::from_secs(3600);

/// The time that a host gets to let a node in, when the last attempt took `last`. An overloaded server
/// would never recover if each connection were given up just before it was made.
pub(crate) fn connect_limit(last: Duration) -> Duration {
    (2 * last).clamp(Duration::from_secs(2), Duration::from_secs(8))
}

pub(crate) struct Patience {
    usual: Duration,
    /// For the next attempt.
    pub(crate) limit: Duration,
    failing_since: Option<Duration>,
}

impl Patience {
    /// `extra` is for a call that is known to take longer than most.
    pub(crate) fn new(lease: Duration, extra: Duration) -> Self {
        let usual = lease.max(SHORTEST_LIMIT);
        Self { usual, limit: usual + extra, failing_since: None }
    }

    /// Says whether to try again. A small batch can be much work, as when it deletes large bodies,
    /// so a call that ran out of time gets more.
    pub(crate) fn failed(&mut self, started: Duration, now: Duration) -> bool {
        if now - started < self.limit {
            return now - *self.failing_since.get_or_insert(now) < self.usual;
        }
        let had_less = self.limit < LONGEST_LIMIT;
        (self.limit, self.failing_since) = (LONGEST_LIMIT.min(4 * self.limit), None);
        had_less
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds that each attempt took, if all of them fail after at most `failure` seconds.
    fn attempts(lease: u64, failure: u64) -> Vec<u64> {
        let mut patience = Patience::new(Duration::from_secs(lease), Duration::ZERO);
        let (mut now, mut all) = (Duration::ZERO, Vec::new());
        loop {
            let (started, took) = (now, patience.limit.min(Duration::from_secs(failure)));
            now += took;
            all.push(took.as_secs());
            if !patience.failed(started, now) {
                return all;
            }
        }
    }

    #[test]
    fn a_slow_host_gets_more_time_until_it_is_quick_again() {
        let limits = std::iter::successors(Some(Duration::ZERO), |&last| Some(connect_limit(last)));
        assert_eq!(Vec::from_iter(limits.skip(1).take(4).map(|limit| limit.as_secs())), [2, 4, 8, 8]);
        assert_eq!(connect_limit(Duration::from_millis(10)), Duration::from_secs(2));
    }

    #[test]
    fn a_slow_call_gets_more_time_and_a_failing_one_as_long_as_a_lease() {
        assert_eq!(attempts(1, u64::MAX), [5, 20, 80, 320, 1280, 3600]);
        assert_eq!(attempts(10, 2), [2; 6]);
        assert_eq!(attempts(5, 7), [5, 7, 7]);
    }
}
