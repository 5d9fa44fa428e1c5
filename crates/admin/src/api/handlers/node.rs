//! The one route that a standby answers.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::Uri;
use utoipa_axum::routes;

use crate::Admin;
use crate::api::caller::{NoQuery, route_parameters};
use crate::api::error::ApiResult;
use crate::api::route::ApiRouter;
use crate::model::Node;

/// It needs only a login, and no virtual host.
pub(in crate::api) fn router() -> ApiRouter {
    ApiRouter::new().routes(routes!(show_node))
}

/// Show this node's role
///
/// Unlike the other routes, it answers on a node that is not active.
#[utoipa::path(get, path = "/api/node", responses((status = 200, description = "The node", body = Node)))]
async fn show_node(State(admin): State<Arc<Admin>>, uri: Uri) -> ApiResult<Json<Node>> {
    let NoQuery {} = route_parameters(&uri)?;
    Ok(Json(admin.node()))
}
