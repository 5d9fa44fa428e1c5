//! The command line.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum, value_parser};

use crate::client::{ClientConfig, MAX_QUEUES, MessageShape, Protocol, Role, Route};
use crate::driver::Target;
use crate::verifier::MIN_BODY_BYTES;

/// Keeps a connection's message numbers within 32 bits, and the verifier within 125 MB.
pub(crate) const MAX_MESSAGES: u64 = 1_000_000_000;
pub(crate) const LARGE_WINDOW: u16 = 32;
const MAX_BODY_BYTES: i64 = 64 << 20;
const MAX_DURATION: Duration = Duration::from_secs(24 * 3600);

/// Loads a message broker over STOMP 1.2, AMQP 0-9-1 or AMQP 1.0.
///
/// Every message is confirmed and acknowledged on its own. The run fails unless each arrives
/// exactly once, intact and not early. Sending ends at --count or --duration, whichever comes first.
/// The run's queues are not deleted, and add-jobs leaves its jobs with the broker.
#[derive(Parser)]
#[command(version)]
pub(crate) struct Options {
    pub(crate) workload: Workload,
    /// The broker's address, such as 127.0.0.1:61613
    pub(crate) address: SocketAddr,
    /// The protocol to speak
    #[arg(long, default_value = "stomp")]
    pub(crate) protocol: Protocol,
    /// Print the figures as one JSON object
    #[arg(long)]
    pub(crate) json: bool,

    /// The broker's process, to report its processor time and peak memory (Linux)
    #[arg(long, help_heading = "Broker")]
    pub(crate) pid: Option<u32>,
    /// The user to log in as
    #[arg(long, default_value = "guest", help_heading = "Broker")]
    user: String,
    /// That user's password
    #[arg(long, default_value = "guest", help_heading = "Broker")]
    password: String,
    /// The queue to use, which must be empty [default: a new name, or load.jobs for the three workloads on job ids]
    #[arg(long, value_parser = name, help_heading = "Broker")]
    queue: Option<String>,
    /// What precedes the queue's name [default: /queue/ in STOMP, /queues/ in AMQP 1.0]
    #[arg(long, help_heading = "Broker")]
    prefix: Option<String>,
    /// Declare the queue with this x-queue-type, as RabbitMQ needs: quorum or classic
    #[arg(long, value_parser = name, help_heading = "Broker")]
    queue_type: Option<String>,

    /// Send no more than this [default: set by the workload]
    #[arg(long, value_parser = value_parser!(u64).range(1..=MAX_MESSAGES), help_heading = "Bounds")]
    pub(crate) count: Option<u64>,
    /// Send for no longer than this [default: 10s, or none where the workload has a count]
    #[arg(long, value_parser = duration, help_heading = "Bounds")]
    pub(crate) duration: Option<Duration>,
    /// Fail if the broker makes no progress for this long
    #[arg(long, default_value = "30s", value_parser = duration, help_heading = "Bounds")]
    patience: Duration,
    /// Fail if the whole run takes longer than this
    #[arg(long, default_value = "1h", value_parser = duration, help_heading = "Bounds")]
    timeout: Duration,

    /// Bytes in a body [default: 1024, 128 for transient, 1048576 for large]
    #[arg(long, value_parser = value_parser!(u32).range(MIN_BODY_BYTES as i64..=MAX_BODY_BYTES), help_heading = "Shape")]
    size: Option<u32>,
    /// Producer connections [default: set by the workload]
    #[arg(long, value_parser = value_parser!(u16).range(1..), help_heading = "Shape")]
    pub(crate) producers: Option<u16>,
    /// Consumer connections [default: set by the workload]
    #[arg(long, value_parser = value_parser!(u16).range(1..), help_heading = "Shape")]
    pub(crate) consumers: Option<u16>,
    /// Unconfirmed messages for each producer [default: 1000, 1 for crowd, 32 for large]
    #[arg(long, value_parser = value_parser!(u16).range(1..), help_heading = "Shape")]
    pub(crate) window: Option<u16>,
    /// Unacknowledged messages for each consumer [default: 1000, or 32 for large]
    #[arg(long, value_parser = value_parser!(u16).range(1..), help_heading = "Shape")]
    prefetch: Option<u16>,
    /// Queues in breadth, and subscribers in fan-out [default: 10000 and 100]
    #[arg(long, value_parser = value_parser!(u32).range(1..=i64::from(MAX_QUEUES)), help_heading = "Shape")]
    queues: Option<u32>,
    /// Sends, or acknowledgements, in each of the transactions
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u16).range(1..), help_heading = "Shape")]
    batch: u16,
    /// Messages a second in paced and lateness, and beside a burst
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u32).range(1..), help_heading = "Shape")]
    pub(crate) rate: u32,
    /// How far ahead jobs are due [default: 2s for lateness, 60s for burst, the duration for schedule]
    #[arg(long, value_parser = duration, help_heading = "Shape")]
    pub(crate) lead: Option<Duration>,
    /// In schedule, leave the jobs with the broker, due in a day, and only check that none has come
    #[arg(long, conflicts_with = "lead", help_heading = "Shape")]
    pub(crate) leave: bool,

    /// Skip this many job ids, to go on where an earlier run ended
    #[arg(long, default_value_t = 0, value_parser = value_parser!(u64).range(..=MAX_MESSAGES), help_heading = "Job ids")]
    pub(crate) skip: u64,
    /// How many jobs add-jobs stored, for replace-jobs and cancel-jobs to choose among
    #[arg(
        long,
        value_parser = value_parser!(u64).range(1..=MAX_MESSAGES),
        required_if_eq_any = [("workload", "replace-jobs"), ("workload", "cancel-jobs")],
        help_heading = "Job ids"
    )]
    pub(crate) among: Option<u64>,
}

