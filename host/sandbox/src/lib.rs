//! Runs one Osier task in one fresh WebAssembly instance.
//!
//! A task is one future. It polls the guest and the guest's outside calls side by side (`driver`), so
//! dropping it stops all of them at once. The guest sees `osier:node/host` (`guest`) and a WASI with
//! nothing in it (`wasi`). Both lead to the task's `session`, where each outside call passes its
//! `capability`'s grant and the `journal`.

mod cache;
mod calls;
mod capability;
mod compiler;
mod cpu;
mod driver;
mod engine;
mod eviction;
mod guest;
mod instance;
mod isolated;
mod journal;
mod limits;
mod log;
mod network;
mod plugin;
mod pool;
mod sandbox;
mod script;
mod secrets;
mod session;
mod spares;
mod stop;
mod task;
mod ticker;
mod wasi;

pub use compiler::compile_worker;
pub use journal::{JournalEntry, Question};
pub use plugin::Plugin;
pub use sandbox::{Options, Sandbox};
pub use task::{Host, LiveEvent, ReadError, Task, TaskOutcome};
