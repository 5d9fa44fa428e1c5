mod check_file;
mod cli;
mod copy_store;
mod logging;
mod password;
mod salvage;
mod variables;

use std::process::ExitCode;

use clap::Parser;

/// Unlike glibc's allocator, it gives memory back once a backlog is gone.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    match cli::Command::parse().run() {
        Ok(status) => status,
        Err(error) => {
            eprintln!("belfry: {error}");
            ExitCode::FAILURE
        }
    }
}
