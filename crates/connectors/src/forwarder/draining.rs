//! Moving another broker's queue into one here.

use std::collections::VecDeque;

use belfry_message::Draft;
use belfry_session::RefusalKind;
use futures_util::FutureExt;
use tokio::time::timeout;

use super::Forwarder;
use super::distant::{EMPTY_AFTER, OtherBroker};
use super::intake::Intake;
use crate::context::ROOM_CHECK;
use crate::incident::Trouble;
use crate::link::Link;
use crate::values::QueueName;
use crate::{Context, Remote, RemoteMessage, State, Stop};

const PREFETCH: usize = 256;
const MAX_BATCH_BYTES: u64 = 4 << 20;

pub(super) async fn run(
    forwarder: &Forwarder,
    broker: &OtherBroker,
    queue: &QueueName,
    link: Link,
    context: &Context,
) -> Result<(), Stop> {
    context.make_queue(queue)?;
    let prefetch = if forwarder.interval.is_zero() { PREFETCH } else { 1 };
    let (remote, intake) = broker.subscribe(forwarder, prefetch, context).await?;
    let latest = link.recall_json(&context.key("moved")).unwrap_or_default();
    let mut drain = Drain { forwarder, broker, queue, context, link, remote, intake, latest };
    let ending = drain.run().await;
    if !matches!(ending, Err(Stop::Fault(_))) {
        drain.remote.close().await.ok();
    }
    ending
}

struct Drain<'a> {
    forwarder: &'a Forwarder,
    broker: &'a OtherBroker,
    queue: &'a QueueName,
    context: &'a Context,
    link: Link,
    remote: Remote,
    intake: Intake,
    /// The keys of all that the other broker may not have seen acknowledged, stored with the messages.
    latest: VecDeque<String>,
}

impl Drain<'_> {
    async fn run(&mut self) -> Result<(), Stop> {
        loop {
            while self.context.room(&self.queue.0) == 0 {
                self.context.show(State::Waiting, "waiting for room in its queue", None);
                self.context.pause(ROOM_CHECK).await?;
            }
            self.context.show(State::Waiting, "waiting for messages", None);
            let Some(batch) = self.next_batch().await? else { return Ok(()) };
            self.context.show(State::Running, "storing messages", None);
            // Those ahead of a message that cannot be taken still move, so that it is the first that is left.
            let (mut admitted, mut impasse) = (Vec::new(), None);
            for message in &batch {
                match self.intake.admit(message) {
                    Ok(draft) => admitted.push((message, draft)),
                    Err(cause) => {
                        impasse = Some(self.broker.impasse(cause));
                        break;
                    }
                }
            }
            let count = admitted.len();
            self.store(admitted).await?;
            batch[..count].iter().for_each(|message| self.remote.ack(&message.ack));
            impasse.map_or(Ok(()), Err)?;
            self.context.recovered(Trouble::Stopped);
            if !self.forwarder.interval.is_zero() {
                self.context.pause(self.forwarder.interval).await?;
            }
        }
    }

    /// One message, and those that have come behind it. `None` ends a run that a tick began.
    async fn next_batch(&mut self) -> Result<Option<Vec<RemoteMessage>>, Stop> {
        let first = match self.forwarder.cron {
            Some(_) => self.context.unless_interrupted(timeout(EMPTY_AFTER, self.remote.next())).await?.ok(),
            None => Some(self.context.unless_interrupted(self.remote.next()).await?),
        };
        let (most, most_bytes) = self.context.broker.publisher().room(&self.queue.0);
        let (mut next, mut batch, mut bytes) = (first, Vec::new(), 0);
        while let Some(message) = next.transpose().map_err(|error| self.broker.fault(error))? {
            bytes += message.body().len() as u64;
            batch.push(message);
            let has_room =
                bytes < most_bytes.min(MAX_BATCH_BYTES) && (batch.len() as u64) < most.min(PREFETCH as u64);
            next = has_room.then(|| self.remote.next().now_or_never()).flatten();
        }
        Ok(Some(batch).filter(|batch| !batch.is_empty()))
    }

    async fn store(&mut self, batch: Vec<(&RemoteMessage, Draft)>) -> Result<(), Stop> {
        let (transaction, mut count) = (self.link.begin(), 0);
        for (message, draft) in batch {
            let key = self.broker.key_of(message);
            if message.header("redelivered").as_deref() == Some("true") && self.latest.contains(&key) {
                continue;
            }
            self.link.send_in(transaction, &self.queue.address(), draft).map_err(
                |refusal| match refusal.kind {
                    RefusalKind::Invalid | RefusalKind::TooLarge => self.broker.impasse(refusal),
                    _ => refusal.into(),
                },
            )?;
            self.latest.push_back(key);
            count += 1;
        }
        self.latest.drain(..self.latest.len().saturating_sub(2 * PREFETCH));
        self.link.remember_json(transaction, self.context.key("moved"), &self.latest);
        self.link.finish_regardless(transaction).await?;
        self.context.count(|counters| counters.messages += count);
        Ok(())
    }
}
