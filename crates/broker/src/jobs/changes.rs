//! Scheduling and managing jobs within one unit of work.

use std::sync::Arc;

use belfry_journal::{Batch, DueKey, Extent, JobRecord, JournalError, StoredJob, Sweep};
use belfry_message::{Name, Now, Timestamp};
use belfry_scheduler::Plan;

use super::browse::Browse;
use super::firing::{copies_of, remember_firing};
use super::request::JobAction;
use super::sweep::{SWEEP_PAGE, SweepStep, covers};
use super::{NewJob, Request, refuse_damage, unreadable};
use crate::arrivals::{Arrivals, Placements};
use crate::{Access, Broker, Refusal, RefusalKind, Shortage};

const GENERATED_PREFIX: &str = "ID:job:";

/// Each one that waits for the disk holds memory.
const MAX_WAITING_BROWSES: usize = 256;

type Decided<T> = Result<Result<T, Refusal>, JournalError>;

/// Changes go into the batch at once, which can take them back. What they mean for memory and for
/// queues is kept here until [`Self::apply`].
pub(crate) struct JobChanges<'a> {
    broker: &'a Broker,
    now: Now,
    edits: Vec<Edit>,
}

enum Edit {
    Added(StoredJob),
    Moved { from: DueKey, job: StoredJob },
    Removed(JobRecord),
    Fired(Placements),
    Swept(Sweep),
    Browsed(Browse),
}

impl<'a> JobChanges<'a> {
    pub(crate) fn new(broker: &'a Broker, now: Now) -> Self {
        Self { broker, now, edits: Vec::new() }
    }

    /// Gives the job's id.
    pub(crate) fn schedule(&mut self, new: &NewJob, batch: &mut Batch) -> Decided<Name> {
        // Drawn here, so that keys rise as they are written and RocksDB need not merge their files.
        let message = self.broker.next_id();
        let (id, replaced): (Name, _) = match new.schedule.job_id() {
            Some(id) => match refuse_damage(id, self.find(id, batch))? {
                Ok(replaced) => (id.into(), replaced),
                Err(refusal) => return Ok(Err(refusal)),
            },
            // Of one width, so that they are written in order.
            None => (format!("{GENERATED_PREFIX}{}:{:012}", message.run, message.sequence).into(), None),
        };
        let mut plan = new.schedule.start(self.now.wall);
        let (mut paused, mut resumed_at, mut recent) = (false, Timestamp::EPOCH, Vec::new());
        if let Some(old) = replaced {
            if old.destinations != new.destinations {
                let text = format!("BELFRY_JOB_ID '{id}' is in use for another destination");
                return Ok(Err(Refusal::new(RefusalKind::Conflict, text)));
            }
            if let Ok(old_plan) = Plan::decode(&old.plan)
                && plan.as_ref().is_some_and(|plan| plan.is_same_cron(&old_plan))
            {
                (plan, paused, resumed_at) = (Some(old_plan), old.paused, old.resumed_at);
            }
            recent.clone_from(&old.recent);
            self.remove(old, batch)?;
        } else if new.schedule.job_id().is_some_and(|id| id.starts_with(GENERATED_PREFIX)) {
            let text = format!(
                "BELFRY_JOB_ID '{id}' names no job, and only the broker makes ids that begin with {GENERATED_PREFIX}"
            );
            return Ok(Err(Refusal::new(RefusalKind::Reserved, text)));
        }
        if let Some(plan) = plan {
            let record = JobRecord {
                id: id.clone(),
                message,
                shared_body: Extent::of(&new.message).shared_body,
                revision: message,
                due: plan.next_due(),
                paused,
                resumed_at,
                destinations: new.destinations.clone(),
                time_to_live_millis: new
                    .time_to_live
                    .map(|time| time.as_millis().try_into().unwrap_or(u64::MAX)),
                annotates: new.annotates,
                plan: plan.encode(),
                recent,
            };
            batch.add_job(&record, &new.message)?;
            self.edits.push(Edit::Added(StoredJob::new(record, new.message.clone())));
        }
        Ok(Ok(id))
    }

    pub(crate) fn manage(&mut self, request: &Request, access: &Access, batch: &mut Batch) -> Decided<()> {
        match request {
            Request::Browse { .. }
                if self.broker.jobs.lock().waiting_browses.len() >= MAX_WAITING_BROWSES =>
            {
                return Ok(Err(lack_of_disk()));
            }
            Request::Browse { recipient, due } => {
                self.edits.push(Edit::Browsed(Browse::new(recipient.clone(), due, access.clone())))
            }
            Request::RemoveAll { due } => {
                let sweep = Sweep {
                    id: self.broker.next_id(),
                    from: *due.start(),
                    to: *due.end(),
                    only: access.job_patterns(),
                };
                batch.put_sweep(&sweep);
                self.edits.push(Edit::Swept(sweep.clone()));
                // A few jobs are gone by the time of the confirmation.
                for paused in [false, true] {
                    self.sweep_page(DueKey::between(paused, sweep.from, sweep.to), &sweep, batch)?;
                }
            }
            Request::Job { id, action } => {
                return refuse_damage(id, self.manage_one(id, action, access, batch)).map(Result::flatten);
            }
        }
        Ok(Ok(()))
    }

