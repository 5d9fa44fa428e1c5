//! How long a node may act on a lease. Times are those of one monotonic clock.

use std::time::Duration;

/// The database counts a lease from when it grants it, and the node from before it asked, so the
/// node's ends first however slow the answer was.
pub(crate) struct Tenure {
    lease: Duration,
    asked_at: Duration,
    is_over: bool,
}

impl Tenure {
    pub(crate) fn new(lease: Duration, asked_at: Duration) -> Self {
        Self { lease, asked_at, is_over: false }
    }

    /// The last tenth is left unused, for clocks that run at different rates.
    pub(crate) fn left(&self, now: Duration) -> Option<Duration> {
        let left = (self.asked_at + self.lease * 9 / 10).saturating_sub(now);
        (!self.is_over && !left.is_zero()).then_some(left)
    }

    pub(crate) fn until_renewal(&self, now: Duration) -> Duration {
        (self.asked_at + self.lease / 5).saturating_sub(now)
    }

    /// A renewal that takes longer is given up while there is time for one on a new connection.
    pub(crate) fn renewal_limit(&self) -> Duration {
        self.lease * 2 / 5
    }

    /// An answer that comes after the end revives nothing: the node has begun to let go by then.
    pub(crate) fn renewed(&mut self, asked_at: Duration, now: Duration) {
        if self.left(now).is_some() {
            self.asked_at = asked_at;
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
    fn it_counts_from_the_question_and_not_from_the_answer() {
        let mut tenure = Tenure::new(LEASE, at(0));
        assert_eq!((tenure.until_renewal(at(300)), tenure.left(at(300))), (at(700), Some(at(4200))));
        tenure.renewed(at(1000), at(4000));
        assert_eq!((tenure.until_renewal(at(4000)), tenure.left(at(5499))), (at(0), Some(at(1))));
        assert_eq!(tenure.left(at(5500)), None);
    }

    #[test]
    fn once_over_it_stays_over() {
        let (mut late, mut ended) = (Tenure::new(LEASE, at(0)), Tenure::new(LEASE, at(0)));
        late.renewed(at(4400), at(4500));
        ended.end();
        ended.renewed(at(100), at(200));
        assert_eq!((late.left(at(4500)), ended.left(at(200))), (None, None));
    }

    /// A node whose clock is up to 9% off, and whose questions and answers are slow or lost.
    struct Node {
        rate: f64,
        tenure: Option<Tenure>,
        token: u64,
        call: Option<Call>,
    }

    struct Call {
        asked_at: Duration,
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
                tenure: None,
                token: 0,
                call: None,
            });
            let (mut token, mut expires) = (0, Duration::ZERO);
            for time in (0..12_000).map(|step| at(10 * step)) {
                for node in &mut nodes {
                    let now = time.mul_f64(node.rate);
                    let Some(call) = &mut node.call else {
                        node.tenure.take_if(|tenure| tenure.left(now).is_none());
                        if node.tenure.as_ref().is_none_or(|tenure| tenure.until_renewal(now).is_zero()) {
                            let mut delay = || at(if random.u8(..8) == 0 { random.u64(..9000) } else { 10 });
                            let arrives = time + delay();
                            let returns = arrives + delay();
                            node.call = Some(Call { asked_at: now, arrives, returns, granted: None });
                        }
                        continue;
                    };
                    if call.granted.is_none() && call.arrives <= time {
                        let is_renewal = node.tenure.is_some();
                        let is_granted = if is_renewal { node.token == token } else { expires <= time };
                        if is_granted {
                            (token, expires) = (token + u64::from(!is_renewal), time + LEASE);
                        }
                        call.granted = Some(is_granted.then_some(token));
                    }
                    let Some(call) = node.call.take_if(|call| call.returns <= time) else { continue };
                    match (&mut node.tenure, call.granted.flatten()) {
                        (Some(tenure), Some(_)) => tenure.renewed(call.asked_at, now),
                        (Some(tenure), None) => tenure.end(),
                        (None, Some(token)) => {
                            (node.tenure, node.token) = (Some(Tenure::new(LEASE, call.asked_at)), token);
                        }
                        (None, None) => {}
                    }
                }
                let acts = |node: &&Node| {
                    node.tenure.as_ref().is_some_and(|tenure| tenure.left(time.mul_f64(node.rate)).is_some())
                };
                assert!(nodes.iter().filter(acts).all(|node| node.token == token), "seed {seed} at {time:?}");
            }
            takeovers += token;
        }
        assert!(takeovers > 200, "{takeovers}");
    }
}
