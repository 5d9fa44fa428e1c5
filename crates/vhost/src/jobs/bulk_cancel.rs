//! Carrying out `REMOVEALL`. One small record cancels the jobs, and they are deleted afterwards, a page at a
//! time.

use belfry_journal::{Batch, BulkCancel, DueKey, JobRecord, JournalError, WriteRequest};
use belfry_message::Now;

use super::changes::JobChanges;
use crate::VirtualHost;
use crate::policy::is_job_of;
use crate::routing::Arrivals;

pub(super) const BULK_CANCEL_PAGE: usize = 512;

pub(super) fn covers(bulk_cancel: &BulkCancel, job: &JobRecord) -> bool {
    job.revision < bulk_cancel.id
        && (bulk_cancel.from..=bulk_cancel.to).contains(&job.due)
        && bulk_cancel.only.as_ref().is_none_or(|patterns| is_job_of(patterns, &job.destinations))
}

/// Deletes one page of the jobs that a `REMOVEALL` has cancelled, and then submits the next step.
pub(super) struct BulkCancelStep {
    bulk_cancel: BulkCancel,
    from: Option<DueKey>,
}

impl BulkCancelStep {
    pub(super) fn first(bulk_cancel: BulkCancel) -> Self {
        Self { from: Some(DueKey::between(false, bulk_cancel.from, bulk_cancel.to).start), bulk_cancel }
    }
}

impl WriteRequest<VirtualHost> for BulkCancelStep {
    fn prepare(&mut self, vhost: &VirtualHost, batch: &mut Batch, now: Now) -> Result<(), JournalError> {
        let (Some(from), bulk_cancel) = (self.from, &self.bulk_cancel) else { return Ok(()) };
        let range = |paused| DueKey::between(paused, bulk_cancel.from, bulk_cancel.to);
        let mut changes = JobChanges::new(vhost, now);
        let next = changes.bulk_cancel_page(from..range(from.paused).end, bulk_cancel, batch)?;
        changes.apply(batch, &mut Arrivals::default())?;
        self.from = next.or((!from.paused).then(|| range(true).start));
        if self.from.is_none() {
            batch.delete_bulk_cancel(bulk_cancel);
            vhost.jobs.lock().bulk_cancels.retain(|other| other != bulk_cancel);
        }
        Ok(())
    }

    fn written(self: Box<Self>, vhost: &VirtualHost, now: Now) {
        vhost.scheduler().plan_jobs(&mut vhost.jobs.lock(), now);
        if self.from.is_some() && !vhost.is_stopping() {
            vhost.journal.submit(*self);
        }
    }
}
