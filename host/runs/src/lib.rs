//! A durable queue of runs for each thread, for a lone server and for a cluster.
//!
//! Every run has the same lifecycle:
//!
//! 1. [`Runs::submit`] checks it and puts it at the end of its thread's queue, which *accepts* it.
//! 2. When it is first in that queue, a process makes an *attempt* at it (`lifecycle.rs`). The attempt does whatever
//!    the run's record says is left of its request (`execute.rs`), and the record changes with the thread's own writes.
//! 3. The run *ends* as finished, failed or cancelled, and is then *closed*: rolled back if that was asked, or deleted
//!    with its thread if that is temporary (`attempt.rs`). The next run's turn comes.
//! 4. If the process dies first, another attempt goes on from the record. `crashes.rs` counts those attempts, so that a
//!    run that kills its process is failed in the end.
//!
//! A run that is scheduled for later, or whose attempt *parked* it because all its tasks were asleep, is *dormant*. It
//! is open, but is only a timer in the store (`timers.rs`) until that fires, and is then attempted as any other.
//!
//! Only the queue and the streams differ. A lone server keeps them in memory (`local/`). A cluster keeps them in the
//! store, and a [`Dispatcher`] decides which [`Worker`] makes each attempt (`cluster/`).
//!
//! Requests, results and events are opaque here. A [`Protocol`] decodes and encodes them.

mod admission;
mod answers;
mod attempt;
mod cluster;
mod crashes;
mod deadlines;
mod error;
mod execute;
mod follow;
mod lifecycle;
mod local;
mod protocol;
mod queue;
mod records;
mod runs;
mod timers;

pub use cluster::{Dispatcher, Worker};
pub use error::{Lack, RunError};
pub use follow::{FollowFrom, FollowedRun, ThreadFollower};
pub use osier_store::{BusyPolicy, CancelMode, QueuedRun, RunOutcome, RunRecord, Stage, Timer, TimerOp, now_ms};
pub use protocol::{DecodedRequest, EventEncoder, Protocol, RunInstructions, RunPurpose, StreamEvent};
pub use queue::{EventStream, HeldEvent, RunHandle};
pub use records::RunRecords;
pub use runs::{EndObserver, EndedRun, NewRun, RunThread, Runs, RunsConfig};
pub use timers::TimerHandler;
