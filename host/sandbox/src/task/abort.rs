//! The ways in which a task ends without a delta. The guest can catch none of them.

use osier_graph::{Failure, FailureKind, Json, JsonError};
use wasmtime::component::ResourceTableError;
use wasmtime::{PoolConcurrencyLimitError, Trap};
use wasmtime_wasi::I32Exit;

use crate::journal::Question;
use crate::limits::{self, passed, size};

#[derive(Debug, thiserror::Error)]
pub enum Abort {
    #[error("paused")]
    Paused(Question),
    #[error("blocked")]
    Blocked,
    #[error("suspended")]
    Suspended,
    #[error(transparent)]
    Failed(#[from] Failure),
    /// The guest returned an error.
    #[error("{0}")]
    Raised(String),
    /// The guest trapped or exited. Any message of its own is in its log.
    #[error("{0}")]
    Crashed(String),
}

impl From<wasmtime::Error> for Abort {
    fn from(error: wasmtime::Error) -> Self {
        let error = match error.downcast::<Abort>() {
            Ok(abort) => return abort,
            Err(error) => error,
        };
        if let Some(failure) = error.downcast_ref::<Failure>() {
            return Self::Failed(failure.clone());
        }
        if let Some(failure) = wasmtime_limit(&error) {
            return Self::Failed(failure);
        }
        Self::Crashed(match error.downcast_ref() {
            Some(I32Exit(status)) => format!("exited with status {status} instead of returning"),
            None if error.downcast_ref() == Some(&Trap::UnreachableCodeReached) => "panicked or aborted".to_owned(),
            None => format!("crashed: {}", error.root_cause()),
        })
    }
}

/// Names the limit, if the error comes from one that wasmtime enforces.
fn wasmtime_limit(error: &wasmtime::Error) -> Option<Failure> {
    // Wasmtime has no public type for the handle and fuel errors, so they are recognised by its own text.
    let cause = error.root_cause().to_string();
    if error.downcast_ref() == Some(&Trap::StackOverflow) {
        Some(passed(
            "stack",
            format_args!("{} (stack overflow); look for endless recursion", size(limits::STACK_BYTES)),
        ))
    } else if matches!(error.downcast_ref(), Some(ResourceTableError::Full)) || cause.contains("handle limit exceeded")
    {
        Some(passed("handle", limits::HANDLES))
    } else if cause.contains("fuel allocated for hostcalls") {
        Some(passed("size", "16 MiB on a value handed to the host"))
    } else {
        let error: &PoolConcurrencyLimitError = error.downcast_ref()?;
        Some(FailureKind::Limit.because(format_args!("passed a limit of the host: {error}")).under("instances"))
    }
}

/// Whether a failure ends the task. Any other is returned to the guest, which may handle it.
pub fn is_fatal(failure: &Failure) -> bool {
    matches!(failure.kind, FailureKind::Limit | FailureKind::Store | FailureKind::Cancelled)
}

/// Checks JSON that the guest handed over as `what`. If it is malformed, that is a failure of `kind`.
pub fn parse_json(what: &str, text: &str, kind: FailureKind) -> Result<Json, Failure> {
    Json::parse(text).map_err(|error| bad_json(what, &error, kind))
}

pub fn bad_json(what: &str, error: &JsonError, kind: FailureKind) -> Failure {
    let message = format!("{what} {error}");
    if error.is_limit() { FailureKind::Limit.because(message).under("JSON") } else { kind.because(message) }
}
