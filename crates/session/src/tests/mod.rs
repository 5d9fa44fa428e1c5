//! The whole core on a simulated clock and disk.

mod credit;
mod dismissal;
mod ledger;
mod memos;
mod operator;
mod shortages;
mod simulation;
mod stories;
mod world;
