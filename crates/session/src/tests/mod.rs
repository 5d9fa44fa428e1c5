//! The whole core on a simulated clock and disk.

mod credit;
mod dismissal;
mod expiry;
mod ledger;
mod memos;
mod more_time;
mod operator;
mod shortages;
mod simulation;
mod stories;
mod world;
