//! A load generator for any broker that speaks STOMP 1.2, AMQP 0-9-1 or AMQP 1.0.
//! `docs/performance.md` describes the workloads and the method.

mod client;
mod connection;
#[cfg(test)]
mod faulty_broker;
mod ledger;
mod options;
mod report;
mod sending;
mod traffic;
mod usage;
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
