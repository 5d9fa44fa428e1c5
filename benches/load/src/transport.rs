//! What carries a connection's bytes: TCP alone, TLS or WebSocket.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use tungstenite::protocol::WebSocketConfig;
use tungstenite::{ClientRequestBuilder, Message, WebSocket};

/// Less than the default, because the library zeroes this much before each read.
const WEBSOCKET_READ_BYTES: usize = 32 * 1024;

/// A non-blocking socket whose handshake is complete.
pub(crate) enum Transport {
    Tcp(TcpStream),
    Tls(Box<StreamOwned<ClientConnection, TcpStream>>),
    WebSocket(Box<WebSocket<TcpStream>>),
}

/// Which [`Transport`] to open.
#[derive(Clone)]
pub(crate) enum TransportConfig {
    Tcp,
    Tls(Arc<ClientConfig>),
    WebSocket,
}

impl TransportConfig {
    /// TLS that trusts the certificates in a PEM file.
    #[expect(deprecated, reason = "the workspace builds no other provider")]
    pub(crate) fn tls(authorities: &Path) -> Result<Self> {
        let context = || format!("cannot read certificates from {}", authorities.display());
        let mut roots = RootCertStore::empty();
        for certificate in CertificateDer::pem_file_iter(authorities).with_context(context)? {
            roots.add(certificate.with_context(context)?).with_context(context)?;
        }
        let config = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Self::Tls(Arc::new(config)))
    }

    /// Makes the handshake, on a socket that still blocks.
    pub(crate) fn open(&self, mut socket: TcpStream, address: SocketAddr) -> Result<Transport> {
        Ok(match self {
            Self::Tcp => Transport::Tcp(socket),
            Self::Tls(config) => {
                let mut tls = ClientConnection::new(Arc::clone(config), address.ip().into())?;
                tls.complete_io(&mut socket).context("the TLS handshake failed")?;
                Transport::Tls(Box::new(StreamOwned::new(tls, socket)))
            }
            Self::WebSocket => {
                let request = ClientRequestBuilder::new(format!("ws://{address}/ws").parse()?)
                    .with_sub_protocol("v12.stomp");
                let config = WebSocketConfig::default().read_buffer_size(WEBSOCKET_READ_BYTES);
                let (socket, _) = tungstenite::client::client_with_config(request, socket, Some(config))
                    .map_err(|error| anyhow!("the WebSocket handshake failed: {error}"))?;
                Transport::WebSocket(Box::new(socket))
            }
        })
    }
}

impl Transport {
    /// Whether it keeps bytes of its own, which polling the socket does not show.
    pub(crate) fn is_buffered(&self) -> bool {
        !matches!(self, Self::Tcp(_))
    }

    /// Reads at most `limit` bytes, or one WebSocket message, into `buffer[start..]`. Zero means that
    /// nothing is waiting.
    pub(crate) fn read(&mut self, buffer: &mut Vec<u8>, start: usize, limit: usize) -> Result<usize> {
        let result = match self {
            Self::Tcp(socket) => socket.read(room(buffer, start, limit)),
            Self::Tls(stream) => stream.read(room(buffer, start, limit)),
            Self::WebSocket(socket) => loop {
                match socket.read().map_err(io_error) {
                    Ok(Message::Ping(_) | Message::Pong(_)) => {}
                    Ok(Message::Close(_)) => break Ok(0),
                    Ok(message) => {
                        let bytes = message.into_data();
                        room(buffer, start, bytes.len()).copy_from_slice(&bytes);
                        break Ok(bytes.len());
                    }
                    Err(error) => break Err(error),
                }
            },
        };
        match unless_blocked(result).context("cannot read from the broker")? {
            Some(0) => bail!("the broker closed the connection"),
            count => Ok(count.unwrap_or(0)),
        }
    }

    /// Returns how many bytes it took. WebSocket takes them all, as one message.
    pub(crate) fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        let written = match self {
            Self::Tcp(socket) => unless_blocked(socket.write(bytes)),
            Self::Tls(stream) => unless_blocked(stream.write(bytes)),
            Self::WebSocket(socket) => {
                let message = Message::binary(bytes.to_vec());
                unless_blocked(socket.write(message).map_err(io_error)).map(|_| Some(bytes.len()))
            }
        };
        Ok(written.context("cannot write to the broker")?.unwrap_or(0))
    }

    /// Returns whether all that was written has reached the socket.
    pub(crate) fn flush(&mut self) -> Result<bool> {
        let result = match self {
            Self::Tcp(_) => Ok(()),
            Self::Tls(stream) => stream.flush(),
            Self::WebSocket(socket) => socket.flush().map_err(io_error),
        };
        Ok(unless_blocked(result).context("cannot write to the broker")?.is_some())
    }
}

fn room(buffer: &mut Vec<u8>, start: usize, length: usize) -> &mut [u8] {
    if buffer.len() < start + length {
        buffer.resize(start + length, 0);
    }
    &mut buffer[start..][..length]
}

fn unless_blocked<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}

fn io_error(error: tungstenite::Error) -> io::Error {
    match error {
        tungstenite::Error::Io(error) => error,
        other => io::Error::other(other),
    }
}
