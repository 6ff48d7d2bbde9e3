//! Runs state graphs whose nodes are sandboxed WebAssembly components.
//!
//! A [`Runtime`] is one graph with its store. Everything that the `osier` command does is a method of it.
//! Several graphs can share one sandbox and one store through an [`Engine`], and a graph can be defined in code
//! with a [`GraphBuilder`].
//!
//! ```no_run
//! use osier::{Json, Resume, Run, Runtime, Status};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let reviews = Runtime::open("examples/reviews")?;
//! let input = Json::parse(r#"{"review": "It broke after a day."}"#)?;
//! let mut thread = reviews.run(Run::new(input).thread("t1")).await?;
//! if thread.status == Status::Paused {
//!     thread = reviews.resume(Resume::new("t1").answer(Json::of(&true))).await?;
//! }
//! println!("{:?}", thread.state.get("reply"));
//! # Ok(()) }
//! ```
//!
//! A run that starts and then fails is not an [`Error`]: it is a [`ThreadState`] whose status is
//! [`Status::Failed`], and can be resumed. An `Error` means that the thread is as it was, or that the store failed.

mod answers;
mod blocking;
mod builder;
pub mod catalog;
mod engine;
mod error;
mod events;
mod graph_version;
mod inspect;
mod plugins;
mod request;
mod run;
mod run_options;
mod runtime;
mod source;
mod standalone;
mod sweep;
mod thread;

pub use answers::{AnswerQueue, Answerer, QueuedAnswers};
/// Checking and sending the webhooks that a graph allows.
pub mod webhook {
    pub use osier_capabilities::{WebhookError, WebhookSender, WebhookTarget};
}

pub use builder::{GraphBuilder, NodeBuilder};
pub use engine::{Engine, Options};
pub use error::Error;
pub use events::{Event, EventDetail, EventKind, EventReader, EventSender, MessageChunk, ToolEvent, ToolStage, events};
pub use inspect::{
    Attempt, AttemptCall, AttemptStatus, Explained, HistoryCall, HistoryEntry, HistoryPage, HistoryWrite, Interrupt,
    LatestWrites, StatePage, StateQuery, StateSource, TaskKey, TaskState, ThreadState, ThreadSummary, Timeout, Values,
};
/// The checked graph and its parts.
pub use osier_graph as graph;
pub use osier_graph::{Failure, FailureKind, Json};
pub use osier_plugin::{Language, Script, Upload, cache_dir, cache_size, clear_cache, scaffold};
pub use osier_sandbox::cpu::load as cpu_load;
pub use osier_sandbox::{InstanceLoad, capability, compile_worker, counters, resources};
pub use osier_store::{Cause, Copied, Location, PartialReply, Status, back_up, copy as copy_store, is_store_file};
pub use plugins::{Version, WHOLE_GRAPH, WithheldFiles};
pub use request::{Call, Resume, Run, Update};
pub use run::Replayed;
pub use run_options::{RunOptions, RunRecorder};
pub use runtime::Runtime;
pub use source::{GraphSource, read_env_file};
pub use thread::{Pruned, first_deadline};
pub use tokio_util::sync::CancellationToken;

/// Compiles and runs the examples in the manual.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/library.md")]
struct LibraryPage;
