//! What a message to the scheduler's management destination asks for.

use std::ops::RangeInclusive;

use belfry_dialect::edit::fits_correlation_id;
use belfry_dialect::{ReplyTo, View};
use belfry_journal::ReadAhead;
use belfry_message::{Address, ControlHeaders, Message, Name, Timestamp, Value};
use belfry_scheduler::{ScheduleChange, Settings, check_time_unit, schedule_headers};

use super::JOB_ID;
use super::browse::Recipient;
use super::control_headers::{check_name, is_instruction, misspelt};
use crate::names::SCHEDULER_DESTINATION;
use crate::policy::misspelling_of;
use crate::refusal::Refusal;

const ACTION: &str = "AMQ_SCHEDULER_ACTION";
const ACTIONS: &str = "BROWSE, REMOVE, REMOVEALL, RESCHEDULE, PAUSE, RESUME or FIRE";
/// The id that the job's sender chose. A request may give it in place of `scheduledJobId`.
const CHOSEN_JOB_ID: &str = "BELFRY_JOB_ID";
const END_MARKER: &str = "BELFRY_END_MARKER";
const START: &str = "ACTION_START_TIME";
const END: &str = "ACTION_END_TIME";

/// Lower-case prefixes of the headers that client libraries and tracing agents add by themselves.
const INCIDENTAL: [&str; 11] =
    ["_amq", "__amq", "b3", "baggage", "jms", "newrelic", "sw8", "timestamp", "x-b3", "x-datadog", "x-opt-"];

/// A parsed request to browse, cancel or change jobs.
pub(crate) enum Request {
    Browse { recipient: Recipient, due: RangeInclusive<Timestamp> },
    RemoveAll { due: RangeInclusive<Timestamp> },
    Job { id: Name, action: JobAction },
}

/// What a request does to the one job that it names.
pub(crate) enum JobAction {
    Remove,
    Reschedule(ScheduleChange),
    Pause,
    Resume,
    Fire,
}

impl Request {
    pub(crate) fn list_keys_to_read(&self, ahead: &mut ReadAhead) {
        if let Self::Job { id, .. } = self {
            ahead.want_job(id);
        }
    }

    pub(crate) fn parse(
        message: &Message,
        other_destinations: &[Address],
        control_headers: &ControlHeaders,
        settings: &Settings,
        now: Timestamp,
    ) -> Result<Self, Refusal> {
        if !other_destinations.is_empty() {
            return Err(Refusal::invalid(format_args!(
                "{SCHEDULER_DESTINATION} cannot be part of a composite destination"
            )));
        }
        let view = View::of_head(&message.content);
        let headers = || view.properties.iter().chain(&view.annotations).map(|(name, _)| name.as_str());
        headers().try_for_each(check_window_spelling)?;
        control_headers.iter().try_for_each(|(name, _)| check_name(name))?;

        let name = control_headers.get(ACTION).map(ToString::to_string).unwrap_or_default();
        let on_job = |action| job_id(&name, control_headers).map(|id| Self::Job { id, action });
        let request = match name.as_str() {
            "BROWSE" => {
                Self::Browse { recipient: recipient(&view, control_headers)?, due: window(control_headers)? }
            }
            "REMOVEALL" => Self::RemoveAll { due: window(control_headers)? },
            "REMOVE" => on_job(JobAction::Remove)?,
            "RESCHEDULE" => on_job(JobAction::Reschedule(change(control_headers, settings, now)?))?,
            "PAUSE" => on_job(JobAction::Pause)?,
            "RESUME" => on_job(JobAction::Resume)?,
            "FIRE" => on_job(JobAction::Fire)?,
            _ => return Err(Refusal::invalid(format_args!("{ACTION} must be {ACTIONS}, not '{name}'"))),
        };
        let is_broker_header =
            |header: &&str| is_instruction(header) || [JOB_ID, START, END].contains(header);
        if let Some(header) = headers().filter(is_broker_header).find(|header| !request.takes(header)) {
            return Err(Refusal::invalid(format_args!("{name} does not take {header}")));
        }
        // An unknown header may be a misspelt attempt to spare some jobs, and a cancellation cannot be
        // undone.
        if let Self::RemoveAll { .. } = request
            && (control_headers.get(START).is_none() || control_headers.get(END).is_none())
            && let Some(header) = headers().find(|header| !request.takes(header) && !is_incidental(header))
        {
            return Err(Refusal::invalid(format_args!(
                "REMOVEALL does not know the header {header:?}, so it cancels nothing. Only {START} and {END} \
                 narrow it: leave the header out, or give both of those"
            )));
        }
        Ok(request)
    }

