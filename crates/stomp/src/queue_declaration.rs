//! From RabbitMQ's queue headers to the declarations that an AMQP 0-9-1 client would make.

use belfry_dialect::stomp::QueueHeaders;
use belfry_message::{Address, Name};
use belfry_session::{Pattern, QueueDeclaration};

use crate::refusal::Refusal;

/// Describes one queue. As in RabbitMQ, one that is not durable is auto-delete by default.
pub(crate) fn declaration(name: &Name, headers: &QueueHeaders) -> QueueDeclaration {
    let durable = headers.durable.unwrap_or(true);
    QueueDeclaration {
        name: Some(name.clone()),
        durable,
        exclusive: headers.exclusive.unwrap_or(false),
        auto_delete: headers.auto_delete.unwrap_or(!durable),
        arguments: headers.arguments.clone(),
    }
}

/// Describes each queue of a destination. The list is empty if the headers ask only for the default queue.
pub(crate) fn declarations(
    addresses: &[Address],
    headers: &QueueHeaders,
) -> Result<Vec<QueueDeclaration>, Refusal> {
    let declare = |address: &Address| {
        if Pattern::new(address.name().clone()).has_wildcards() {
            return Err(Refusal::Incompatible("a wildcard", "headers that describe a queue"));
        }
        let queue = declaration(address.name(), headers);
        // RabbitMQ makes such a queue exclusive too, unless it is behind a topic.
        Ok(QueueDeclaration { exclusive: headers.exclusive.unwrap_or(!queue.durable), ..queue })
    };
    addresses
        .iter()
        .filter(|address| !headers.is_plain() && matches!(address, Address::Queue(_)))
        .map(declare)
        .collect()
}
