//! Connections and consumers.

use std::sync::Arc;

use axum::extract::Path;
use axum::http::StatusCode;
use belfry_broker::{Broker, ConsumerDetails, ConsumerId};
use belfry_edge::OpenConnection;
use utoipa_axum::routes;

use super::Routes;
use super::call::{Call, Caller};
use super::error::{Answer, ApiError};
use super::paging::{self, Paged};
use crate::model::{CloseQuery, Connection, Consumer, ListQuery, Page};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_connections))
        .routes(routes!(close_connection))
        .routes(routes!(list_consumers))
        .routes(routes!(close_consumer))
}

/// A connection that has not named its virtual host yet counts as one of `/`.
pub(super) fn connections(caller: &Caller) -> impl Iterator<Item = Arc<OpenConnection>> {
    let is_here = |connection: &Arc<OpenConnection>| {
        connection.login().map_or("/", |login| &login.virtual_host) == &**caller.vhost()
    };
    caller.hosts.open_connections().into_iter().filter(is_here)
}

/// List the connections, oldest first
#[utoipa::path(get, path = "/api/connections", params(ListQuery),
    responses((status = 200, description = "One page", body = Page<Connection>)))]
async fn list_connections(Call(caller, query): Call<ListQuery>) -> Paged<Connection> {
    let all = connections(&caller).map(|connection| Connection {
        id: connection.id.to_string(),
        protocol: connection.protocol.to_owned(),
        peer: connection.peer.to_string(),
        client_id: connection.login().and_then(|login| login.client_id.as_deref()).map(str::to_owned),
        connected_at: connection.opened_at.as_millis(),
    });
    paging::of_list(all.collect(), &query, |Connection { protocol, peer, client_id, .. }| {
        format!("{protocol} {peer}\n{}", client_id.as_deref().unwrap_or_default())
    })
}

/// Close a connection
///
/// What it holds goes back as when a connection is lost.
#[utoipa::path(delete, path = "/api/connections/{id}", params(("id" = String, Path), CloseQuery),
    responses((status = 204, description = "It is closing")))]
async fn close_connection(
    Call(caller, query): Call<CloseQuery>,
    Path(id): Path<String>,
) -> Answer<StatusCode> {
    let connection = connections(&caller).find(|connection| Ok(connection.id) == id.parse());
    let connection = connection.ok_or_else(|| ApiError::not_found(format_args!("no connection '{id}'")))?;
    let reason = query.reason.filter(|reason| !reason.is_empty()).map(|reason| format!(": {reason}"));
    let reason = reason.unwrap_or_default();
    caller.log("closing a connection", format!("{} {}{reason}", connection.protocol, connection.peer));
    connection.close(format!("an operator closed the connection{reason}"));
    Ok(StatusCode::NO_CONTENT)
}

/// List the consumers
///
/// One that takes from several queues is listed for each.
#[utoipa::path(get, path = "/api/consumers", params(ListQuery),
    responses((status = 200, description = "One page", body = Page<Consumer>)))]
async fn list_consumers(Call(caller, query): Call<ListQuery>) -> Paged<Consumer> {
    let all = caller.survey(Broker::consumers).await?.iter().map(consumer).collect();
    paging::of_list(all, &query, |Consumer { queue, client, .. }| format!("{queue}\n{client}"))
}

/// Close a consumer
///
/// What it holds goes back to its queue.
#[utoipa::path(delete, path = "/api/consumers/{id}", params(("id" = String, Path)),
    responses((status = 204, description = "It is closing")))]
async fn close_consumer(Call(caller, _): Call, Path(id): Path<String>) -> Answer<StatusCode> {
    let number = id.parse().map_err(|_| ApiError::not_found(format_args!("no consumer '{id}'")))?;
    caller.broker.close_consumer(ConsumerId(number))?;
    caller.log("consumer closed", id);
    Ok(StatusCode::NO_CONTENT)
}

pub(super) fn consumer(details: &ConsumerDetails) -> Consumer {
    Consumer {
        id: details.id.0.to_string(),
        queue: details.queue.to_string(),
        client: details.connection.as_deref().unwrap_or_default().to_owned(),
        selector: details.selector.clone(),
        in_flight: details.unsettled.into(),
        prefetch: details.prefetch.map(Into::into),
        why_idle: details.why_idle.map(str::to_owned),
    }
}
