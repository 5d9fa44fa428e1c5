//! A blocking HTTP/1.1 client for one server, which keeps its connection open between requests.
//!
//! It uses `hyper` directly rather than through `reqwest`, which lacks three things. Its URLs drop
//! the path segments `.` and `..`, which are valid names of queues and jobs. It cannot wait for
//! `100 Continue`. And its read timeout keeps running during an upload.
//!
//! Proxies and redirects are never followed, so messages and commands go only to the given address.

use std::cell::Cell;
use std::error::Error;
use std::io::{self, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{iter, net};

use http_body_util::BodyExt;
use hyper::body::{Body, Bytes, Incoming};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::runtime::{self, Runtime};
use tokio_rustls::TlsConnector;

use super::base_url::BaseUrl;
use super::upload::{self, Upload};

/// A connection that has been idle for longer is not used again, as a firewall may have forgotten it.
const MAX_IDLE: Duration = Duration::from_secs(15);

/// Sends requests to the server at `url`, one at a time.
pub(super) struct HttpClient {
    pub(super) url: BaseUrl,
    /// How long connecting may take, and the default for how long the server may stay silent.
    pub(super) timeout: Duration,
    tls: Option<TlsConnector>,
    /// The connection of the last request, and when that request ended.
    idle: Cell<Option<(Connection, Instant)>>,
    /// Runs only while a call waits. It is `None` only while the client is dropped.
    runtime: Option<Runtime>,
}

/// Why a request got no response.
pub(super) enum HttpError {
    /// There was no connection, so nothing was sent.
    Connect(io::Error),
    /// The connection broke or fell silent, perhaps after the server had the request.
    NoResponse(io::Error),
    Tls(rustls::Error),
    /// The server answered with something that is not HTTP.
    NotHttp,
}

/// An open connection to the server.
struct Connection {
    sender: SendRequest<Upload>,
    /// A second handle on the socket, to see whether the server has closed it.
    socket: net::TcpStream,
}

/// The body of a response, read as it arrives. Once it has been read whole, its connection is used again.
pub(super) struct BodyReader<'a> {
    client: &'a HttpClient,
    connection: Option<Connection>,
    body: Incoming,
    /// Received, but not yet read by the caller.
    chunk: Bytes,
    has_ended: bool,
    read_timeout: Option<Duration>,
}

impl HttpClient {
    pub(super) fn new(url: BaseUrl, tls: Option<ClientConfig>, timeout: Duration) -> io::Result<Self> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let tls = tls.map(|config| TlsConnector::from(Arc::new(config)));
        Ok(Self { url, timeout, tls, idle: Cell::new(None), runtime: Some(runtime) })
    }

    /// Returns once the head of the response has arrived. `read_timeout` limits each silence, not the whole.
    pub(super) fn send(
        &self,
        request: Request<Bytes>,
        read_timeout: Option<Duration>,
    ) -> Result<Response<BodyReader<'_>>, HttpError> {
        let (request, progress) = upload::prepare(request);
        let (connection, response) = self.block_on(async {
            let mut connection = match self.take_idle().await {
                Some(connection) => connection,
                None => within(Some(self.timeout), self.connect())
                    .await
                    .flatten()
                    .map_err(|error| classify(error, HttpError::Connect))?,
            };
            let mut response = std::pin::pin!(connection.sender.send_request(request));
            // The timeout starts again with each piece of the body that goes out.
            let response = loop {
                tokio::select! {
                    response = within(read_timeout, &mut response) => break response,
                    () = progress.notified() => {}
                }
            };
            let response = response.and_then(|response| response.map_err(io::Error::other));
            Ok((connection, response.map_err(|error| classify(error, HttpError::NoResponse))?))
        })?;
        // After an error status, the server may not have read the whole request.
        let connection = response.status().is_success().then_some(connection);
        Ok(response.map(|body| BodyReader {
            client: self,
            connection,
            has_ended: body.is_end_stream(),
            body,
            chunk: Bytes::new(),
            read_timeout,
        }))
    }

    /// The previous request's connection, if it can take another.
    async fn take_idle(&self) -> Option<Connection> {
        let (mut connection, since) = self.idle.take()?;
        let is_open =
            connection.socket.peek(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
        if !is_open || since.elapsed() > MAX_IDLE {
            return None;
        }
        within(Some(self.timeout), connection.sender.ready()).await.ok()?.ok()?;
        Some(connection)
    }

    async fn connect(&self) -> io::Result<Connection> {
        let socket = TcpStream::connect((self.url.host.as_str(), self.url.port)).await?.into_std()?;
        socket.set_nodelay(true)?;
        let stream = TcpStream::from_std(socket.try_clone()?)?;
        let sender = match &self.tls {
            Some(tls) => {
                let name = ServerName::try_from(self.url.host.clone()).map_err(io::Error::other)?;
                start_http(tls.connect(name, stream).await?).await?
            }
            None => start_http(stream).await?,
        };
        Ok(Connection { sender, socket })
    }

    fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.as_ref().expect("only `drop` takes the runtime").block_on(future)
    }
}

impl Drop for HttpClient {
    fn drop(&mut self) {
        // Dropping the runtime would wait for a name lookup that has already timed out.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl Read for BodyReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() && !self.has_ended {
            match self.client.block_on(within(self.read_timeout, self.body.frame()))? {
                Some(Ok(frame)) => self.chunk = frame.into_data().unwrap_or_default(),
                Some(Err(error)) => return Err(root_cause(&error)),
                None => self.has_ended = true,
            }
        }
        let length = buffer.len().min(self.chunk.len());
        buffer[..length].copy_from_slice(&self.chunk.split_to(length));
        Ok(length)
    }
}

impl Drop for BodyReader<'_> {
    fn drop(&mut self) {
        if self.has_ended {
            self.client.idle.set(self.connection.take().map(|connection| (connection, Instant::now())));
        }
    }
}

async fn start_http(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> io::Result<SendRequest<Upload>> {
    let (sender, connection) = http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
    // The task's errors also reach the request that is in progress.
    tokio::spawn(connection);
    Ok(sender)
}

/// Waits for `future`, for no longer than `limit` if there is one.
async fn within<T>(limit: Option<Duration>, future: impl Future<Output = T>) -> io::Result<T> {
    let Some(limit) = limit else { return Ok(future.await) };
    let timed_out = |_| io::Error::new(io::ErrorKind::TimedOut, "--timeout has passed");
    tokio::time::timeout(limit, future).await.map_err(timed_out)
}

/// Picks out the errors of TLS and of HTTP's syntax. Any other goes to `otherwise`.
fn classify(error: io::Error, otherwise: fn(io::Error) -> HttpError) -> HttpError {
    if let Some(error) = causes(&error).find_map(|cause| cause.downcast_ref::<rustls::Error>()) {
        HttpError::Tls(error.clone())
    } else if causes(&error).any(|cause| cause.downcast_ref().is_some_and(hyper::Error::is_parse)) {
        HttpError::NotHttp
    } else {
        otherwise(root_cause(&error))
    }
}

/// The innermost cause, which says more than the errors around it.
fn root_cause(error: &(dyn Error + 'static)) -> io::Error {
    io::Error::other(causes(error).last().unwrap_or(error).to_string())
}

/// `error` and all that led to it.
fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        // `io::Error::source` would skip the error that it wraps.
        Some(error) => error.get_ref().map(|inner| inner as &(dyn Error + 'static)),
        None => error.source(),
    })
}
