//! Connections and consumers.

use std::sync::Arc;

use axum::extract::Path;
use axum::http::StatusCode;
use belfry_node::OpenConnection;
use belfry_vhost::VirtualHost;
use belfry_vhost::operator::{ConsumerDetails, Scope};
use utoipa_axum::routes;

use crate::api::caller::{ApiRequest, Caller};
use crate::api::error::{ApiError, ApiResult};
use crate::api::paging::{self, PageResult};
use crate::api::rights::{Permission, TO_MANAGE, TO_READ};
use crate::api::route::Route;
use crate::model::{CloseQuery, Connection, Consumer, ListQuery, Page};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(routes!(list_connections), Permission::EnterVhost),
        Route::new(routes!(close_connection), Permission::EnterVhost),
        Route::new(routes!(list_consumers), Permission::EnterVhost),
        Route::new(routes!(close_consumer), Permission::EnterVhost),
    ]
}

/// The id of a connection or consumer. Their numbers restart with each run, so it includes the run's.
fn public_id(vhost: &VirtualHost, number: u64) -> String {
    format!("{}-{number}", vhost.operator().run_number())
}

/// The user's own connections, or all for an administrator. One that has not logged in yet counts under `/`.
pub(super) fn connections(caller: &Caller) -> impl Iterator<Item = Arc<OpenConnection>> {
    let is_here = |connection: &Arc<OpenConnection>| {
        connection.login().map_or("/", |login| &login.virtual_host) == &**caller.vhost_name()
    };
    let sees_all = caller.access.is_administrator();
    let is_visible = move |connection: &Arc<OpenConnection>| {
        sees_all || connection.login().is_some_and(|login| login.user.as_ref() == caller.access.user())
    };
    caller.node.open_connections().into_iter().filter(is_here).filter(is_visible)
}

/// The consumers of the queues that the user may read.
pub(super) fn consumers(caller: &Caller) -> Vec<Consumer> {
    let (all, scope) = (caller.vhost.operator().consumers(), caller.scope());
    let visible = all.iter().filter(|details| scope.allows(TO_READ, &details.queue));
    visible.map(|details| consumer(caller, details, &scope)).collect()
}

/// List the connections, oldest first
#[utoipa::path(get, path = "/api/connections", params(ListQuery),
    responses((status = 200, description = "One page", body = Page<Connection>)))]
async fn list_connections(ApiRequest(caller, query): ApiRequest<ListQuery>) -> PageResult<Connection> {
    let all = connections(&caller).map(|connection| Connection {
        id: public_id(&caller.vhost, connection.id),
        protocol: connection.protocol.to_owned(),
        peer: connection.peer.to_string(),
        user: connection.login().and_then(|login| login.user.as_deref()).map(str::to_owned),
        client_id: connection.login().and_then(|login| login.client_id.as_deref()).map(str::to_owned),
        name: connection.login().and_then(|login| login.connection_name.as_deref()).map(str::to_owned),
        connected_at: connection.opened_at.as_millis(),
    });
    paging::page_of_list(
        all.collect(),
        &query,
        |Connection { protocol, peer, user, client_id, name, .. }| {
            let [user, client_id, name] =
                [user, client_id, name].map(|name| name.as_deref().unwrap_or_default());
            format!("{protocol} {peer}\n{user}\n{client_id}\n{name}")
        },
    )
}

/// Close a connection
///
/// What it holds goes back as when a connection is lost.
#[utoipa::path(delete, path = "/api/connections/{id}", params(("id" = String, Path), CloseQuery),
    responses((status = 204, description = "It is closing")))]
async fn close_connection(
    ApiRequest(caller, query): ApiRequest<CloseQuery>,
    Path(id): Path<String>,
) -> ApiResult<StatusCode> {
    let connection = connections(&caller).find(|connection| public_id(&caller.vhost, connection.id) == id);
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
async fn list_consumers(ApiRequest(caller, query): ApiRequest<ListQuery>) -> PageResult<Consumer> {
    let all = caller.run_blocking(consumers).await?;
    paging::page_of_list(all, &query, |Consumer { queue, client, .. }| format!("{queue}\n{client}"))
}

/// Close a consumer
///
/// What it holds goes back to its queue. The user must manage every queue that it takes from.
#[utoipa::path(delete, path = "/api/consumers/{id}", params(("id" = String, Path)),
    responses((status = 204, description = "It is closing")))]
async fn close_consumer(ApiRequest(caller, _): ApiRequest, Path(id): Path<String>) -> ApiResult<StatusCode> {
    caller.run_blocking(move |caller| close_by_id(caller, &id)).await?.map(|()| StatusCode::NO_CONTENT)
}

fn close_by_id(caller: &Caller, id: &str) -> ApiResult<()> {
    let (mut found, scope) = (caller.vhost.operator().consumers(), caller.scope());
    found.retain(|details| public_id(&caller.vhost, details.id.0) == id);
    let visible = found.iter().find(|details| scope.allows(TO_READ, &details.queue));
    let visible = visible.ok_or_else(|| ApiError::not_found(format_args!("no consumer '{id}'")))?;
    if !found.iter().all(|details| scope.allows(TO_MANAGE, &details.queue)) {
        return Err(caller
            .access
            .refusal(format_args!("does not manage every queue of consumer '{id}'"))
            .into());
    }
    caller.vhost.operator().close_consumer(visible.id)?;
    caller.log("consumer closed", id);
    Ok(())
}

pub(super) fn consumer(caller: &Caller, details: &ConsumerDetails, scope: &Scope) -> Consumer {
    Consumer {
        id: public_id(&caller.vhost, details.id.0),
        queue: details.queue.to_string(),
        client: details.connection.as_deref().unwrap_or_default().to_owned(),
        selector: details.selector.clone(),
        in_flight: details.unsettled.into(),
        prefetch: details.prefetch.map(Into::into),
        why_idle: details.why_idle.map(str::to_owned),
        manageable: scope.allows(TO_MANAGE, &details.queue),
    }
}
