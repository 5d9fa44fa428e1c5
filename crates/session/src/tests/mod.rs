//! The whole core on a simulated clock and disk.

mod ledger;
mod simulation;
mod stories;
mod world;
