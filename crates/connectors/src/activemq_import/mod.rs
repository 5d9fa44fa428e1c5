//! Reads the pending jobs of a running ActiveMQ Classic, and translates their schedules for Belfry.
//!
//! `browser` lists the jobs, `due_times` finds when each fires next, `hidden` counts those that are not
//! listed, and `job` translates one. The command line does the importing.

mod browser;
mod cron;
mod due_times;
mod hidden;
mod job;

use std::collections::HashSet;
use std::time::Duration;

use belfry_scheduler::Zone;
use belfry_vhost::now;

use self::browser::{Browser, Reply};
use crate::stomp_client::RemoteUrl;

pub use self::browser::ImportError;
pub use self::job::{NewJob, OldJob, Verdict};

/// How many times the whole list is read, to tell hidden jobs from chance gaps in the serial numbers.
const PASSES: usize = 3;

/// The pending jobs of an ActiveMQ broker.
#[derive(Debug)]
pub struct OldJobs {
    /// Soonest first.
    pub jobs: Vec<OldJob>,
    /// How many more jobs ActiveMQ has but leaves out of its replies.
    pub hidden: u64,
}

impl OldJobs {
    /// Reads the jobs without changing them. `zone` is the time zone that ActiveMQ runs in.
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
        let times = due_times::find(guesses, now().wall.as_millis(), due).await?;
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
