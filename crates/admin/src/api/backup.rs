//! A copy of the data folder, sent to the caller. The caller names no path on the server.

use std::io::{self, BufWriter, Read, Write};
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use belfry_vhost::{JournalError, SnapshotFile};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::spawn_blocking;
use utoipa_axum::routes;

use super::call::Call;
use super::error::{Answer, ApiError};
use super::{Routes, oversees_all};
use crate::Admin;

const CHUNK: usize = 256 * 1024;

/// A backup keeps deleted files on the disk, so a caller that stops reading loses it.
const PATIENCE: Duration = Duration::from_secs(60);

/// Each holds every file of the stores open.
const AT_ONCE: usize = 2;
static TURNS: Semaphore = Semaphore::const_new(AT_ONCE);

pub(super) fn routes(admin: &Arc<Admin>) -> Routes {
    Routes::new().routes(routes!(take_backup)).route_layer(from_fn_with_state(admin.clone(), oversees_all))
}

/// Take a backup of every virtual host
///
/// For administrators. Unpacked into an empty folder, the archive is a data folder.
#[utoipa::path(post, path = "/api/backup",
    responses((status = 200, description = "A tar archive", content_type = "application/x-tar")))]
async fn take_backup(Call(caller, _): Call) -> Answer<Response> {
    let node = caller.node.clone();
    let busy = format!("{AT_ONCE} backups are being taken already");
    let turn = TURNS.try_acquire().map_err(|_| ApiError::new(StatusCode::TOO_MANY_REQUESTS, busy))?;
    // The turn goes with the work, which outlives a caller that has left.
    let taking =
        spawn_blocking(move || (node.vhosts().map(|host| host.journal().snapshot()).collect(), turn));
    let (snapshots, turn): (Result<_, JournalError>, _) = taking.await.map_err(|_| ApiError::stopped())?;
    let snapshots = snapshots.map_err(|error| match error {
        JournalError::NoFiles => ApiError::new(StatusCode::CONFLICT, error),
        error => ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error),
    })?;
    caller.log("backup", "every virtual host");

    let ((chunks, mut packed), (relayed, mut received)) = (mpsc::channel(2), mpsc::channel(1));
    let packing = spawn_blocking(move || {
        let _turn = turn;
        pack(snapshots, BufWriter::with_capacity(CHUNK, Output(chunks)))
    });
    let mut relay = tokio::spawn(async move {
        while let Some(chunk) = packed.recv().await {
            relayed.send_timeout(chunk, PATIENCE).await.ok()?;
        }
        packing.await.ok()?.ok()
    });
    let body = stream::poll_fn(move |context| match ready!(received.poll_recv(context)) {
        Some(chunk) => Poll::Ready(Some(Ok(chunk))),
        None => Pin::new(&mut relay).poll(context).map(|outcome| match outcome {
            Ok(Some(())) => None,
            // This breaks the answer off, so that it cannot pass for a whole one.
            _ => Some(Err("the backup was not finished")),
        }),
    });
    Ok(([(CONTENT_TYPE, "application/x-tar")], Body::from_stream(body.fuse())).into_response())
}

fn pack(snapshots: Vec<Vec<SnapshotFile>>, output: impl Write) -> io::Result<()> {
    // With every store's first file in front, Belfry refuses what is unpacked from a cut archive.
    let mut files: Vec<_> = snapshots.into_iter().flat_map(|files| files.into_iter().enumerate()).collect();
    files.sort_by_key(|(index, _)| *index > 0);
    let mut archive = tar::Builder::new(output);
    let mut header = tar::Header::new_gnu();
    for (_, SnapshotFile { path, file }) in files {
        let metadata = file.metadata()?;
        header.set_metadata(&metadata);
        // tar gives an unpacked file the mode that the archive has for it.
        header.set_mode(0o600);
        archive.append_data(&mut header, Path::new("vhosts").join(path), file.take(metadata.len()))?;
    }
    // The folder guards the files that the restored broker will add. As the first entry, it would make a cut archive an empty broker.
    header.set_entry_type(tar::EntryType::Directory);
    header.set_mode(0o700);
    header.set_size(0);
    archive.append_data(&mut header, "vhosts", io::empty())?;
    archive.into_inner()?.flush()
}

struct Output(mpsc::Sender<Bytes>);

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(Bytes::copy_from_slice(bytes)).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
