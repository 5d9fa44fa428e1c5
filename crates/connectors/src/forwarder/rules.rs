//! What an endpoint's answer means for a message.

use std::time::Duration;

use serde::Deserialize;

use super::http::Answer;
use crate::values::QueueName;

const OUTAGE_STATUSES: [u16; 4] = [429, 502, 503, 504];

/// With one retry interval, the wait during an outage doubles from at least the first to the second.
const SHORTEST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Rules {
    /// The last one repeats.
    pub(super) delays: Vec<Duration>,
    pub(super) waits_out_outages: bool,
    pub(super) max_attempts: Option<u32>,
    pub(super) final_statuses: Vec<u16>,
    pub(super) retries_soap_faults: bool,
    pub(super) on_exhausted: OnExhausted,
    pub(super) fail_queue: Option<QueueName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum OnExhausted {
    Deactivate,
    Drop,
    Hold,
    DeadLetter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Delivered,
    /// No attempt is spent.
    Outage(Duration),
    Retry(Duration),
    /// The endpoint will never take it.
    Refused(OnExhausted),
    Exhausted(OnExhausted),
}

impl Rules {
    /// The number of the attempt that follows these failures.
    pub(super) fn attempt_after(&self, failures: u32) -> u32 {
        // Such a message has deactivated the forwarder, which has been activated since.
        let starts_afresh = self.on_exhausted == OnExhausted::Deactivate && self.is_last(failures);
        if starts_afresh { 1 } else { failures.saturating_add(1) }
    }

    fn is_last(&self, attempt: u32) -> bool {
        self.max_attempts.is_some_and(|limit| attempt >= limit)
    }

    /// `outages` is how often in a row the endpoint has been found down.
    pub(super) fn judge(&self, answer: &Answer, attempt: u32, outages: u32) -> Verdict {
        let (is_outage, retry_after) = match answer {
            Answer::Unreachable(_) => (true, None),
            Answer::Broken(_) => (false, None),
            Answer::Response(response) if response.status.is_success() => {
                if response.soap_fault.is_none() || !self.retries_soap_faults {
                    return Verdict::Delivered;
                }
                (false, response.retry_after)
            }
            Answer::Response(response) if self.final_statuses.contains(&response.status.as_u16()) => {
                let drops = self.on_exhausted == OnExhausted::Drop;
                return Verdict::Refused(if drops { OnExhausted::Drop } else { OnExhausted::DeadLetter });
            }
            Answer::Response(response) => {
                (OUTAGE_STATUSES.contains(&response.status.as_u16()), response.retry_after)
            }
        };
        let asked = retry_after.unwrap_or_default().min(LONGEST_RETRY_AFTER);
        if is_outage && self.waits_out_outages {
            Verdict::Outage(self.backoff(outages).max(asked))
        } else if self.is_last(attempt) {
            Verdict::Exhausted(self.on_exhausted)
        } else {
            Verdict::Retry(self.delay(attempt - 1).max(asked))
        }
    }

    fn delay(&self, earlier_failures: u32) -> Duration {
        self.delays[(earlier_failures as usize).min(self.delays.len() - 1)]
    }

    fn backoff(&self, outages: u32) -> Duration {
        let delay = self.delay(outages).max(SHORTEST_BACKOFF);
        match self.delays[..] {
            [_] => delay.saturating_mul(2u32.saturating_pow(outages)).min(LONGEST_BACKOFF.max(delay)),
            _ => delay,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::http::Response;
    use super::*;

    fn seconds(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    fn rules(delays: &[u64]) -> Rules {
        Rules {
            delays: delays.iter().copied().map(seconds).collect(),
            waits_out_outages: true,
            max_attempts: Some(4),
            final_statuses: vec![404, 429],
            retries_soap_faults: false,
            on_exhausted: OnExhausted::Deactivate,
            fail_queue: None,
        }
    }

    fn status(status: u16, retry_after: Option<u64>) -> Answer {
        let (status, retry_after) = (status.try_into().unwrap(), retry_after.map(seconds));
        Answer::Response(Response { status, retry_after, ..Response::default() })
    }

    #[test]
    fn the_last_delay_repeats_until_the_last_attempt() {
        let verdicts = [1, 2, 3, 4].map(|attempt| rules(&[1, 5]).judge(&status(500, None), attempt, 0));
        assert_eq!(verdicts[..3], [1, 5, 5].map(|delay| Verdict::Retry(seconds(delay))));
        assert_eq!(verdicts[3], Verdict::Exhausted(OnExhausted::Deactivate));
    }

    #[test]
    fn an_outage_backs_off_and_never_exhausts() {
        let down = Answer::Unreachable(String::new());
        let waits = |delays| [0, 1, 2, 6, u32::MAX].map(|outages| rules(delays).judge(&down, 4, outages));
        assert_eq!(waits(&[1]), [1, 2, 4, 60, 60].map(|wait| Verdict::Outage(seconds(wait))));
        assert_eq!(waits(&[300]), [Verdict::Outage(seconds(300)); 5]);
        assert_eq!(waits(&[2, 90]), [2, 90, 90, 90, 90].map(|wait| Verdict::Outage(seconds(wait))));
        assert_eq!(waits(&[0])[0], Verdict::Outage(SHORTEST_BACKOFF));
    }

    #[test]
    fn retry_after_only_lengthens_a_wait_and_at_most_to_a_day() {
        let judge = |answer| rules(&[10]).judge(&answer, 1, 0);
        assert_eq!(judge(status(500, Some(3))), Verdict::Retry(seconds(10)));
        assert_eq!(judge(status(503, Some(30))), Verdict::Outage(seconds(30)));
        assert_eq!(judge(status(500, Some(u64::MAX))), Verdict::Retry(LONGEST_RETRY_AFTER));
    }

    #[test]
    fn a_final_status_is_final_even_if_it_could_be_an_outage() {
        assert_eq!(rules(&[1]).judge(&status(429, None), 1, 0), Verdict::Refused(OnExhausted::DeadLetter));
    }
}
