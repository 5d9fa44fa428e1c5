//! The rights that each request needs. Rights over jobs and subscriptions are checked in the virtual host.

use belfry_dialect::{ReplyTo, View};
use belfry_message::{Address, Content};
use belfry_vhost::{Access, Binding, NamedTarget, QueueDeclaration, Refusal, Right, Source};

const TO_FILL: &[Right] = &[Right::Send, Right::Manage];
const TO_TEND: &[Right] = &[Right::Receive, Right::Manage];

/// The last destination that a client was allowed to send to, and the version of its rights then. Nearly every
/// send has the same destination as the one before.
#[derive(Default)]
pub(crate) struct LastAllowed(Option<(Address, u64)>);

pub(crate) fn to_send(
    access: &Access,
    last: &mut LastAllowed,
    destinations: &[Address],
    content: &Content,
) -> Result<(), Refusal> {
    let Some(user) = access.user() else { return Ok(()) };
    let version = access.version();
    for destination in destinations {
        if !last.0.as_ref().is_some_and(|(address, checked)| address == destination && *checked == version) {
            to_address(access, destination)?;
            last.0 = Some((destination.clone(), version));
        }
    }
    if !View::may_name_sender(content) {
        return Ok(());
    }
    let View { reply_to, user_id, .. } = View::of_head(content);
    if let Some(claimed) = user_id.filter(|claimed| !claimed.is_empty() && *claimed != **user) {
        return Err(access.refusal(format_args!("cannot send as '{claimed}'")));
    }
    reply_to.map_or(Ok(()), |reply_to| to_be_answered_at(access, reply_to))
}

pub(crate) fn to_address(access: &Access, destination: &Address) -> Result<(), Refusal> {
    if belfry_vhost::is_scheduler(destination) { Ok(()) } else { access.check_send(destination) }
}

/// The sender needs the right to send to its own `reply-to`. Otherwise it could use a responder's rights.
fn to_be_answered_at(access: &Access, reply_to: ReplyTo) -> Result<(), Refusal> {
    let text = match reply_to {
        ReplyTo::Address(address) => address.to_string(),
        ReplyTo::Verbatim(text) => text,
    };
    // Some protocols read a name as a list, as `topic::queue`, or without what follows a `?`.
    let without_options = text.split_once('?').map(|(names, _)| names);
    let lists = [&*text].into_iter().chain(without_options);
    let parts = lists.flat_map(|list| list.split(',')).flat_map(|part| part.split("::")).map(str::trim);
    for address in [&*text].into_iter().chain(parts).filter_map(|part| Address::parse(part).ok()) {
        if access.check_send(&address).is_err() && access.check_address(&[Right::Receive], &address).is_err()
        {
            return Err(
                access.refusal(format_args!("has no right to send or receive at reply-to '{address}'"))
            );
        }
    }
    Ok(())
}

pub(crate) fn to_subscribe(access: &Access, source: &Source) -> Result<(), Refusal> {
    let addresses = match source {
        Source::ExistingQueue(name) => return access.check(&[Right::Receive], name),
        Source::Addresses(addresses) | Source::Subscription { topics: addresses, .. } => addresses,
        Source::BoundQueue { queue, topics } => {
            access.check(&[Right::Receive], queue)?;
            access.check(TO_FILL, queue)?;
            topics
        }
    };
    addresses.iter().try_for_each(|address| access.check_address(&[Right::Receive], address))
}

pub(crate) fn to_declare(access: &Access, queue: &QueueDeclaration, exists: bool) -> Result<(), Refusal> {
    // A plain durable queue needs no more rights than creating it by first use does.
    let is_plain = queue.durable && !queue.exclusive && !queue.auto_delete && queue.arguments.is_empty();
    if let Some(name) = &queue.name {
        access.check(if exists || is_plain { Right::ANY } else { TO_TEND }, name)?;
    }
    match queue.dead_letter_target()? {
        _ if exists => Ok(()),
        Some((exchange, Some(key))) => access.check_send(&Address::exchange(exchange, key)),
        Some((exchange, None)) => access.check_exchange(&[Right::Send], &exchange),
        None => Ok(()),
    }
}

pub(crate) fn to_bind(access: &Access, binding: &Binding) -> Result<(), Refusal> {
    to_change(access, binding, TO_FILL)
}

pub(crate) fn to_unbind(access: &Access, binding: &Binding) -> Result<(), Refusal> {
    to_change(access, binding, TO_TEND)
}

fn to_change(access: &Access, binding: &Binding, over_target: &[Right]) -> Result<(), Refusal> {
    access.check_address(
        &[Right::Receive],
        &Address::exchange(binding.exchange.clone(), binding.key.clone()),
    )?;
    match &binding.target {
        NamedTarget::Queue(name) => access.check(over_target, name),
        NamedTarget::Exchange(name) => access.check_exchange(over_target, name),
    }
}
