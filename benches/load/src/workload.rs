//! The workloads: who sends what, and which figures come of it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::client::Route;
use crate::driver::{Driver, Target};
use crate::options::{LARGE_WINDOW, MAX_MESSAGES, Options, Workload};
use crate::report::{Report, Unit};
use crate::sending::{JobIds, MessageKind, SendPlan, epoch_micros};
use crate::usage::peak_resident_kib;
use crate::verifier::MIN_TIMED_BODY_BYTES;

/// How long the paced stream runs before a burst falls due.
const RUN_UP: Duration = Duration::from_secs(1);
const DAY: Duration = Duration::from_secs(24 * 3600);

/// Runs the workload that the options name.
pub(crate) fn run(options: &Options) -> Result<Report> {
    let target = options.target()?;
    let plan = send_plan(options, &target.config.queue)?;
    ensure!(
        target.size >= MIN_TIMED_BODY_BYTES || plan.rate.is_none() && !plan.kind.is_scheduled(),
        "this workload puts a time in each body, so --size must be at least {MIN_TIMED_BODY_BYTES}"
    );
    let queues = target.config.route.queues() as usize;
    let consumers = options.consumers.map(usize::from).unwrap_or(match options.workload {
        _ if matches!(target.config.route, Route::Selected(_)) => queues.min(4),
        Workload::Crowd => 4,
        Workload::Breadth => queues.min(4),
        Workload::FanOut => queues,
        Workload::Transactions => 8,
        _ => 1,
    });
    let name = options.workload.to_possible_value().expect("no workload is hidden").get_name().to_owned();
    let mut report = Report::new(name, options.protocol.name());
    let mut driver = Driver::new(target.clone())?;
    match options.workload {
        Workload::Stream
        | Workload::Crowd
        | Workload::Transient
        | Workload::Breadth
        | Workload::Large
        | Workload::Transactions => {
            let measurement = driver.send_and_consume(plan, consumers)?;
            report.add_rate("rate", &measurement);
            report.add_cost(&[&measurement]);
        }
        Workload::FanOut => {
            let measurement = driver.send_and_consume(plan, consumers)?;
            report.add_rate("rate", &measurement);
            report.add("deliveries", measurement.rate() * queues as f64, Unit::PerSecond);
            report.add_cost(&[&measurement]);
        }
        Workload::Paced | Workload::Lateness => {
            let measurement = driver.send_and_consume(plan, consumers)?;
            report.add_latency(if plan.kind.is_scheduled() { "lateness" } else { "latency" }, &measurement);
            report.add_cost(&[&measurement]);
        }
        Workload::Schedule => {
            let stored = driver.store(plan)?;
            if options.leave {
                driver.expect_empty(consumers)?;
            } else {
                driver.drain(consumers)?;
            }
            report.add_rate("rate", &stored);
            report.add_cost(&[&stored]);
        }
        Workload::Backlog => {
            let (filled, drained) = (driver.store(plan)?, driver.drain(consumers)?);
            report.add_rate("fill", &filled);
            report.add_rate("drain", &drained);
            report.add_cost(&[&filled, &drained]);
        }
        Workload::Burst => burst(options, target, driver, plan, consumers, &mut report)?,
        Workload::Fill | Workload::AddJobs | Workload::ReplaceJobs | Workload::CancelJobs => {
            let measurement = driver.store(plan)?;
            report.add_rate("rate", &measurement);
            report.add_cost(&[&measurement]);
        }
    }
    if let Some(pid) = options.pid {
        report.add("peak memory", peak_resident_kib(pid)? as f64 / 1024.0, Unit::Mebibytes);
    }
    Ok(report)
}

