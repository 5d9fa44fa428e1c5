//! Explains why a queue delivers nothing, adding the held message or the forwarder that is responsible.

use belfry_connectors::{Kind, State, Status};
use belfry_vhost::operator::{MessageFilter, MessageState, QueueDetails, ScanAction};

use super::connectors;
use crate::api::caller::Caller;
use crate::api::error::ApiResult;

/// Why a queue is stalled, in words, and the id or name of the cause. All is `None` if it is not.
#[derive(Default)]
pub(super) struct Stall {
    pub(super) why: Option<String>,
    pub(super) held_message: Option<String>,
    pub(super) forwarder: Option<String>,
}

pub(super) async fn explain(caller: &Caller, details: &QueueDetails) -> ApiResult<Stall> {
    let queue = &details.stats;
    let held_message = if details.is_blocked_by_held { first_held(caller, &queue.name).await? } else { None };
    let stall = Stall { why: details.why_stalled.clone(), held_message, forwarder: None };
    if stall.why.is_none() || queue.paused {
        return Ok(stall);
    } else if let Some(id) = &stall.held_message {
        return Ok(Stall { why: Some(format!("blocked by held message {id}")), ..stall });
    }

    let takes_from_it = |status: &Status| status.kind == Kind::Forwarder && *status.source == *queue.name;
    let forwarders: Vec<_> = connectors::statuses(caller).filter(takes_from_it).collect();
    let has_other_consumers = queue.consumers > forwarders.iter().filter(|one| one.state.is_active()).count();
    if has_other_consumers || queue.ready + queue.retrying == 0 {
        return Ok(stall);
    } else if forwarders.iter().any(|forwarder| forwarder.state == State::Running) {
        // A working forwarder has no credit during each request and pause, which is no stall.
        return Ok(Stall::default());
    }
    let blamed = forwarders.iter().find_map(|Status { name, state, reason, .. }| {
        let why = match state {
            State::Waiting if queue.consumers > 0 => return None,
            State::Waiting => format!("forwarder {name}: {reason}"),
            _ => format!("forwarder {name} is {}: {reason}", state.as_str()),
        };
        Some(Stall { why: Some(why), held_message: None, forwarder: Some(name.to_string()) })
    });
    Ok(blamed.unwrap_or(stall))
}

async fn first_held(caller: &Caller, queue: &str) -> ApiResult<Option<String>> {
    let mut from = None;
    loop {
        let which = MessageFilter::Page { state: Some(MessageState::Held), selector: None, from, limit: 1 };
        let scanned = caller.scan(queue, which, ScanAction::Read).await?;
        from = scanned.next;
        if from.is_none() || !scanned.messages.is_empty() {
            return Ok(scanned.messages.first().map(|found| found.key.to_string()));
        }
    }
}
