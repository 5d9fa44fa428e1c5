//! The loop that keeps up to `concurrency` messages on their way to an endpoint.

use std::collections::VecDeque;
use std::time::Duration;

use belfry_session::{Event, FailureAction, FailureDecision, Outcome, Refusal};
use belfry_vhost::now;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep, sleep_until};

use super::Forwarder;
use super::http::{Answer, Caller};
use super::rules::{OnExhausted, Verdict};
use super::source::{Arrival, Parcel, Source, Want};
use crate::context::ROOM_CHECK;
use crate::incident::Trouble;
use crate::link::Link;
use crate::{Context, State, Stop};

/// A queue wakes a retry just after its time.
const RETRY_SLACK: Duration = Duration::from_millis(50);

/// Each message has a place from its request, through the storing of its notices, to the end of
/// the pause after it.
pub(super) struct Pump<'a, S: Source> {
    forwarder: &'a Forwarder,
    context: &'a Context,
    caller: &'a Caller<'a>,
    link: Link,
    source: S,
    requests: FuturesUnordered<BoxFuture<'a, Attempt<S::Handle>>>,
    /// Commits are answered in order.
    storing: VecDeque<Sequel<S::Handle>>,
    pauses: FuturesUnordered<BoxFuture<'a, Result<(), Stop>>>,
    /// How often in a row the endpoint was found down. Meanwhile one message at a time tries it.
    outages: u32,
    /// Until then, a message that has failed waits in the source.
    last_retry_due: Option<Instant>,
    is_retrying: bool,
    lacks_room: bool,
    shown: &'static str,
    /// Nothing more is taken, and what has begun is finished.
    ending: Option<Stop>,
}

struct Attempt<H> {
    parcel: Parcel<H>,
    number: u32,
    answer: Answer,
}

/// What is left to do for a message once its notices are stored.
struct Sequel<H> {
    settlement: Option<(Parcel<H>, Outcome)>,
    pause: Duration,
}

