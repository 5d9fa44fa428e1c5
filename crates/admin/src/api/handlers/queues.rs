//! Queues, and the virtual hosts that they are in.

use std::cmp::Reverse;

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use belfry_connectors::State;
use belfry_message::Timestamp;
use belfry_vhost::operator::{QueueStats, Scope, Stats};
use belfry_vhost::{Right, Shortage, now};
use utoipa_axum::routes;

use super::{clients, connectors, removal, stall};
use crate::api::caller::{ApiRequest, Caller, await_reply};
use crate::api::error::ApiResult;
use crate::api::inputs::Idempotent;
use crate::api::names::bare_name;
use crate::api::paging::{self, PageResult};
use crate::api::rights::{Permission, TO_MANAGE, TO_READ, TO_RECEIVE};
use crate::api::route::Route;
use crate::model::{
    Counters, DeleteQuery, Depths, ListQuery, Overview, Page, PurgeQuery, Queue, QueueDetails, QueueKind,
    QueueQuery, QueueSort, Removed, Rights, Setting, VirtualHost,
};

const CONSUMERS_SHOWN: usize = 100;

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(routes!(overview), Permission::EnterVhost),
        Route::new(routes!(list_virtual_hosts), Permission::LoggedIn),
        Route::new(routes!(list_queues), Permission::EnterVhost),
        Route::new(routes!(show_queue), Permission::Queue(Right::ANY)),
        Route::new(routes!(create_queue), Permission::Queue(TO_MANAGE)),
        Route::new(routes!(delete_queue), Permission::Queue(TO_MANAGE)),
        Route::new(routes!(pause_queue), Permission::Queue(TO_MANAGE)),
        Route::new(routes!(resume_queue), Permission::Queue(TO_MANAGE)),
        Route::new(routes!(purge_queue), Permission::Queue(TO_MANAGE)),
    ]
}

/// Sum up a virtual host
#[utoipa::path(get, path = "/api/overview", responses((status = 200, description = "Totals", body = Overview)))]
async fn overview(ApiRequest(caller, _): ApiRequest) -> ApiResult<Json<Overview>> {
    caller.run_blocking(build_overview).await.map(Json)
}

fn build_overview(caller: &Caller) -> Overview {
    let (stats, sees_all) = (visible_stats(caller, &caller.scope()), caller.access.is_administrator());
    let sum = |value: fn(&QueueStats) -> u64| stats.queues.iter().map(value).sum();
    let stopped = connectors::statuses(caller).filter(|status| status.state == State::Stopped);
    // Only these can be counted without reading every job.
    let with_own_jobs =
        stats.queues.iter().filter(|queue| caller.access.allows(Right::OVER_JOBS, &queue.name));
    Overview {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        vhost: caller.vhost_name().to_string(),
        user: caller.access.user().map(ToString::to_string),
        publishers_blocked: caller.node.resources().shortage().map(Shortage::reason).map(str::to_owned),
        now: now().wall.as_millis(),
        timezone: caller.vhost.config().scheduler.timezone.to_string(),
        queues: stats.queues.len() as u64,
        queues_needing_attention: sum(|queue| needs_attention(queue).into()),
        dead_letters: sum(|queue| if queue.holds_dead_letters { total(queue) } else { 0 }),
        connections: clients::connections(caller).count() as u64,
        consumers: clients::consumers(caller).len() as u64,
        jobs: if sees_all { stats.scheduled_jobs } else { with_own_jobs.map(|queue| queue.scheduled).sum() },
        stopped_connectors: stopped.count() as u64,
        messages: depths(sum),
        counters: counters(sum),
        unrouted: sees_all.then_some(stats.unrouted),
        duplicates: sees_all.then_some(stats.duplicates),
    }
}

fn visible_stats(caller: &Caller, scope: &Scope) -> Stats {
    let mut stats = caller.vhost.operator().stats();
    stats.queues.retain(|queue| scope.allows(Right::ANY, &queue.name));
    stats
}

/// List the virtual hosts that the user may enter
#[utoipa::path(get, path = "/api/vhosts", params(ListQuery),
    responses((status = 200, description = "One page", body = Page<VirtualHost>)))]
async fn list_virtual_hosts(ApiRequest(caller, query): ApiRequest<ListQuery>) -> PageResult<VirtualHost> {
    let vhosts = caller.node.vhosts().map(|vhost| VirtualHost { name: vhost.config().name.to_string() });
    let own = vhosts.filter(|host| caller.access.may_enter(&host.name));
    paging::page_of_list(own.collect(), &query, |host| host.name.clone())
}

