//! Runs one Osier task in one fresh WebAssembly instance.
//!
//! A task is one future, which polls the guest and the guest's outside calls together. Dropping the
//! future therefore cancels all of them.
//!
//! The modules are layers. Each uses only those that are listed after it.
//!
//! | Module | Job |
//! |---|---|
//! | `sandbox`, `plugin` | The entry points: load a plugin, run a task, call a reducer |
//! | `script` | Shares one compiled interpreter between the scripts of a language |
//! | `compile` | Turns wasm into native code, and caches it on disk |
//! | `instance` | Makes and polls instances, and implements the functions that they import |
//! | [`capability`] | The trait for outside calls, and the path that takes each through its grant and the journal |
//! | `task` | The state of one running task, and the [`Host`] trait through which it reaches its run |
//! | [`cpu`] | Shares processor time between tenants, and keeps long work off the async workers |
//! | [`resources`] | Shares memory and descriptors between tenants, and keeps the process's memory bound |
//! | `journal` | Records calls, and decides which ones are replayed |
//! | `worker`, `engine` | The child process for work on untrusted input; Wasmtime's settings |
//! | [`limits`], [`text`], [`counters`] | The fixed limits; helpers for messages; totals for metrics |
//!
//! This crate's only capability is `call`, which its [`Host`] performs. The others are in `osier-capabilities`.

pub mod capability;
mod compile;
pub mod counters;
pub mod cpu;
mod engine;
mod instance;
mod journal;
pub mod limits;
mod plugin;
pub mod resources;
mod sandbox;
mod script;
mod task;
pub mod text;
mod worker;

pub use journal::{CallId, Deadline, Journal, JournalEntry, Question};
pub use plugin::Plugin;
pub use sandbox::{InstanceLoad, Options, Sandbox};
pub use task::{ChildCall, ChildEnd, ChildFuture, ChildReturn, Host, LiveEvent, ReadError, Task, TaskOutcome};
pub use task::{LONG_SLEEP, sleep_until};
pub use worker::{ChildWorker, compile_worker};