impl<'a, S: Source<Handle: 'a>> Pump<'a, S> {
    pub(super) fn new(
        forwarder: &'a Forwarder,
        context: &'a Context,
        caller: &'a Caller<'a>,
        link: Link,
        source: S,
    ) -> Self {
        Self {
            forwarder,
            context,
            caller,
            link,
            source,
            requests: FuturesUnordered::new(),
            storing: VecDeque::new(),
            pauses: FuturesUnordered::new(),
            outages: 0,
            last_retry_due: None,
            is_retrying: false,
            lacks_room: false,
            shown: "",
            ending: None,
        }
    }

    pub(super) async fn run(mut self) -> Result<(), Stop> {
        let mut interrupted = std::pin::pin!(self.context.interrupted());
        while self.ending.is_none() || !self.requests.is_empty() || !self.storing.is_empty() {
            let (want, retry_due) = (self.take_stock(), self.last_retry_due);
            let step = tokio::select! {
                biased;
                () = &mut interrupted, if self.ending.is_none() => Err(Stop::Interrupted),
                Some(attempt) = self.requests.next() => self.conclude(attempt).map_err(Stop::from),
                Some(paused) = self.pauses.next() => paused,
                arrival = self.source.next(&mut self.link, want) => match arrival {
                    Ok(Arrival::Empty) => break,
                    Ok(Arrival::Message(parcel)) => {
                        self.send(parcel);
                        Ok(())
                    }
                    Ok(Arrival::Event(Event::Outcome { confirm_id: Some(_), result })) => self.stored(result.map(drop)),
                    other => other.map(drop),
                },
                () = async { sleep(ROOM_CHECK).await }, if self.lacks_room => Ok(()),
                () = async { sleep_until(retry_due.expect("it is checked")).await }, if retry_due.is_some() => {
                    self.last_retry_due = None;
                    Ok(())
                }
            };
            self.ending = self.ending.take().or(step.err());
        }
        self.source.close(&mut self.link).await;
        self.ending.map_or(Ok(()), Err)
    }

    /// Says how many more messages can be taken, and shows operators the state.
    fn take_stock(&mut self) -> Want {
        let taken = self.requests.len() + self.storing.len() + self.pauses.len();
        let reply_queue = self.forwarder.notices.reply_queue.as_ref();
        let room = reply_queue.map_or(usize::MAX, |queue| self.context.room(&queue.0));
        self.lacks_room = room == 0;
        let limit = match self.outages {
            _ if self.ending.is_some() => 0,
            0 => self.forwarder.concurrency.min(room),
            _ => room.min(1),
        };
        let is_idle = taken == 0 && self.last_retry_due.is_none();
        self.is_retrying &= !is_idle;
        let (state, reason) = match taken {
            _ if self.is_retrying => (State::Retrying, ""),
            0 if self.lacks_room => (State::Waiting, "waiting for room in its reply queue"),
            0 => (State::Waiting, "waiting for messages"),
            _ => (State::Running, "forwarding"),
        };
        if std::mem::replace(&mut self.shown, reason) != reason && !self.is_retrying {
            self.context.show(state, reason, None);
        }
        let places = limit.saturating_sub(taken);
        Want { places, is_last_call: self.forwarder.cron.is_some() && is_idle && places > 0 }
    }

    fn send(&mut self, parcel: Parcel<S::Handle>) {
        let (caller, number) = (self.caller, self.forwarder.rules.attempt_after(parcel.failures));
        self.requests.push(Box::pin(async move {
            let answer = caller.call(&parcel, number).await;
            Attempt { parcel, number, answer }
        }));
    }

    fn conclude(&mut self, attempt: Attempt<S::Handle>) -> Result<(), Refusal> {
        let verdict = self.forwarder.rules.judge(&attempt.answer, attempt.number, self.outages);
        let (outcome, pause) = self.consequence(&attempt, verdict);
        self.note(&attempt, verdict);

        let Attempt { parcel, answer, .. } = attempt;
        let mut notices = self.forwarder.notices.of_attempt(&parcel, &answer, verdict)?;
        notices.extend(self.source.letter(&parcel.handle, &outcome)?);
        if notices.is_empty() {
            self.finish(Sequel { settlement: Some((parcel, outcome)), pause });
            return Ok(());
        }
        let (transaction, confirm_id) = (self.link.begin(), self.link.confirm_id());
        for (queue, draft) in notices {
            self.link.send_in(transaction, &queue, draft)?;
        }
        let is_settled =
            outcome == Outcome::Accept && self.source.accept_in(&mut self.link, transaction, &parcel.handle);
        self.link.commit_ignoring_limits(transaction, confirm_id)?;
        let settlement = (!is_settled).then_some((parcel, outcome));
        self.storing.push_back(Sequel { settlement, pause });
        Ok(())
    }

    /// How the message is settled, and how long its place then stays taken.
    fn consequence(&mut self, attempt: &Attempt<S::Handle>, verdict: Verdict) -> (Outcome, Duration) {
        let Forwarder { interval, concurrency, ref rules, .. } = *self.forwarder;
        let (fate, pause) = match verdict {
            Verdict::Delivered => return (Outcome::Accept, interval),
            Verdict::Outage(wait) => return (Outcome::Release, wait),
            // Back at the head of its queue, it is the next to be taken.
            Verdict::Retry(delay) if concurrency == 1 => (FailureAction::Retry(Duration::ZERO), delay),
            Verdict::Retry(delay) => {
                self.last_retry_due = self.last_retry_due.max(Some(Instant::now() + delay + RETRY_SLACK));
                (FailureAction::Retry(delay), interval)
            }
            Verdict::Refused(action) | Verdict::Exhausted(action) => {
                let fate = match action {
                    OnExhausted::Deactivate => FailureAction::Retry(Duration::ZERO),
                    OnExhausted::Drop => FailureAction::Drop,
                    OnExhausted::Hold => FailureAction::Hold,
                    OnExhausted::DeadLetter => FailureAction::DeadLetter {
                        message: attempt.parcel.message.clone(),
                        queue: rules.fail_queue.as_ref().map(|queue| queue.0.clone()),
                        is_rejected: matches!(verdict, Verdict::Refused(_)),
                    },
                };
                (fate, interval)
            }
        };
        let ruling = FailureDecision { error: attempt.answer.to_string(), failures: attempt.number, fate };
        (Outcome::Rule(Box::new(ruling)), pause)
    }

    /// Counts an attempt, and tells operators and alerts of it.
    fn note(&mut self, Attempt { parcel, number, answer }: &Attempt<S::Handle>, verdict: Verdict) {
        let context = self.context;
        self.is_retrying = matches!(verdict, Verdict::Outage(_) | Verdict::Retry(_));
        if let Verdict::Outage(_) = verdict {
            // Requests that were under way together count as one.
            self.outages = self.outages.saturating_add((self.outages == 0 || self.pauses.is_empty()).into());
            context.report(Trouble::Outage, answer);
        } else if !matches!(answer, Answer::Unreachable(_)) {
            self.outages = 0;
            context.recovered(Trouble::Outage);
        }
        match verdict {
            Verdict::Delivered => {
                context.count(|counters| counters.messages += 1);
                // A request that was under way when the forwarder gave up is no recovery.
                if self.ending.is_none() {
                    context.recovered(Trouble::Stopped);
                }
                return;
            }
            Verdict::Outage(wait) | Verdict::Retry(wait) => {
                context.show(State::Retrying, answer.to_string(), Some(now().wall.saturating_add(wait)));
            }
            Verdict::Exhausted(OnExhausted::Deactivate) => {
                let cause = format!("attempt {number} for message {} failed: {answer}", parcel.id);
                if !matches!(self.ending, Some(Stop::Deactivate { .. })) {
                    self.ending = Some(self.forwarder.deactivation(cause));
                }
            }
            Verdict::Refused(_) | Verdict::Exhausted(_) => context.count(|counters| counters.given_up += 1),
        }
        context.failed(answer);
    }

    fn stored(&mut self, result: Result<(), Refusal>) -> Result<(), Stop> {
        let sequel = self.storing.pop_front().expect("each commit is answered once");
        result?;
        self.finish(sequel);
        Ok(())
    }

    fn finish(&mut self, Sequel { settlement, pause }: Sequel<S::Handle>) {
        if let Some((parcel, outcome)) = settlement {
            self.source.settle(&mut self.link, parcel, outcome);
        }
        if !pause.is_zero() {
            self.pauses.push(Box::pin(self.context.pause(pause)));
        }
    }
}
