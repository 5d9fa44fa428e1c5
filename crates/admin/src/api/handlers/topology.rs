//! Lists subscriptions, exchanges and bindings.

use belfry_message::Address;
use belfry_vhost::operator::{BindingDetails, SubscriptionDetails};
use belfry_vhost::{ExchangeKind, ExchangeRecord, NamedTarget, Right};
use utoipa_axum::routes;

use super::{present, queues};
use crate::api::caller::{ApiRequest, Caller};
use crate::api::paging::{self, PageResult};
use crate::api::rights::Permission;
use crate::api::route::Route;
use crate::model::{Binding, Exchange, ListQuery, Page, Subscription};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(routes!(list_subscriptions), Permission::EnterVhost),
        Route::new(routes!(list_exchanges), Permission::EnterVhost),
        Route::new(routes!(list_bindings), Permission::EnterVhost),
    ]
}

/// List the subscriptions to topics
#[utoipa::path(get, path = "/api/subscriptions", params(ListQuery),
    responses((status = 200, description = "One page", body = Page<Subscription>)))]
async fn list_subscriptions(ApiRequest(caller, query): ApiRequest<ListQuery>) -> PageResult<Subscription> {
    let present = |SubscriptionDetails { record, stats }| Subscription {
        queue: stats.name.to_string(),
        name: record.name.as_ref().map(|name| name.name.to_string()),
        client_id: record.name.as_ref().and_then(|name| name.client_id.as_deref()).map(str::to_owned),
        durable: record.name.is_some_and(|name| name.durable),
        shared: record.shared,
        sources: record.sources.iter().map(Address::to_string).collect(),
        selector: record.selector,
        messages: queues::total(&stats),
        consumers: stats.consumers as u64,
    };
    let all = caller.run_blocking(subscriptions).await?.into_iter().map(present);
    paging::page_of_list(all.collect(), &query, |Subscription { queue, sources, .. }| {
        format!("{queue}\n{}", sources.join("\n"))
    })
}

/// List the exchanges
#[utoipa::path(get, path = "/api/exchanges", params(ListQuery),
    responses((status = 200, description = "One page", body = Page<Exchange>)))]
async fn list_exchanges(ApiRequest(caller, query): ApiRequest<ListQuery>) -> PageResult<Exchange> {
    let all = caller.run_blocking(exchanges).await?.into_iter().map(|record| Exchange {
        name: record.name.to_string(),
        kind: match record.kind {
            ExchangeKind::Direct => "direct",
            ExchangeKind::Fanout => "fanout",
            ExchangeKind::Topic => "topic",
            ExchangeKind::Headers => "headers",
        }
        .to_owned(),
        delayed: record.delayed,
        durable: record.durable,
        auto_delete: record.auto_delete,
        internal: record.internal,
        alternate: record.alternate.as_deref().map(str::to_owned),
    });
    paging::page_of_list(all.collect(), &query, |exchange| exchange.name.clone())
}

/// List the bindings, those of subscriptions included
#[utoipa::path(get, path = "/api/bindings", params(ListQuery),
    responses((status = 200, description = "One page", body = Page<Binding>)))]
async fn list_bindings(ApiRequest(caller, query): ApiRequest<ListQuery>) -> PageResult<Binding> {
    let all = caller.run_blocking(bindings).await?.into_iter().map(|binding| {
        let (kind, target) = match binding.target {
            NamedTarget::Queue(name) => ("queue", name),
            NamedTarget::Exchange(name) => ("exchange", name),
        };
        Binding {
            exchange: binding.exchange.to_string(),
            key: binding.key.to_string(),
            target: target.to_string(),
            target_kind: kind.to_owned(),
            arguments: present::fields(&binding.arguments),
        }
    });
    paging::page_of_list(all.collect(), &query, |Binding { exchange, key, target, .. }| {
        format!("{exchange}\n{key}\n{target}")
    })
}

fn subscriptions(caller: &Caller) -> Vec<SubscriptionDetails> {
    let (mut all, scope) = (caller.vhost.operator().subscriptions(), caller.scope());
    all.retain(|subscription| scope.allows(Right::ANY, &subscription.stats.name));
    all
}

fn exchanges(caller: &Caller) -> Vec<ExchangeRecord> {
    let mut all = caller.vhost.operator().exchanges();
    all.retain(|exchange| caller.access.check_exchange(Right::ANY, &exchange.name).is_ok());
    all
}

/// A user needs a right over both ends, because a temporary queue's name is enough to send to it.
fn bindings(caller: &Caller) -> Vec<BindingDetails> {
    let (mut all, scope, access) = (caller.vhost.operator().bindings(), caller.scope(), &caller.access);
    all.retain(|BindingDetails { exchange, key, target, .. }| {
        access.check_address(Right::ANY, &Address::exchange(exchange.clone(), key.clone())).is_ok()
            && match target {
                NamedTarget::Queue(name) => scope.allows(Right::ANY, name),
                NamedTarget::Exchange(name) => access.check_exchange(Right::ANY, name).is_ok(),
            }
    });
    all
}
