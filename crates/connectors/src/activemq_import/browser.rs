//! Lists an ActiveMQ scheduler's jobs with its `BROWSE` action.

use std::collections::{BTreeMap, HashSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use belfry_message::Name;
use bytes::Bytes;

use crate::stomp_client::{ClientOptions, RemoteError, RemoteUrl, StompClient};

const MANAGEMENT: &str = "/topic/ActiveMQ.Scheduler.Management";

/// A queue loses no reply if the reader is slow. Grouped jobs use a topic, which discards the replies
/// that the selector excludes.
const REPLIES: &str = "/temp-queue/belfry-import";
const GROUPED_REPLIES: &str = "/temp-topic/belfry-import";

/// An unknown transformation keeps ActiveMQ from deserializing object messages. Otherwise it would drop
/// the connection at the first class that it lacks.
const NO_TRANSFORMATION: (&str, &str) = ("transformation", "belfry-import");

/// ActiveMQ's own limit.
const MAX_BODY_BYTES: usize = 100 << 20;

/// A connection to ActiveMQ that sends `BROWSE` requests and collects the replies.
pub(super) struct Browser {
    client: StompClient,
    timeout: Duration,
}

/// One reply to `BROWSE`: a job's message as it was first sent.
#[derive(Debug)]
pub(super) struct Reply {
    pub(super) id: Name,
    pub(super) headers: BTreeMap<String, String>,
    pub(super) body: Bytes,
}

/// Why ActiveMQ's jobs could not be read.
#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error(transparent)]
    Remote(#[from] RemoteError),
    #[error("it is not ActiveMQ Classic, but calls itself {0:?}")]
    OtherBroker(String),
    #[error("it fails to send some jobs; without the XStream library it cannot show a body of bytes")]
    LostReplies,
}

impl Reply {
    /// ActiveMQ numbers every message that its scheduler sends, including those that it then drops.
    pub(super) fn serial_number(&self) -> Option<u64> {
        self.headers.get("message-id")?.rsplit(':').next()?.parse().ok()
    }
}

impl Browser {
    pub(super) async fn connect(url: &RemoteUrl, timeout: Duration) -> Result<Self, ImportError> {
        let options = ClientOptions { timeout, max_message_size: MAX_BODY_BYTES, ..ClientOptions::default() };
        let mut client = StompClient::connect(url, options).await?;
        if !client.server().starts_with("ActiveMQ/") {
            return Err(ImportError::OtherBroker(client.server().to_owned()));
        }
        client.subscribe_auto_ack(REPLIES, &[NO_TRANSFORMATION]).await?;
        Ok(Self { client, timeout })
    }

    /// Every job, soonest first.
    pub(super) async fn all(&mut self, each: impl FnMut(Reply)) -> Result<(), ImportError> {
        self.browse(REPLIES, &[], each).await
    }

    /// The jobs that next fire within these milliseconds.
    pub(super) async fn window(
        &mut self,
        window: RangeInclusive<u64>,
        each: impl FnMut(Reply),
    ) -> Result<(), ImportError> {
        let [start, end] = [window.start(), window.end()].map(u64::to_string);
        self.browse(REPLIES, &[("ACTION_START_TIME", &start), ("ACTION_END_TIME", &end)], each).await
    }

    pub(super) async fn due(&mut self, window: RangeInclusive<u64>) -> Result<HashSet<Name>, ImportError> {
        let mut ids = HashSet::new();
        self.window(window, |reply| ids.extend([reply.id])).await?;
        Ok(ids)
    }

    /// The jobs that have a message group. No reply shows that, but a selector sees it.
    pub(super) async fn grouped(&mut self) -> Result<HashSet<Name>, ImportError> {
        let selector = ("selector", "JMSXGroupID IS NOT NULL OR scheduledJobId IS NULL");
        self.client.subscribe_auto_ack(GROUPED_REPLIES, &[NO_TRANSFORMATION, selector]).await?;
        let mut ids = HashSet::new();
        self.browse(GROUPED_REPLIES, &[], |reply| ids.extend([reply.id])).await?;
        Ok(ids)
    }

    pub(super) async fn close(self) -> Result<(), ImportError> {
        Ok(self.client.close().await?)
    }

    async fn browse(
        &mut self,
        reply_to: &str,
        window: &[(&str, &str)],
        mut each: impl FnMut(Reply),
    ) -> Result<(), ImportError> {
        self.client.send(
            MANAGEMENT,
            &[&[("AMQ_SCHEDULER_ACTION", "BROWSE"), ("reply-to", reply_to)], window].concat(),
        );
        // BROWSE has no end marker. ActiveMQ sends all replies before it reads on, so this message is one.
        self.client.send(reply_to, &[]);
        loop {
            let message = match tokio::time::timeout(self.timeout, self.client.next()).await {
                // ActiveMQ's automatic acknowledgements get out of step when it drops a reply.
                Ok(Err(RemoteError::Refused(cause))) if cause.starts_with("Unmatched acknowledge") => {
                    return Err(ImportError::LostReplies);
                }
                Ok(message) => message?,
                Err(_) => return Err(RemoteError::Silent(self.timeout).into()),
            };
            let Some(id) = message.header("scheduledJobId") else { return Ok(()) };
            // ActiveMQ holds its next frame back until TCP acknowledges this one, which otherwise takes 40 ms.
            self.client.heart_beat();
            let headers =
                message.headers().map(|header| (header.name().into_owned(), header.value().into_owned()));
            each(Reply { id: id.into(), headers: headers.collect(), body: message.body().clone() });
        }
    }
}
