//! Which `tracing` events are logged, and their way to standard error.

use std::panic::PanicHookInfo;
use std::sync::{Arc, OnceLock};
use std::time::{Instant, SystemTime};

use osier::graph::log_targets::{FAILURE_MESSAGES, OUTCOMES, TROUBLE};
use osier::{Error, Failure, FailureKind};
use parking_lot::Mutex;
use tracing::callsite::Identifier;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::{FilterFn, Targets};
use tracing_subscriber::layer::Context;

use super::entry::{Entry, Format};
use super::output::Output;
use super::rate::RateLimit;
use crate::{show, terminal};

/// Warnings from one place in the code are limited apart if they differ in these fields, so that one graph's flood
/// does not hide another's trouble.
const RATE_FIELDS: [&str; 2] = ["graph", "status"];

static LOG: OnceLock<Log> = OnceLock::new();

struct Log {
    format: Format,
    /// Only a service has one. Any other command prints as it goes, in order with the rest of its output.
    output: Option<Arc<Output>>,
}

pub struct Printer(Mutex<RateLimit<(Identifier, String)>>);

pub fn open(format: Format, is_service: bool) -> Result<Printer, Failure> {
    let output = is_service.then(|| Output::start(format)).transpose();
    let output = output.map_err(|error| FailureKind::Limit.because(format!("the log cannot be started: {error}")))?;
    LOG.get_or_init(|| Log { format, output });
    if is_service {
        std::panic::set_hook(Box::new(log_panic));
    }
    Ok(Printer(Mutex::new(RateLimit::new())))
}

/// `wanted` is a level for Osier's own crates, or a list such as `osier_store=debug,hyper=info`. No span passes.
pub fn filter(
    wanted: Option<&str>,
    is_service: bool,
) -> Result<FilterFn<impl Fn(&Metadata<'_>) -> bool + use<>>, Failure> {
    let mut targets = Targets::new().with_target("osier", if is_service { Level::INFO } else { Level::WARN });
    if !is_service {
        // Such a command shows its user the state and the failures anyway.
        targets = targets.with_target(FAILURE_MESSAGES, Level::WARN);
        targets = targets.with_target(OUTCOMES, LevelFilter::OFF).with_target(TROUBLE, LevelFilter::OFF);
    }
    let directives = wanted.unwrap_or_default().split(',').map(str::trim);
    // An empty one would parse as `error`.
    for directive in directives.filter(|directive| !directive.is_empty()) {
        // Other libraries log requests and their contents, so they are heard only if they are named.
        let (target, level) = directive.split_once('=').unwrap_or(("osier", directive));
        let Ok(level) = level.parse::<LevelFilter>() else {
            return Err(FailureKind::Input.because(format!(
                "--log-level or OSIER_LOG has `{level}` where it needs a level: off, error, warn, info, debug or trace"
            )));
        };
        targets = targets.with_target(target, level);
        if target == "osier" && !is_service {
            targets = targets.with_target(FAILURE_MESSAGES, level);
        }
    }
    Ok(FilterFn::new(move |metadata| metadata.is_event() && targets.would_enable(metadata.target(), metadata.level())))
}

/// Logs a warning before the subscriber is installed.
pub fn warn(text: &str) {
    write(Entry::new(Level::WARN, text));
}

/// Says why the command has failed, whatever the level.
pub fn print_error(error: &Error) {
    match LOG.get() {
        Some(Log { format: Format::Json, .. }) => {
            let Failure { kind, message, .. } = error.failure();
            write(Entry::new(Level::ERROR, "the command failed").with("kind", kind.to_string()).with("error", message));
        }
        Some(Log { output: Some(output), .. }) => output.push(&show::error(error)),
        _ => terminal::note(show::error(error)),
    }
}

/// Call it as the process ends.
pub fn flush() {
    if let Some(Log { output: Some(output), .. }) = LOG.get() {
        output.flush();
    }
}

fn write(entry: Entry) {
    let Some(Log { format, output }) = LOG.get() else { return };
    match output {
        Some(output) => output.push(&entry.render(*format, Some(SystemTime::now()))),
        None => terminal::note(entry.render(*format, (*format == Format::Json).then(SystemTime::now))),
    }
}

/// The usual hook would block on a full pipe, and print a message that may quote state.
fn log_panic(panic: &PanicHookInfo<'_>) {
    let place = panic.location().map(ToString::to_string).unwrap_or_default();
    let mut entry = Entry::new(Level::ERROR, &format!("panicked at {place}"));
    let is_constant = panic.payload().is::<&str>();
    if is_constant || tracing::event_enabled!(target: FAILURE_MESSAGES, Level::INFO) {
        entry = entry.with("error", panic.payload_as_str().unwrap_or_default());
    }
    write(entry);
    if std::thread::current().name() == Some("main") {
        flush();
    }
}

impl<S: Subscriber> Layer<S> for Printer {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let metadata = event.metadata();
        let mut entry = Entry::new(*metadata.level(), "");
        event.record(&mut entry);
        let is_service = LOG.get().is_some_and(|log| log.output.is_some());
        if is_service && *metadata.level() <= Level::WARN && metadata.target() != OUTCOMES {
            let subject = entry.fields.iter().filter(|(name, _)| RATE_FIELDS.contains(name));
            let key = (metadata.callsite(), subject.map(|(_, value)| value.to_string()).collect());
            match self.0.lock().admit(key, Instant::now()) {
                None => return,
                Some(0) => {}
                Some(suppressed) => entry = entry.with("suppressed", suppressed),
            }
        }
        write(entry);
    }
}
