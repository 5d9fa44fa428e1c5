//! Refusing a header that is meant for the broker, and that it would not act on.

use belfry_message::ControlHeaders;
use belfry_scheduler::schedule_headers;

use crate::policy::{MAX_LETTERS, letters, misspelling_of};
use crate::refusal::Refusal;

/// The headers that the broker reads on a send, apart from the schedule headers.
const ON_SENDS: [&str; 2] = ["BELFRY_DEDUP_ID", "_AMQ_DUPL_ID"];

/// The headers that it reads only on a message to the scheduler.
const ON_REQUESTS: [&str; 2] = ["AMQ_SCHEDULER_ACTION", "BELFRY_END_MARKER"];

/// The headers that it reads only when a consumer settles a delivery.
const ON_ACKNOWLEDGEMENTS: [&str; 2] = ["BELFRY_RETRY_DELAY", "BELFRY_EXTEND"];

/// The headers that the broker adds to messages. They are accepted on a send, so that a received message can
/// be sent on.
const ADDED: &[&str] = &[
    "BELFRY_ATTEMPTS",
    "BELFRY_BROWSE_END",
    "BELFRY_DEAD_REASON",
    "BELFRY_DUE_TIME",
    "BELFRY_FORWARDER",
    "BELFRY_HTTP_STATUS",
    "BELFRY_LAST_ERROR",
    "BELFRY_NEXT_TIME",
    "BELFRY_OCCURRENCE",
    "BELFRY_PAUSED",
    "scheduledJobId",
];

const EXCHANGE_DELAY: &str = "x-delay";

/// Whether the broker acts on this header in some message.
pub(crate) fn is_instruction(name: &str) -> bool {
    instructions().any(|known| known == name)
}

fn instructions() -> impl Iterator<Item = &'static str> {
    schedule_headers().chain(ON_SENDS).chain(ON_REQUESTS)
}

/// Checks the headers of a message to a queue, a topic or an exchange.
pub(crate) fn check_send(control_headers: &ControlHeaders, delayed_exchange: bool) -> Result<(), Refusal> {
    if let Some(name) = ON_REQUESTS.into_iter().find(|name| control_headers.get(name).is_some()) {
        return Err(Refusal::invalid(format_args!(
            "{name} belongs in a message to /topic/ActiveMQ.Scheduler.Management"
        )));
    }
    // Anywhere but on a delayed exchange, `x-delay` in any spelling is the application's own.
    let names = control_headers.iter().map(|(name, _)| name);
    names.filter(|name| delayed_exchange || name.len() != EXCHANGE_DELAY.len()).try_for_each(check_name)
}

pub(crate) fn check_name(name: &str) -> Result<(), Refusal> {
    if ADDED.contains(&name) || is_instruction(name) {
        return Ok(());
    } else if ON_ACKNOWLEDGEMENTS.contains(&name) {
        return Err(Refusal::invalid(format_args!(
            "{name} belongs in a consumer's answer to a delivery, not in a message. AMQ_SCHEDULED_DELAY delays a message"
        )));
    }
    let given = letters(name);
    let is_reserved = given.starts_with("amqsched")
        || name.get(.."BELFRY_".len()).is_some_and(|start| start.eq_ignore_ascii_case("BELFRY_"));
    let nearest = || {
        // Prefixes are left out of the comparison, so that `BELFRY_DELAY` suggests `AMQ_SCHEDULED_DELAY`.
        let distance = |known: &&str| strsim::osa_distance(stem(&given), stem(&letters(known)));
        let is_similar = |known: &&str| 2 * distance(known) <= stem(&given).len();
        instructions().filter(|_| is_reserved).filter(is_similar).min_by_key(distance)
    };
    match misspelling_of(name, instructions()).or_else(nearest) {
        Some(right) => Err(misspelt(name, right)),
        None if is_reserved => Err(Refusal::invalid(format_args!(
            "{:?} is not a header that Belfry knows. Names that begin with BELFRY_ or AMQ_SCHEDULE are the broker's own",
            name.chars().take(MAX_LETTERS).collect::<String>()
        ))),
        None => Ok(()),
    }
}

pub(crate) fn misspelt(name: &str, right: &str) -> Refusal {
    let name: String = name.chars().take(MAX_LETTERS).collect();
    Refusal::invalid(format_args!("{name:?} is not a header that Belfry knows; the nearest is {right}"))
}

fn stem(letters: &str) -> &str {
    let prefixes = ["belfry", "amqscheduled", "amqscheduler", "amqschedule", "amqsched"];
    prefixes.iter().find_map(|prefix| letters.strip_prefix(prefix)).unwrap_or(letters)
}
