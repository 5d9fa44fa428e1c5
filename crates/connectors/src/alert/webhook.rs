//! Posting one alert to an HTTP endpoint.

use std::time::Duration;

use reqwest::StatusCode;
use reqwest::header::CONTENT_TYPE;

use super::notification::Notification;
use super::sender::SendError;
use crate::config::{Endpoint, describe};

const TIMEOUT: Duration = Duration::from_secs(30);

/// These statuses reject the alert itself. Any other, even 401 or 404, can be fixed, so it is retried.
const FINAL: [StatusCode; 3] =
    [StatusCode::BAD_REQUEST, StatusCode::PAYLOAD_TOO_LARGE, StatusCode::UNPROCESSABLE_ENTITY];

pub(super) async fn post(notification: &Notification, endpoint: &Endpoint) -> Result<(), SendError> {
    let client = endpoint.client(TIMEOUT, Vec::new()).map_err(SendError::Temporary)?;
    let request = client
        .post(endpoint.expose().clone())
        .header(CONTENT_TYPE, "application/json")
        .header("Idempotency-Key", notification.id())
        .body(serde_json::to_vec(notification).expect("it has only text and numbers"));
    match request.send().await.map_err(|error| SendError::Temporary(describe(error)))?.status() {
        status if status.is_success() => Ok(()),
        status if FINAL.contains(&status) => Err(SendError::Permanent(format!("it answered {status}"))),
        status => Err(SendError::Temporary(format!("it answered {status}"))),
    }
}
