//! The `osier` command: arguments and printing, over the `osier` library.

mod args;
mod cluster;
mod commands;
mod input;
mod live;
mod serve;
mod setup;
mod show;
mod swap;
mod terminal;
mod tls;
mod traces;

use std::process::ExitCode;

use args::Cli;
use clap::Parser;
use osier::FailureKind;

/// Each task makes and drops many small values, often on different threads.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // The sandbox starts this program again to compile. That is no command, so help and completions leave it out.
    if std::env::args_os().nth(1).is_some_and(|first| first == "compile-worker") {
        return osier::compile_worker();
    }
    let Cli { command, json, store } = Cli::parse();
    // Each task that waits on a model or a server holds a socket, and the usual soft limit is 1,024.
    rlimit::increase_nofile_limit(u64::MAX).ok();
    let session = commands::Session { json, store, terminal: terminal::Terminal::default() };
    let outcome = match tokio::runtime::Runtime::new() {
        Ok(tokio) => {
            let outcome = tokio.block_on(session.execute(command));
            // A build that Ctrl-C left behind must not keep the process alive.
            tokio.shutdown_background();
            outcome
        }
        Err(error) => Err(FailureKind::Limit.because(format!("threads cannot be started: {error}")).into()),
    };
    outcome.unwrap_or_else(|error| session.refuse(error))
}
