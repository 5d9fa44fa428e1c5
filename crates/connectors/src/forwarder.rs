//! `[[forwarder]]`: takes from a queue, here or on another broker, and delivers to an HTTP endpoint
//! or a queue here.

mod distant;
mod draining;
mod headers;
mod http;
mod intake;
mod local;
mod notices;
mod pump;
mod rules;
mod soap;
mod source;
mod table;

use std::time::Duration;

use belfry_message::Name;
use belfry_scheduler::Zone;
use belfry_vhost::now;
use futures_util::future::BoxFuture;
use serde::Deserialize;

use self::distant::{Distant, OtherBroker};
use self::http::{Caller, Http};
use self::local::Local;
use self::notices::Notices;
use self::pump::Pump;
use self::rules::Rules;
use crate::pace::CronExpression;
use crate::values::QueueName;
use crate::{Connector, Context, Identity, Kind, State, Stop};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "table::Table")]
pub struct Forwarder {
    name: Name,
    vhost: Name,
    starts_active: bool,
    route: Route,
    selector: Option<String>,
    interval: Duration,
    cron: Option<CronExpression>,
    timezone: Option<Zone>,
    concurrency: usize,
    rules: Rules,
    notices: Notices,
    reactivate_after: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq)]
enum Route {
    QueueToHttp(QueueName, Http),
    BrokerToHttp(OtherBroker, Http),
    BrokerToQueue(OtherBroker, QueueName),
}

impl Connector for Forwarder {
    fn identity(&self) -> Identity {
        let (queue, source, target) = match &self.route {
            Route::QueueToHttp(queue, http) => (Some(queue), queue.0.to_string(), http.url.to_string()),
            Route::BrokerToHttp(broker, http) => (None, broker.to_string(), http.url.to_string()),
            Route::BrokerToQueue(broker, queue) => (Some(queue), broker.to_string(), queue.0.to_string()),
        };
        Identity {
            kind: Kind::Forwarder,
            name: self.name.clone(),
            vhost: self.vhost.clone(),
            queue: queue.map(|queue| queue.0.clone()),
            source,
            target,
            starts_active: self.starts_active,
        }
    }

    fn run<'a>(&'a self, context: &'a Context) -> BoxFuture<'a, Result<(), Stop>> {
        Box::pin(async move {
            let ending = self.run_at_each_tick(context).await;
            if let Err(Stop::Deactivate { cause, .. }) = &ending {
                self.notices.tell_of_deactivation(context, cause).await;
            }
            ending
        })
    }
}

impl Forwarder {
    async fn run_at_each_tick(&self, context: &Context) -> Result<(), Stop> {
        let Some(cron) = &self.cron else { return self.forward(context).await };
        let pace = cron.in_zone(self.timezone.as_ref().unwrap_or(context.default_zone()));
        loop {
            let tick = pace.next(now().wall);
            context.show(State::Waiting, "waiting for its next run", tick);
            context.wait_until(tick).await?;
            while let Err(stop) = self.forward(context).await {
                let Stop::Fault(fault) = stop else { return Err(stop) };
                context.get_over(fault).await?;
            }
        }
    }

    /// With `cron`, it returns once the queue is empty.
    async fn forward(&self, context: &Context) -> Result<(), Stop> {
        let mut link = context.link()?;
        self.notices.prepare(context)?;
        match &self.route {
            Route::QueueToHttp(queue, http) => {
                let caller = Caller::new(http)?;
                let source = Local::subscribe(&mut link, queue, self.selector.clone())?;
                Pump::new(self, context, &caller, link, source).run().await
            }
            Route::BrokerToHttp(broker, http) => {
                let caller = Caller::new(http)?;
                let (remote, intake) = broker.subscribe(self, self.concurrency, context).await?;
                let source = Distant::new(broker, remote, intake, &link, context);
                Pump::new(self, context, &caller, link, source).run().await
            }
            Route::BrokerToQueue(broker, queue) => draining::run(self, broker, queue, link, context).await,
        }
    }

    fn deactivation(&self, cause: String) -> Stop {
        Stop::Deactivate { cause, reactivate_after: self.reactivate_after }
    }
}
