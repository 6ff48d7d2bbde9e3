//! Where `tracing` output goes: events to standard error, and spans to an OpenTelemetry collector.

mod entry;
mod log;
mod output;
mod rate;
mod traces;

use clap::{Args, ValueEnum};
use entry::Format;
pub use log::{flush, print_error};
use osier::{Failure, FailureKind};
pub use traces::Traces;
use tracing_subscriber::Layer;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

#[derive(Args)]
pub struct LogArgs {
    /// off, error, warn, info, debug or trace [default: OSIER_LOG, or info for serve, worker and mcp, or warn]
    #[arg(long, global = true, value_name = "LEVEL")]
    log_level: Option<String>,
    /// How the log on standard error is written [default: OSIER_LOG_FORMAT, or text]
    #[arg(long, global = true, value_name = "FORMAT")]
    log_format: Option<Format>,
}

/// Installs the process's subscriber. Keep the result until the command ends. A service is `serve`, `worker` or `mcp`.
pub fn install(args: LogArgs, is_service: bool) -> Result<Option<Traces>, Failure> {
    let format = match (args.log_format, variable("OSIER_LOG_FORMAT")) {
        (Some(format), _) => format,
        (None, Some(name)) => Format::from_str(&name, true)
            .map_err(|_| FailureKind::Input.because(format!("OSIER_LOG_FORMAT is `{name}`, and not text or json")))?,
        (None, None) => Format::Text,
    };
    let printer = log::open(format, is_service)?;
    let filter = log::filter(args.log_level.or(variable("OSIER_LOG")).as_deref(), is_service)?;
    let traces = if is_service { Traces::from_environment()? } else { None };
    let registry = tracing_subscriber::registry();
    match &traces {
        Some(traces) => registry.with(printer.with_filter(filter)).with(traces.layer()).init(),
        // A filter for the whole subscriber turns each span off where it is made, so a step pays nothing for them.
        None => registry.with(printer).with(filter).init(),
    }
    Ok(traces)
}

/// An environment variable, unless it is unset or blank.
fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    if value.is_empty() { None } else { Some(value) }
}
