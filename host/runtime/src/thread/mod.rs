//! A thread between runs: finding where it stands, and the calls that move it.
//!
//! Each call first works out all that it will write, as a [`Draft`], and only then takes the thread's lease.
//! So one that is refused leaves the thread as it was.

mod draft;
mod notes;
mod pass_down;
mod prune;
mod resume;
mod start;
mod tip;
mod tree;
mod update;

pub(crate) use draft::Draft;
pub(crate) use notes::{Notes, forget_subgraph};
use osier_graph::{Failure, FailureKind, Json};
pub use prune::Pruned;
pub use start::check_name;
pub(crate) use start::{checked_context, starting_values};
pub(crate) use tip::{Entry, Tip, Tips, inherit, locate};
pub(crate) use tree::Tree;

/// Who history says wrote an input or an edit.
pub(crate) const INPUT: &str = "__input__";
const UPDATE: &str = "__update__";

pub(crate) fn new_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

fn within_limits(what: &str, value: &Json) -> Result<(), Failure> {
    value.check_limits().map_err(|error| FailureKind::Input.because(format!("the {what} {error}")))
}
