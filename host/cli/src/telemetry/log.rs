//! Printing `tracing` events to standard error, one to a line.

use std::fmt::{Debug, Display};

use osier::{Failure, FailureKind};
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::Context;

use crate::terminal::{self, inert};

pub struct Printer;

/// `OSIER_LOG` is a level for Osier's own crates, or a list such as `osier_store=debug,hyper=info`.
pub fn filter() -> Result<Targets, Failure> {
    let wanted = super::variable("OSIER_LOG").unwrap_or_else(|| "warn".to_owned());
    let mut filter = Targets::new().with_target("osier", Level::WARN);
    for directive in wanted.split(',').map(str::trim) {
        // Other libraries log requests and their contents, so they are heard only if they are named.
        let (target, level) = directive.split_once('=').unwrap_or(("osier", directive));
        let Ok(level) = level.parse::<tracing::level_filters::LevelFilter>() else {
            return Err(FailureKind::Input.because(format!(
                "OSIER_LOG has `{level}` where it needs a level: off, error, warn, info, debug or trace"
            )));
        };
        filter = filter.with_target(target, level);
    }
    Ok(filter)
}

/// Prints a line as an event of `level` would be. It works before the subscriber is installed.
pub fn print(level: Level, text: impl Display) {
    let label = match level {
        Level::ERROR => "error",
        Level::WARN => "warning",
        Level::INFO => "info",
        Level::DEBUG => "debug",
        Level::TRACE => "trace",
    };
    // The text may come from a plugin, which must not be able to drive the terminal or forge a line.
    terminal::note(format!("{label}: {}", inert(text).replace('\n', "\\n")));
}

impl<S: Subscriber> Layer<S> for Printer {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut parts = Vec::new();
        event.record(&mut |field: &Field, value: &dyn Debug| match field.name() {
            "message" => parts.insert(0, format!("{value:?}")),
            name => parts.push(format!("{name}={value:?}")),
        });
        print(*event.metadata().level(), parts.join(" "));
    }
}
