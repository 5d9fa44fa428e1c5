//! Forwarders, file sources and alerts.

use std::sync::Arc;

use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use belfry_connectors::{ControlError, Counters, Kind, Status};
use belfry_message::Timestamp;
use belfry_vhost::Right;
use utoipa_axum::routes;

use super::Routes;
use super::call::{Call, Caller};
use super::error::{Answer, ApiError};
use super::inputs::Idempotent;
use super::paging::{self, Paged};
use super::rights::TO_MANAGE;
use crate::Admin;
use crate::model::{Connector, ConnectorCounters, ListQuery, Page};

/// The one kind that a route serves, if it does not serve all.
type Only = Option<Extension<Kind>>;

pub(super) fn routes() -> Routes {
    let forwarders: Router<Arc<Admin>> = Router::new()
        .route("/api/forwarders", get(list_connectors))
        .route("/api/forwarders/{name}", get(show_connector))
        .route("/api/forwarders/{name}/activate", post(activate_connector))
        .route("/api/forwarders/{name}/deactivate", post(deactivate_connector));
    Routes::from(forwarders.route_layer(Extension(Kind::Forwarder)))
        .routes(routes!(list_connectors))
        .routes(routes!(show_connector))
        .routes(routes!(activate_connector))
        .routes(routes!(deactivate_connector))
}

pub(super) fn statuses(caller: &Caller) -> impl Iterator<Item = Status> {
    let is_visible = |status: &Status| status.vhost == *caller.vhost() && allows(caller, Right::ANY, status);
    caller.connectors.statuses().into_iter().filter(is_visible)
}

/// A connector goes with its queue.
fn allows(Caller { access, .. }: &Caller, any_of: &[Right], status: &Status) -> bool {
    access.may_enter(&status.vhost)
        && (access.is_administrator()
            || status.queue.as_ref().is_some_and(|queue| access.allows(any_of, queue)))
}

fn is_served(status: &Status, only: Only) -> bool {
    only.is_none_or(|Extension(kind)| kind == status.kind)
}

/// List the connectors, in the order of the configuration
///
/// `/api/forwarders` has the same routes as `/api/connectors`, for forwarders alone.
#[utoipa::path(get, path = "/api/connectors", params(ListQuery),
    responses((status = 200, description = "One page", body = Page<Connector>)))]
async fn list_connectors(Call(caller, query): Call<ListQuery>, only: Only) -> Paged<Connector> {
    let all =
        statuses(&caller).filter(|status| is_served(status, only)).map(|status| present(&caller, status));
    paging::of_list(all.collect(), &query, |Connector { name, source, target, .. }| {
        format!("{name}\n{source}\n{target}")
    })
}

/// Show a connector's state, and the reason for it
#[utoipa::path(get, path = "/api/connectors/{name}", params(("name" = String, Path)),
    responses((status = 200, description = "The connector", body = Connector)))]
async fn show_connector(
    Call(caller, _): Call,
    only: Only,
    Path(name): Path<String>,
) -> Answer<Json<Connector>> {
    Ok(Json(present(&caller, find(&caller, only, &name)?)))
}

/// Start a connector
///
/// This outlives a restart. One that is active already ends its pause, and tries again at once.
#[utoipa::path(post, path = "/api/connectors/{name}/activate", params(("name" = String, Path), Idempotent),
    responses((status = 200, description = "It is active", body = Connector)))]
async fn activate_connector(
    Call(caller, _): Call,
    only: Only,
    Path(name): Path<String>,
) -> Answer<Json<Connector>> {
    set_active(caller, only, name, true).await
}

/// Stop a connector
///
/// This interrupts any wait, and outlives a restart.
#[utoipa::path(post, path = "/api/connectors/{name}/deactivate", params(("name" = String, Path), Idempotent),
    responses((status = 200, description = "It is inactive", body = Connector)))]
async fn deactivate_connector(
    Call(caller, _): Call,
    only: Only,
    Path(name): Path<String>,
) -> Answer<Json<Connector>> {
    set_active(caller, only, name, false).await
}

/// The change has a task of its own, so that it is logged although the caller goes.
async fn set_active(caller: Caller, only: Only, name: String, active: bool) -> Answer<Json<Connector>> {
    if !allows(&caller, TO_MANAGE, &find(&caller, only, &name)?) {
        return Err(caller
            .access
            .refusal(format_args!("does not manage the queue of connector '{name}'"))
            .into());
    }
    let changing = tokio::spawn(async move {
        let status = caller.connectors.set_active(&name, active, caller.who.clone()).await?;
        caller.log(if active { "connector activated" } else { "connector deactivated" }, name);
        Ok(Json(present(&caller, status)))
    });
    changing.await.map_err(|_| ApiError::stopped())?
}

fn find(caller: &Caller, only: Only, name: &str) -> Answer<Status> {
    let status = caller.connectors.status(name)?;
    if !allows(caller, Right::ANY, &status) {
        Err(ControlError::Unknown(name.to_owned()).into())
    } else if status.vhost != *caller.vhost() {
        Err(ApiError::not_found(format_args!("connector '{name}' is in the virtual host '{}'", status.vhost)))
    } else if is_served(&status, only) {
        Ok(status)
    } else {
        Err(ApiError::not_found(format_args!("'{name}' is another kind of connector: see /api/connectors")))
    }
}

fn present(caller: &Caller, status: Status) -> Connector {
    let manageable = allows(caller, TO_MANAGE, &status);
    let Counters { messages, failures, given_up, files } = status.counters;
    let (last_error, last_error_at) =
        status.last_error.map(|error| (error.text, error.at.as_millis())).unzip();
    Connector {
        name: status.name.to_string(),
        kind: status.kind.as_str().to_owned(),
        vhost: status.vhost.to_string(),
        queue: status.queue.as_deref().map(str::to_owned),
        source: status.source,
        target: status.target,
        active: status.state.is_active(),
        state: status.state.as_str().to_owned(),
        reason: status.reason,
        next_run_at: status.next_run.map(Timestamp::as_millis),
        last_error,
        last_error_at,
        counters: ConnectorCounters { messages, failures, given_up, files },
        manageable,
    }
}

impl From<ControlError> for ApiError {
    fn from(error: ControlError) -> Self {
        match error {
            ControlError::Unknown(_) => Self::not_found(error),
            ControlError::NotRunning => Self::new(StatusCode::SERVICE_UNAVAILABLE, error),
            ControlError::Refused(refusal) => refusal.into(),
        }
    }
}
