//! Looking at threads. Nothing here writes, or needs a plugin.
//!
//! A checkpoint is seen either with its state, as a [`ThreadState`], or with the deltas that led to it, as a
//! [`HistoryEntry`]. A thread without its state is a [`ThreadSummary`].
//!
//! These methods wait for the store, so a server calls them on a blocking thread.

mod calls;
mod explain;
mod history;
mod state;
mod state_pages;
mod summary;
mod tasks;
mod values;

pub use calls::{AttemptCall, HistoryCall};
pub use explain::{Explained, LatestWrites};
pub use history::{Attempt, AttemptStatus, HistoryEntry, HistoryPage, HistoryWrite};
pub use state::ThreadState;
pub(crate) use state::{is_origin, thread_state};
pub use state_pages::{StatePage, StateQuery, StateSource};
pub use summary::ThreadSummary;
pub(crate) use summary::cut_short;
pub use tasks::{Interrupt, TaskKey, TaskState, Timeout};
pub use values::Values;
