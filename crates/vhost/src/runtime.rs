//! The threads and the clock that drive a virtual host outside of tests.

use std::sync::{Arc, LazyLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use belfry_journal::{JournalError, Store, Writer};
use belfry_message::Now;

use crate::{Config, VirtualHost};

/// With two readers, one long read does not delay the read for a job that is due.
const READERS: usize = 2;

/// Reads the wall clock and the monotonic clock.
pub fn now() -> Now {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    Now { wall: SystemTime::now().into(), uptime: START.elapsed() }
}

/// Receives the events that metrics and the server need. It is called on the virtual host's own threads.
pub trait Observer: Send + Sync {
    fn wrote(&self) {}

    fn synced(&self, _took: Duration) {}

    /// A job's copy has reached its queues.
    fn fired(&self, _late_by: Duration) {}

    /// A read found damaged data. The affected queue or job has been set aside, and the rest is still served.
    fn met_damage(&self) {}

    /// A write or a read failed, and the virtual host will confirm nothing more. Close its sessions, stop it,
    /// drop it, and open the store again.
    fn failed(&self, _error: JournalError) {}
}

impl Observer for () {}

/// A virtual host with its threads running. The store stays open until every `Arc<VirtualHost>` is dropped.
pub struct Runtime {
    vhost: Arc<VirtualHost>,
    threads: Vec<JoinHandle<()>>,
}

impl Runtime {
    /// Blocks while the store recovers.
    pub fn start(
        store: Arc<dyn Store>,
        config: Config,
        observer: Arc<dyn Observer>,
    ) -> Result<Self, JournalError> {
        let (vhost, writer) = VirtualHost::recover(store, config, observer, now())?;
        let mut runtime = Self { vhost, threads: Vec::new() };
        runtime.spawn("belfry-writer", move |vhost| write(vhost, writer))?;
        for _ in 0..READERS {
            runtime.spawn("belfry-reader", read)?;
        }
        runtime.spawn("belfry-alarms", |vhost| {
            while vhost.timers.wait() {
                vhost.run_timers(now());
            }
            Ok(())
        })?;
        Ok(runtime)
    }

    pub fn vhost(&self) -> &Arc<VirtualHost> {
        &self.vhost
    }

    fn spawn(
        &mut self,
        name: &str,
        run: impl FnOnce(&VirtualHost) -> Result<(), JournalError> + Send + 'static,
    ) -> Result<(), JournalError> {
        let vhost = self.vhost.clone();
        let thread = thread::Builder::new().name(name.to_owned()).spawn(move || {
            if let Err(error) = run(&vhost) {
                vhost.observer.failed(error);
            }
        });
        self.threads
            .push(thread.map_err(|error| JournalError::Store(format!("cannot start a thread: {error}")))?);
        Ok(())
    }
}

/// Stops in order: blocks until all that was submitted is written and synced.
impl Drop for Runtime {
    fn drop(&mut self) {
        self.vhost.stop();
        for thread in self.threads.drain(..) {
            // A thread that panicked has already said why.
            thread.join().ok();
        }
    }
}

fn write(vhost: &VirtualHost, mut writer: Writer<VirtualHost>) -> Result<(), JournalError> {
    while writer.wait() {
        writer.prepare(vhost, now)?;
        let started = Instant::now();
        if writer.write()? {
            vhost.observer.synced(started.elapsed());
        }
        writer.finish(vhost, now());
        vhost.observer.wrote();
    }
    writer.sync()
}

fn read(vhost: &VirtualHost) -> Result<(), JournalError> {
    while let Some(result) = vhost.journal.wait_and_run_read()? {
        result(vhost, now());
    }
    Ok(())
}
