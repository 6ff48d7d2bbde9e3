//! One task: what goes in, its state while it runs, and what comes out.

mod abort;
mod calls;
mod children;
mod cpu;
mod host;
mod interest;
pub mod isolated;
mod log;
mod refusals;
mod running;
mod sleeps;

pub use abort::{Abort, bad_json, is_fatal, parse_json};
pub use calls::{Replies, ReplyPiece, ReplySender, Wait};
pub use children::{Awaited, ChildCall, ChildEnd, ChildFuture, ChildReturn};
pub use host::{Host, LiveEvent, ReadError, Task, TaskOutcome};
pub use interest::GuestEnd;
pub use log::StdStream;
pub use running::{CallFuture, RunningTask};
pub use sleeps::{LONG_SLEEP, Sleep, sleep_until};
