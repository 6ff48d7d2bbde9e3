//! One task: what goes in, its state while it runs, and what comes out.

mod abort;
mod children;
mod cpu;
mod host;
mod interest;
pub mod isolated;
mod log;
mod refusals;
mod running;

pub use abort::{Abort, bad_json, is_fatal, parse_json};
pub use children::{ChildCall, ChildFuture, ChildReturn};
pub use host::{Host, LiveEvent, ReadError, Task, TaskOutcome};
pub use interest::GuestEnd;
pub use log::StdStream;
pub use running::{CallFuture, RunningTask};
