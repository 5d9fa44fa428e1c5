//! A writer's thread: one group commit for each virtual host in turn.
//!
//! While virtual hosts wait for a writer, a thread writes several groups before it syncs. In a local store one
//! sync then serves them all. A remote store commits each on its own, so there a thread takes one at a time.

use std::sync::Arc;
use std::time::Instant;

use belfry_journal::{Group, Writes};
use belfry_vhost::{VirtualHost, now};

use super::host::Host;
use super::in_flight::{GroupNumber, Synced};
use super::run_queue::RunQueue;

/// The first group waits while the others are prepared, so only this many share a sync, and only this many
/// bytes are written for it.
const MAX_GROUPS_IN_A_SYNC: usize = 64;
const MAX_BYTES_IN_A_SYNC: usize = 4 << 20;

/// Returns once the queue is closed.
pub(super) fn run(queue: &RunQueue<Arc<Host>>) {
    let (mut buffer, mut unsynced) = (Writes::default(), Vec::new());
    while let Some(first) = queue.wait() {
        let (mut next, mut bytes) = (Some(first), 0);
        while let Some(host) = next.take() {
            let Some(written) = take_turn(host, &mut buffer) else { continue };
            bytes += written.bytes;
            if written.owes_sync {
                unsynced.push(written);
            } else {
                written.sync_and_finish();
            }
            if (1..MAX_GROUPS_IN_A_SYNC).contains(&unsynced.len()) && bytes < MAX_BYTES_IN_A_SYNC {
                next = queue.take_backlog();
            }
        }
        unsynced.drain(..).for_each(Written::sync_and_finish);
    }
}

/// A group that is in the store, and has not been confirmed.
struct Written {
    host: Arc<Host>,
    number: GroupNumber,
    group: Group<VirtualHost>,
    bytes: usize,
    owes_sync: bool,
    started: Instant,
}

/// Prepares and writes one group. Returns `None` if the virtual host has stopped or failed.
fn take_turn(host: Arc<Host>, buffer: &mut Writes) -> Option<Written> {
    let (mut writer, is_last) = host.begin_turn();
    let vhost = &host.vhost;
    let mut write = || {
        if is_last {
            return writer.sync().map(|()| None);
        }
        writer.swap_buffer(buffer);
        writer.prepare(vhost, now)?;
        let (bytes, started) = (writer.prepared_bytes(), Instant::now());
        // A remote store commits in one round trip, and a sync of its own would be a second.
        let owes_sync = !writer.is_remote() && writer.write_unsynced()?;
        if writer.is_remote() && writer.write()? {
            vhost.observer().synced(started.elapsed());
        }
        writer.swap_buffer(buffer);
        Ok(Some((bytes, owes_sync, started)))
    };
    let Ok(Some((bytes, owes_sync, started))) = write().map_err(|error| vhost.observer().failed(error))
    else {
        drop(writer);
        host.end_last_turn();
        return None;
    };
    let group = writer.take_group();
    Some(Written { number: host.end_turn(writer), host, group, bytes, owes_sync, started })
}

impl Written {
    fn sync_and_finish(self) {
        let Self { host, number, group, bytes, owes_sync, started } = self;
        let observer = host.vhost.observer();
        let synced = match owes_sync {
            true => host.vhost.journal().sync().map(|()| observer.synced(started.elapsed())),
            false => Ok(()),
        };
        let synced = synced.map_err(|error| observer.failed(error));
        host.finish(number, synced.ok().map(|()| Synced { group, bytes }));
    }
}