/// What to measure. `--help` shows each variant's comment.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Workload {
    /// One producer with 1,000 unconfirmed, one consumer
    Stream,
    /// 64 producers that each await every confirm, 4 consumers
    Crowd,
    /// As stream, with 128 bytes, not persistent
    Transient,
    /// A steady rate; the latency from send to consumer
    Paced,
    /// As stream, over 10,000 queues in turn, with 4 consumer connections
    Breadth,
    /// As stream, to a topic with 100 durable subscribers
    FanOut,
    /// As stream, with bodies of 1 MiB and 32 unconfirmed
    Large,
    /// 8 producers and 8 consumers, which each await every commit
    Transactions,
    /// 8 producers store delayed messages
    Schedule,
    /// Jobs fall due at a steady rate; how late they reach the consumer
    Lateness,
    /// Fill a queue with 2 million messages, then drain it
    Backlog,
    /// A million jobs due in one millisecond, beside a paced stream on another queue
    Burst,
    /// Store a million jobs with chosen ids, due in random order a day to a year ahead
    AddJobs,
    /// Replace jobs that add-jobs stored, by id
    ReplaceJobs,
    /// Cancel jobs that add-jobs stored, by id
    CancelJobs,
}

impl Options {
    /// The broker and the connection settings, with the workload's defaults filled in.
    pub(crate) fn target(&self) -> Result<Target> {
        let queue = self.queue.clone().unwrap_or_else(|| match self.workload {
            Workload::AddJobs | Workload::ReplaceJobs | Workload::CancelJobs => "load.jobs".into(),
            _ => format!("load.{:08x}", fastrand::u32(..)),
        });
        let (size, prefetch) = match self.workload {
            Workload::Transient => (128, 1000),
            Workload::Large => (1 << 20, LARGE_WINDOW),
            _ => (1024, 1000),
        };
        let prefetch = self.prefetch.unwrap_or(prefetch);
        let transaction = (self.workload == Workload::Transactions).then_some(self.batch.into());
        ensure!(transaction <= Some(prefetch.into()), "--batch is more than --prefetch ({prefetch})");
        Ok(Target {
            protocol: self.protocol,
            address: self.address,
            pid: self.pid,
            config: ClientConfig {
                user: self.user.clone(),
                password: self.password.clone(),
                queue,
                prefix: self.prefix.clone(),
                queue_type: self.queue_type.clone(),
                route: match self.workload {
                    Workload::Breadth => Route::Spread(self.queues.unwrap_or(10_000)),
                    Workload::FanOut => Route::Topic(self.queues.unwrap_or(100)),
                    _ => Route::Queue,
                },
                transaction,
                role: Role::Producer(MessageShape::default()),
            },
            prefetch,
            size: self.size.unwrap_or(size) as usize,
            patience: self.patience,
            deadline: Instant::now() + self.timeout,
        })
    }
}

/// A name that needs no escaping in any of the protocols.
fn name(text: &str) -> Result<String, &'static str> {
    let plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    let valid = plain && (1..=200).contains(&text.len());
    valid.then(|| text.into()).ok_or("use 1 to 200 letters, digits, dots, hyphens and underscores")
}

fn duration(text: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let valid = (Duration::from_millis(1)..=MAX_DURATION).contains(&duration);
    valid.then_some(duration).ok_or_else(|| "use a time from 1ms to 24h".into())
}
