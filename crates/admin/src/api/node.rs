//! The one route that a standby answers.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::Uri;
use utoipa_axum::routes;

use super::Routes;
use super::call::{NoQuery, own_parameters};
use super::error::Answer;
use crate::Admin;
use crate::model::Node;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(show_node))
}

/// Show this node's role
///
/// Unlike the other routes, it answers on a node that is not active.
#[utoipa::path(get, path = "/api/node", responses((status = 200, description = "The node", body = Node)))]
async fn show_node(State(admin): State<Arc<Admin>>, uri: Uri) -> Answer<Json<Node>> {
    let NoQuery {} = own_parameters(&uri)?;
    Ok(Json(admin.node()))
}
