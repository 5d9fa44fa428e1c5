//! Adding and removing exchanges and their bindings. The caller holds the topology's lock.

use std::sync::Arc;

use belfry_journal::{BindingRecord, BindingTarget, Change, ExchangeRecord};

use super::Topology;
use super::exchange::{Exchange, Route, RouteOrigin, RouteTarget};
use super::header_match::HeaderMatch;
use super::queues::TopologyState;
use crate::client_key::ClientKey;

impl Topology<'_> {
    pub(crate) fn add_exchange(&self, record: ExchangeRecord, owner: Option<ClientKey>) {
        self.exchanges.insert(record.name.clone(), Arc::new(Exchange::new(record, owner)));
        self.count_destinations();
    }

    pub(crate) fn remove_exchange(&self, topology: &mut TopologyState, name: &str) {
        let routes = self.take_exchange(topology, name);
        self.remove_routes(topology, routes);
    }

    /// Removes an exchange, and returns the bindings to and from it, which the caller must remove too.
    fn take_exchange(&self, topology: &mut TopologyState, name: &str) -> Vec<Arc<Route>> {
        let Some((name, exchange)) = self.exchanges.remove(name) else { return Vec::new() };
        self.count_destinations();
        if exchange.record.durable {
            self.store(Change::DeleteExchange(name.clone()));
        }
        let mut routes = exchange.all();
        routes.extend(topology.routes_to.remove(&BindingTarget::Exchange(name)).unwrap_or_default());
        routes
    }

    /// Adds a binding, and stores it if both of its ends are durable.
    pub(crate) fn add_binding(&self, topology: &mut TopologyState, record: BindingRecord) {
        let is_durable_exchange =
            |name: &str| self.exchange_named(name).is_some_and(|exchange| exchange.record.durable);
        let is_stored = is_durable_exchange(&record.exchange)
            && match &record.target {
                BindingTarget::Queue(id) => self.queue_by_id(*id).is_some_and(|queue| queue.durable),
                BindingTarget::Exchange(name) => is_durable_exchange(name),
            };
        let origin = if is_stored { RouteOrigin::Stored } else { RouteOrigin::Transient };
        if self.add_route(topology, record.clone(), origin) == Some(true) && is_stored {
            self.store(Change::PutBinding(Box::new(record)));
        }
    }

    /// Says whether the route is new, or gives `None` if one of its ends does not exist.
    pub(crate) fn add_route(
        &self,
        topology: &mut TopologyState,
        record: BindingRecord,
        origin: RouteOrigin,
    ) -> Option<bool> {
        let exchange = self.exchange_named(&record.exchange)?;
        if exchange.find(&record).is_some() {
            return Some(false);
        }
        let target = match &record.target {
            BindingTarget::Queue(id) => RouteTarget::Queue(self.queue_by_id(*id)?),
            BindingTarget::Exchange(name) => {
                RouteTarget::Exchange(self.exchange_named(name)?.record.name.clone())
            }
        };
        // Only a headers exchange reads the arguments, and it validated them when the binding was made.
        let headers = HeaderMatch::parse(&record.arguments).unwrap_or_default();
        let route = Arc::new(Route { record, target, origin, headers, _counted: self.binding_count.clone() });
        topology.routes_to.entry(route.record.target.clone()).or_default().push(route.clone());
        exchange.add(route);
        Some(true)
    }

    pub(crate) fn remove_binding(&self, topology: &mut TopologyState, record: &BindingRecord) {
        let route = self.exchange_named(&record.exchange).and_then(|exchange| exchange.find(record));
        self.remove_routes(topology, route.into_iter().collect());
    }

    pub(crate) fn remove_routes_to(&self, topology: &mut TopologyState, target: &BindingTarget) {
        let routes = topology.routes_to.remove(target).unwrap_or_default();
        self.remove_routes(topology, routes);
    }

    /// Removes bindings. An auto-delete exchange goes with its last one, and so do the bindings to it.
    fn remove_routes(&self, topology: &mut TopologyState, mut routes: Vec<Arc<Route>>) {
        while let Some(route) = routes.pop() {
            let record = &route.record;
            if route.origin == RouteOrigin::Stored {
                self.store(Change::DeleteBinding(Box::new(record.clone())));
            }
            if let Some(others) = topology.routes_to.get_mut(&record.target) {
                others.retain(|other| !Arc::ptr_eq(other, &route));
            }
            let Some(exchange) = self.exchange_named(&record.exchange) else { continue };
            exchange.remove(&route);
            if exchange.record.auto_delete && exchange.is_unused() {
                routes.extend(self.take_exchange(topology, &record.exchange));
            }
        }
    }
}

impl Topology<'_> {
    pub(crate) fn exchange_named(&self, name: &str) -> Option<Arc<Exchange>> {
        self.exchanges.get(name).map(|exchange| exchange.clone())
    }
}
