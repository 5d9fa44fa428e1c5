//! Work on many messages, a page at a time, for as long as its caller listens.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use belfry_message::Name;
use belfry_vhost::{Conditions, Cutoff, MessageFilter, MessageState, ScanAction, ScanCursor, ScannedMessage};
use futures_util::future::join_all;
use futures_util::stream;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use utoipa_axum::routes;

use super::Routes;
use super::call::{Call, Caller};
use super::error::{Answer, ApiError};
use super::messages::{check_return, move_target, state_in_queue};
use super::names::check_selector;
use super::rights::{TO_FILL, TO_MANAGE};
use crate::model::{BulkRequest, Progress};

/// Each page is one write, and keeps its queue from delivering while it is examined.
const LARGEST_PAGE: u64 = 512;

/// At a given rate, the work is spread over about this many pages a second.
const PAGES_PER_SECOND: f64 = 10.0;
const SLOWEST_RATE: f64 = 0.001;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(redrive_messages))
        .routes(routes!(move_messages))
        .routes(routes!(delete_messages))
}

/// Retry the messages that a selector picks
///
/// The answer is one line of progress after another. Closing the connection stops the work.
#[utoipa::path(post, path = "/api/queues/{name}/redrive", params(("name" = String, Path)), request_body = BulkRequest,
    responses((status = 200, description = "Progress", body = Progress, content_type = "application/x-ndjson")))]
async fn redrive_messages(Call(caller, _): Call, Path(name): Path<String>, body: Body) -> Answer<Response> {
    let request = caller.read_json(body).await?;
    Bulk::new(caller, name, Verb::Redrive, request)?.start().await
}

/// Move the messages that a selector picks
///
/// The answer is one line of progress after another. Closing the connection stops the work.
#[utoipa::path(post, path = "/api/queues/{name}/move", params(("name" = String, Path)), request_body = BulkRequest,
    responses((status = 200, description = "Progress", body = Progress, content_type = "application/x-ndjson")))]
async fn move_messages(Call(caller, _): Call, Path(name): Path<String>, body: Body) -> Answer<Response> {
    let mut request: BulkRequest = caller.read_json(body).await?;
    let to = request.to.take().ok_or_else(|| ApiError::invalid("a move needs `to`, the name of a queue"))?;
    let verb = Verb::Move(move_target(&caller, &to)?);
    Bulk::new(caller, name, verb, request)?.start().await
}

/// Delete the messages that a selector picks
///
/// The answer is one line of progress after another. Closing the connection stops the work.
#[utoipa::path(post, path = "/api/queues/{name}/delete", params(("name" = String, Path)), request_body = BulkRequest,
    responses((status = 200, description = "Progress", body = Progress, content_type = "application/x-ndjson")))]
async fn delete_messages(Call(caller, _): Call, Path(name): Path<String>, body: Body) -> Answer<Response> {
    let request = caller.read_json(body).await?;
    Bulk::new(caller, name, Verb::Delete, request)?.start().await
}

/// A purge that must spare later messages. Gives how many went.
pub(super) async fn delete_through(caller: Caller, queue: String, through: Cutoff) -> Answer<u64> {
    let mut bulk = Bulk { through, ..Bulk::new(caller, queue, Verb::Delete, BulkRequest::default())? };
    while !bulk.progress.done {
        bulk.take_page().await.inspect_err(|_| bulk.log_end())?;
    }
    Ok(bulk.progress.count)
}

enum Verb {
    Redrive,
    Move(Name),
    Delete,
}

impl Verb {
    /// What a dry run counts: the messages that the broker would act on.
    fn fits(&self, found: &ScannedMessage) -> bool {
        match (self, found.state) {
            (_, MessageState::InFlight) => false,
            (Self::Redrive, MessageState::Ready) => found.dead_letter_of.is_some(),
            (Self::Redrive, _) => true,
            (_, state) => state != MessageState::Done,
        }
    }
}

struct Bulk {
    caller: Caller,
    queue: String,
    verb: Verb,
    state: Option<MessageState>,
    request: BulkRequest,
    through: Cutoff,
    next: Option<ScanCursor>,
    progress: Progress,
    /// How long the last page is to take, counted from when it began.
    pace: (Instant, Duration),
}

impl Bulk {
    fn new(caller: Caller, queue: String, verb: Verb, request: BulkRequest) -> Answer<Self> {
        let state = request.state.map(state_in_queue).transpose()?;
        check_selector(request.selector.as_deref())?;
        let fault = if request.to.is_some() {
            "only a move takes `to`"
        } else if matches!(&verb, Verb::Move(to) if **to == queue) {
            "the messages are in that queue already"
        } else if request.rate.is_some_and(|rate| rate < SLOWEST_RATE) {
            "rate must be at least 0.001 messages per second"
        } else if request.limit == Some(0) {
            "limit must be at least 1"
        } else if state == Some(MessageState::Done) && !matches!(verb, Verb::Redrive) {
            "messages that are done can only be read or sent again"
        } else if state == Some(MessageState::InFlight) {
            "messages in flight cannot be changed: close their consumer first"
        } else {
            let through: Cutoff = request
                .through
                .as_deref()
                .map_or_else(|| caller.vhost.operator().cutoff(&queue), str::parse)?;
            let (dry_run, shown) = (request.dry_run, request.dry_run.then(|| through.to_string()));
            let progress = Progress { dry_run, through: shown, ..Progress::default() };
            let pace = (Instant::now(), Duration::ZERO);
            return Ok(Self { caller, queue, verb, state, request, through, next: None, progress, pace });
        };
        Err(ApiError::invalid(fault))
    }

