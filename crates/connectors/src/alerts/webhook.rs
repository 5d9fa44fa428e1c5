//! Posting one alert to an HTTP endpoint.

use std::time::Duration;

use reqwest::StatusCode;
use reqwest::header::CONTENT_TYPE;

use super::courier::Undelivered;
use super::notice::Notice;
use crate::endpoint::{Endpoint, describe};

const TIMEOUT: Duration = Duration::from_secs(30);

/// These blame the alert itself. Any other status, 401 and 404 too, can be mended.
const FINAL: [StatusCode; 3] =
    [StatusCode::BAD_REQUEST, StatusCode::PAYLOAD_TOO_LARGE, StatusCode::UNPROCESSABLE_ENTITY];

pub(super) async fn post(notice: &Notice, endpoint: &Endpoint) -> Result<(), Undelivered> {
    let client = endpoint.client(TIMEOUT, Vec::new()).map_err(Undelivered::Later)?;
    let request = client
        .post(endpoint.expose().clone())
        .header(CONTENT_TYPE, "application/json")
        .header("Idempotency-Key", notice.id())
        .body(serde_json::to_vec(notice).expect("it has only text and numbers"));
    match request.send().await.map_err(|error| Undelivered::Later(describe(error)))?.status() {
        status if status.is_success() => Ok(()),
        status if FINAL.contains(&status) => Err(Undelivered::Refused(format!("it answered {status}"))),
        status => Err(Undelivered::Later(format!("it answered {status}"))),
    }
}
