//! Translates one ActiveMQ job into the headers that continue its schedule in Belfry.

#[cfg(test)]
mod tests;

use belfry_message::{Address, Name, Timestamp};
use belfry_scheduler::header_names::{CRON, DELAY, PERIOD, REPEAT, TIME, TIMEZONE};
use belfry_scheduler::{Schedule, Settings, Zone, is_schedule_header};
use bytes::Bytes;

use super::browser::Reply;
use super::cron;
use super::due_times::{NextTime, START_STEP_MILLIS};

const MINUTE_MILLIS: u64 = 60_000;

/// Headers that describe the reply or the original send, and not the job's message.
const NOT_CARRIED: [&str; 18] = [
    "BELFRY_DEDUP_ID",
    "JMSXDeliveryCount",
    "JMSXUserID",
    "_AMQ_DUPL_ID",
    "ack",
    "amq-msg-type",
    "content-length",
    "destination",
    "destination-type",
    "message-id",
    "original-destination",
    "receipt",
    "redelivered",
    "scheduledJobId",
    "subscription",
    "transaction",
    "transformation",
    "type",
];

type Headers = Vec<(String, String)>;

/// One of ActiveMQ's jobs, and how it can be imported.
#[derive(Debug)]
pub struct OldJob {
    pub id: Name,
    /// In ActiveMQ's spelling.
    pub destination: String,
    pub verdict: Verdict,
    /// Warnings about what will differ after the import.
    pub notes: Vec<String>,
}

/// Whether a job can be imported.
#[derive(Debug)]
pub enum Verdict {
    Import(NewJob),
    /// It fired for the last time, or was removed, while the jobs were read.
    Ended,
    /// It cannot be imported, for this reason.
    Lost(String),
}

/// The message to send to Belfry in order to continue a job.
#[derive(Debug)]
pub struct NewJob {
    pub destination: Address,
    /// The scheduling headers.
    pub schedule: Headers,
    /// The first firing that the schedule gives.
    pub due: Timestamp,
    /// The message's other headers.
    pub properties: Headers,
    pub body: Bytes,
    /// Over STOMP, a JMS map, object or stream message looks just like empty text.
    pub may_lack_body: bool,
}

/// The numeric scheduling headers that a job was sent with. Zero means absent.
#[derive(Clone, Copy)]
struct SentSchedule {
    delay: u64,
    period: u64,
    repeat: i64,
    sent_at: u64,
}

impl OldJob {
    pub(super) fn new(
        reply: &Reply,
        next: Option<NextTime>,
        is_grouped: bool,
        zone: &Zone,
        now: Timestamp,
    ) -> Self {
        let destination = reply.headers.get("original-destination").cloned().unwrap_or_default();
        let mut notes = Vec::new();
        if is_grouped {
            notes.push("its JMSXGroupID is lost, because ActiveMQ does not show it".to_owned());
        }
        let verdict = match next.map(|next| NewJob::new(reply, &destination, next, zone, now, &mut notes)) {
            Some(Ok(job)) => Verdict::Import(job),
            Some(Err(reason)) => Verdict::Lost(reason),
            None => Verdict::Ended,
        };
        Self { id: reply.id.clone(), destination, verdict, notes }
    }
}

impl NewJob {
    fn new(
        reply: &Reply,
        destination: &str,
        next: NextTime,
        zone: &Zone,
        now: Timestamp,
        notes: &mut Vec<String>,
    ) -> Result<Self, String> {
        if !destination.starts_with("/queue/") && !destination.starts_with("/topic/") {
            return Err("its destination is temporary, and ends with a connection to ActiveMQ".to_owned());
        }
        let sent = SentSchedule::of(reply)?;
        let cron = reply.headers.get(CRON).filter(|expression| !expression.is_empty());
        let schedule = match cron {
            Some(_) if sent.repeat != 0 && is_made_by_tick(&reply.id) => {
                return Err(
                    "it is what is left of one tick's repeats; its cron job is listed by itself".to_owned()
                );
            }
            Some(expression) => sent.with_cron(expression, next.at, zone, notes)?,
            None => sent.without_cron(next, notes),
        };
        let due = first_firing(&schedule, zone, now)?;
        if cron.is_some() && !sent.is_same_tick(next.at, due) {
            let (theirs, ours) = (zone.format(next.at), zone.format(due));
            notes.push(format!(
                "next due {ours}, but {theirs} in ActiveMQ; check that {zone} is ActiveMQ's zone"
            ));
        }

        let is_bytes = reply.headers.contains_key("content-length");
        let is_carried = |name: &str| !NOT_CARRIED.contains(&name) && !is_schedule_header(name);
        let mut properties: Headers =
            reply.headers.clone().into_iter().filter(|(name, _)| is_carried(name)).collect();
        properties.push(header("amq-msg-type", if is_bytes { "bytes" } else { "text" }));
        Ok(Self {
            destination: Address::parse(destination).map_err(|error| error.to_string())?,
            schedule,
            due,
            properties,
            body: reply.body.clone(),
            may_lack_body: reply.body.is_empty() && !is_bytes,
        })
    }
}

