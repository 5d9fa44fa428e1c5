//! The threads and the clock behind a real broker.

use std::sync::{Arc, LazyLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use belfry_journal::{JournalError, Store, Writer};
use belfry_message::Now;

use crate::{Broker, Config};

/// With two, one long read does not keep a due job's page waiting.
const READERS: usize = 2;

/// Reads both clocks.
pub fn now() -> Now {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    Now { wall: SystemTime::now().into(), uptime: START.elapsed() }
}

/// Hears of what counters cannot show. It is called on the broker's own threads.
pub trait Observer: Send + Sync {
    fn wrote(&self) {}

    fn synced(&self, _took: Duration) {}

    /// A job's copy has reached its queues.
    fn fired(&self, _late_by: Duration) {}

    /// A read has met damage, and what needed it has been set aside or refused. The broker goes on.
    fn met_damage(&self) {}

    /// A write or a read has failed, and the broker will confirm nothing more. Close its sessions,
    /// stop it, drop it, and open the store again.
    fn failed(&self, _error: JournalError) {}
}

impl Observer for () {}

/// A broker at work on a store, which stays open until every `Arc<Broker>` is dropped.
pub struct Runtime {
    broker: Arc<Broker>,
    threads: Vec<JoinHandle<()>>,
}

impl Runtime {
    /// Blocks while the store recovers.
    pub fn start(
        store: Arc<dyn Store>,
        config: Config,
        observer: Arc<dyn Observer>,
    ) -> Result<Self, JournalError> {
        let (broker, writer) = Broker::recover(store, config, observer, now())?;
        let mut runtime = Self { broker, threads: Vec::new() };
        runtime.spawn("belfry-writer", move |broker| write(broker, writer))?;
        for _ in 0..READERS {
            runtime.spawn("belfry-reader", read)?;
        }
        runtime.spawn("belfry-alarms", |broker| {
            while broker.timers.wait() {
                broker.ring_alarms(now());
            }
            Ok(())
        })?;
        Ok(runtime)
    }

    pub fn broker(&self) -> &Arc<Broker> {
        &self.broker
    }

    fn spawn(
        &mut self,
        name: &str,
        run: impl FnOnce(&Broker) -> Result<(), JournalError> + Send + 'static,
    ) -> Result<(), JournalError> {
        let broker = self.broker.clone();
        let thread = thread::Builder::new().name(name.to_owned()).spawn(move || {
            if let Err(error) = run(&broker) {
                broker.observer.failed(error);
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
        self.broker.stop();
        for thread in self.threads.drain(..) {
            // A thread that panicked has already said why.
            thread.join().ok();
        }
    }
}

fn write(broker: &Broker, mut writer: Writer<Broker>) -> Result<(), JournalError> {
    while writer.wait() {
        writer.prepare(broker, now)?;
        let started = Instant::now();
        if writer.write()? {
            broker.observer.synced(started.elapsed());
        }
        writer.finish(broker, now());
        broker.observer.wrote();
    }
    writer.sync()
}

fn read(broker: &Broker) -> Result<(), JournalError> {
    while broker.journal.wait_for_read() {
        if let Some(result) = broker.journal.run_next_read()? {
            result(broker, now());
        }
    }
    Ok(())
}
