//! Timeouts and retries for calls to the database.

use std::time::Duration;

/// The least time that a call gets, since a short lease does not make the database any faster.
const SHORTEST_LIMIT: Duration = Duration::from_secs(5);
pub(crate) const LONGEST_LIMIT: Duration = Duration::from_secs(3600);

/// The timeout for connecting, given that the last attempt took `last`. It grows, because an overloaded
/// server would never recover if each connection were abandoned just before it was ready.
pub(crate) fn connect_limit(last: Duration) -> Duration {
    (2 * last).clamp(Duration::from_secs(2), Duration::from_secs(8))
}

/// Decides whether one call is retried, and how long its next attempt may take.
pub(crate) struct RetryDeadline {
    /// The timeout of an ordinary first attempt, and also how long quick failures are retried.
    base_limit: Duration,
    /// The timeout of the next attempt.
    pub(crate) limit: Duration,
    failing_since: Option<Duration>,
}

impl RetryDeadline {
    /// `extra` is for a call that is known to take longer than most.
    pub(crate) fn new(lease: Duration, extra: Duration) -> Self {
        let base_limit = lease.max(SHORTEST_LIMIT);
        Self { base_limit, limit: base_limit + extra, failing_since: None }
    }

    /// Records a failed attempt. One that timed out gets four times as long next, because even a small batch
    /// can be slow, as when it deletes large bodies.
    pub(crate) fn should_retry(&mut self, started: Duration, now: Duration) -> bool {
        if now - started < self.limit {
            return now - *self.failing_since.get_or_insert(now) < self.base_limit;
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
        let mut deadline = RetryDeadline::new(Duration::from_secs(lease), Duration::ZERO);
        let (mut now, mut all) = (Duration::ZERO, Vec::new());
        loop {
            let (started, took) = (now, deadline.limit.min(Duration::from_secs(failure)));
            now += took;
            all.push(took.as_secs());
            if !deadline.should_retry(started, now) {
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
