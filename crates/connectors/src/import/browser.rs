//! ActiveMQ's `BROWSE`.

use std::collections::{BTreeMap, HashSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use belfry_message::Name;
use bytes::Bytes;

use crate::{Remote, RemoteError, RemoteOptions, RemoteUrl};

const MANAGEMENT: &str = "/topic/ActiveMQ.Scheduler.Management";

/// A queue loses no reply to a slow reader. A topic forgets those that its selector passes over.
const REPLIES: &str = "/temp-queue/belfry-import";
const GROUPED_REPLIES: &str = "/temp-topic/belfry-import";

/// Under a name that it does not know, ActiveMQ does not deserialize object messages. It would drop
/// the connection at the first class that it lacks.
const NO_TRANSFORMATION: (&str, &str) = ("transformation", "belfry-import");

/// ActiveMQ's own limit.
const MAX_BODY_BYTES: usize = 100 << 20;

pub(super) struct Browser {
    remote: Remote,
    timeout: Duration,
}

/// One job, as it was first sent.
#[derive(Debug)]
pub(super) struct Reply {
    pub(super) id: Name,
    pub(super) headers: BTreeMap<String, String>,
    pub(super) body: Bytes,
}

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
    /// ActiveMQ numbers all that its scheduler sends, also what it then drops.
    pub(super) fn serial_number(&self) -> Option<u64> {
        self.headers.get("message-id")?.rsplit(':').next()?.parse().ok()
    }
}

impl Browser {
    pub(super) async fn connect(url: &RemoteUrl, timeout: Duration) -> Result<Self, ImportError> {
        let options = RemoteOptions { timeout, max_message_size: MAX_BODY_BYTES, ..RemoteOptions::default() };
        let mut remote = Remote::connect(url, options).await?;
        if !remote.server().starts_with("ActiveMQ/") {
            return Err(ImportError::OtherBroker(remote.server().to_owned()));
        }
        remote.listen(REPLIES, &[NO_TRANSFORMATION]).await?;
        Ok(Self { remote, timeout })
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
        self.remote.listen(GROUPED_REPLIES, &[NO_TRANSFORMATION, selector]).await?;
        let mut ids = HashSet::new();
        self.browse(GROUPED_REPLIES, &[], |reply| ids.extend([reply.id])).await?;
        Ok(ids)
    }

    pub(super) async fn close(self) -> Result<(), ImportError> {
        Ok(self.remote.close().await?)
    }

    async fn browse(
        &mut self,
        reply_to: &str,
        window: &[(&str, &str)],
        mut each: impl FnMut(Reply),
    ) -> Result<(), ImportError> {
        self.remote.post(
            MANAGEMENT,
            &[&[("AMQ_SCHEDULER_ACTION", "BROWSE"), ("reply-to", reply_to)], window].concat(),
        );
        // BROWSE has no end marker, but it has sent every reply before the next frame is read.
        self.remote.post(reply_to, &[]);
        loop {
            let message = match tokio::time::timeout(self.timeout, self.remote.next()).await {
                // Its own acknowledgements get out of step when it drops a reply.
                Ok(Err(RemoteError::Refused(cause))) if cause.starts_with("Unmatched acknowledge") => {
                    return Err(ImportError::LostReplies);
                }
                Ok(message) => message?,
                Err(_) => return Err(RemoteError::Silent(self.timeout).into()),
            };
            let Some(id) = message.header("scheduledJobId") else { return Ok(()) };
            // ActiveMQ holds its next frame back until TCP acknowledges this one, which otherwise takes 40 ms.
            self.remote.beat();
            let headers =
                message.headers().map(|header| (header.name().into_owned(), header.value().into_owned()));
            each(Reply { id: id.into(), headers: headers.collect(), body: message.body().clone() });
        }
    }
}
