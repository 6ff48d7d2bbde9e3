//! The ways in which a task ends early, none of which the guest can catch.

use osier_graph::{Failure, FailureKind, Json, JsonError};
use wasmtime::component::ResourceTableError;
use wasmtime::{PoolConcurrencyLimitError, Trap};
use wasmtime_wasi::I32Exit;

use crate::journal::Question;
use crate::limits::{self, passed, size};

#[derive(Debug, thiserror::Error)]
pub enum Stop {
    #[error("paused")]
    Paused(Question),
    #[error("blocked")]
    Blocked,
    #[error(transparent)]
    Failed(#[from] Failure),
    /// The guest returned an error.
    #[error("{0}")]
    Raised(String),
    /// The guest trapped or exited. Whatever it had to say is in its log.
    #[error("{0}")]
    Crashed(String),
}

impl From<wasmtime::Error> for Stop {
    fn from(error: wasmtime::Error) -> Self {
        let error = match error.downcast::<Stop>() {
            Ok(stop) => return stop,
            Err(error) => error,
        };
        if let Some(failure) = error.downcast_ref::<Failure>().cloned().or_else(|| limit_behind(&error)) {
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
fn limit_behind(error: &wasmtime::Error) -> Option<Failure> {
    // Two of these errors have no public type.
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
        Some(FailureKind::Limit.because(format_args!("passed a limit of the host: {error}")))
    }
}

/// Whether a failure ends the task, as opposed to being the guest's to handle.
pub fn is_fatal(failure: &Failure) -> bool {
    matches!(failure.kind, FailureKind::Limit | FailureKind::Store | FailureKind::Cancelled)
}

/// Checks JSON that the guest handed over as `what`. If it is malformed, that is a failure of `kind`.
pub fn parse_json(what: &str, text: &str, kind: FailureKind) -> Result<Json, Failure> {
    Json::parse(text).map_err(|error| bad_json(what, &error, kind))
}

pub fn bad_json(what: &str, error: &JsonError, kind: FailureKind) -> Failure {
    let kind = if error.is_limit() { FailureKind::Limit } else { kind };
    kind.because(format_args!("{what} {error}"))
}
