//! The command line.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use clap::{Parser, ValueEnum, value_parser};

use crate::client::{ClientConfig, MAX_GROUPS, MAX_QUEUES, Marks, Protocol, Role, Route};
use crate::connection::Endpoint;
use crate::driver::Target;
use crate::transport::TransportConfig;
use crate::verifier::MIN_BODY_BYTES;

/// Keeps a connection's message numbers within 32 bits, and the verifier within 125 MB.
pub(crate) const MAX_MESSAGES: u64 = 1_000_000_000;
pub(crate) const LARGE_WINDOW: u16 = 32;
const MAX_BODY_BYTES: i64 = 64 << 20;
const MAX_DURATION: Duration = Duration::from_secs(24 * 3600);

/// Loads a message broker over STOMP 1.2, AMQP 0-9-1 or AMQP 1.0, or Belfry over HTTP.
///
/// Every message is confirmed and acknowledged on its own. The run fails unless each arrives
/// exactly once, intact and not early. Sending ends at --count or --duration, whichever comes first.
/// The run's queues are not deleted, and fill and add-jobs leave what they send with the broker.
#[derive(Parser)]
#[command(version)]
pub(crate) struct Options {
    pub(crate) workload: Workload,
    /// The broker's address, such as 127.0.0.1:61613
    pub(crate) address: SocketAddr,
    /// The protocol to speak
    #[arg(long, default_value = "stomp")]
    pub(crate) protocol: Protocol,
    /// The consumers' protocol [default: --protocol]
    #[arg(long)]
    consumer_protocol: Option<Protocol>,
    /// The consumers' address [default: ADDRESS]
    #[arg(long)]
    consumer_address: Option<SocketAddr>,
    /// Use TLS, and trust the certificates in this PEM file
    #[arg(long, value_name = "FILE")]
    tls: Option<PathBuf>,
    /// Speak STOMP over WebSocket, at the path /ws
    #[arg(long, conflicts_with = "tls")]
    websocket: bool,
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
    /// Where fan-out sends in STOMP and AMQP 1.0, with the placeholder {topic} [default: /topic/{topic}]
    #[arg(long, help_heading = "Broker")]
    topic_address: Option<String>,
    /// Where its subscribers read, with {topic}, {queue} and {number} [default: /topic/{topic}::{queue} in
    /// STOMP, {topic}::{queue} in AMQP 1.0]
    #[arg(long, help_heading = "Broker")]
    subscriber_address: Option<String>,
    /// Declare the queue with this x-queue-type, as RabbitMQ needs: quorum or classic
    #[arg(long, value_parser = name, help_heading = "Broker")]
    queue_type: Option<String>,

    /// Send no more than this [default: set by the workload]
    #[arg(long, value_parser = value_parser!(u64).range(1..=MAX_MESSAGES), help_heading = "Bounds")]
    pub(crate) count: Option<u64>,
    /// Send for no longer than this [default: 10s, or none where the workload has a count]
    #[arg(long, value_parser = duration, help_heading = "Bounds")]
    pub(crate) duration: Option<Duration>,
    /// Hold the producers back while this many deliveries have yet to arrive
    #[arg(long, value_parser = value_parser!(u64).range(1..=MAX_MESSAGES), help_heading = "Bounds")]
    pub(crate) max_lag: Option<u64>,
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

