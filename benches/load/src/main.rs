//! A load generator for any broker that speaks STOMP 1.2, AMQP 0-9-1 or AMQP 1.0.
//!
//! Start with `workload`, which turns the `options` into a plan for `sending` and runs it on a `driver`.
//! The driver polls each `connection`, whose `client` speaks one protocol, and the `verifier` checks
//! every message that arrives.

mod client;
mod connection;
mod driver;
#[cfg(test)]
mod faulty_broker;
mod options;
mod report;
mod sending;
mod transport;
mod usage;
mod verifier;
mod workload;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    let options = options::Options::parse();
    match workload::run(&options) {
        Ok(report) if options.json => println!("{}", report.json()),
        Ok(report) => println!("{report}"),
        Err(error) => {
            eprintln!("belfry-load: {error:#}");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}
