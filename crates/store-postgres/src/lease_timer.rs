//! Works out how long a node may act on its lease. All times are readings of one monotonic clock.

use std::time::Duration;

/// The node's own countdown of its lease.
///
/// The database counts from when it grants the lease, and the node from before it sent the request. So the
/// node stops first, however slow the reply was.
pub(crate) struct LeaseTimer {
    lease: Duration,
    requested_at: Duration,
    is_over: bool,
}

impl LeaseTimer {
    pub(crate) fn new(lease: Duration, requested_at: Duration) -> Self {
        Self { lease, requested_at, is_over: false }
    }

    /// The time left, or `None` once the node must stop. The last tenth is not used, in case the two clocks
    /// run at different rates.
    pub(crate) fn remaining(&self, now: Duration) -> Option<Duration> {
        let remaining = (self.requested_at + self.lease * 9 / 10).saturating_sub(now);
        (!self.is_over && !remaining.is_zero()).then_some(remaining)
    }

    pub(crate) fn until_renewal(&self, now: Duration) -> Duration {
        (self.requested_at + self.lease / 5).saturating_sub(now)
    }

    /// The timeout of a renewal. It leaves time for another attempt on a new connection.
    pub(crate) fn renewal_limit(&self) -> Duration {
        self.lease * 2 / 5
    }

    /// Restarts the countdown. A reply that arrives after the end is ignored, because the node has begun to
    /// shut down.
    pub(crate) fn renewed(&mut self, requested_at: Duration, now: Duration) {
        if self.remaining(now).is_some() {
            self.requested_at = requested_at;
        }
    }

    pub(crate) fn end(&mut self) {
        self.is_over = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEASE: Duration = Duration::from_secs(5);

    fn at(millis: u64) -> Duration {
        Duration::from_millis(millis)
    }

    #[test]
    fn it_counts_from_the_request_and_not_from_the_reply() {
        let mut timer = LeaseTimer::new(LEASE, at(0));
        assert_eq!((timer.until_renewal(at(300)), timer.remaining(at(300))), (at(700), Some(at(4200))));
        timer.renewed(at(1000), at(4000));
        assert_eq!((timer.until_renewal(at(4000)), timer.remaining(at(5499))), (at(0), Some(at(1))));
        assert_eq!(timer.remaining(at(5500)), None);
    }

    #[test]
    fn once_over_it_stays_over() {
        let (mut late, mut ended) = (LeaseTimer::new(LEASE, at(0)), LeaseTimer::new(LEASE, at(0)));
        late.renewed(at(4400), at(4500));
        ended.end();
        ended.renewed(at(100), at(200));
        assert_eq!((late.remaining(at(4500)), ended.remaining(at(200))), (None, None));
    }

    /// A node whose clock is up to 9% off, and whose requests and replies are slow or lost.
    struct Node {
        rate: f64,
        timer: Option<LeaseTimer>,
        token: u64,
        call: Option<Call>,
    }

    struct Call {
        requested_at: Duration,
        arrives: Duration,
        returns: Duration,
        granted: Option<Option<u64>>,
    }

    #[test]
    fn two_nodes_never_act_at_once() {
        let mut takeovers = 0;
        for seed in 0..40 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut nodes: [Node; 3] = std::array::from_fn(|_| Node {
                rate: 0.91 + 0.18 * random.f64(),
                timer: None,
                token: 0,
                call: None,
            });
            let (mut token, mut expires) = (0, Duration::ZERO);
            for time in (0..12_000).map(|step| at(10 * step)) {
                for node in &mut nodes {
                    let now = time.mul_f64(node.rate);
                    let Some(call) = &mut node.call else {
                        node.timer.take_if(|timer| timer.remaining(now).is_none());
                        if node.timer.as_ref().is_none_or(|timer| timer.until_renewal(now).is_zero()) {
                            let mut delay = || at(if random.u8(..8) == 0 { random.u64(..9000) } else { 10 });
                            let arrives = time + delay();
                            let returns = arrives + delay();
                            node.call = Some(Call { requested_at: now, arrives, returns, granted: None });
                        }
                        continue;
                    };
                    if call.granted.is_none() && call.arrives <= time {
                        let is_renewal = node.timer.is_some();
                        let is_granted = if is_renewal { node.token == token } else { expires <= time };
                        if is_granted {
                            (token, expires) = (token + u64::from(!is_renewal), time + LEASE);
                        }
                        call.granted = Some(is_granted.then_some(token));
                    }
                    let Some(call) = node.call.take_if(|call| call.returns <= time) else { continue };
                    match (&mut node.timer, call.granted.flatten()) {
                        (Some(timer), Some(_)) => timer.renewed(call.requested_at, now),
                        (Some(timer), None) => timer.end(),
                        (None, Some(token)) => {
                            (node.timer, node.token) =
                                (Some(LeaseTimer::new(LEASE, call.requested_at)), token);
                        }
                        (None, None) => {}
                    }
                }
                let acts = |node: &&Node| {
                    node.timer
                        .as_ref()
                        .is_some_and(|timer| timer.remaining(time.mul_f64(node.rate)).is_some())
                };
                assert!(nodes.iter().filter(acts).all(|node| node.token == token), "seed {seed} at {time:?}");
            }
            takeovers += token;
        }
        assert!(takeovers > 200, "{takeovers}");
    }
}
