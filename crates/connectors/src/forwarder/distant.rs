//! A queue of another broker as a source. A message stays there, unacknowledged, until it is dealt with.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use belfry_message::{Address, Draft, Fingerprint, Name};
use belfry_session::{FailureAction, FailureDecision, Outcome, Refusal, RefusalKind, TransactionId};
use belfry_vhost::now;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use tokio::time::{Instant, sleep_until};

use super::Forwarder;
use super::intake::Intake;
use super::notices::LAST_ERROR;
use super::source::{Arrival, Parcel, Source, Want, digest};
use crate::incident::Trouble;
use crate::link::Link;
use crate::{Context, Remote, RemoteError, RemoteMessage, RemoteOptions, RemoteUrl, Secret, State, Stop};

/// STOMP cannot ask whether a queue is empty, so this much silence is taken to say it.
pub(super) const EMPTY_AFTER: Duration = Duration::from_secs(2);

/// Messages that another consumer has finished would otherwise be remembered for ever.
const MAX_REMEMBERED_COUNTS: usize = 1024;

/// The key `source`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct SourceAddress {
    pub(super) url: RemoteUrl,
    queue: Name,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct OtherBroker {
    pub(super) address: SourceAddress,
    pub(super) takes_empty_bodies: bool,
    pub(super) max_attempts: Option<u32>,
    pub(super) retry_interval: Duration,
}

pub(super) struct Distant<'a> {
    broker: &'a OtherBroker,
    /// Until it fails.
    remote: Option<Remote>,
    intake: Intake,
    /// Soonest first.
    retries: VecDeque<(Instant, Parcel<RemoteMessage>)>,
    /// Failed attempts by idempotency key. It is stored as JSON, under `counts_key`.
    counts: Vec<(String, u32)>,
    counts_key: Name,
    silent_since: Option<Instant>,
}

impl<'de> Deserialize<'de> for SourceAddress {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Secret::deserialize(deserializer)?;
        let (url, queue) = text.expose().split_once("/queue/").unwrap_or((text.expose(), ""));
        let url = url.parse().map_err(D::Error::custom)?;
        let expected = r#"expected a queue after the address, such as "stomp://old:61613/queue/orders""#;
        Ok(Self { url, queue: Address::check_name(queue).map_err(|_| D::Error::custom(expected))? })
    }
}

impl fmt::Display for OtherBroker {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/queue/{}", self.address.url, self.address.queue)
    }
}

impl OtherBroker {
    /// Tries until it works, or the attempts are used up.
    pub(super) async fn subscribe(
        &self,
        forwarder: &Forwarder,
        prefetch: usize,
        context: &Context,
    ) -> Result<(Remote, Intake), Stop> {
        let mut attempts = 0_u32;
        loop {
            let trying = self.try_to_subscribe(forwarder, prefetch, context);
            let error = match context.unless_interrupted(trying).await? {
                Ok(remote) => {
                    context.recovered(Trouble::Outage);
                    let (queue, selector) = (self.address.queue.clone(), forwarder.selector.as_deref());
                    let intake = Intake::new(remote.server(), queue, selector, self.takes_empty_bodies);
                    return Ok((remote, intake));
                }
                Err(error) => format!("{self}: {error}"),
            };
            context.failed(&error);
            attempts = attempts.saturating_add(1);
            if self.max_attempts.is_some_and(|limit| attempts >= limit) {
                return Err(forwarder.deactivation(format!("connection attempt {attempts} failed: {error}")));
            }
            context.report(Trouble::Outage, &error);
            context.show(State::Retrying, error, Some(now().wall.saturating_add(self.retry_interval)));
            context.pause(self.retry_interval).await?;
        }
    }

    async fn try_to_subscribe(
        &self,
        forwarder: &Forwarder,
        prefetch: usize,
        context: &Context,
    ) -> Result<Remote, RemoteError> {
        let limits = &context.node.limits;
        let options = RemoteOptions {
            max_message_size: limits.max_message_size,
            max_header_size: limits.max_header_size,
            max_headers: limits.max_headers,
            ..RemoteOptions::default()
        };
        let mut remote = Remote::connect(&self.address.url, options).await?;
        let selector = forwarder.selector.as_deref().map(|selector| ("selector", selector));
        // RabbitMQ takes /queue/ for a declaration, which makes a misspelt queue and fails on one with arguments.
        let prefix = if remote.server().starts_with("RabbitMQ") { "/amq/queue" } else { "/queue" };
        let (queue, prefetch) = (format!("{prefix}/{}", self.address.queue), prefetch.try_into());
        remote.subscribe(&queue, prefetch.unwrap_or(u32::MAX), selector.as_slice()).await?;
        Ok(remote)
    }

    pub(super) fn fault(&self, error: RemoteError) -> Stop {
        match error {
            RemoteError::Unreadable(_) => self.impasse(error),
            _ => Stop::Fault(format!("{self}: {error}")),
        }
    }

    /// Trying again would only spend the message's attempts on the other broker.
    pub(super) fn impasse(&self, cause: impl fmt::Display) -> Stop {
        Stop::Deactivate {
            cause: format!("{self} has a message that cannot be taken: {cause}"),
            reactivate_after: None,
        }
    }

    /// The same on each delivery of one message, as far as the other broker keeps its id.
    pub(super) fn key_of(&self, message: &RemoteMessage) -> String {
        let (queue, body) = (self.address.queue.as_bytes(), Fingerprint::of(message.body()).0.to_be_bytes());
        digest(&[queue, message.id().as_bytes(), &body])
    }
}

