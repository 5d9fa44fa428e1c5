//! Group commits and paged reads of 1 KiB messages, on RocksDB in Cargo's target folder.

use std::ops::Range;
use std::sync::Arc;

use belfry_journal::{
    Batch, BodyInfo, Change, Journal, JournalError, PageLimit, PriorityLevel, QueueId, WriteRequest, Writer,
    recover,
};
use belfry_message::{Address, Envelope, Message, MessageId, Now, Overlay};
use belfry_store_rocksdb::RocksStore;
use criterion::{Criterion, Throughput};

const QUEUE: QueueId = QueueId(1);
const LEVEL: PriorityLevel = PriorityLevel::for_priority(4);
const PAGE: u64 = 1000;
/// More than a memtable holds.
const BACKLOG: u64 = 200 * PAGE;

/// One queue's messages in a store of its own.
struct Bench {
    journal: Journal<()>,
    writer: Writer<()>,
    messages: Arc<[Message]>,
    _folder: tempfile::TempDir,
}

/// One synced write, which stores one range of offsets and deletes another.
struct Commit {
    messages: Arc<[Message]>,
    put: Range<u64>,
    delete: Range<u64>,
}

impl WriteRequest<()> for Commit {
    fn prepare(&mut self, (): &(), batch: &mut Batch, _: Now) -> Result<(), JournalError> {
        let message = |offset: u64| &self.messages[(offset % PAGE) as usize];
        for offset in self.put.clone() {
            batch.put_message(QUEUE, LEVEL.at(offset), message(offset))?;
        }
        for offset in self.delete.clone() {
            let (position, body_info) = (LEVEL.at(offset), BodyInfo::of(message(offset)));
            batch.apply(Change::DeleteMessage { queue: QUEUE, position, body_info, has_state: false })?;
        }
        batch.require_sync();
        Ok(())
    }

    fn written(self: Box<Self>, (): &(), _: Now) {}
}

impl Bench {
    fn new() -> Self {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let store = Arc::new(RocksStore::open(folder.path()).unwrap());
        let (journal, writer) = Journal::new(recover(store, belfry_vhost::now().wall).unwrap().1);
        Self { journal, writer, messages: (0..PAGE).map(message).collect(), _folder: folder }
    }

    fn commit(&mut self, put: Range<u64>, delete: Range<u64>) {
        self.journal.submit(Commit { messages: self.messages.clone(), put, delete });
        assert!(self.write(), "it was not synced");
    }

    fn read_page(&mut self, first: u64) {
        let limit = PageLimit { messages: PAGE as usize, bytes: usize::MAX };
        self.journal.read(
            move |reader| reader.range(QUEUE, LEVEL.at(first)..LEVEL.at(first + PAGE), limit),
            |(), page, _| assert_eq!(page.messages.len() as u64, PAGE),
        );
        self.write();
        self.journal.run_next_read().unwrap().unwrap()(&(), belfry_vhost::now());
    }

    fn write(&mut self) -> bool {
        self.writer.prepare(&(), belfry_vhost::now).unwrap();
        let synced = self.writer.write().unwrap();
        self.writer.finish(&(), belfry_vhost::now());
        synced
    }
}

fn message(sequence: u64) -> Message {
    let id = MessageId { run: 1, sequence };
    let envelope = Envelope {
        destination: Address::Queue("orders".into()),
        persistent: true,
        priority: None,
        enqueued_at: belfry_vhost::now().wall,
        expires_at: None,
        group: None,
        sender: None,
    };
    Message { id, body_id: id, envelope, content: crate::content(), overlay: Overlay::default() }
}

pub(crate) fn journal(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("journal");
    for size in [1, 64, PAGE] {
        let (mut bench, mut stored) = (Bench::new(), 0..0);
        group.throughput(Throughput::Elements(size));
        // As under a consumer that keeps up, each commit deletes what the one before it stored.
        group.bench_function(format!("synced commit of {size}"), |bencher| {
            bencher.iter(|| {
                let next = stored.end..stored.end + size;
                bench.commit(next.clone(), std::mem::replace(&mut stored, next));
            });
        });
    }

    let (mut backlog, mut pages) = (None, (0..BACKLOG).step_by(PAGE as usize).cycle());
    group.bench_function(format!("read a page of {PAGE}"), |bencher| {
        // Filled here, so that a run of other benchmarks does not wait for it.
        let bench = backlog.get_or_insert_with(|| {
            let mut bench = Bench::new();
            (0..BACKLOG).step_by(PAGE as usize).for_each(|first| bench.commit(first..first + PAGE, 0..0));
            bench
        });
        bencher.iter(|| bench.read_page(pages.next().unwrap()));
    });
}
