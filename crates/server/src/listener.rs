use std::net::SocketAddr;
use std::time::Duration;
use std::{fmt, io};

use tokio::net::{TcpListener, TcpSocket, TcpStream, lookup_host};

use crate::{ListenAddress, ServeError};

/// After a restart, every client reconnects at once. The kernel may cap this.
const BACKLOG: u32 = 4096;

/// Without a free file descriptor, `accept` fails at once and again for as long as a client waits.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(500);

/// What a listener serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Port {
    Stomp,
    Amqp,
    Http,
}

impl fmt::Display for Port {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Stomp => "stomp",
            Self::Amqp => "amqp",
            Self::Http => "http",
        })
    }
}

pub(crate) struct Listener {
    pub(crate) port: Port,
    pub(crate) address: SocketAddr,
    socket: TcpListener,
}

impl Listener {
    /// `None` if the port is turned off.
    pub(crate) async fn bind(port: Port, address: &ListenAddress) -> Result<Option<Self>, ServeError> {
        let ListenAddress::At(address) = address else { return Ok(None) };
        let listener = Self::bind_to(port, address).await;
        listener.map(Some).map_err(|cause| ServeError::Listen { port, address: address.clone(), cause })
    }

    async fn bind_to(port: Port, address: &str) -> io::Result<Self> {
        // `localhost` is often both, and more clients try IPv4.
        let address =
            lookup_host(address).await?.min_by_key(SocketAddr::is_ipv6).ok_or(io::ErrorKind::NotFound)?;
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        // Else a restart would have to wait out the old connections' TIME_WAIT.
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let socket = socket.listen(BACKLOG)?;
        Ok(Self { port, address: socket.local_addr()?, socket })
    }

    pub(crate) async fn next_connection(&self) -> (TcpStream, SocketAddr) {
        loop {
            match self.socket.accept().await {
                // Frames are gathered before they are written, so Nagle's algorithm would only delay them.
                Ok((stream, peer)) => match stream.set_nodelay(true) {
                    Ok(()) => return (stream, peer),
                    Err(error) => tracing::debug!(%peer, reason = %error, "connection closed"),
                },
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::error!(protocol = %self.port, %error, "cannot accept a connection");
                    tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                }
            }
        }
    }
}

impl axum::serve::Listener for Listener {
    type Io = TcpStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (TcpStream, SocketAddr) {
        self.next_connection().await
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }
}
