//! Looking at threads. Nothing here writes, or needs a plugin.

mod explain;
mod history;
mod moment;
mod state;
mod steps;

pub use explain::Explained;
pub use history::{HistoryEntry, HistoryWrite};
pub(crate) use moment::is_origin;
pub use moment::{StateSnapshot, TaskKey, TaskState};
pub use state::{Interrupt, ThreadState, ThreadSummary, Values};
pub(crate) use state::{cut_short, thread_state};
pub use steps::{Attempt, Step, Steps};
