//! Tells people when something is stuck.
//!
//! A watch keeps the incidents, and puts each alert into one durable queue for each recipient.
//! A courier for each recipient delivers what is in that queue.

mod board;
mod courier;
mod incidents;
mod mail;
mod notice;
mod survey;
mod table;
mod watch;
mod webhook;

use std::time::Duration;

use belfry_message::Name;
use belfry_vhost::Pattern;
use futures_util::future::{BoxFuture, join_all};

use self::board::Board;
use self::courier::Recipient;
use self::incidents::Pacing;
use self::watch::Watch;
use crate::{Connector, Context, Identity, Kind, Stop};

pub use self::mail::Smtp;
pub use self::table::AlertTable;

/// Alerts wait in queues whose names begin so. No alert is raised about those, or their dead letters.
const QUEUE_PREFIX: &str = "belfry.alerts.";

#[derive(Clone, Debug)]
pub struct Alert {
    name: Name,
    vhost: Name,
    pattern: Pattern,
    recipients: Vec<Recipient>,
    max_age: Option<Duration>,
    pacing: Pacing,
    public_url: Option<String>,
    starts_active: bool,
}

impl Connector for Alert {
    fn identity(&self) -> Identity {
        Identity {
            kind: Kind::Alert,
            name: self.name.clone(),
            vhost: self.vhost.clone(),
            queue: None,
            source: self.pattern.as_str().to_owned(),
            target: self.recipients.iter().map(Recipient::to_string).collect::<Vec<_>>().join(", "),
            starts_active: self.starts_active,
        }
    }

    fn run<'a>(&'a self, context: &'a Context) -> BoxFuture<'a, Result<(), Stop>> {
        Box::pin(async move {
            let (watch, board) = (Watch::new(self, context)?, Board::new(context));
            let couriers = self.recipients.iter().map(|to| to.serve(to.queue(&self.name), context, &board));
            tokio::join!(watch.run(&board), join_all(couriers));
            Ok(())
        })
    }
}
