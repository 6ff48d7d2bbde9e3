//! Whether this process can take runs. Anyone may ask, so a reply names what is wrong, and only the log says why.
//!
//! Graphs need no check: no request is answered until all are built, and a reload that fails changes nothing.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use osier::{CancellationToken, Failure};

use crate::app::App;
use crate::probe::{Probe, blocking};

#[derive(Default)]
pub struct Readiness {
    /// Cancelled when a worker is told to stop. It goes on answering while its runs finish.
    pub stop: OnceLock<CancellationToken>,
    reads: Probe<()>,
    writes: Probe<()>,
    temporal: Probe<()>,
    was_failing: AtomicBool,
}

/// The names of the checks that fail.
pub async fn failing_checks(app: &App) -> Vec<&'static str> {
    let readiness = &app.readiness;
    if app.closing.is_cancelled() || readiness.stop.get().is_some_and(CancellationToken::is_cancelled) {
        return vec!["draining"];
    }
    let store = app.catalog.store().clone();
    let dispatcher = app.config.dispatcher.clone();
    let (store, temporal) = tokio::join!(
        readiness.writes.ask(async move { store.check_writable().await }),
        readiness.temporal.ask(async move {
            match dispatcher {
                Some(dispatcher) => dispatcher.check().await,
                None => Ok(()),
            }
        }),
    );
    let is_failing = store.is_err() || temporal.is_err();
    let has_changed = readiness.was_failing.swap(is_failing, Ordering::Relaxed) != is_failing;
    if has_changed && !is_failing {
        tracing::info!("ready again");
    }
    let mut failing = Vec::new();
    for (check, outcome) in [("store", store), ("temporal", temporal)] {
        let Err(failure) = outcome else { continue };
        if has_changed {
            tracing::warn!(check, error = failure.message, "not ready");
        }
        failing.push(check);
    }
    failing
}

pub async fn check_readable(app: &App) -> Result<(), Failure> {
    let store = app.catalog.store().clone();
    app.readiness.reads.ask(blocking(move || store.check_readable())).await
}
