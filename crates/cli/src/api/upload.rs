//! Sends a request's body in pieces, and a large one only after the server has agreed to take it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Empty, StreamBody};
use hyper::body::{Bytes, Frame};
use hyper::header::{CONTENT_LENGTH, EXPECT, HeaderValue};
use hyper::{Method, Request, StatusCode, Uri};
use tokio::sync::Notify;

/// A larger body waits for `100 Continue`. Otherwise a server that refuses it would close the
/// connection during the upload, and its reason would be lost.
const EXPECT_CONTINUE_ABOVE: usize = 32 * 1024;

/// After this long the body is sent anyway, since not every reverse proxy answers `Expect`.
const CONTINUE_TIMEOUT: Duration = Duration::from_secs(1);

const PIECE_SIZE: usize = 64 * 1024;

/// A request's body, as `hyper` takes it.
pub(super) type Upload = UnsyncBoxBody<Bytes, Infallible>;

/// Returns the request as it goes on the wire, and a signal that fires for each piece of its body.
pub(super) fn prepare(request: Request<Bytes>) -> (Request<Upload>, Arc<Notify>) {
    let (mut head, body) = request.into_parts();
    // Only a proxy is sent the scheme and the host in the request line.
    head.uri = head.uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
    if !matches!(head.method, Method::GET | Method::DELETE) {
        head.headers.insert(CONTENT_LENGTH, body.len().into());
    }
    let mut request = Request::from_parts(head, Empty::new().boxed_unsync());
    let progress = Arc::new(Notify::new());
    if body.is_empty() {
        return (request, progress);
    }

    let may_continue = (body.len() > EXPECT_CONTINUE_ABOVE).then(|| expect_continue(&mut request));
    let sent = progress.clone();
    let pieces = stream::once(async move {
        if let Some(may_continue) = may_continue {
            tokio::time::timeout(CONTINUE_TIMEOUT, may_continue.notified()).await.ok();
        }
        stream::iter((0..body.len()).step_by(PIECE_SIZE)).map(move |start| {
            sent.notify_one();
            Ok(Frame::data(body.slice(start..body.len().min(start + PIECE_SIZE))))
        })
    });
    *request.body_mut() = StreamBody::new(pieces.flatten()).boxed_unsync();
    (request, progress)
}

/// Asks the server for `100 Continue`, and returns a signal that fires when it comes.
fn expect_continue(request: &mut Request<Upload>) -> Arc<Notify> {
    request.headers_mut().insert(EXPECT, HeaderValue::from_static("100-continue"));
    let may_continue = Arc::new(Notify::new());
    let signal = may_continue.clone();
    hyper::ext::on_informational(request, move |response| {
        if response.status() == StatusCode::CONTINUE {
            signal.notify_one();
        }
    });
    may_continue
}