    fn manage_one(
        &mut self,
        id: &str,
        action: &JobAction,
        access: &Access,
        batch: &mut Batch,
    ) -> Decided<()> {
        match (self.find(id, batch)?, action) {
            (Some(job), _) if !access.owns_job(&job.destinations) => {
                Ok(Err(access.refusal(format_args!("has no right over the destination of job '{id}'"))))
            }
            (Some(job), _) => self.act(job, action, batch),
            (None, JobAction::Remove) => Ok(Ok(())),
            (None, _) => Ok(Err(self.broker.not_found("job", id))),
        }
    }

    fn act(&mut self, mut record: JobRecord, action: &JobAction, batch: &mut Batch) -> Decided<()> {
        if let JobAction::Remove = action {
            return self.remove(record, batch).map(Ok);
        }
        let (old, now, settings) = (record.clone(), self.now.wall, &self.broker.config.scheduler);
        let message = Arc::new(batch.job_message(&record)?);
        match (action, Plan::decode(&record.plan)) {
            (JobAction::Remove, _) => {}
            (JobAction::Pause, _) => record.paused = true,
            (JobAction::Reschedule(change), plan) => {
                let changed = match plan {
                    Ok(plan) => change.apply(&plan, settings, now),
                    Err(_) => change.replace(settings, now),
                };
                match changed {
                    Ok(plan) => advance(self.broker, &mut record, &plan),
                    Err(error) => return Ok(Err(Refusal::invalid(error))),
                }
            }
            (_, Err(error)) => return Ok(Err(unreadable::refusal(&record, &error))),
            (JobAction::Resume, _) if record.paused => (record.paused, record.resumed_at) = (false, now),
            (JobAction::Resume, _) => {}
            // Waiting would hold up the cancellations behind it on the same connection.
            (JobAction::Fire, _) if self.broker.config.resources.lacks_disk() => {
                return Ok(Err(lack_of_disk()));
            }
            (JobAction::Fire, Ok(mut plan)) => {
                let occurrence = plan.fire_extra(now);
                let copies = copies_of(self.broker, &record, &message, &plan, occurrence, now);
                let mut placements = Placements::new();
                copies.into_iter().for_each(|copy| drop(self.broker.route(copy, &mut placements, self.now)));
                remember_firing(&mut record, occurrence.due, now, &placements);
                self.edits.push(Edit::Fired(placements));
                if !plan.is_recurring() {
                    return self.remove(old, batch).map(Ok);
                }
                advance(self.broker, &mut record, &plan);
            }
        }
        record.revision = self.broker.next_id();
        batch.update_job(old.key(), &record);
        self.edits.push(Edit::Moved { from: old.key(), job: StoredJob::new(record, message) });
        Ok(Ok(()))
    }

    /// A job that a sweep has cancelled but not reached yet is deleted here, and not found.
    fn find(&mut self, id: &str, batch: &mut Batch) -> Result<Option<JobRecord>, JournalError> {
        let Some(job) = batch.job(id)? else { return Ok(None) };
        let is_swept = self.broker.jobs.lock().has_swept(&job)
            || self.edits.iter().any(|edit| matches!(edit, Edit::Swept(sweep) if covers(sweep, &job)));
        if is_swept { self.remove(job, batch).map(|()| None) } else { Ok(Some(job)) }
    }

    fn remove(&mut self, job: JobRecord, batch: &mut Batch) -> Result<(), JournalError> {
        batch.delete_job(&job)?;
        self.edits.push(Edit::Removed(job));
        Ok(())
    }

    /// Gives where to go on, if the range holds more.
    pub(super) fn sweep_page(
        &mut self,
        range: std::ops::Range<DueKey>,
        sweep: &Sweep,
        batch: &mut Batch,
    ) -> Result<Option<DueKey>, JournalError> {
        let page = batch.written_jobs(range, SWEEP_PAGE)?;
        page.jobs.into_iter().filter(|job| covers(sweep, job)).try_for_each(|job| self.remove(job, batch))?;
        Ok(page.next)
    }

    /// Says whether there was anything to apply. If so, [`Broker::plan_jobs`] must follow.
    pub(crate) fn apply(self, batch: &mut Batch, arrivals: &mut Arrivals) -> Result<bool, JournalError> {
        if self.edits.is_empty() {
            return Ok(false);
        }
        let (broker, mut placements) = (self.broker, Placements::new());
        let mut jobs = broker.jobs.lock();
        for edit in self.edits {
            match edit {
                Edit::Added(job) => {
                    jobs.recount(&job.record, 1, batch);
                    jobs.window.insert(job);
                }
                Edit::Moved { from, job } => {
                    jobs.window.remove(from);
                    jobs.window.insert(job);
                }
                Edit::Removed(job) => {
                    jobs.recount(&job, -1, batch);
                    jobs.window.remove(job.key());
                    jobs.damaged.remove(&job.key());
                }
                Edit::Fired(copies) => placements.extend(copies),
                Edit::Swept(sweep) => {
                    jobs.sweeps.push(sweep.clone());
                    broker.journal.submit(SweepStep::first(sweep));
                }
                Edit::Browsed(browse) => browse.read_page(broker, &mut jobs),
            }
        }
        drop(jobs);
        placements.into_iter().try_for_each(|placement| arrivals.add(broker, placement, batch, self.now))?;
        Ok(true)
    }
}

fn lack_of_disk() -> Refusal {
    Refusal::new(RefusalKind::Full, Shortage::Disk.reason())
}

/// Brings a job's record up to date with its plan.
pub(super) fn advance(broker: &Broker, record: &mut JobRecord, plan: &Plan) {
    (record.revision, record.due, record.plan) = (broker.next_id(), plan.next_due(), plan.encode());
}
