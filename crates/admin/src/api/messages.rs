//! Finding and mending the messages of a queue.

use axum::Json;
use axum::body::Body;
use axum::extract::Path;
use axum::http::header::ETAG;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use belfry_dialect::edit::{self, EditError};
use belfry_dialect::{Attempt, View};
use belfry_message::{Address, Dialect, Message};
use belfry_selector::Selector;
use belfry_vhost::{
    Conditions, JobDetails, MessageFilter, MessageScan, MessageState, Refusal, RefusalKind, ScanAction,
    ScanCursor, ScanPage, ScannedMessage, Scope, Version, now,
};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::bodies::{self, AnyBytes};
use super::call::{Call, Caller, ask};
use super::error::{Answer, ApiError};
use super::etag::{IfMatch, etag_header};
use super::inputs::Idempotent;
use super::paging::{self, Paged};
use super::rights::TO_FILL;
use super::{Routes, jobs, present};
use crate::model::{self, MessageDetails, MessageQuery, MoveRequest, Page, State};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct MessagePath {
    /// The queue.
    name: String,
    id: String,
}

enum Found {
    Queued(ScannedMessage),
    Scheduled(JobDetails),
}

impl Found {
    fn message(&self) -> &Message {
        let (Self::Queued(ScannedMessage { message, .. }) | Self::Scheduled(JobDetails { message, .. })) =
            self;
        message
    }
}

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_messages))
        .routes(routes!(show_message, delete_message))
        .routes(routes!(message_body, edit_body))
        .routes(routes!(edit_properties))
        .routes(routes!(hold_message))
        .routes(routes!(retry_message))
        .routes(routes!(move_message))
}

/// List or search a queue's messages, in order of delivery
#[utoipa::path(get, path = "/api/queues/{name}/messages", params(("name" = String, Path), MessageQuery),
    responses((status = 200, description = "One page", body = Page<model::Message>)))]
async fn list_messages(
    Call(caller, query): Call<MessageQuery>,
    Path(name): Path<String>,
) -> Paged<model::Message> {
    let Ok(state) = query.state.map(state_in_queue).transpose() else {
        return list_scheduled(&caller, &name, query).await;
    };
    let (caller, name, selector) = (&caller, &name, &query.selector);
    let read = |from: Option<ScanCursor>, limit| async move {
        let which = MessageFilter::Page { state, selector: selector.clone(), from, limit };
        let ScanPage { messages, next } = caller.visit(name, which, ScanAction::Read).await?;
        Ok((messages.iter().map(present::queued).collect(), next))
    };
    paging::of_store(query.cursor.as_deref(), query.limit, read).await
}

pub(super) fn state_in_queue(state: State) -> Answer<MessageState> {
    Ok(match state {
        State::Scheduled => return Err(ApiError::invalid("scheduled messages are jobs: use /api/jobs")),
        State::Ready => MessageState::Ready,
        State::InFlight => MessageState::InFlight,
        State::Retrying => MessageState::Retrying,
        State::Held => MessageState::Held,
        State::Done => MessageState::Done,
    })
}

async fn list_scheduled(caller: &Caller, queue: &str, query: MessageQuery) -> Paged<model::Message> {
    caller.vhost.operator().queue_details(queue)?;
    let selector =
        Selector::parse(query.selector.as_deref().unwrap_or_default()).map_err(ApiError::invalid)?;
    let present = |job: &JobDetails| {
        let is_selected = selector.as_ref().is_none_or(|selector| {
            let view = View::of(&job.message);
            let is_untyped = job.message.content.dialect == Dialect::Stomp;
            selector.matches(|name| view.jms_field(name, &job.message, Attempt::default()), is_untyped)
        });
        (is_selected && is_for(job, queue)).then(|| present::scheduled(job))
    };
    let (cursor, limit) = (query.cursor, query.limit);
    jobs::page(
        caller,
        &model::JobQuery { queue: Some(queue.into()), cursor, limit, from: None, to: None },
        present,
    )
    .await
}

fn is_for(job: &JobDetails, queue: &str) -> bool {
    job.destinations.iter().any(|to| to.exchange_name().is_empty() && &**to.name() == queue)
}

/// Show a message with its history
#[utoipa::path(get, path = "/api/queues/{name}/messages/{id}", params(MessagePath, IfMatch),
    responses((status = 200, description = "The message", body = MessageDetails)))]
