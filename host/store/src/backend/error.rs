//! Errors of a database, sorted by whether trying again can help.

use std::fmt::Display;

use osier_graph::{Failure, FailureKind};

#[derive(Debug)]
pub(crate) struct StoreError {
    pub kind: StoreErrorKind,
    pub failure: Failure,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StoreErrorKind {
    /// The same statements would fail again.
    Rejected,
    /// A deadlock or a duplicate key, which another transaction may have caused.
    Conflict,
    /// The connection broke, so a commit may or may not have succeeded.
    ConnectionLost,
    /// No connection could be made.
    Unreachable,
}

impl StoreError {
    pub fn new(kind: StoreErrorKind, message: impl Display) -> Self {
        Self { kind, failure: FailureKind::Store.because(message) }
    }

    pub fn damaged(store: &str, what: impl Display) -> Self {
        Self::new(StoreErrorKind::Rejected, format!("the store {store} is damaged: {what}"))
    }

    /// For a database that is not opened, and has not been written to.
    pub(super) fn left_alone(store: &str, why: impl Display) -> Self {
        Self::new(StoreErrorKind::Rejected, format!("{store} {why}; it was left as it is"))
    }

    /// Migrating the store would break the older server that is using it.
    pub(super) fn served_by_older(store: &str) -> Self {
        let why = "is in use by a server or worker of an older Osier; stop those, and this one will then upgrade it";
        Self::left_alone(store, why)
    }

    pub(super) fn too_new(store: &str, format: i64, known: usize) -> Self {
        let why = format!("is a store of format {format}, which needs a newer Osier than this one (format {known})");
        Self::left_alone(store, why)
    }
}

impl From<Failure> for StoreError {
    fn from(failure: Failure) -> Self {
        Self { kind: StoreErrorKind::Rejected, failure }
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        error.failure
    }
}
