//! The HTTP API. Each handler describes itself, and the OpenAPI document is gathered from those.

mod backup;
mod bodies;
mod bulk;
mod call;
mod clients;
mod connectors;
mod error;
mod etag;
mod inputs;
mod jobs;
mod leases;
mod login;
mod messages;
mod names;
mod node;
mod paging;
mod present;
mod queues;
mod receiving;
mod removal;
mod rights;
mod sending;
mod site;
mod stall;
mod topology;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{StatusCode, Uri};
use axum::middleware::{Next, from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use axum::{Json, Router};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{self, ContentBuilder, Ref, ResponseBuilder};
use utoipa::{IntoParams, OpenApi};
use utoipa_axum::router::OpenApiRouter;

use self::call::Caller;
use self::error::ApiError;
pub(crate) use self::leases::MessageLeases;
pub(crate) use self::login::{log_in, oversees_all};
pub use self::site::Site;
use crate::{Admin, model};

type Routes = OpenApiRouter<Arc<Admin>>;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Belfry",
        description = "Send, inspect and mend messages. A time is milliseconds since the Unix epoch."
    ),
    components(schemas(model::Failure)),
    security(("basic" = []), ())
)]
struct Document;

pub(crate) fn router(admin: &Arc<Admin>, site: Site) -> Router<Arc<Admin>> {
    let parts = [
        ("queues", queues::routes()),
        ("messages", sending::routes()),
        ("messages", receiving::routes()),
        ("messages", messages::routes()),
        ("messages", bulk::routes()),
        ("jobs", jobs::routes()),
        ("topology", topology::routes()),
        ("clients", clients::routes()),
        ("connectors", connectors::routes()),
        ("backup", backup::routes(admin)),
    ];
    let mut routes = Routes::with_openapi(Document::openapi());
    for (tag, mut part) in parts {
        complete(part.get_openapi_mut(), tag);
        routes = routes.merge(part);
    }
    let mut always = node::routes();
    complete(always.get_openapi_mut(), "node");
    let paths = Arc::new(routes.get_openapi().paths.clone());
    let routes = routes.route_layer(from_fn_with_state(paths, inputs::refuse_unread));
    let routes = routes.route_layer(from_fn_with_state(admin.clone(), admit)).merge(always);
    let (router, mut document) = routes.split_for_parts();
    let basic = SecurityScheme::Http(Http::new(HttpAuthScheme::Basic));
    document.components.get_or_insert_default().add_security_scheme("basic", basic);
    let document = Arc::new(document);
    router
        .route("/api/openapi.json", get(async move || Json(document)))
        .route("/api", any(unknown_path))
        .route("/api/", any(unknown_path))
        .route("/api/{*rest}", any(unknown_path))
        .route_layer(from_fn_with_state(admin.clone(), log_in))
        .route_layer(map_response(error::as_json))
        .route_layer(from_fn_with_state(Arc::new(site), site::guard))
}

/// Adds what all operations have in common.
fn complete(document: &mut openapi::OpenApi, tag: &str) {
    let failure = ContentBuilder::new().schema(Some(Ref::from_schema_name("Failure"))).build();
    let failure =
        ResponseBuilder::new().description("The request failed").content("application/json", failure);
    let failure = failure.build();
    for path in document.paths.paths.values_mut() {
        for operation in [&mut path.put, &mut path.delete].into_iter().flatten() {
            let key = inputs::Idempotent::into_params(|| None);
            operation.parameters.get_or_insert_default().extend(key.into_iter().map(Into::into));
        }
        for operation in
            [&mut path.get, &mut path.put, &mut path.post, &mut path.delete].into_iter().flatten()
        {
            operation.tags = Some(vec![tag.to_owned()]);
            let common = call::HostQuery::into_params(|| None);
            operation.parameters.get_or_insert_default().extend(common.into_iter().map(Into::into));
            operation.responses.responses.insert("default".to_owned(), failure.clone().into());
        }
    }
}

async fn unknown_path(uri: Uri) -> ApiError {
    let text = format!("there is no {}: /api/openapi.json lists the routes", uri.path());
    ApiError::new(StatusCode::NOT_FOUND, text)
}

/// Lets in a caller who has what the route needs. Its request ends when the brokers stop, because
/// its hold on one would keep the store open.
async fn admit(State(admin): State<Arc<Admin>>, mut request: Request, next: Next) -> Response {
    let caller = match Caller::admit(&admin, &request) {
        Ok(caller) => caller,
        Err(error) => return error.into_response(),
    };
    let (stop, fence) = (caller.node.stop.clone(), caller.node.fence.clone());
    request.extensions_mut().insert(caller);
    let response = stop.run_until_cancelled(next.run(request)).await.filter(|_| fence.holds());
    response.unwrap_or_else(|| ApiError::stopped().into_response())
}
