//! Divides the process's file descriptors, so that clients cannot take those that the stores need.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use rlimit::Resource;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Port;

/// For the listeners, the runtime, a reload and the connections to PostgreSQL.
const FILES_FOR_PROCESS: usize = 64;
const FILES_PER_CONNECTOR: usize = 4;

/// A store's logs, manifest, locks and the files that it is writing.
const FIXED_FILES_PER_STORE: usize = 20;
/// RocksDB takes no lower limit on its table and blob files.
const MIN_TABLE_FILES: usize = 20;
/// The most that the stores take at the clients' expense. A store with this many keeps all its files open.
const AMPLE_STORE_FILES: usize = 4096;

/// How the limit on open files is split between the stores and the clients' sockets.
pub struct FileBudget {
    /// The process's soft limit on open files.
    limit: usize,
    files_per_store: usize,
    sockets: Arc<Semaphore>,
    /// This many sockets are kept for HTTP, and as many again for telling clients that the limit is reached.
    spare: usize,
    configured_connections: usize,
    /// `max_connections`, or fewer if the limit on open files has no room for those.
    pub max_connections: usize,
}

impl FileBudget {
    /// `stores` counts only those that keep files on this machine.
    pub fn new(configured_connections: usize, stores: usize, connectors: usize) -> Self {
        let limit = Resource::NOFILE.get_soft().map_or(u32::MAX, |limit| limit.try_into().unwrap_or(u32::MAX))
            as usize;
        // What the configured clients could never use goes to the stores too.
        let for_stores =
            (limit / 4).min(AMPLE_STORE_FILES).max((limit / 2).saturating_sub(configured_connections));
        let files_per_store = (for_stores / stores.max(1)).max(FIXED_FILES_PER_STORE + MIN_TABLE_FILES);
        let reserved = FILES_FOR_PROCESS + FILES_PER_CONNECTOR * connectors + stores * files_per_store;
        // Even under an absurd limit an operator can get in.
        let sockets = limit.saturating_sub(reserved).max(16);
        let spare = (sockets / 16).min(256);
        Self {
            limit,
            files_per_store,
            sockets: Arc::new(Semaphore::new(sockets.min(Semaphore::MAX_PERMITS))),
            spare,
            configured_connections,
            max_connections: configured_connections.min(sockets - 2 * spare),
        }
    }

    /// How many table and blob files one store may keep open. `None` is no limit.
    pub fn table_files(&self) -> Option<u16> {
        (self.files_per_store < AMPLE_STORE_FILES)
            .then(|| (self.files_per_store - FIXED_FILES_PER_STORE) as u16)
    }

    pub fn warn_if_low(&self) {
        if self.max_connections < self.configured_connections {
            tracing::warn!(
                open_files = self.limit,
                max_connections = self.max_connections,
                "the limit on open files lowers max_connections: raise it with ulimit -Hn or LimitNOFILE"
            );
        }
    }

    /// Counts a new socket, or closes it and returns the reason if the budget is spent.
    pub(super) fn admit(&self, stream: TcpStream, port: Port) -> Result<CountedSocket, String> {
        let kept = if port.is_http() { 0 } else { self.spare };
        let permit = self
            .sockets
            .clone()
            .try_acquire_owned()
            .ok()
            .filter(|_| self.sockets.available_permits() >= kept);
        match permit {
            Some(permit) => Ok(CountedSocket { stream, _permit: permit }),
            None => Err(format!("clients have their share of the limit on open files, {}", self.limit)),
        }
    }
}

/// A socket that counts against the budget until it is closed, even after an upgrade to a WebSocket.
pub(super) struct CountedSocket {
    stream: TcpStream,
    _permit: OwnedSemaphorePermit,
}

impl AsyncRead for CountedSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for CountedSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
