//! A writer's thread: one group commit for each virtual host in turn.
//!
//! While virtual hosts wait for a writer, a thread writes several groups before it syncs. In a local store one
//! sync then serves them all. A remote store commits each on its own, so there a thread takes one at a time.

use std::sync::Arc;
use std::time::Instant;

use belfry_journal::{JournalError, Writer, Writes};
use belfry_vhost::{VirtualHost, now};

use super::host::Host;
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
            let mut turn = Turn { writer: host.begin_turn(), host };
            turn.writer.swap_buffer(&mut buffer);
            let written = turn.writer.prepare(&turn.host.vhost, now).and_then(|_| {
                bytes += turn.writer.prepared_bytes();
                let has_room = unsynced.len() + 1 < MAX_GROUPS_IN_A_SYNC && bytes < MAX_BYTES_IN_A_SYNC;
                if has_room && !turn.writer.is_remote() {
                    next = queue.take_backlog();
                }
                turn.write(next.is_some())
            });
            if written.is_ok() {
                turn.writer.swap_buffer(&mut buffer);
            }
            match written {
                Ok(Some(started)) => unsynced.push((turn, started)),
                written => turn.end(written.map(drop)),
            }
        }
        for (mut turn, started) in unsynced.drain(..) {
            let synced = turn.writer.sync().inspect(|()| turn.report_sync(started));
            turn.end(synced);
        }
    }
}

/// One virtual host's group commit.
struct Turn {
    host: Arc<Host>,
    writer: Box<Writer<VirtualHost>>,
}

impl Turn {
    /// Returns when the write began, if its sync is still owed.
    fn write(&mut self, defers_sync: bool) -> Result<Option<Instant>, JournalError> {
        let started = Instant::now();
        if defers_sync {
            return Ok(self.writer.write_unsynced()?.then_some(started));
        } else if self.writer.write()? {
            self.report_sync(started);
        }
        Ok(None)
    }

    fn report_sync(&self, started: Instant) {
        self.host.vhost.observer().synced(started.elapsed());
    }

    /// Confirms the group, unless its write failed.
    fn end(self, written: Result<(), JournalError>) {
        let Self { host, mut writer } = self;
        let vhost = &host.vhost;
        let goes_on = written.and_then(|()| {
            writer.finish(vhost, now());
            vhost.observer().wrote();
            let is_last = vhost.is_stopping() && !writer.has_requests();
            if is_last { writer.sync().map(|()| false) } else { Ok(true) }
        });
        let goes_on = goes_on.map_err(|error| vhost.observer().failed(error)) == Ok(true);
        host.end_turn(goes_on.then_some(writer));
    }
}