async fn show_message(
    Call(caller, _): Call,
    Path(path): Path<MessagePath>,
    if_match: IfMatch,
) -> Answer<Response> {
    let found = find(&caller, &path).await?;
    if_match.check(found.message())?;
    let details = match found {
        Found::Queued(found) => present::queued_details(&found),
        Found::Scheduled(job) => present::scheduled_details(&job),
    };
    Ok(([(ETAG, details.etag.clone())], Json(details)).into_response())
}

/// Get a message's body
#[utoipa::path(get, path = "/api/queues/{name}/messages/{id}/body", params(MessagePath, IfMatch),
    responses(
        (status = 200, description = "The body, with its content type", body = AnyBytes, content_type = "*/*"),
        (status = 206, description = "The part that `Range` asks for", body = AnyBytes, content_type = "*/*"),
    ))]
async fn message_body(
    Call(caller, _): Call,
    Path(path): Path<MessagePath>,
    if_match: IfMatch,
    headers: HeaderMap,
) -> Answer<Response> {
    let found = find(&caller, &path).await?;
    if_match.check(found.message())?;
    bodies::serve(found.message(), &headers)
}

/// Replace the body of a held or dead-lettered message
///
/// The message keeps its content type. Text stays text, and a structured body is given as JSON.
#[utoipa::path(put, path = "/api/queues/{name}/messages/{id}/body", params(MessagePath, IfMatch),
    request_body(content = AnyBytes, content_type = "*/*"), responses((status = 204, description = "Done")))]
async fn edit_body(
    Call(caller, _): Call,
    Path(path): Path<MessagePath>,
    if_match: IfMatch,
    body: Body,
) -> Answer<Response> {
    let body = caller.read_message(body).await?;
    let action = editing(move |message| edit::with_body(message, body.clone()));
    act(&caller, &path, &if_match, action, "message body edited").await
}

/// Replace the properties of a held or dead-lettered message
///
/// The object is the whole new set. A value keeps its AMQP type where it can.
#[utoipa::path(put, path = "/api/queues/{name}/messages/{id}/properties", params(MessagePath, IfMatch),
    request_body = Object, responses((status = 204, description = "Done")))]
async fn edit_properties(
    Call(caller, _): Call,
    Path(path): Path<MessagePath>,
    if_match: IfMatch,
    body: Body,
) -> Answer<Response> {
    let properties: serde_json::Map<_, _> = caller.read_json(body).await?;
    caller.check_header_count(properties.len())?;
    let action = editing(move |message| edit::with_properties(message, &properties));
    act(&caller, &path, &if_match, action, "message properties edited").await
}

fn editing(edit: impl Fn(&Message) -> Result<Message, EditError> + Send + 'static) -> ScanAction {
    ScanAction::Edit(Box::new(move |message| {
        edit(message).map_err(|error| Refusal::new(RefusalKind::Invalid, error))
    }))
}

/// Delete a message
///
/// For a scheduled one, this cancels its job.
#[utoipa::path(delete, path = "/api/queues/{name}/messages/{id}", params(MessagePath, IfMatch),
    responses((status = 204, description = "Done")))]
async fn delete_message(
    Call(caller, _): Call,
    Path(path): Path<MessagePath>,
    if_match: IfMatch,
) -> Answer<Response> {
    act(&caller, &path, &if_match, ScanAction::Delete, "message deleted").await
}

/// Keep a message in its place, undelivered
#[utoipa::path(post, path = "/api/queues/{name}/messages/{id}/hold", params(MessagePath, IfMatch, Idempotent),
    responses((status = 204, description = "Done")))]
async fn hold_message(
    Call(caller, _): Call,
    Path(path): Path<MessagePath>,
    if_match: IfMatch,
) -> Answer<Response> {
    act(&caller, &path, &if_match, ScanAction::Hold, "message held").await
}

/// Try a message again
///
/// A held or retrying message is ready at once, with a fresh count of attempts. A dead letter goes
/// back to the queue that it came from. A message in the log is sent again.
#[utoipa::path(post, path = "/api/queues/{name}/messages/{id}/retry", params(MessagePath, IfMatch),
    responses((status = 204, description = "Done")))]
async fn retry_message(
    Call(caller, _): Call,
    Path(path): Path<MessagePath>,
    if_match: IfMatch,
) -> Answer<Response> {
    if let Found::Queued(found) = find(&caller, &path).await? {
        check_return(&caller.scope(), &found)?;
    }
    act(&caller, &path, &if_match, ScanAction::Retry, "message retried").await
}

/// Retrying a dead letter is a send to where it came from.
pub(super) fn check_return(scope: &Scope, found: &ScannedMessage) -> Result<(), Refusal> {
    let origin = found.dead_letter_of.as_ref().filter(|_| found.state != MessageState::Done);
    origin.map_or(Ok(()), |origin| scope.check(TO_FILL, origin))
}

