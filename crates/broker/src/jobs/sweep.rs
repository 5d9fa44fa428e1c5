use belfry_journal::{Batch, DueKey, JobRecord, JournalError, Sweep, Work};
use belfry_message::Now;

use super::JobChanges;
use crate::Broker;
use crate::access::is_job_of;
use crate::arrivals::Arrivals;

pub(super) const SWEEP_PAGE: usize = 512;

pub(super) fn covers(sweep: &Sweep, job: &JobRecord) -> bool {
    job.revision < sweep.id
        && (sweep.from..=sweep.to).contains(&job.due)
        && sweep.only.as_ref().is_none_or(|patterns| is_job_of(patterns, &job.destinations))
}

/// Deletes one page of the jobs that a `REMOVEALL` has cancelled, and then submits the next step.
pub(super) struct SweepStep {
    sweep: Sweep,
    from: Option<DueKey>,
}

impl SweepStep {
    pub(super) fn first(sweep: Sweep) -> Self {
        Self { from: Some(DueKey::between(false, sweep.from, sweep.to).start), sweep }
    }
}

impl Work<Broker> for SweepStep {
    fn prepare(&mut self, broker: &Broker, batch: &mut Batch, now: Now) -> Result<(), JournalError> {
        let (Some(from), sweep) = (self.from, &self.sweep) else { return Ok(()) };
        let range = |paused| DueKey::between(paused, sweep.from, sweep.to);
        let mut changes = JobChanges::new(broker, now);
        let next = changes.sweep_page(from..range(from.paused).end, sweep, batch)?;
        changes.apply(batch, &mut Arrivals::default())?;
        self.from = next.or((!from.paused).then(|| range(true).start));
        if self.from.is_none() {
            batch.delete_sweep(sweep);
            broker.jobs.lock().sweeps.retain(|other| other != sweep);
        }
        Ok(())
    }

    fn written(self: Box<Self>, broker: &Broker, now: Now) {
        broker.plan_jobs(&mut broker.jobs.lock(), now);
        if self.from.is_some() && !broker.is_stopping() {
            broker.journal.submit(*self);
        }
    }
}
