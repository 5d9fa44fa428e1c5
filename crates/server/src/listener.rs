use std::net::SocketAddr;
use std::time::Duration;
use std::{fmt, io};

use tokio::net::{TcpListener, TcpSocket, TcpStream};

use crate::ServeError;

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
    StompTls,
    AmqpTls,
    HttpTls,
}

impl Port {
    pub(crate) fn has_tls(self) -> bool {
        matches!(self, Self::StompTls | Self::AmqpTls | Self::HttpTls)
    }

    pub(crate) fn is_http(self) -> bool {
        matches!(self, Self::Http | Self::HttpTls)
    }
}

impl fmt::Display for Port {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let protocol = match self {
            Self::Stomp | Self::StompTls => "stomp",
            Self::Amqp | Self::AmqpTls => "amqp",
            Self::Http | Self::HttpTls => "http",
        };
        write!(formatter, "{protocol}{}", if self.has_tls() { "-tls" } else { "" })
    }
}

/// A port that is bound but refuses connections, so that clients and load balancers move on at once.
pub(crate) struct Reserved {
    pub(crate) port: Port,
    pub(crate) address: SocketAddr,
    socket: TcpSocket,
}

pub(crate) struct Listener {
    pub(crate) port: Port,
    pub(crate) address: SocketAddr,
    socket: TcpListener,
}

impl Reserved {
    pub(crate) fn bind(port: Port, address: SocketAddr) -> Result<Self, ServeError> {
        Self::bind_to(port, address).map_err(|cause| cannot_listen(port, address, cause))
    }

    fn bind_to(port: Port, address: SocketAddr) -> io::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        // Else a restart would have to wait out the old connections' TIME_WAIT.
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        Ok(Self { port, address: socket.local_addr()?, socket })
    }

    pub(crate) fn listen(self) -> Result<Listener, ServeError> {
        let Self { port, address, socket } = self;
        let socket = socket.listen(BACKLOG).map_err(|cause| cannot_listen(port, address, cause))?;
        Ok(Listener { port, address, socket })
    }
}

fn cannot_listen(port: Port, address: SocketAddr, cause: io::Error) -> ServeError {
    ServeError::Listen { port, address: address.to_string(), cause }
}

impl Listener {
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
