//! Firing jobs: enqueueing their copies, and advancing their schedules.

use std::time::Duration;

use belfry_journal::{Batch, FiringRecord, JobRecord, JournalError, WriteRequest};
use belfry_message::{Message, Now, Timestamp, Value};
use belfry_scheduler::{Occurrence, Plan};

use super::JOB_ID;
use super::changes::advance;
use crate::VirtualHost;
use crate::queue::RoutedMessages;
use crate::routing::{Arrivals, Copies, copies};

/// A round occupies the writer for a few milliseconds, so other queues keep moving during a burst.
const ROUND_FIRINGS: usize = 512;
const ROUND_BYTES: usize = 2 << 20;

/// One round of firing: it enqueues the copies that are due and advances their jobs, in one batch. Only one
/// round runs at a time.
#[derive(Default)]
pub(super) struct FireDue {
    arrivals: Arrivals,
    due_times: Vec<Timestamp>,
}

impl WriteRequest<VirtualHost> for FireDue {
    fn prepare(&mut self, vhost: &VirtualHost, batch: &mut Batch, now: Now) -> Result<(), JournalError> {
        let jobs = &mut *vhost.jobs.lock();
        let (mut rounds, mut bytes) = (0..ROUND_FIRINGS, 0);
        while bytes < ROUND_BYTES
            && rounds.next().is_some()
            && let Some(mut job) = jobs.window.pop_due(now.wall)
        {
            let (old, mut is_finished) = (job.record.key(), jobs.has_bulk_cancelled(&job.record));
            if !is_finished {
                let mut plan = match Plan::decode(&job.record.plan) {
                    Ok(plan) => plan,
                    Err(error) => {
                        jobs.pause_unreadable(vhost, job.record, &error, batch)?;
                        continue;
                    }
                };
                let firing = plan.fire(now.wall, jobs.started_at.max(job.record.resumed_at));
                is_finished = firing.finished;
                if let Some(occurrence) = firing.occurrence {
                    let mut routed_messages = RoutedMessages::new();
                    for copy in copies_of(vhost, &job.record, &job.message, &plan, occurrence, now.wall) {
                        vhost.router().route(copy, &mut routed_messages, now);
                    }
                    if !is_finished {
                        remember_firing(&mut job.record, occurrence.due, now.wall, &routed_messages);
                    }
                    bytes += routed_messages.len() * job.message.memory_size();
                    routed_messages
                        .into_iter()
                        .try_for_each(|routed| self.arrivals.add(vhost, routed, batch, now))?;
                    self.due_times.push(occurrence.due);
                }
                if !is_finished {
                    advance(vhost, &mut job.record, &plan);
                }
            }
            if is_finished {
                batch.delete_job(&job.record)?;
                jobs.recount(&job.record, -1, batch);
            } else {
                batch.update_job(old, &job.record)?;
                jobs.window.insert(job);
            }
        }
        batch.set_earliest_due(
            jobs.window.earliest_due().min(jobs.damaged.first().map_or(Timestamp::MAX, |key| key.due)),
        );
        // Even a copy that is not persistent must not fire again after a crash.
        batch.require_sync();
        Ok(())
    }

    fn written(self: Box<Self>, vhost: &VirtualHost, now: Now) {
        self.arrivals.arrive(vhost, now);
        self.due_times.iter().for_each(|due| vhost.observer.fired(now.wall.since(*due)));
        let jobs = &mut vhost.jobs.lock();
        jobs.is_firing = false;
        vhost.scheduler().plan_jobs(jobs, now);
    }
}

pub(super) fn remember_firing(
    job: &mut JobRecord,
    due: Timestamp,
    at: Timestamp,
    routed_messages: &RoutedMessages,
) {
    const KEPT: usize = 5;
    let queues = routed_messages.iter().take(KEPT).map(|routed| routed.queue.name().clone()).collect();
    job.recent.drain(..job.recent.len().saturating_sub(KEPT - 1));
    job.recent.push(FiringRecord { at, due, queues });
}

/// Builds the copies of one firing, one for each of the job's destinations.
pub(super) fn copies_of(
    vhost: &VirtualHost,
    job: &JobRecord,
    template: &Message,
    plan: &Plan,
    occurrence: Occurrence,
    now: Timestamp,
) -> Copies {
    let mut copy = template.clone();
    copy.envelope.enqueued_at = now;
    if let Some(millis) = job.time_to_live_millis {
        copy.envelope.expires_at = Some(now.saturating_add(Duration::from_millis(millis)));
        copy.overlay.retimed = !job.annotates;
    }
    if plan.is_recurring() {
        copy.id = vhost.next_id();
        copy.overlay.renamed = !job.annotates;
    }
    let (edits, names) = if job.annotates {
        (&mut copy.overlay.annotations, ["x-opt-scheduled-job-id", "x-opt-due-time", "x-opt-occurrence"])
    } else {
        (&mut copy.overlay.properties, [JOB_ID, "BELFRY_DUE_TIME", "BELFRY_OCCURRENCE"])
    };
    let number = |number: u64| Value::I64(number.cast_signed());
    let values = [Value::from(&*job.id), number(occurrence.due.as_millis()), number(occurrence.number)];
    names.into_iter().zip(values).for_each(|(name, value)| edits.set(name, value));
    copies(copy, job.destinations.get(1..).unwrap_or_default())
}
