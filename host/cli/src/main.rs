//! The `osier` command: arguments and printing, over the `osier` library.

mod args;
mod cluster;
mod commands;
mod graph_files;
mod init;
mod input;
mod live;
mod mcp;
mod prompt;
mod serve;
mod setup;
mod show;
mod stores;
mod swap;
mod telemetry;
mod terminal;
mod tls;

use std::process::ExitCode;

use args::{Cli, Command};
use clap::Parser;
use osier::{Error, FailureKind};

/// Each task makes and drops many small values, often on different threads.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // The sandbox starts this program again to compile. That is no command, so help and completions leave it out.
    if std::env::args_os().nth(1).is_some_and(|first| first == "compile-worker") {
        return osier::compile_worker();
    }
    let Cli { command, json, store, max_memory, log } = Cli::parse();
    // `osier mcp` prints nothing but the protocol, even when it fails.
    let json = json && !matches!(command, Command::Mcp(_));
    let session = commands::Session { json, store, max_memory, terminal: terminal::Terminal::default() };
    let code = run(&session, command, log).unwrap_or_else(|error| session.refuse(error));
    telemetry::flush();
    code
}

fn run(session: &commands::Session, command: Command, log: telemetry::LogArgs) -> Result<ExitCode, Error> {
    tls::prepare();
    let _traces = telemetry::install(log, matches!(command, Command::Serve(_) | Command::Mcp(_) | Command::Worker(_)))?;
    // Each task that waits on a model or a server holds a socket, and the usual soft limit is 1,024.
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::debug!("the limit on open files was not raised: {error}");
    }
    let tokio = tokio::runtime::Runtime::new()
        .map_err(|error| FailureKind::Limit.because(format!("threads cannot be started: {error}")))?;
    let outcome = tokio.block_on(session.execute(command));
    // A build that Ctrl-C left behind must not keep the process alive.
    tokio.shutdown_background();
    outcome
}
