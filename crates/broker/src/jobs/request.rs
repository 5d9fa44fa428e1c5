//! What a message to the scheduler's management destination asks for.

use std::ops::RangeInclusive;

use belfry_dialect::{ReplyTo, View};
use belfry_journal::ReadAhead;
use belfry_message::{Address, Directives, Message, Name, Timestamp};
use belfry_scheduler::{Schedule, Settings};

use super::JOB_ID;
use crate::Refusal;

const DESTINATION: &str = "ActiveMQ.Scheduler.Management";
const ACTION: &str = "AMQ_SCHEDULER_ACTION";
const ACTIONS: &str = "BROWSE, REMOVE, REMOVEALL, RESCHEDULE, PAUSE, RESUME or FIRE";
const CHOSEN_JOB_ID: &str = "BELFRY_JOB_ID";

pub(crate) enum Request {
    Browse { reply_to: Address, due: RangeInclusive<Timestamp> },
    RemoveAll { due: RangeInclusive<Timestamp> },
    Job { id: Name, action: JobAction },
}

pub(crate) enum JobAction {
    Remove,
    Reschedule(Schedule),
    Pause,
    Resume,
    Fire,
}

/// Whether a message sent there is a request about jobs.
pub fn is_scheduler(address: &Address) -> bool {
    let start = address.name().as_bytes().get(..DESTINATION.len());
    start.is_some_and(|start| start.eq_ignore_ascii_case(DESTINATION.as_bytes()))
}

impl Request {
    pub(crate) fn foresee(&self, ahead: &mut ReadAhead) {
        if let Self::Job { id, .. } = self {
            ahead.want_job(id);
        }
    }

    pub(crate) fn parse(
        message: &Message,
        other_destinations: &[Address],
        directives: &Directives,
        settings: &Settings,
        now: Timestamp,
    ) -> Result<Self, Refusal> {
        if !other_destinations.is_empty() {
            return Err(Refusal::invalid(format_args!(
                "{DESTINATION} cannot be part of a composite destination"
            )));
        }
        let name = directives.get(ACTION).map(ToString::to_string).unwrap_or_default();
        let action = match name.as_str() {
            "BROWSE" => return Ok(Self::Browse { reply_to: reply_to(message)?, due: window(directives)? }),
            "REMOVEALL" => return Ok(Self::RemoveAll { due: window(directives)? }),
            "REMOVE" => JobAction::Remove,
            "RESCHEDULE" => JobAction::Reschedule(new_schedule(directives, settings, now)?),
            "PAUSE" => JobAction::Pause,
            "RESUME" => JobAction::Resume,
            "FIRE" => JobAction::Fire,
            _ => return Err(Refusal::invalid(format_args!("{ACTION} must be {ACTIONS}, not '{name}'"))),
        };
        let id = directives.get(JOB_ID).or(directives.get(CHOSEN_JOB_ID));
        let id = id.ok_or_else(|| Refusal::invalid(format_args!("{name} needs {JOB_ID}")))?;
        Ok(Self::Job { id: id.to_string().into(), action })
    }
}

fn reply_to(message: &Message) -> Result<Address, Refusal> {
    match View::of(message).reply_to {
        Some(ReplyTo::Address(address)) => Ok(address),
        Some(ReplyTo::Verbatim(name)) => {
            Address::parse(&name).map_err(|error| Refusal::invalid(format_args!("reply-to: {error}")))
        }
        None => Err(Refusal::invalid("BROWSE needs reply-to")),
    }
}

fn window(directives: &Directives) -> Result<RangeInclusive<Timestamp>, Refusal> {
    let bound = |name: &str, open: Timestamp| {
        directives.get(name).map_or(Ok(open), |value| {
            let millis = value.to_string().parse().map(Timestamp::from_millis);
            millis.map_err(|_| {
                Refusal::invalid(format_args!("{name} must be milliseconds since the epoch, not '{value}'"))
            })
        })
    };
    let due = bound("ACTION_START_TIME", Timestamp::EPOCH)?..=bound("ACTION_END_TIME", Timestamp::MAX)?;
    if due.is_empty() {
        return Err(Refusal::invalid("ACTION_START_TIME is after ACTION_END_TIME"));
    }
    Ok(due)
}

fn new_schedule(directives: &Directives, settings: &Settings, now: Timestamp) -> Result<Schedule, Refusal> {
    let others = directives.iter().filter(|(name, _)| ![JOB_ID, CHOSEN_JOB_ID].contains(name));
    let others = others.map(|(name, value)| (name.to_owned(), value.clone())).collect();
    Schedule::from_directives(&others, false, settings, now)
        .map_err(Refusal::invalid)?
        .ok_or_else(|| Refusal::invalid("RESCHEDULE needs a new schedule, such as AMQ_SCHEDULED_DELAY"))
}
