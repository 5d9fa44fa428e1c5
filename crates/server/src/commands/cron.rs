//! `belfry cron`: describes an expression and lists its next firings.

use std::iter;
use std::time::SystemTime;

use belfry_message::Timestamp;
use belfry_scheduler::Cron;

use super::{CommandResult, print};

pub(super) fn explain(cron: &Cron, count: usize) -> CommandResult {
    let first = cron.next_after(Timestamp::from(SystemTime::now()));
    let first = first.ok_or("the expression can never fire: no date to come matches it")?;
    let ticks = iter::successors(Some(first), |&tick| cron.next_after(tick)).take(count);
    let heading = [cron.describe(), format!("Next firings in {}:", cron.zone())];
    print(heading.into_iter().chain(ticks.map(|tick| format!("  {}", cron.zone().format(tick)))))
}
