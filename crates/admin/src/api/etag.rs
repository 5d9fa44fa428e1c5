//! A message's `ETag` and `If-Match`, which keep one operator from overwriting another's edit.

use axum::extract::FromRequestParts;
use axum::http::header::{ETAG, IF_MATCH};
use axum::http::request::Parts;
use axum::http::{HeaderName, StatusCode};
use belfry_message::Message;
use belfry_vhost::operator::Version;
use utoipa::IntoParams;

use super::error::{ApiError, ApiResult};

/// The extractor for the `If-Match` header. `*` counts as absent.
#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
pub(super) struct IfMatch {
    /// The `ETag` that the message had when it was read. If it has been edited since, the answer is 412.
    #[param(rename = "If-Match")]
    tags: Option<String>,
}

pub(super) fn etag(version: Version) -> String {
    format!("\"{version}\"")
}

pub(super) fn etag_header(message: &Message) -> [(HeaderName, String); 1] {
    [(ETAG, etag(Version::of(message)))]
}

impl<S: Sync> FromRequestParts<S> for IfMatch {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> ApiResult<Self> {
        let lines: Vec<_> = parts
            .headers
            .get_all(IF_MATCH)
            .iter()
            .map(|line| String::from_utf8_lossy(line.as_bytes()))
            .collect();
        let tags = (!lines.is_empty()).then(|| lines.join(",")).filter(|tags| tags != "*");
        if tags.as_ref().is_some_and(|tags| !tags.contains('"')) {
            return Err(ApiError::invalid("If-Match takes a message's ETag, with its double quotes"));
        }
        Ok(Self { tags })
    }
}

impl IfMatch {
    pub(super) fn is_given(&self) -> bool {
        self.tags.is_some()
    }

    /// Returns the message's version, or 412 if the header names only others.
    pub(super) fn check(&self, message: &Message) -> ApiResult<Version> {
        let version = Version::of(message);
        let current = etag(version);
        if self.tags.as_ref().is_some_and(|tags| tags.split(',').all(|tag| tag.trim() != current)) {
            let cause = "someone else has edited the message since it was read: read it again";
            return Err(ApiError::new(StatusCode::PRECONDITION_FAILED, cause));
        }
        Ok(version)
    }
}
