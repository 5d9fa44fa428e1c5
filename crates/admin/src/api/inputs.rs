//! Refuses a body or a header that its route would not read. A purge that is given a selector must
//! not delete everything. What a route reads is taken from its description in the OpenAPI document.

use axum::body::Body;
use axum::extract::Request;
use utoipa::IntoParams;
use utoipa::openapi::RefOr;
use utoipa::openapi::path::Operation;

use super::caller::Caller;
use super::error::{ApiError, ApiResult};

/// A client relies on these headers to prevent a change, so ignoring one is not safe.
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
    operation: &Operation,
    caller: &Caller,
    request: &mut Request,
) -> ApiResult<()> {
    let is_unread = |name: &&str| request.headers().contains_key(*name) && !has_parameter(operation, name);
    if let Some(name) = SAFEGUARDS.into_iter().find(is_unread).filter(|_| !request.method().is_safe()) {
        return Err(ApiError::invalid(format_args!("this route cannot obey the header {name}")));
    }
    if operation.request_body.is_none()
        && caller.has_content(std::mem::replace(request.body_mut(), Body::empty())).await?
    {
        let advice = operation.description.as_ref().map(|text| format!(". {}", text.replace('\n', " ")));
        return Err(ApiError::invalid(format_args!(
            "this route takes no body{}",
            advice.unwrap_or_default()
        )));
    }
    Ok(())
}

fn has_parameter(operation: &Operation, name: &str) -> bool {
    operation.parameters.iter().flatten().any(|given| matches!(given, RefOr::T(given) if given.name == name))
}
