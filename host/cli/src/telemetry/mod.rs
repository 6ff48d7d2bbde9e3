//! Where `tracing` output goes: events to standard error, and spans to an OpenTelemetry collector.

mod log;
mod traces;

use osier::Failure;
pub use traces::Traces;
use tracing_subscriber::Layer;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

/// Installs the process's subscriber. Keep the result until the command ends.
///
/// Unless traces are exported, no filter passes the level of a step's spans, so each costs one comparison.
pub fn install(may_export: bool) -> Result<Option<Traces>, Failure> {
    let log = log::Printer.with_filter(log::filter()?);
    let traces = if may_export { Traces::from_environment()? } else { None };
    tracing_subscriber::registry().with(log).with(traces.as_ref().map(Traces::layer)).init();
    Ok(traces)
}

/// An environment variable, unless it is unset or blank.
fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    if value.is_empty() { None } else { Some(value) }
}
