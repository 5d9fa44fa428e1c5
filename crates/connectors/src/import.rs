//! Reads the pending jobs of a running ActiveMQ Classic, and says how Belfry would schedule them.

mod browser;
mod cron;
mod hidden;
mod job;
mod times;

use std::collections::HashSet;
use std::time::Duration;

use belfry_scheduler::Zone;
use belfry_vhost::now;

use self::browser::{Browser, Reply};
use crate::RemoteUrl;

pub use self::browser::ImportError;
pub use self::job::{NewJob, OldJob, Verdict};

/// How often the whole list is read, to tell hidden jobs from chance.
const PASSES: usize = 3;

#[derive(Debug)]
pub struct OldJobs {
    /// Soonest first.
    pub jobs: Vec<OldJob>,
    /// How many more it has and does not show.
    pub hidden: u64,
}

impl OldJobs {
    /// `zone` is the one that ActiveMQ runs in. Nothing there is changed.
    pub async fn read(url: &RemoteUrl, zone: &Zone, timeout: Duration) -> Result<Self, ImportError> {
        let mut browser = Browser::connect(url, timeout).await?;
        let (mut replies, mut passes, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        for _ in 0..PASSES {
            let mut numbers = Vec::new();
            let keep = |reply: Reply| {
                numbers.extend(reply.serial_number().map(|number| (reply.id.clone(), number)));
                if seen.insert(reply.id.clone()) {
                    replies.push(reply);
                }
            };
            browser.all(keep).await?;
            passes.push(numbers);
        }
        let grouped = browser.grouped().await?;
        let guesses = replies.iter().map(|reply| (reply.id.clone(), job::first_due(reply))).collect();
        let due = async |window| browser.due(window).await;
        let times = times::find(guesses, now().wall.as_millis(), due).await?;
        let mut hidden = hidden::between(&passes);
        let shown = || times.values().map(|next| next.at.as_millis());
        if let Some((first, last)) = shown().min().zip(shown().max()) {
            hidden += hidden::at_the_ends(&mut browser, first..=last).await?;
        }
        browser.close().await?;

        let translate = |reply: &Reply| {
            OldJob::new(reply, times.get(&reply.id).copied(), grouped.contains(&reply.id), zone, now().wall)
        };
        Ok(Self { jobs: replies.iter().map(translate).collect(), hidden })
    }
}
