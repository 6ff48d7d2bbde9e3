//! Outside calls: how a node reaches anything beyond its state.
//!
//! A guest calls `start(name, request)`. The name selects a [`Capability`] among the sandbox's
//! [`Capabilities`], and every call then takes the same path (`call.rs`):
//!
//! 1. [`Capability::parse`] reads the request, and [`Capability::describe`] gives it a digest.
//! 2. If the task's journal has a reply for that digest, the guest gets it and nothing else happens.
//! 3. The grant is checked, by the host or by [`Capability::authorize`]. [`Capability::review`] may then pause the task.
//! 4. For an unsafe call, an intent is written to the journal. The journal is then flushed to disk.
//! 5. [`Capability::perform`] makes the call, and its reply is written to the journal.
//!
//! Most programs need only a function: see [`Capabilities::register_fn`].

mod call;
mod child;
mod context;
mod definition;
mod function;
mod handle;
mod interrupt;
mod questions;
mod registry;
pub mod wasi_http;

pub use self::context::{CallContext, Reservation, TaskContext};
pub use self::definition::{CallInfo, CallOutcome, Capability, Effect, GrantCheck, Review, request_digest};
pub use self::function::{CapabilityCall, CapabilityError, NoEffect, Repeat};
pub(crate) use self::handle::CallHandle;
pub use self::questions::{Questions, Unanswered};
pub use self::registry::Capabilities;
pub use crate::journal::{CallReply, ReplyForm, Retention};
pub use crate::task::GuestEnd;