    /// The work has a task of its own, so that a page is counted and logged although the caller goes.
    async fn start(self) -> Answer<Response> {
        let (reports, mut reported) = mpsc::channel(1);
        tokio::spawn(self.run(reports));
        // The first page shows whether the queue exists and the selector is sound.
        let first = reported.recv().await.ok_or_else(ApiError::stopped)??;
        let mut first = Some(first);
        let lines = stream::poll_fn(move |context| {
            let report =
                first.take().map_or_else(|| reported.poll_recv(context), |first| Some(Ok(first)).into());
            report.map(|report| Some(Ok::<_, Infallible>(format!("{}\n", serde_json::json!(report?.ok()?)))))
        });
        Ok(([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response())
    }

    async fn run(mut self, reports: mpsc::Sender<Answer<Progress>>) {
        let stop = self.caller.node.stop.clone();
        let result = stop.run_until_cancelled(self.work(&reports)).await;
        let last = match result.unwrap_or_else(|| Err(ApiError::stopped())) {
            Ok(()) => Ok(self.progress.clone()),
            Err(error) if self.next.is_none() && self.progress.count == 0 => Err(error),
            Err(error) => Ok(Progress { error: Some(error.cause), ..self.progress.clone() }),
        };
        if last.is_ok() {
            self.log_end();
        }
        // A caller that reads no further must not keep the broker's store open.
        drop(self);
        reports.send(last).await.ok();
    }

    async fn work(&mut self, reports: &mpsc::Sender<Answer<Progress>>) -> Answer<()> {
        self.take_page().await?;
        if !self.progress.done {
            self.log("begun");
        }
        while !self.progress.done {
            // A slow reader misses a line, and does not slow the work.
            reports.try_send(Ok(self.progress.clone())).ok();
            let (began, length) = self.pace;
            tokio::select! {
                biased;
                () = reports.closed() => break,
                () = sleep(length.saturating_sub(began.elapsed())) => self.take_page().await?,
            }
        }
        Ok(())
    }

    async fn take_page(&mut self) -> Answer<()> {
        self.caller.check_queue(TO_MANAGE, &self.queue)?;
        if let Verb::Move(to) = &self.verb {
            self.caller.check_queue(TO_FILL, to)?;
        }
        let checks_each = matches!(self.verb, Verb::Redrive) && !self.caller.access.is_administrator();
        let BulkRequest { dry_run, limit, .. } = self.request;
        let (rate, began) = (self.request.rate.filter(|_| !dry_run), Instant::now());
        let left = limit.unwrap_or(u64::MAX) - self.progress.count;
        let size = rate.map_or(LARGEST_PAGE, |rate| (rate / PAGES_PER_SECOND) as u64).clamp(1, LARGEST_PAGE);
        let action = match &self.verb {
            _ if dry_run || checks_each => ScanAction::Read,
            Verb::Redrive => ScanAction::Retry,
            Verb::Move(to) => ScanAction::Move(to.clone()),
            Verb::Delete => ScanAction::Delete,
        };
        let (state, selector) = (self.state, self.request.selector.clone());
        let which = MessageFilter::Page { state, selector, from: self.next, limit: size.min(left) as usize };
        let conditions = Conditions { through: Some(self.through), ..Conditions::default() };
        let mut visited = self.caller.visit_if(&self.queue, which, action, conditions).await?;
        if dry_run || checks_each {
            visited.messages.retain(|found| self.verb.fits(found));
        }
        let before = self.progress.count;
        if checks_each {
            self.retry_permitted(visited.messages).await?;
        } else {
            self.progress.count += visited.messages.len() as u64;
        }
        let count = self.progress.count - before;
        self.progress.done = visited.next.is_none() || count >= left;
        self.next = visited.next;
        self.pace = (began, rate.map_or(Duration::ZERO, |rate| Duration::from_secs_f64(count as f64 / rate)));
        Ok(())
    }

    /// Dead letters of many queues may share one, so each is checked, and then retried by its id.
    async fn retry_permitted(&mut self, found: Vec<ScannedMessage>) -> Answer<()> {
        let scope = self.caller.scope();
        let permitted: Vec<_> = found.iter().filter(|found| check_return(&scope, found).is_ok()).collect();
        self.progress.forbidden += (found.len() - permitted.len()) as u64;
        if self.request.dry_run {
            self.progress.count += permitted.len() as u64;
            return Ok(());
        }
        let retries = permitted
            .iter()
            .map(|found| self.caller.visit(&self.queue, MessageFilter::One(found.key), ScanAction::Retry));
        let mut outcome = Ok(());
        for result in join_all(retries).await {
            match result {
                Ok(_) => self.progress.count += 1,
                // A consumer or another operator came first.
                Err(error) if matches!(error.status, StatusCode::NOT_FOUND | StatusCode::CONFLICT) => {}
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        outcome
    }

    fn log_end(&self) {
        let Progress { count, done, .. } = self.progress;
        self.log(&format!("{} after {count} messages", if done { "finished" } else { "stopped" }));
    }

    fn log(&self, stage: &str) {
        if self.request.dry_run {
            return;
        }
        let (verb, mut target) = match &self.verb {
            Verb::Redrive => ("redrive", self.queue.clone()),
            Verb::Move(to) => ("move", format!("{} to {to}", self.queue)),
            Verb::Delete => ("delete", self.queue.clone()),
        };
        target.extend(self.state.map(|state| format!(", state {state:?}")));
        target.extend(self.request.selector.as_ref().map(|selector| format!(", where {selector}")));
        self.caller.log(&format!("bulk {verb} {stage}"), target);
    }
}
