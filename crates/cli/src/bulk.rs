//! Work on all the messages that match, which the broker does while it reports its progress.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use belfry_api_model::{BulkRequest, Progress};
use clap::{ArgGroup, Args};

use crate::confirm::Confirmation;
use crate::failure::{Kind, Outcome};
use crate::messages::Filter;
use crate::names::{parse_name, parse_queue};
use crate::text::counted;
use crate::{Context, output};

/// How often progress is written to a log, rather than a terminal.
const LOG_INTERVAL: Duration = Duration::from_secs(5);
const CLEAR_LINE: &str = "\r\x1b[K";

#[derive(Args)]
#[command(group = ArgGroup::new("which").args(["ids", "all", "state", "selector"]).required(true).multiple(true))]
pub(crate) struct Selection {
    /// The queue's name
    #[arg(value_parser = parse_queue)]
    pub(crate) queue: String,
    /// The messages' ids, as listed
    #[arg(value_name = "ID", value_parser = parse_name)]
    #[arg(conflicts_with_all = ["all", "state", "selector", "dry_run", "rate", "limit"])]
    pub(crate) ids: Vec<String>,
    /// Every message that is not in flight
    #[arg(long, conflicts_with_all = ["state", "selector"])]
    all: bool,
    #[command(flatten)]
    pub(crate) bulk: Bulk,
}

#[derive(Args)]
pub(crate) struct Bulk {
    #[command(flatten)]
    filter: Filter,
    /// Only count the messages
    #[arg(long)]
    dry_run: bool,
    /// At most this many messages per second
    #[arg(long, value_name = "N", value_parser = parse_rate)]
    rate: Option<f64>,
    /// Stop after this many
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
}

pub(crate) enum Work {
    Redrive,
    Move(String),
    Delete(Confirmation),
}

impl Bulk {
    pub(crate) fn run(self, queue: &str, work: Work, context: &Context) -> Outcome {
        let (route, done, to) = match &work {
            Work::Redrive => ("redrive", "Redrove", None),
            Work::Move(to) => ("move", "Moved", Some(to.clone())),
            Work::Delete(_) => ("delete", "Deleted", None),
        };
        let places = format!("from {queue}{}", to.as_ref().map(|to| format!(" to {to}")).unwrap_or_default());
        let Self { filter: Filter { state, selector }, dry_run, rate, limit } = self;
        let mut request = BulkRequest { selector, state, to, dry_run: false, rate, limit, through: None };
        let path = ["queues", queue, route];
        let count = |request: &BulkRequest| {
            let request = BulkRequest { dry_run: true, rate: None, ..request.clone() };
            follow(context, &path, &request, Meter::new("Counted", None))
        };

        if dry_run {
            let last = count(&request)?;
            let sentence = format!("Would {route} {} {places}.", counted(last.count, "message"));
            return report(context, &last, &sentence);
        }
        let (mut total, mut through) = (None, None);
        if let Work::Delete(confirmation) = work {
            confirmation.ask(|| {
                let matching = count(&request)?;
                (total, through) = (Some(matching.count), matching.through);
                Ok(format!("Delete {} {places}?", counted(matching.count, "message")))
            })?;
            // More may have come, or come to match, while the question stood.
            (request.limit, request.through) = (total.or(limit), through);
        }
        if total.is_none() && io::stderr().is_terminal() {
            total = Some(count(&request)?.count);
        }
        let last = match request.limit {
            Some(0) => Progress { done: true, ..Progress::default() },
            _ => follow(context, &path, &request, Meter::new(done, total))?,
        };
        report(context, &last, &format!("{done} {} {places}.", counted(last.count, "message")))
    }
}

fn report(context: &Context, last: &Progress, sentence: &str) -> Outcome {
    context.output.answer(last, sentence)?;
    if last.forbidden > 0 {
        let left = counted(last.forbidden, "dead letter");
        output::note(&format!("left out {left} from queues that this user may not send to"));
    }
    Ok(())
}

/// Returns the last report, once the work is done.
fn follow(context: &Context, path: &[&str], request: &BulkRequest, mut meter: Meter) -> Outcome<Progress> {
    let call = context.api.post(path);
    // At a low rate, the broker has nothing to say for a long time.
    let call = if request.rate.is_some() { call.waiting_for_ever() } else { call };
    let mut count = 0;
    let mut failure = Kind::Unreachable.because("the broker stopped answering");
    for progress in call.send_json(request)?.json_lines() {
        match progress {
            Ok(Progress { error: Some(error), count: last, .. }) => {
                (failure, count) = (Kind::Refused.because(error), last);
                break;
            }
            Ok(last @ Progress { done: true, .. }) => return Ok(last),
            Ok(progress) => {
                count = progress.count;
                meter.show(count);
            }
            Err(cause) => {
                failure = cause;
                break;
            }
        }
    }
    if request.dry_run {
        return Err(failure);
    }
    Err(failure.leaving(&format!("stopped after at least {}", counted(count, "message"))))
}

/// One line that changes on a terminal, and now and then a new line elsewhere.
struct Meter {
    verb: &'static str,
    total: Option<u64>,
    on_terminal: bool,
    logged_at: Instant,
}

impl Meter {
    fn new(verb: &'static str, total: Option<u64>) -> Self {
        Self { verb, total, on_terminal: io::stderr().is_terminal(), logged_at: Instant::now() }
    }

    fn show(&mut self, count: u64) {
        let line = match self.total.map(|total| total.max(count).max(1)) {
            Some(total) => format!("{} {count} of {total} ({}%)", self.verb, count * 100 / total),
            None => format!("{} {count} so far", self.verb),
        };
        if self.on_terminal {
            output::write_aside(&format!("{CLEAR_LINE}{line}"));
        } else if self.logged_at.elapsed() >= LOG_INTERVAL {
            self.logged_at = Instant::now();
            output::note(&line);
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        if self.on_terminal {
            output::write_aside(CLEAR_LINE);
        }
    }
}

fn parse_rate(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|&rate: &f64| rate.is_finite() && rate > 0.0).ok_or("expected a number above 0")
}