    fn takes(&self, header: &str) -> bool {
        header == ACTION
            || match self {
                Self::Browse { .. } => [START, END, END_MARKER].contains(&header),
                Self::RemoveAll { .. } => [START, END].contains(&header),
                Self::Job { .. } if [JOB_ID, CHOSEN_JOB_ID].contains(&header) => true,
                Self::Job { action: JobAction::Reschedule(_), .. } => {
                    // `x-delay` is a schedule header only on a delayed exchange.
                    header != "x-delay" && schedule_headers().any(|known| known == header)
                }
                Self::Job { .. } => false,
            }
    }
}

fn check_window_spelling(header: &str) -> Result<(), Refusal> {
    if [START, END, JOB_ID].contains(&header) || is_instruction(header) {
        return Ok(());
    }
    // ActiveMQ's Java constants have this prefix, and people copy their names by mistake.
    let bare = header.trim_start_matches("AMQ_SCHEDULER_");
    let right = [bare.to_owned(), format!("ACTION_{bare}")]
        .iter()
        .find_map(|name| misspelling_of(name, [START, END]));
    right.map_or(Ok(()), |right| Err(misspelt(header, right)))
}

fn is_incidental(header: &str) -> bool {
    let header = header.to_ascii_lowercase();
    header.contains("trace") || INCIDENTAL.iter().any(|start| header.starts_with(start))
}

fn job_id(action: &str, control_headers: &ControlHeaders) -> Result<Name, Refusal> {
    match [JOB_ID, CHOSEN_JOB_ID].map(|name| control_headers.get(name).map(Value::to_string)) {
        [Some(id), Some(other)] if id != other => {
            Err(Refusal::invalid(format_args!("{JOB_ID} and {CHOSEN_JOB_ID} name different jobs")))
        }
        [Some(id), _] | [_, Some(id)] if !id.is_empty() => Ok(id.into()),
        _ => Err(Refusal::invalid(format_args!("{action} needs {JOB_ID}"))),
    }
}

fn recipient(view: &View, control_headers: &ControlHeaders) -> Result<Recipient, Refusal> {
    let address = match &view.reply_to {
        Some(ReplyTo::Address(address)) => address.clone(),
        Some(ReplyTo::Verbatim(name)) => {
            Address::parse(name).map_err(|error| Refusal::invalid(format_args!("reply-to: {error}")))?
        }
        None => return Err(Refusal::invalid("BROWSE needs reply-to")),
    };
    if !view.correlation_id.iter().all(fits_correlation_id) {
        return Err(Refusal::invalid("the correlation-id of a BROWSE may have at most 255 bytes"));
    }
    let wants_end_marker = control_headers.get(END_MARKER).map_or(Ok(false), |value| {
        let flag = value.to_string().to_ascii_lowercase().parse();
        flag.map_err(|_| Refusal::invalid(format_args!("{END_MARKER} must be true or false, not '{value}'")))
    })?;
    Ok(Recipient { address, correlation_id: view.correlation_id.clone(), wants_end_marker })
}

fn window(control_headers: &ControlHeaders) -> Result<RangeInclusive<Timestamp>, Refusal> {
    let bound = |name: &str, open: Timestamp| -> Result<Timestamp, Refusal> {
        let Some(value) = control_headers.get(name) else { return Ok(open) };
        let millis = value.to_string().parse().map_err(|_| {
            Refusal::invalid(format_args!("{name} must be milliseconds since the epoch, not '{value}'"))
        })?;
        check_time_unit(millis).map_err(|reason| Refusal::invalid(format_args!("{name}: {reason}")))?;
        Ok(Timestamp::from_millis(millis))
    };
    let due = bound(START, Timestamp::EPOCH)?..=bound(END, Timestamp::MAX)?;
    if due.is_empty() {
        return Err(Refusal::invalid(format_args!("{START} is after {END}")));
    }
    Ok(due)
}

fn change(
    control_headers: &ControlHeaders,
    settings: &Settings,
    now: Timestamp,
) -> Result<ScheduleChange, Refusal> {
    ScheduleChange::from_control_headers(control_headers, settings, now)
        .map_err(Refusal::invalid)?
        .ok_or_else(|| Refusal::invalid("RESCHEDULE needs a schedule header, such as AMQ_SCHEDULED_DELAY"))
}
