//! Runs HTTP/1 on a socket.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use belfry_node::Endpoints;
use belfry_vhost::Resources;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio_util::sync::CancellationToken;
use tower_service::Service as _;

use super::{Port, Service, Stream};
use crate::Meter;

/// How long a request's line and headers may take, and so also how long an idle connection is kept.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);

/// Room for a request's line and headers, beyond `max_header_size` for the properties in its query.
const HEAD_BYTES: usize = 16 * 1024;

/// Serves a router. Each request carries `ConnectInfo`, [`Endpoints`] and its socket's [`Meter`] as extensions.
pub struct HttpService {
    pub router: Router,
    /// The memory budget that request bodies count against.
    pub resources: Arc<Resources>,
    pub max_header_size: usize,
    /// Cancelled to drop every connection.
    pub stop: CancellationToken,
}

impl Service for HttpService {
    async fn serve(&self, port: Port, stream: impl Stream, endpoints: Endpoints) {
        self.stop.run_until_cancelled(Box::pin(self.serve_requests(port, stream, endpoints))).await;
    }
}

impl HttpService {
    async fn serve_requests(&self, port: Port, stream: impl Stream, endpoints: Endpoints) {
        let meter = Meter::new(&self.resources);
        let (stream, router) = (TokioIo::new(meter.wrap(stream)), self.router.clone());
        let service = service_fn(move |mut request: hyper::Request<Incoming>| {
            request.extensions_mut().insert(ConnectInfo(endpoints.peer));
            request.extensions_mut().insert(endpoints);
            request.extensions_mut().insert(meter.clone());
            // This charges nothing for a stranger: a body is read only after the login is checked.
            meter.share();
            let (response, meter) = (router.clone().call(request), meter.clone());
            async move { response.await.inspect(|_| meter.await_request()) }
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT);
        http.max_buf_size(HEAD_BYTES + self.max_header_size);
        if let Err(error) = http.serve_connection(stream, service).with_upgrades().await {
            tracing::debug!(protocol = %port, peer = %endpoints.peer, reason = %error, "connection closed");
        }
    }
}
