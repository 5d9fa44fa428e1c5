//! The workloads: who sends what, and which figures come of it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::options::{LARGE_WINDOW, MOST_MESSAGES, Options, Workload};
use crate::report::{Report, Unit};
use crate::sending::{JobIds, Kind, Sending, epoch_micros};
use crate::traffic::{Target, Traffic};
use crate::usage::peak_resident_kib;

/// How long the paced stream runs before a burst falls due.
const RUN_UP: Duration = Duration::from_secs(1);
const DAY: Duration = Duration::from_secs(24 * 3600);

pub(crate) fn run(options: &Options) -> Result<Report> {
    let target = options.target()?;
    let sending = sending(options, &target.setup.queue)?;
    let queues = target.setup.route.queues() as usize;
    let consumers = options.consumers.map(usize::from).unwrap_or(match options.workload {
        Workload::Crowd => 4,
        Workload::Breadth => queues.min(4),
        Workload::FanOut => queues,
        Workload::Transactions => 8,
        _ => 1,
    });
    let name = options.workload.to_possible_value().expect("no workload is hidden").get_name().to_owned();
    let mut report = Report::new(name, options.protocol.name());
    let mut traffic = Traffic::new(target.clone())?;
    match options.workload {
        Workload::Stream
        | Workload::Crowd
        | Workload::Transient
        | Workload::Breadth
        | Workload::Large
        | Workload::Transactions => {
            let outcome = traffic.exchange(sending, consumers)?;
            report.add_rate("rate", &outcome);
            report.add_cost(&[&outcome]);
        }
        Workload::FanOut => {
            let outcome = traffic.exchange(sending, consumers)?;
            report.add_rate("rate", &outcome);
            report.add("deliveries", outcome.rate() * queues as f64, Unit::PerSecond);
            report.add_cost(&[&outcome]);
        }
        Workload::Paced | Workload::Lateness => {
            let outcome = traffic.exchange(sending, consumers)?;
            report.add_latency(if sending.kind.is_scheduled() { "lateness" } else { "latency" }, &outcome);
            report.add_cost(&[&outcome]);
        }
        Workload::Schedule => {
            let stored = traffic.store(sending)?;
            if options.leave {
                traffic.expect_empty(consumers)?;
            } else {
                traffic.drain(consumers)?;
            }
            report.add_rate("rate", &stored);
            report.add_cost(&[&stored]);
        }
        Workload::Backlog => {
            let (filled, drained) = (traffic.store(sending)?, traffic.drain(consumers)?);
            report.add_rate("fill", &filled);
            report.add_rate("drain", &drained);
            report.add_cost(&[&filled, &drained]);
        }
        Workload::Burst => burst(options, target, traffic, sending, consumers, &mut report)?,
        Workload::AddJobs | Workload::ReplaceJobs | Workload::CancelJobs => {
            let outcome = traffic.store(sending)?;
            report.add_rate("rate", &outcome);
            report.add_cost(&[&outcome]);
        }
    }
    if let Some(pid) = options.pid {
        report.add("peak memory", peak_resident_kib(pid)? as f64 / 1024.0, Unit::Mebibytes);
    }
    Ok(report)
}

/// The workload's producers, with what the command line changes about them.
fn sending(options: &Options, queue: &str) -> Result<Sending<'static>> {
    let duration = options.duration.unwrap_or(Duration::from_secs(10));
    let lead = |seconds| options.lead.unwrap_or(Duration::from_secs(seconds));
    let timed = Sending {
        kind: Kind::Message,
        persistent: true,
        producers: 1,
        window: 1000,
        rate: None,
        count: MOST_MESSAGES,
        duration: Some(duration),
        stop: None,
    };
    let counted = Sending { count: 1_000_000, duration: options.duration, ..timed };
    let usual = match options.workload {
        Workload::Stream | Workload::Breadth | Workload::FanOut => timed,
        Workload::Large => Sending { window: LARGE_WINDOW.into(), ..timed },
        Workload::Transactions => Sending { producers: 8, ..timed },
        Workload::Crowd => Sending { producers: 64, window: 1, ..timed },
        Workload::Transient => Sending { persistent: false, ..timed },
        Workload::Paced => Sending { rate: Some(options.rate), ..timed },
        Workload::Schedule => {
            let delay = if options.leave { DAY } else { options.lead.unwrap_or(duration) };
            Sending { kind: Kind::Delayed(delay), producers: 8, ..timed }
        }
        Workload::Lateness => Sending { kind: Kind::DueAfter(lead(2)), rate: Some(options.rate), ..timed },
        Workload::Backlog => Sending { count: 2_000_000, ..counted },
        Workload::Burst => {
            Sending { kind: Kind::DueAt(epoch_micros() / 1000 + lead(60).as_millis() as u64), ..counted }
        }
        Workload::AddJobs => Sending { kind: Kind::Named(JobIds::in_order(queue, options.skip)), ..counted },
        Workload::ReplaceJobs | Workload::CancelJobs => {
            let among = options.among.context("--among is needed")?;
            let count = options.count.unwrap_or(counted.count);
            ensure!(
                options.skip + count <= among,
                "--skip and --count ({count}) reach past --among ({among})"
            );
            let ids = JobIds::scattered(queue, options.skip, among);
            let kind =
                if options.workload == Workload::CancelJobs { Kind::Cancel(ids) } else { Kind::Named(ids) };
            Sending { kind, ..counted }
        }
    };
    Ok(Sending {
        producers: options.producers.map_or(usual.producers, usize::from),
        window: options.window.map_or(usual.window, usize::from),
        count: options.count.unwrap_or(usual.count),
        ..usual
    })
}

fn burst(
    options: &Options,
    mut beside: Target,
    mut traffic: Traffic,
    jobs: Sending,
    consumers: usize,
    report: &mut Report,
) -> Result<()> {
    let Kind::DueAt(due_millis) = jobs.kind else { unreachable!("a burst has one due time") };
    let started = Instant::now();
    let stored = traffic.store(jobs)?;
    let spare = Duration::from_millis(due_millis).checked_sub(Duration::from_micros(epoch_micros()) + RUN_UP);
    let spare = spare.with_context(|| {
        format!(
            "connecting and storing took {:.1?}, and --lead must be over a second longer",
            started.elapsed()
        )
    })?;
    ensure!(Instant::now() + spare < beside.deadline, "--lead is longer than --timeout");
    thread::sleep(spare);

    beside.setup.queue += ".paced";
    let drained = AtomicBool::new(false);
    let stream = Sending {
        kind: Kind::Message,
        producers: 1,
        rate: Some(options.rate),
        count: MOST_MESSAGES,
        duration: None,
        stop: Some(&drained),
        ..jobs
    };
    // On a thread of its own, so that the stream never waits while we read the burst.
    let (fired, paced) = thread::scope(|scope| {
        let paced = scope.spawn(|| Traffic::new(beside)?.exchange(stream, 1));
        let fired = traffic.drain(consumers);
        drained.store(true, Ordering::Relaxed);
        (fired, paced.join().expect("the paced stream panicked"))
    });
    let (fired, paced) = (fired?, paced.context("in the paced stream")?);
    report.add("last arrival", fired.latency.max() as f64 / 1000.0, Unit::Milliseconds);
    report.add_latency("paced", &paced);
    report.add("paced messages", paced.messages as f64, Unit::Count);
    report.add_cost(&[&stored, &fired]);
    Ok(())
}
