//! Divides the process's file descriptors, so that clients cannot take those that the stores need.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use rlimit::Resource;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{Config, Port};

/// For the listeners, the runtime, a reload and the connections to PostgreSQL.
const FOR_THE_PROCESS: usize = 64;
const FOR_A_CONNECTOR: usize = 4;

/// A store's logs, manifest, locks and the files that it is writing.
const FOR_A_STORES_LOGS: usize = 20;
/// RocksDB takes no lower limit on its table and blob files.
const FEWEST_TABLE_FILES: usize = 20;
/// The stores claim no more than this from clients, and a store that has as many keeps all its files open.
const PLENTY: usize = 4096;

pub(crate) struct Descriptors {
    limit: usize,
    for_each_store: usize,
    sockets: Arc<Semaphore>,
    /// So many sockets are for HTTP alone, and as many again for clients that are to be told of the limit.
    spare: usize,
    configured_connections: usize,
    /// `max_connections`, or fewer if the limit on open files has no room for those.
    pub(crate) max_connections: usize,
}

impl Descriptors {
    pub(crate) fn new(config: &Config) -> Self {
        let limit = Resource::NOFILE.get_soft().map_or(u32::MAX, |limit| limit.try_into().unwrap_or(u32::MAX))
            as usize;
        let configured_connections = config.limits.max_connections as usize;
        let stores = if config.database().is_some() { 0 } else { config.virtual_hosts().len() };
        // What the configured clients could never use goes to the stores too.
        let fair = (limit / 4).min(PLENTY).max((limit / 2).saturating_sub(configured_connections));
        let for_each_store = (fair / stores.max(1)).max(FOR_A_STORES_LOGS + FEWEST_TABLE_FILES);
        let own = FOR_THE_PROCESS + FOR_A_CONNECTOR * config.connectors().count() + stores * for_each_store;
        // Even under an absurd limit an operator can get in.
        let sockets = limit.saturating_sub(own).max(16);
        let spare = (sockets / 16).min(256);
        Self {
            limit,
            for_each_store,
            sockets: Arc::new(Semaphore::new(sockets.min(Semaphore::MAX_PERMITS))),
            spare,
            configured_connections,
            max_connections: configured_connections.min(sockets - 2 * spare),
        }
    }

    /// How many table and blob files one store may keep open, unless that is all of them.
    pub(crate) fn table_files(&self) -> Option<u16> {
        (self.for_each_store < PLENTY).then(|| (self.for_each_store - FOR_A_STORES_LOGS) as u16)
    }

    pub(crate) fn announce(&self) {
        if self.max_connections < self.configured_connections {
            tracing::warn!(
                open_files = self.limit,
                max_connections = self.max_connections,
                "the limit on open files lowers max_connections: raise it with ulimit -Hn or LimitNOFILE"
            );
        }
    }

    /// Closes the socket if its descriptor cannot be spared, and says why.
    pub(crate) fn admit(&self, stream: TcpStream, port: Port) -> Result<CountedSocket, String> {
        let kept = if port.is_http() { 0 } else { self.spare };
        let place = self
            .sockets
            .clone()
            .try_acquire_owned()
            .ok()
            .filter(|_| self.sockets.available_permits() >= kept);
        match place {
            Some(place) => Ok(CountedSocket { stream, _place: place }),
            None => Err(format!("clients have their share of the limit on open files, {}", self.limit)),
        }
    }
}

/// It counts for as long as it is open, also after it has been handed on as a WebSocket.
pub(crate) struct CountedSocket {
    stream: TcpStream,
    _place: OwnedSemaphorePermit,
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
