//! Refuses a body or a header that its route would not read. A purge that is given a selector must
//! not delete everything. What a route reads is taken from its description in the OpenAPI document.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::Method;
use axum::middleware::Next;
use axum::response::Response;
use utoipa::IntoParams;
use utoipa::openapi::RefOr;
use utoipa::openapi::path::{Operation, Paths};

use super::call::Caller;
use super::error::{Answer, ApiError};

/// Whoever sends one of these relies on it to keep a change from happening.
const SAFEGUARDS: [&str; 4] = ["If-Match", "If-None-Match", "If-Unmodified-Since", "Idempotency-Key"];

/// The parameter of a route that does no harm if it is repeated. Every PUT and DELETE has it.
#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
#[expect(dead_code, reason = "it only describes the header")]
pub(super) struct Idempotent {
    /// Accepted, and not needed: the request is safe to repeat.
    #[param(rename = "Idempotency-Key")]
    key: Option<String>,
}

pub(super) async fn refuse_unread(
    State(paths): State<Arc<Paths>>,
    mut request: Request,
    next: Next,
) -> Answer<Response> {
    let Some(operation) = operation_of(&paths, request.method(), request.uri().path()) else {
        return Ok(next.run(request).await);
    };
    let is_unread = |name: &&str| request.headers().contains_key(*name) && !has_parameter(operation, name);
    if let Some(name) = SAFEGUARDS.into_iter().find(is_unread).filter(|_| !request.method().is_safe()) {
        return Err(ApiError::invalid(format_args!("this route cannot obey the header {name}")));
    }
    if operation.request_body.is_none() {
        let caller = request.extensions().get::<Caller>().cloned().ok_or_else(ApiError::stopped)?;
        if caller.says_anything(std::mem::replace(request.body_mut(), Body::empty())).await? {
            let advice = operation.description.as_ref().map(|text| format!(". {}", text.replace('\n', " ")));
            return Err(ApiError::invalid(format_args!(
                "this route takes no body{}",
                advice.unwrap_or_default()
            )));
        }
    }
    Ok(next.run(request).await)
}

fn operation_of<'a>(paths: &'a Paths, method: &Method, path: &str) -> Option<&'a Operation> {
    let path = match path.strip_prefix("/api/forwarders") {
        Some(rest) => format!("/api/connectors{rest}"),
        None => path.to_owned(),
    };
    let fits = |template: &str| {
        template.split('/').count() == path.split('/').count()
            && template
                .split('/')
                .zip(path.split('/'))
                .all(|(wanted, step)| wanted == step || wanted.starts_with('{'))
    };
    let (_, item) = paths.paths.iter().find(|(template, _)| fits(template))?;
    match method.as_str() {
        "GET" | "HEAD" => item.get.as_ref(),
        "PUT" => item.put.as_ref(),
        "POST" => item.post.as_ref(),
        "DELETE" => item.delete.as_ref(),
        _ => None,
    }
}

fn has_parameter(operation: &Operation, name: &str) -> bool {
    operation.parameters.iter().flatten().any(|given| matches!(given, RefOr::T(given) if given.name == name))
}
