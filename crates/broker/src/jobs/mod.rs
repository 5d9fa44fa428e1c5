//! Scheduled jobs. The disk holds them all; memory holds a window on those that are due soonest.
//!
//! Jobs change only while a batch is prepared, and fire only there too. So a cancellation and a
//! firing cannot cross, and each is atomic with whatever else its batch holds.

mod browse;
mod changes;
mod firing;
mod new_job;
mod request;
mod sweep;
mod unreadable;
mod window;

use std::collections::{BTreeSet, HashMap};

use belfry_journal::{Batch, DueKey, JobRecord, Recovered, Sweep};
use belfry_message::{Address, Name, Now, Timestamp};

use self::browse::Browse;
pub(crate) use self::changes::JobChanges;
use self::firing::FireDue;
pub(crate) use self::new_job::NewJob;
pub(crate) use self::request::Request;
pub use self::request::is_scheduler;
use self::sweep::SweepStep;
pub(crate) use self::unreadable::{is_visible_to, plan_of, refuse_damage};
use self::window::DueWindow;
use crate::Broker;
use crate::timers::Alarm;

const JOB_ID: &str = "scheduledJobId";

pub(crate) struct Jobs {
    pub(crate) count: u64,
    /// How many this run has found that it cannot read.
    pub(crate) set_aside: u64,
    counts_by_queue: HashMap<Name, u64>,
    window: DueWindow,
    /// Running jobs that the window leaves out.
    damaged: BTreeSet<DueKey>,
    sweeps: Vec<Sweep>,
    /// What was due before this was missed: the start, or the end of the last wait for the disk.
    started_at: Timestamp,
    /// A job is due, and waits for the disk to have room.
    is_held_back: bool,
    waiting_browses: Vec<Browse>,
    is_firing: bool,
    alarm: Option<Timestamp>,
}

impl Jobs {
    pub(crate) fn recovered(recovered: &Recovered, now: Timestamp) -> Self {
        Self {
            count: recovered.jobs,
            set_aside: 0,
            counts_by_queue: recovered.jobs_by_queue.iter().cloned().collect(),
            window: DueWindow::new((recovered.jobs > 0).then_some(recovered.due_floor)),
            damaged: BTreeSet::new(),
            sweeps: recovered.sweeps.clone(),
            started_at: now,
            is_held_back: false,
            waiting_browses: Vec::new(),
            is_firing: false,
            alarm: None,
        }
    }

    pub(crate) fn count_for(&self, queue: &str) -> u64 {
        self.counts_by_queue.get(queue).copied().unwrap_or(0)
    }

    /// Whether a `REMOVEALL` has cancelled the job, and not yet deleted it.
    pub(crate) fn has_swept(&self, job: &JobRecord) -> bool {
        self.sweeps.iter().any(|sweep| sweep::covers(sweep, job))
    }

    /// Follows a job's coming (`1`) or going (`-1`) in the counts.
    fn recount(&mut self, job: &JobRecord, change: i64, batch: &mut Batch) {
        self.count = batch.job_count();
        for destination in &job.destinations {
            let Address::Queue(queue) = destination else { continue };
            let count = self.count_for(queue).saturating_add_signed(change);
            match count {
                0 => self.counts_by_queue.remove(queue),
                _ => self.counts_by_queue.insert(queue.clone(), count),
            };
            batch.set_job_count(queue.clone(), count);
        }
    }
}

impl Broker {
    pub(crate) fn resume_jobs(&self, now: Now) {
        let jobs = &mut self.jobs.lock();
        jobs.sweeps.iter().for_each(|sweep| self.journal.submit(SweepStep::first(sweep.clone())));
        self.plan_jobs(jobs, now);
    }

    pub(crate) fn wake_jobs(&self, rung_for: Timestamp, now: Now) {
        let jobs = &mut self.jobs.lock();
        jobs.alarm.take_if(|set| *set == rung_for);
        std::mem::take(&mut jobs.waiting_browses).into_iter().for_each(|browse| browse.read_page(self, jobs));
        self.plan_jobs(jobs, now);
    }

    /// Reads ahead, and fires what is due or sets the alarm for it.
    pub(crate) fn plan_jobs(&self, jobs: &mut Jobs, now: Now) {
        if self.is_stopping() {
            return;
        }
        if let Some((range, limit)) = jobs.window.begin_read() {
            self.journal.read(
                move |reader| reader.jobs(range, limit),
                |broker, mut page, now| {
                    let jobs = &mut broker.jobs.lock();
                    jobs.leave_out_damaged(broker, &mut page.jobs);
                    jobs.window.end_read(page);
                    broker.plan_jobs(jobs, now);
                },
            );
        }
        if jobs.is_held_back && !self.jobs_wait_for_disk() {
            (jobs.is_held_back, jobs.started_at) = (false, now.wall);
        }
        let Some(due) = jobs.window.next_due().filter(|_| !jobs.is_firing && !jobs.is_held_back) else {
            return;
        };
        if due > now.wall {
            if jobs.alarm.is_none_or(|set| due < set) {
                self.timers.reset(Alarm::Jobs, jobs.alarm.replace(due), Some(due));
            }
        } else if self.jobs_wait_for_disk() {
            jobs.is_held_back = true;
            tracing::warn!(vhost = ?self.config.name, "scheduled jobs wait until the disk has room");
        } else {
            jobs.is_firing = true;
            self.journal.submit(FireDue::default());
        }
    }

    /// If so, [`Self::wake_jobs`] follows when the disk has room.
    fn jobs_wait_for_disk(&self) -> bool {
        let lacks_disk = self.config.resources.lacks_disk();
        if lacks_disk {
            self.config.resources.ring_when_disk_has_room(&self.timers, Alarm::Jobs);
        }
        lacks_disk
    }
}