impl<'a> Distant<'a> {
    pub(super) fn new(
        broker: &'a OtherBroker,
        remote: Remote,
        intake: Intake,
        link: &Link,
        context: &Context,
    ) -> Self {
        let counts_key = context.key("attempts");
        let counts = link.recall_json(&counts_key).unwrap_or_default();
        Self {
            broker,
            remote: Some(remote),
            intake,
            retries: VecDeque::new(),
            counts,
            counts_key,
            silent_since: None,
        }
    }

    fn parcel(&self, handle: RemoteMessage) -> Result<Parcel<RemoteMessage>, Stop> {
        let draft = self.intake.admit(&handle).map_err(|cause| self.broker.impasse(cause))?;
        let message = Arc::new(self.intake.message(draft));
        let idempotency_key = self.broker.key_of(&handle);
        let failures =
            self.counts.iter().find(|(key, _)| *key == idempotency_key).map_or(0, |(_, count)| *count);
        Ok(Parcel { id: handle.id().into_owned(), handle, message, idempotency_key, failures })
    }

    fn store_count(&mut self, link: &mut Link, key: &str, count: Option<u32>) {
        let had_one = self.counts.extract_if(.., |(known, _)| known == key).count() > 0;
        self.counts.extend(count.map(|count| (key.to_owned(), count)));
        self.counts.drain(..self.counts.len().saturating_sub(MAX_REMEMBERED_COUNTS));
        if had_one || count.is_some() {
            let transaction = link.begin();
            link.remember_json(transaction, self.counts_key.clone(), &self.counts);
            link.commit(transaction, None).ok();
        }
    }

    fn retry(&mut self, parcel: Parcel<RemoteMessage>, delay: Duration) {
        let due = Instant::now() + delay;
        self.retries.insert(self.retries.partition_point(|(other, _)| *other <= due), (due, parcel));
    }
}

impl Source for Distant<'_> {
    type Handle = RemoteMessage;

    async fn next(&mut self, link: &mut Link, want: Want) -> Result<Arrival<RemoteMessage>, Stop> {
        let Some(remote) = self.remote.as_mut().filter(|_| want.places > 0) else {
            return Ok(Arrival::Event(link.event().await));
        };
        let now = Instant::now();
        self.silent_since = want.is_last_call.then(|| self.silent_since.unwrap_or(now));
        let (retry_due, empty_at) = (self.retries.front().map(|(due, _)| *due), self.silent_since);
        tokio::select! {
            biased;
            event = link.event() => Ok(Arrival::Event(event)),
            () = sleep_until(retry_due.unwrap_or(now)), if retry_due.is_some() => {
                Ok(Arrival::Message(self.retries.pop_front().expect("one is due").1))
            }
            message = remote.next() => {
                self.silent_since = None;
                let message = message.inspect_err(|_| self.remote = None).map_err(|error| self.broker.fault(error));
                self.parcel(message?).map(Arrival::Message)
            }
            () = sleep_until(empty_at.unwrap_or(now) + EMPTY_AFTER), if empty_at.is_some() && retry_due.is_none() => {
                Ok(Arrival::Empty)
            }
        }
    }

    fn accept_in(&mut self, _: &mut Link, _: TransactionId, _: &RemoteMessage) -> bool {
        false
    }

    fn letter(
        &self,
        message: &RemoteMessage,
        outcome: &Outcome,
    ) -> Result<Option<(Address, Draft)>, Refusal> {
        let Outcome::Rule(ruling) = outcome else { return Ok(None) };
        let FailureDecision { error, failures, fate: FailureAction::DeadLetter { queue, is_rejected, .. } } =
            &**ruling
        else {
            return Ok(None);
        };
        let origin = &self.broker.address.queue;
        let explanation = [
            ("original-destination", format!("/queue/{origin}")),
            ("BELFRY_DEAD_REASON", if *is_rejected { "rejected" } else { "exhausted" }.to_owned()),
            ("BELFRY_ATTEMPTS", failures.to_string()),
            (LAST_ERROR, error.clone()),
        ];
        let headers: Vec<_> = message.headers().map(|header| (header.name(), header.value())).collect();
        let explanation = explanation.iter().map(|(name, value)| (*name, value.as_str()));
        let headers = explanation.chain(headers.iter().map(|(name, value)| (&**name, &**value)));
        let content = crate::link::draft(headers, message.body().clone())?.content;
        let draft = message.draft().map_err(|error| Refusal::new(RefusalKind::Invalid, error))?;
        let queue = queue.clone().unwrap_or_else(|| format!("DLQ.{origin}").into());
        Ok(Some((Address::Queue(queue), Draft { content, expiry: Default::default(), ..draft })))
    }

    fn settle(&mut self, link: &mut Link, parcel: Parcel<RemoteMessage>, outcome: Outcome) {
        self.silent_since = None;
        if let Outcome::Rule(ruling) = &outcome
            && let FailureAction::Retry(delay) = ruling.fate
        {
            self.store_count(link, &parcel.idempotency_key, Some(ruling.failures));
            self.retry(Parcel { failures: ruling.failures, ..parcel }, delay);
        } else if outcome == Outcome::Release {
            self.retry(parcel, Duration::ZERO);
        } else {
            self.remote.iter().for_each(|remote| remote.ack(&parcel.handle.ack));
            self.store_count(link, &parcel.idempotency_key, None);
        }
    }

    async fn close(self, link: &mut Link) {
        link.sync().await.ok();
        if let Some(remote) = self.remote {
            remote.close().await.ok();
        }
    }
}