/// Move a message to the end of another queue
#[utoipa::path(post, path = "/api/queues/{name}/messages/{id}/move", params(MessagePath, IfMatch),
    request_body = MoveRequest, responses((status = 204, description = "Done")))]
async fn move_message(
    Call(caller, _): Call,
    Path(path): Path<MessagePath>,
    if_match: IfMatch,
    body: Body,
) -> Answer<Response> {
    let MoveRequest { to } = caller.read_json(body).await?;
    act(&caller, &path, &if_match, ScanAction::Move(move_target(&caller, &to)?), "message moved").await
}

pub(super) fn move_target(caller: &Caller, to: &str) -> Answer<belfry_message::Name> {
    let name = match Address::parse(to) {
        Ok(Address::Queue(name)) => name,
        Ok(_) => return Err(ApiError::invalid("to: messages can only be moved to a queue")),
        Err(error) => return Err(ApiError::invalid(format_args!("to: {error}"))),
    };
    caller.check_queue(TO_FILL, &name)?;
    caller.vhost.operator().check_move_target(&name)?;
    Ok(name)
}

impl Caller {
    pub(super) async fn visit(
        &self,
        queue: &str,
        which: MessageFilter,
        action: ScanAction,
    ) -> Answer<ScanPage> {
        self.visit_if(queue, which, action, Conditions::default()).await
    }

    pub(super) async fn visit_if(
        &self,
        queue: &str,
        which: MessageFilter,
        action: ScanAction,
        conditions: Conditions,
    ) -> Answer<ScanPage> {
        let visit = MessageScan { which, action, who: self.who.clone() };
        ask(|reply| self.vhost.operator().scan_messages_if(queue, visit, conditions, now(), reply)).await
    }
}

async fn find(caller: &Caller, path: &MessagePath) -> Answer<Found> {
    let looking = async {
        let mut visited =
            caller.visit(&path.name, MessageFilter::One(path.id.parse()?), ScanAction::Read).await?;
        visited.messages.pop().ok_or_else(|| ApiError::not_found(format_args!("no message {}", path.id)))
    };
    match looking.await {
        Ok(found) => Ok(Found::Queued(found)),
        Err(error) => job_instead(caller, path, error).await.map(Found::Scheduled),
    }
}

/// The version that the request is for, if it names one and the message still has it.
async fn expected_version(
    caller: &Caller,
    path: &MessagePath,
    if_match: &IfMatch,
) -> Answer<Option<Version>> {
    if !if_match.is_given() {
        return Ok(None);
    }
    if_match.check(find(caller, path).await?.message()).map(Some)
}

async fn act(
    caller: &Caller,
    path: &MessagePath,
    if_match: &IfMatch,
    action: ScanAction,
    what: &'static str,
) -> Answer<Response> {
    let (cancels, edits) = (matches!(action, ScanAction::Delete), matches!(action, ScanAction::Edit(_)));
    let conditions = Conditions { version: expected_version(caller, path, if_match).await?, through: None };
    let mut target = format!("{} in {}", path.id, path.name);
    if let ScanAction::Move(to) = &action {
        target += &format!(" to {to}");
    }
    let acting = async {
        let visit =
            MessageScan { which: MessageFilter::One(path.id.parse()?), action, who: caller.who.clone() };
        let start =
            |reply| caller.vhost.operator().scan_messages_if(&path.name, visit, conditions, now(), reply);
        caller.change(what, move |_| target.clone(), start).await
    };
    let error = match acting.await {
        Ok(ScanPage { messages, .. }) => {
            let etag = messages.first().filter(|_| edits).map(|edited| etag_header(&edited.message));
            return Ok((StatusCode::NO_CONTENT, etag, ()).into_response());
        }
        Err(error) => error,
    };
    // The refusal may be of an edit that came between the check above and the change.
    expected_version(caller, path, if_match).await?;
    let job = job_instead(caller, path, error).await?;
    if cancels {
        return jobs::cancel(caller, &job.id).await.map(IntoResponse::into_response);
    }
    Err(ApiError::new(
        StatusCode::CONFLICT,
        "the message is scheduled: pause, fire or reschedule it at /api/jobs",
    ))
}

/// An id that names no message in the queue may name a job for it.
async fn job_instead(caller: &Caller, path: &MessagePath, error: ApiError) -> Answer<JobDetails> {
    if error.status != StatusCode::NOT_FOUND {
        return Err(error);
    }
    jobs::find(caller, &path.id).await.ok().filter(|job| is_for(job, &path.name)).ok_or(error)
}