/// List the named queues and the durable subscriptions
#[utoipa::path(get, path = "/api/queues", params(QueueQuery),
    responses((status = 200, description = "One page", body = Page<Queue>)))]
async fn list_queues(ApiRequest(caller, query): ApiRequest<QueueQuery>) -> PageResult<Queue> {
    let QueueQuery { search, attention, sort, descending, cursor, limit } = query;
    let list = move |caller: &Caller| {
        let scope = caller.scope();
        let mut queues = visible_stats(caller, &scope).queues;
        queues.retain(|queue| attention != Some(true) || needs_attention(queue));
        // The queues are sorted by name already, and a stable sort keeps that order for ties.
        match (sort.unwrap_or_default(), descending.unwrap_or_default()) {
            (QueueSort::Name, true) => queues.reverse(),
            (sort, true) => queues.sort_by_key(|queue| Reverse(rank(queue, sort))),
            (sort, false) => queues.sort_by_key(|queue| rank(queue, sort)),
        }
        let query = ListQuery { search, cursor, limit };
        let shown = queues.iter().map(|queue| present(queue, &scope));
        paging::page_of_list(shown.collect(), &query, |queue| queue.name.clone())
    };
    caller.run_blocking(list).await?
}

fn rank(queue: &QueueStats, sort: QueueSort) -> u64 {
    match sort {
        QueueSort::Name => 0,
        QueueSort::Total => total(queue),
        QueueSort::Ready => queue.ready,
        QueueSort::InFlight => queue.in_flight,
        QueueSort::Retrying => queue.retrying,
        QueueSort::Held => queue.held,
        QueueSort::Scheduled => queue.scheduled,
        QueueSort::Bytes => queue.body_bytes,
        QueueSort::Consumers => queue.consumers as u64,
        QueueSort::Age => u64::MAX - queue.oldest.unwrap_or(Timestamp::MAX).as_millis(),
        QueueSort::Enqueued => queue.counters.enqueued,
        QueueSort::Acknowledged => queue.counters.acknowledged,
    }
}

/// Show a queue, its settings, and why nothing moves
#[utoipa::path(get, path = "/api/queues/{name}", params(("name" = String, Path)),
    responses((status = 200, description = "The queue", body = QueueDetails)))]
async fn show_queue(
    ApiRequest(caller, _): ApiRequest,
    Path(name): Path<String>,
) -> ApiResult<Json<QueueDetails>> {
    let details = caller.vhost.operator().queue_details(&name)?;
    let stall = stall::explain(&caller, &details).await?;
    let settings = details.settings.into_iter().map(|setting| Setting {
        key: setting.key.to_owned(),
        value: setting.value,
        source: setting.source,
    });
    let scope = caller.scope();
    let consumers =
        details.consumers.iter().take(if scope.allows(TO_READ, &name) { CONSUMERS_SHOWN } else { 0 });
    Ok(Json(QueueDetails {
        queue: present(&details.stats, &scope),
        now: now().wall.as_millis(),
        through: details.cutoff.to_string(),
        why_stalled: stall.why,
        blocked_by: stall.held_message,
        waits_for_forwarder: stall.forwarder,
        settings: settings.collect(),
        consumer_list: consumers.map(|consumer| clients::consumer(&caller, consumer, &scope)).collect(),
    }))
}

/// Create a queue
///
/// A queue made here takes no arguments: its settings come from the policies that match its name.
#[utoipa::path(put, path = "/api/queues/{name}", params(("name" = String, Path)),
    responses(
        (status = 201, description = "It is new", body = QueueDetails),
        (status = 200, description = "It was there already", body = QueueDetails),
    ))]
async fn create_queue(
    call: ApiRequest,
    Path(name): Path<String>,
) -> ApiResult<(StatusCode, Json<QueueDetails>)> {
    let ApiRequest(caller, _) = &call;
    if !caller.vhost.topology().has_queue(&name) {
        bare_name(&name)?;
    }
    let is_new = await_reply(|reply| caller.vhost.operator().create_named_queue(&name, now(), reply)).await?;
    if is_new {
        caller.log("queue created", &name);
    }
    Ok((if is_new { StatusCode::CREATED } else { StatusCode::OK }, show_queue(call, Path(name)).await?))
}

/// Delete a queue with its messages
///
/// While jobs are pending for it, the parameter `jobs` must say what becomes of them.
#[utoipa::path(delete, path = "/api/queues/{name}", params(("name" = String, Path), DeleteQuery),
    responses((status = 200, description = "Done", body = Removed)))]
