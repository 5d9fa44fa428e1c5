//! Taking a message in two steps, so that it leaves its queue only once the caller has it safe.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use belfry_dialect::View;
use belfry_session::{AckScope, CloseReason, Delivery, Event, Outcome, Session, Subscribe};
use belfry_vhost::{ConfirmId, Role, Source, now};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::call::{Call, Caller, next_event, outcome};
use super::error::{Answer, ApiError};
use super::names::check_selector;
use super::rights::TO_TAKE;
use super::{Routes, present};
use crate::Admin;
use crate::model::{self, ReceiveQuery, Received};

const LONGEST_WAIT: Duration = Duration::from_secs(60);
const DEFAULT_LEASE: Duration = Duration::from_secs(30);
const LONGEST_LEASE: Duration = Duration::from_secs(60 * 60);
/// For each user, so that none can keep another from receiving.
const MAX_LEASES: usize = 1000;

/// The messages that callers have taken and not yet settled.
#[derive(Default)]
pub(crate) struct Leases(Mutex<HashMap<String, Lease>>);

struct Lease {
    holder: Caller,
    queue: String,
    session: Session,
    delivery: belfry_session::DeliveryId,
    /// When it runs out. Dropping this ends the task that waits for that.
    deadline: watch::Sender<Instant>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct ExtendQuery {
    /// How many milliseconds from now the caller has to settle it, up to an hour. The default is 30,000.
    lease: Option<u64>,
}

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(receive))
        .routes(routes!(acknowledge))
        .routes(routes!(release))
        .routes(routes!(extend))
}

/// Take the next message
///
/// It is in flight until its lease is acknowledged or released. A lease that runs out counts as a
/// failed attempt.
#[utoipa::path(post, path = "/api/queues/{name}/receive", params(("name" = String, Path), ReceiveQuery),
    responses((status = 200, description = "A message", body = Received), (status = 204, description = "None came")))]
async fn receive(
    State(admin): State<Arc<Admin>>,
    Call(caller, query): Call<ReceiveQuery>,
    Path(name): Path<String>,
) -> Answer<Response> {
    let wait = duration("wait", query.wait, Duration::ZERO, LONGEST_WAIT)?;
    let term = lease_term(query.lease)?;
    check_selector(query.selector.as_deref())?;
    if admin.leases.0.lock().values().filter(|lease| lease.belongs_to(&caller)).count() >= MAX_LEASES {
        let cause = format!("{MAX_LEASES} leases are open: acknowledge or release some");
        return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, cause));
    }
    let mut session = caller.session()?;
    let terms = Subscribe {
        selector: query.selector,
        role: Role::Getter,
        uses_credit: true,
        keeps_time: true,
        ..Subscribe::default()
    };
    let consumer = session.subscribe(&Source::ExistingQueue(name.as_str().into()), terms)?;
    session.set_credit(consumer, 1);
    let delivery = match timeout(wait, next_delivery(&mut session)).await {
        Ok(delivery) => delivery?,
        Err(_) => {
            // A message that is still being read from disk counts, however short the wait.
            session.drain(consumer);
            next_delivery(&mut session).await?
        }
    };
    let Some(Delivery { id, message, attempt }) = delivery else {
        return Ok(StatusCode::NO_CONTENT.into_response());
    };

    caller.check_queue(TO_TAKE, &name).inspect_err(|_| session.close(CloseReason::Detached))?;

    let lease = format!("{:032x}", fastrand::u128(..));
    let (deadline, changes) = watch::channel(Instant::now() + term);
    admin.leases.0.lock().insert(
        lease.clone(),
        Lease { holder: caller.clone(), queue: name, session, delivery: id, deadline },
    );
    let (watched, stop) = (lease.clone(), caller.node.stop.clone());
    tokio::spawn(async move {
        let has_stopped = stop.run_until_cancelled(run_out(changes)).await.is_none();
        if let Ok(mut lease) = admin.leases.take(&watched, &caller) {
            lease.session.close(if has_stopped { CloseReason::Shutdown } else { CloseReason::Left });
        }
    });

    let view = View::of(&message);
    let bytes = view.body.to_bytes();
    let body = str::from_utf8(&bytes).ok().map(str::to_owned);
    let shown = present::message(lease.clone(), model::State::InFlight, &message, &view);
    let received = Received {
        message: model::Message { attempts: attempt.failures, ..shown },
        lease,
        body_base64: body.is_none().then(|| BASE64_STANDARD.encode(&bytes)),
        body,
    };
    Ok(Json(received).into_response())
}