    /// Give the messages this many priorities in turn
    #[arg(long, value_parser = value_parser!(u32).range(2..=10), help_heading = "Features")]
    priorities: Option<u32>,
    /// Put the messages in this many groups in turn
    #[arg(long, value_parser = value_parser!(u32).range(1..=i64::from(MAX_GROUPS)), help_heading = "Features")]
    groups: Option<u32>,
    /// Divide the queue among this many selectors, on up to 4 consumer connections
    #[arg(long, value_parser = value_parser!(u32).range(1..=i64::from(MAX_QUEUES)), help_heading = "Features")]
    selectors: Option<u32>,
    /// Give each message this time to live. One that expires counts as lost
    #[arg(long, value_parser = duration, help_heading = "Features")]
    ttl: Option<Duration>,
    /// Give each message a duplicate id of its own, at random
    #[arg(long, help_heading = "Features")]
    duplicate_ids: bool,
    /// Hold this many deliveries, and acknowledge one of them at random as each further one arrives
    #[arg(long, value_parser = value_parser!(u16).range(1..), help_heading = "Features")]
    shuffle_acks: Option<u16>,
    /// Fail the first delivery of one message in this many. It must then arrive exactly once more
    #[arg(long, value_parser = value_parser!(u64).range(1..), help_heading = "Features")]
    fail_every: Option<u64>,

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
    /// Fill a queue with 2 million messages, and leave them there
    Fill,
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
        ensure!(
            self.shuffle_acks < Some(prefetch),
            "--shuffle-acks must be less than --prefetch ({prefetch})"
        );
        let route = match (self.workload, self.selectors) {
            (Workload::Breadth | Workload::FanOut, Some(_)) => {
                bail!("--selectors needs a workload on one queue")
            }
            (Workload::Breadth, _) => Route::Spread(self.queues.unwrap_or(10_000)),
            (Workload::FanOut, _) => Route::Topic(self.queues.unwrap_or(100)),
            (_, selectors) => selectors.map_or(Route::Queue, Route::Selected),
        };
        let [producing, consuming] = self.endpoints()?;
        self.check_combination(route, [producing.protocol, consuming.protocol])?;
        Ok(Target {
            producing,
            consuming,
            pid: self.pid,
            config: ClientConfig {
                user: self.user.clone(),
                password: self.password.clone(),
                queue,
                prefix: self.prefix.clone(),
                queue_type: self.queue_type.clone(),
                topic_address: self.topic_address.clone(),
                subscriber_address: self.subscriber_address.clone(),
                marks: Marks {
                    priorities: self.priorities,
                    groups: self.groups,
                    ttl_millis: self.ttl.map(|ttl| ttl.as_millis() as u32),
                    duplicate_ids: self.duplicate_ids,
                },
                shuffle_acks: self.shuffle_acks.map(usize::from),
                fail_every: self.fail_every,
                route,
                transaction,
                role: Role::Declarer,
            },
            prefetch,
            size: self.size.unwrap_or(size) as usize,
            patience: self.patience,
            deadline: Instant::now() + self.timeout,
        })
    }

    /// Those of the producers and of the consumers.
    fn endpoints(&self) -> Result<[Endpoint; 2]> {
        let transport = match &self.tls {
            Some(authorities) => TransportConfig::tls(authorities)?,
            None if self.websocket => TransportConfig::WebSocket,
            None => TransportConfig::Tcp,
        };
        let consuming = Endpoint {
            address: self.consumer_address.unwrap_or(self.address),
            protocol: self.consumer_protocol.unwrap_or(self.protocol),
            transport: transport.clone(),
        };
        Ok([Endpoint { address: self.address, protocol: self.protocol, transport }, consuming])
    }

    fn check_combination(&self, route: Route, protocols: [Protocol; 2]) -> Result<()> {
        let holds_acks = self.shuffle_acks.is_some() || self.fail_every.is_some();
        let transacted = self.workload == Workload::Transactions;
        ensure!(!(transacted && holds_acks), "transactions take neither --shuffle-acks nor --fail-every");
        ensure!(!self.websocket || protocols == [Protocol::Stomp; 2], "--websocket carries only STOMP");
        if protocols.contains(&Protocol::Http) {
            ensure!(
                matches!(route, Route::Queue) && !transacted && self.workload != Workload::CancelJobs,
                "HTTP has no breadth, fan-out, transactions, cancel-jobs or --selectors"
            );
        }
        ensure!(
            !(protocols[1] == Protocol::Http && holds_acks),
            "an HTTP consumer takes neither --shuffle-acks nor --fail-every"
        );
        Ok(())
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
