//! Errors of a database, sorted by whether trying again can help.

use std::fmt::Display;

use osier_graph::{Failure, FailureKind};

pub(crate) type Done = Result<(), Fault>;

#[derive(Debug)]
pub(crate) struct Fault {
    pub kind: Trouble,
    pub failure: Failure,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trouble {
    /// The same statements would fail again.
    Rejected,
    /// A deadlock or a duplicate key, which another transaction may have caused.
    Conflict,
    /// The connection broke, so a commit may or may not have held.
    ConnectionLost,
    /// No connection could be made.
    Unreachable,
}

impl Fault {
    pub fn new(kind: Trouble, message: impl Display) -> Self {
        Self { kind, failure: FailureKind::Store.because(message) }
    }

    pub fn damaged(store: &str, what: impl Display) -> Self {
        Self::new(Trouble::Rejected, format!("the store {store} is damaged: {what}"))
    }

    /// For a database that is not opened, and has not been written to.
    pub(super) fn left_alone(store: &str, why: impl Display) -> Self {
        Self::new(Trouble::Rejected, format!("{store} {why}; it was left as it is"))
    }

    pub(super) fn too_new(store: &str, format: i64, known: usize) -> Self {
        let why = format!("is a store of format {format}, which needs a newer Osier than this one (format {known})");
        Self::left_alone(store, why)
    }
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        Self { kind: Trouble::Rejected, failure }
    }
}

impl From<Fault> for Failure {
    fn from(error: Fault) -> Self {
        error.failure
    }
}