/// Returns when the lease has run out, or has been settled.
async fn run_out(mut deadline: watch::Receiver<Instant>) {
    loop {
        let until = *deadline.borrow_and_update();
        if !matches!(timeout_at(until, deadline.changed()).await, Ok(Ok(()))) {
            return;
        }
    }
}

fn lease_term(millis: Option<u64>) -> Answer<Duration> {
    Some(duration("lease", millis, DEFAULT_LEASE, LONGEST_LEASE)?)
        .filter(|term| !term.is_zero())
        .ok_or_else(|| ApiError::invalid("a lease of 0 would run out before it could be acknowledged"))
}

fn duration(name: &str, millis: Option<u64>, default: Duration, longest: Duration) -> Answer<Duration> {
    Some(millis.map_or(default, Duration::from_millis)).filter(|duration| *duration <= longest).ok_or_else(
        || ApiError::invalid(format_args!("{name} may be at most {} milliseconds", longest.as_millis())),
    )
}

async fn next_delivery(session: &mut Session) -> Answer<Option<Delivery>> {
    loop {
        match next_event(session).await {
            Event::Delivery(delivery) => return Ok(Some(delivery)),
            Event::Drained(_) => return Ok(None),
            Event::ConsumerEnded { reason, .. } => return Err(reason.into()),
            _ => {}
        }
    }
}

/// Acknowledge a message that was taken
#[utoipa::path(post, path = "/api/leases/{lease}/ack", params(("lease" = String, Path)),
    responses((status = 204, description = "It has left its queue")))]
async fn acknowledge(
    State(admin): State<Arc<Admin>>,
    Call(caller, _): Call,
    Path(lease): Path<String>,
) -> Answer<StatusCode> {
    admin.leases.take(&lease, &caller)?.settle(Outcome::Accept).await
}

/// Give back a message that was taken
#[utoipa::path(post, path = "/api/leases/{lease}/release", params(("lease" = String, Path)),
    responses((status = 204, description = "It is back in its place, and no attempt is counted")))]
async fn release(
    State(admin): State<Arc<Admin>>,
    Call(caller, _): Call,
    Path(lease): Path<String>,
) -> Answer<StatusCode> {
    admin.leases.take(&lease, &caller)?.settle(Outcome::Release).await
}

/// Ask for more time for a message that was taken
#[utoipa::path(post, path = "/api/leases/{lease}/extend", params(("lease" = String, Path), ExtendQuery),
    responses((status = 204, description = "The lease counts from now")))]
async fn extend(
    State(admin): State<Arc<Admin>>,
    Call(caller, query): Call<ExtendQuery>,
    Path(id): Path<String>,
) -> Answer<StatusCode> {
    let term = lease_term(query.lease)?;
    let leases = admin.leases.0.lock();
    let lease = leases.get(&id).filter(|lease| lease.belongs_to(&caller)).ok_or_else(|| no_lease(&id))?;
    caller.check_queue(TO_TAKE, &lease.queue)?;
    lease.deadline.send_replace(Instant::now() + term);
    Ok(StatusCode::NO_CONTENT)
}

fn no_lease(id: &str) -> ApiError {
    ApiError::not_found(format_args!("no lease '{id}': it has run out, or has been settled"))
}

impl Leases {
    fn take(&self, id: &str, caller: &Caller) -> Answer<Lease> {
        let lease = match self.0.lock().entry(id.to_owned()) {
            Entry::Occupied(entry) if entry.get().belongs_to(caller) => Some(entry.remove()),
            _ => None,
        };
        let mut lease = lease.ok_or_else(|| no_lease(id))?;
        lease.session.advance(now());
        Ok(lease)
    }
}

impl Lease {
    fn belongs_to(&self, caller: &Caller) -> bool {
        self.holder.access.user() == caller.access.user()
    }

    async fn settle(mut self, settlement: Outcome) -> Answer<StatusCode> {
        self.holder
            .check_queue(TO_TAKE, &self.queue)
            .inspect_err(|_| self.session.close(CloseReason::Shutdown))?;
        self.session.settle(self.delivery, AckScope::One, settlement, None)?;
        self.session.confirm(ConfirmId(0));
        outcome(&mut self.session).await.map(|_| StatusCode::NO_CONTENT)
    }
}
