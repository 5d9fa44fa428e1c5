//! From a listener's sockets to the protocols, through TLS where the port has it.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use belfry_node::Endpoints;
use belfry_transport::Meter;
use belfry_vhost::Resources;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tower_service::Service;

use crate::descriptors::CountedSocket;
use crate::listener::Listener;
use crate::protocols::{Protocols, log_closed};
use crate::{Live, Port};

const TLS_HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);

/// Also how long an idle HTTP connection is kept.
const HTTP_HEAD_LIMIT: Duration = Duration::from_secs(30);

/// For a request's line and headers, beyond `max_header_size` for the properties in its query.
const HTTP_HEAD_BYTES: usize = 16 * 1024;

/// Sockets beyond `max_connections` on one port, for clients that have yet to log in or be refused.
/// A WebSocket is an HTTP connection only until it is upgraded.
const SPARE_SOCKETS: usize = 8192;

/// What one listener serves.
pub(crate) struct Entrance {
    pub(crate) port: Port,
    pub(crate) live: Arc<Live>,
    pub(crate) service: Served,
}

pub(crate) enum Served {
    Messaging(Arc<Protocols>),
    Http { router: Router, resources: Arc<Resources>, ended: CancellationToken },
}

impl Entrance {
    pub(crate) async fn accept_from(self, listener: Listener) {
        let places = match self.service {
            Served::Messaging(_) => self.live.config().limits.max_connections as usize + SPARE_SOCKETS,
            Served::Http { .. } => SPARE_SOCKETS,
        };
        let (entrance, free) = (Arc::new(self), Arc::new(Semaphore::new(places)));
        loop {
            let (stream, peer) = listener.next_connection().await;
            let Ok(place) = free.clone().try_acquire_owned() else {
                log_closed(entrance.port, peer, &format!("the port has its limit of {places} sockets open"));
                continue;
            };
            let endpoints = match stream.local_addr() {
                Ok(local) => Endpoints { local, peer },
                Err(error) => {
                    log_closed(entrance.port, peer, &error.to_string());
                    continue;
                }
            };
            let stream = match entrance.live.descriptors.admit(stream, entrance.port) {
                Ok(stream) => stream,
                Err(reason) => {
                    log_closed(entrance.port, peer, &reason);
                    continue;
                }
            };
            let entrance = entrance.clone();
            tokio::spawn(async move {
                // Boxed, so that a plain connection does not pay for TLS's state.
                match entrance.port.has_tls() {
                    true => Box::pin(entrance.serve_with_tls(stream, endpoints)).await,
                    false => entrance.serve(stream, endpoints).await,
                }
                drop(place);
            });
        }
    }

    async fn serve_with_tls(&self, stream: CountedSocket, endpoints: Endpoints) {
        let acceptor = self.live.config().tls.as_ref().expect("a TLS port has a certificate").acceptor();
        let reason = match timeout(TLS_HANDSHAKE_LIMIT, acceptor.accept(stream)).await {
            Ok(Ok(stream)) => return self.serve(stream, endpoints).await,
            Ok(Err(error)) => format!("the TLS handshake failed: {error}"),
            Err(_) => format!("the client did not finish the TLS handshake within {TLS_HANDSHAKE_LIMIT:?}"),
        };
        log_closed(self.port, endpoints.peer, &reason);
    }

    async fn serve(
        &self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        endpoints: Endpoints,
    ) {
        match &self.service {
            Served::Messaging(protocols) => protocols.serve(self.port, stream, endpoints).await,
            Served::Http { router, resources, ended } => {
                let serving = Box::pin(self.serve_http(router, Meter::new(resources), stream, endpoints));
                ended.run_until_cancelled(serving).await;
            }
        }
    }

    async fn serve_http(
        &self,
        router: &Router,
        meter: Meter,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        endpoints: Endpoints,
    ) {
        let (stream, router) = (TokioIo::new(meter.on(stream)), router.clone());
        let service = service_fn(move |mut request: hyper::Request<Incoming>| {
            request.extensions_mut().insert(ConnectInfo(endpoints.peer));
            request.extensions_mut().insert(endpoints);
            request.extensions_mut().insert(meter.clone());
            // A body is read only once its request has passed the login.
            meter.share();
            let (answering, meter) = (router.clone().call(request), meter.clone());
            async move { answering.await.inspect(|_| meter.await_request()) }
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(HTTP_HEAD_LIMIT);
        http.max_buf_size(HTTP_HEAD_BYTES + self.live.config().limits.max_header_size);
        if let Err(error) = http.serve_connection(stream, service).with_upgrades().await {
            tracing::debug!(protocol = %self.port, peer = %endpoints.peer, reason = %error, "connection closed");
        }
    }
}