/// The workload's plan for sending, with the command line's overrides applied.
fn send_plan(options: &Options, queue: &str) -> Result<SendPlan<'static>> {
    let duration = options.duration.unwrap_or(Duration::from_secs(10));
    let lead = |seconds| options.lead.unwrap_or(Duration::from_secs(seconds));
    let timed = SendPlan {
        kind: MessageKind::Message,
        persistent: true,
        producers: 1,
        window: 1000,
        max_lag: options.max_lag.unwrap_or(u64::MAX),
        rate: None,
        count: MAX_MESSAGES,
        duration: Some(duration),
        stop: None,
    };
    let counted = SendPlan { count: 1_000_000, duration: options.duration, ..timed };
    let usual = match options.workload {
        Workload::Stream | Workload::Breadth | Workload::FanOut => timed,
        Workload::Large => SendPlan { window: LARGE_WINDOW.into(), ..timed },
        Workload::Transactions => SendPlan { producers: 8, ..timed },
        Workload::Crowd => SendPlan { producers: 64, window: 1, ..timed },
        Workload::Transient => SendPlan { persistent: false, ..timed },
        Workload::Paced => SendPlan { rate: Some(options.rate), ..timed },
        Workload::Schedule => {
            let delay = if options.leave { DAY } else { options.lead.unwrap_or(duration) };
            SendPlan { kind: MessageKind::Delayed(delay), producers: 8, ..timed }
        }
        Workload::Lateness => {
            SendPlan { kind: MessageKind::DueAfter(lead(2)), rate: Some(options.rate), ..timed }
        }
        Workload::Backlog | Workload::Fill => SendPlan { count: 2_000_000, ..counted },
        Workload::Burst => SendPlan {
            kind: MessageKind::DueAt(epoch_micros() / 1000 + lead(60).as_millis() as u64),
            ..counted
        },
        Workload::AddJobs => {
            SendPlan { kind: MessageKind::Named(JobIds::in_order(queue, options.skip)), ..counted }
        }
        Workload::ReplaceJobs | Workload::CancelJobs => {
            let among = options.among.context("--among is needed")?;
            let count = options.count.unwrap_or(counted.count);
            ensure!(
                options.skip + count <= among,
                "--skip and --count ({count}) reach past --among ({among})"
            );
            let ids = JobIds::scattered(queue, options.skip, among);
            let kind = if options.workload == Workload::CancelJobs {
                MessageKind::Cancel(ids)
            } else {
                MessageKind::Named(ids)
            };
            SendPlan { kind, ..counted }
        }
    };
    Ok(SendPlan {
        producers: options.producers.map_or(usual.producers, usize::from),
        window: options.window.map_or(usual.window, usize::from),
        count: options.count.unwrap_or(usual.count),
        ..usual
    })
}

/// Stores jobs that are all due at once, and then drains them while a paced stream runs on another queue.
fn burst(
    options: &Options,
    mut paced_target: Target,
    mut driver: Driver,
    jobs: SendPlan,
    consumers: usize,
    report: &mut Report,
) -> Result<()> {
    let MessageKind::DueAt(due_millis) = jobs.kind else { unreachable!("a burst has one due time") };
    let started = Instant::now();
    let stored = driver.store(jobs)?;
    let spare = Duration::from_millis(due_millis).checked_sub(Duration::from_micros(epoch_micros()) + RUN_UP);
    let spare = spare.with_context(|| {
        format!(
            "connecting and storing took {:.1?}, and --lead must be over a second longer",
            started.elapsed()
        )
    })?;
    ensure!(Instant::now() + spare < paced_target.deadline, "--lead is longer than --timeout");
    thread::sleep(spare);

    paced_target.config.queue += ".paced";
    let drained = AtomicBool::new(false);
    let stream = SendPlan {
        kind: MessageKind::Message,
        producers: 1,
        rate: Some(options.rate),
        count: MAX_MESSAGES,
        duration: None,
        stop: Some(&drained),
        ..jobs
    };
    // On a thread of its own, so that the stream never waits while we read the burst.
    let (fired, paced) = thread::scope(|scope| {
        let paced = scope.spawn(|| Driver::new(paced_target)?.send_and_consume(stream, 1));
        let fired = driver.drain(consumers);
        drained.store(true, Ordering::Relaxed);
        (fired, paced.join().expect("the paced stream panicked"))
    });
    let (fired, paced) = (fired?, paced.context("in the paced stream")?);
    report.add_rate("fill", &stored);
    report.add("rate", stored.messages as f64 * 1e6 / fired.latency.max().max(1) as f64, Unit::PerSecond);
    report.add("last arrival", fired.latency.max() as f64 / 1000.0, Unit::Milliseconds);
    report.add_latency("paced", &paced);
    report.add("paced messages", paced.messages as f64, Unit::Count);
    report.add_cost(&[&stored, &fired]);
    Ok(())
}