async fn delete_queue(
    ApiRequest(caller, query): ApiRequest<DeleteQuery>,
    Path(name): Path<String>,
) -> ApiResult<Json<Removed>> {
    let through = query.through.as_deref().map(str::parse).transpose()?;
    removal::delete(&caller, &name, query.jobs, through).await.map(Json)
}

/// Delete every message that is not in flight
///
/// To delete only those that a selector picks, use `/api/queues/{name}/delete`.
#[utoipa::path(post, path = "/api/queues/{name}/purge", params(("name" = String, Path), PurgeQuery),
    responses((status = 200, description = "Done", body = Removed)))]
async fn purge_queue(
    ApiRequest(caller, query): ApiRequest<PurgeQuery>,
    Path(name): Path<String>,
) -> ApiResult<Json<Removed>> {
    let through = query.through.as_deref().map(str::parse).transpose()?;
    Ok(Json(Removed { removed: removal::purge(caller, name, through).await?, cancelled_jobs: None }))
}

/// Stop a queue's deliveries
///
/// It still takes messages, and stays paused after a restart.
#[utoipa::path(post, path = "/api/queues/{name}/pause", params(("name" = String, Path), Idempotent),
    responses((status = 204, description = "Done")))]
async fn pause_queue(ApiRequest(caller, _): ApiRequest, Path(name): Path<String>) -> ApiResult<StatusCode> {
    set_paused(&caller, &name, true).await
}

/// Let a paused queue deliver again
#[utoipa::path(post, path = "/api/queues/{name}/resume", params(("name" = String, Path), Idempotent),
    responses((status = 204, description = "Done")))]
async fn resume_queue(ApiRequest(caller, _): ApiRequest, Path(name): Path<String>) -> ApiResult<StatusCode> {
    set_paused(&caller, &name, false).await
}

async fn set_paused(caller: &Caller, name: &str, paused: bool) -> ApiResult<StatusCode> {
    let (what, target) = (if paused { "queue paused" } else { "queue resumed" }, name.to_owned());
    let start = |reply| caller.vhost.operator().set_paused(name, paused, now(), reply);
    caller.logged_change(what, move |()| target.clone(), start).await.map(|()| StatusCode::NO_CONTENT)
}

fn present(queue: &QueueStats, scope: &Scope) -> Queue {
    let has = |right| scope.allows(right, &queue.name);
    Queue {
        name: queue.name.to_string(),
        kind: match queue.kind {
            "subscription" => QueueKind::Subscription,
            "temporary" => QueueKind::Temporary,
            "dead-letters" => QueueKind::DeadLetters,
            _ if queue.holds_dead_letters => QueueKind::DeadLetters,
            _ => QueueKind::Queue,
        },
        paused: queue.paused,
        messages: depths(|value| value(queue)),
        bytes: queue.body_bytes,
        consumers: queue.consumers as u64,
        oldest_at: queue.oldest.map(Timestamp::as_millis),
        counters: counters(|value| value(queue)),
        rights: Rights { send: has(&[Right::Send]), receive: has(TO_RECEIVE), manage: has(TO_MANAGE) },
    }
}

pub(super) fn total(queue: &QueueStats) -> u64 {
    queue.ready + queue.in_flight + queue.retrying + queue.held
}

fn needs_attention(queue: &QueueStats) -> bool {
    queue.held > 0 || (queue.holds_dead_letters && total(queue) > 0)
}

/// `measure` takes a figure from one queue, or sums it over many.
fn depths(measure: impl Fn(fn(&QueueStats) -> u64) -> u64) -> Depths {
    Depths {
        total: measure(total),
        ready: measure(|queue| queue.ready),
        in_flight: measure(|queue| queue.in_flight),
        retrying: measure(|queue| queue.retrying),
        held: measure(|queue| queue.held),
        scheduled: measure(|queue| queue.scheduled),
    }
}

fn counters(measure: impl Fn(fn(&QueueStats) -> u64) -> u64) -> Counters {
    Counters {
        enqueued: measure(|queue| queue.counters.enqueued),
        delivered: measure(|queue| queue.counters.delivered),
        redelivered: measure(|queue| queue.counters.redelivered),
        acknowledged: measure(|queue| queue.counters.acknowledged),
        expired: measure(|queue| queue.counters.expired),
        dead_lettered: measure(|queue| queue.counters.dead_lettered),
        dropped: measure(|queue| queue.counters.dropped),
        ack_timeouts: measure(|queue| queue.counters.ack_timeouts),
    }
}