impl SentSchedule {
    fn of(reply: &Reply) -> Result<Self, String> {
        fn number<T: Default + std::str::FromStr>(reply: &Reply, name: &str) -> Result<T, String> {
            let Some(text) = reply.headers.get(name) else { return Ok(T::default()) };
            text.parse().map_err(|_| format!("{name} is {text:?}, which is not a whole number from 0 up"))
        }
        Ok(Self {
            delay: number(reply, DELAY)?,
            period: number(reply, PERIOD)?,
            repeat: number(reply, REPEAT)?,
            sent_at: number(reply, "timestamp").unwrap_or(0),
        })
    }

    /// The time from the job's start, or from a cron tick, to the first delivery.
    fn initial_delay(self) -> u64 {
        if self.delay > 0 { self.delay } else { self.period }
    }

    /// The time of the first delivery, by the sender's clock.
    fn first_due(self) -> Option<u64> {
        let start = (self.sent_at / START_STEP_MILLIS + 1).checked_mul(START_STEP_MILLIS)?;
        start.checked_add(self.initial_delay()).filter(|_| self.sent_at > 0)
    }

    fn without_cron(self, next: NextTime, notes: &mut Vec<String>) -> Headers {
        let mut schedule = vec![header(TIME, next.at.as_millis().max(1))];
        if !next.is_exact {
            notes.push("it fires too often for its next time to be exact".to_owned());
        }
        if self.repeat != 0 {
            let left = self.repeats_left(next.at.as_millis(), notes);
            schedule.extend([header(PERIOD, self.period), header(REPEAT, left)]);
        }
        schedule
    }

    /// Estimates the remaining repeats from the next firing time, since a reply has only the original
    /// count.
    fn repeats_left(self, next: u64, notes: &mut Vec<String>) -> i64 {
        let Ok(all) = u64::try_from(self.repeat) else { return -1 };
        let Some(first) = self.first_due() else {
            notes.push(format!("it has no timestamp to count from, so it keeps all its {all} repeats"));
            return self.repeat;
        };
        // Rounded to the nearest period, because each period drifts a little and the sender has a clock of its own.
        let elapsed = next.saturating_sub(first).saturating_add(self.period / 2);
        let fired = elapsed.checked_div(self.period).unwrap_or(0).min(all);
        if fired > 0 {
            let left = all - fired;
            notes.push(format!(
                "{left} of {all} repeats are left by the clock; more if ActiveMQ was down or late"
            ));
        }
        self.repeat - fired.cast_signed()
    }

    fn with_cron(
        self,
        expression: &str,
        next: Timestamp,
        zone: &Zone,
        notes: &mut Vec<String>,
    ) -> Result<Headers, String> {
        let rewritten = cron::rewrite(expression);
        let rewritten =
            rewritten.ok_or_else(|| format!("the cron expression {expression:?} names no real time"))?;
        if rewritten.has_both_days {
            notes.push("its cron sets both day fields, and now fires when either matches".to_owned());
        }
        let mut schedule = vec![header(CRON, rewritten.expression), header(TIMEZONE, zone)];
        if self.repeat != 0 {
            schedule.extend([
                header(DELAY, self.delay),
                header(PERIOD, self.period),
                header(REPEAT, self.repeat),
            ]);
        } else if self.initial_delay() > 0 {
            // In ActiveMQ this only puts off the first tick. In Belfry it would put off every one.
            schedule.push(header(TIME, next.as_millis() / MINUTE_MILLIS * MINUTE_MILLIS));
        }
        Ok(schedule)
    }

    /// Whether both times belong to one cron tick. ActiveMQ's time has stray milliseconds, and with
    /// repeats it leaves out the delay, except on the first tick.
    fn is_same_tick(self, theirs: Timestamp, ours: Timestamp) -> bool {
        let initial_delay = if self.repeat == 0 { 0 } else { self.initial_delay() };
        [0, initial_delay].iter().any(|initial_delay| {
            theirs.as_millis().saturating_add(*initial_delay).abs_diff(ours.as_millis()) < MINUTE_MILLIS
        })
    }
}

/// When a job without cron is due if it has not fired yet.
pub(super) fn first_due(reply: &Reply) -> Option<u64> {
    SentSchedule::of(reply).ok().filter(|_| !reply.headers.contains_key(CRON))?.first_due()
}

/// Each tick of a cron job with repeats makes a job that shows the same headers. Only its id, such
/// as `ID:host-1-2-3:4`, differs from that of a job which was sent, `ID:host-1-2-3:4:5:6:7`.
fn is_made_by_tick(id: &str) -> bool {
    id.starts_with("ID:") && id.matches(':').count() == 2
}

fn first_firing(schedule: &Headers, zone: &Zone, now: Timestamp) -> Result<Timestamp, String> {
    let control_headers =
        schedule.iter().map(|(name, value)| (name.clone(), value.as_str().into())).collect();
    // The broker applies its own limit.
    let settings = Settings { timezone: zone.clone(), max_burst: u32::MAX };
    let schedule = Schedule::from_control_headers(&control_headers, false, &settings, now)
        .map_err(|error| error.to_string())?;
    let plan = schedule.and_then(|schedule| schedule.start(now));
    plan.map(|plan| plan.next_due()).ok_or_else(|| "it can never fire".to_owned())
}

fn header(name: &str, value: impl ToString) -> (String, String) {
    (name.to_owned(), value.to_string())
}
