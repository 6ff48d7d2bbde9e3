//! The trait that every capability implements.

use osier_graph::{Digest, Failure, Json, MemoryWrite, Usage};
use serde::Serialize;

use super::context::{CallContext, TaskContext};
use super::questions::{Questions, Unanswered};
use crate::journal::{CallReply, ReplyForm};
use crate::task::ReadError;

/// One kind of outside call. The [module's documentation](super) says in what order the methods run.
///
/// The guest may handle a failure from any method, unless its kind is `limit`, `store` or `cancelled`.
pub trait Capability: Send + Sync + 'static {
    /// A parsed request.
    type Request: Send + 'static;
    /// What the grant contributes to a call, such as its headers.
    type Permit: Send + 'static;

    const GRANT: GrantCheck = GrantCheck::ByName;
    /// Whether a call may hold a connection. It then waits for its turn at the process's descriptors.
    const CONNECTS: bool = false;

    /// Runs on replays too, so it must have no effect.
    fn parse(&self, request: &Json, task: &TaskContext) -> Result<Self::Request, ReadError>;

    fn describe(&self, request: &Self::Request) -> CallInfo;

    /// Checks the request against the node's grants. It does not run for a replayed call.
    fn authorize(&self, request: &Self::Request, task: &TaskContext) -> Result<Self::Permit, Failure>;

    /// Asks what must be asked before the call is made or goes on, such as for approval. It does not run for a
    /// replayed call, and must have no effect.
    fn review(
        &self,
        _request: &mut Self::Request,
        _permit: &mut Self::Permit,
        _questions: Questions<'_>,
    ) -> Result<Review, Unanswered> {
        Ok(Review::Unchanged)
    }

    /// Whether an unsafe call whose outcome is unknown may be made again without asking a person.
    fn is_idempotent(&self, _permit: &Self::Permit) -> bool {
        false
    }

    /// Makes the call. An `Err` means that it had no effect, so a retry of the task makes it again.
    fn perform(
        &self,
        request: Self::Request,
        permit: Self::Permit,
        call: &CallContext,
    ) -> impl Future<Output = Result<CallOutcome, Failure>> + Send;
}

/// How the graph file grants a capability.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GrantCheck {
    /// The node must have the capability's name in `allow.capabilities`, which the host checks.
    ByName,
    /// The capability has a key of its own, such as `allow.http`, and [`Capability::authorize`] checks it.
    OwnKey(&'static str),
    /// Every node may use it.
    Unrestricted,
}

/// What the host needs to know in order to journal a call.
pub struct CallInfo {
    /// Equal for two calls exactly if the reply to one is also a reply to the other. See [`request_digest`].
    pub digest: Digest,
    pub effect: Effect,
    /// A few words for the task's trace. The trace is stored, so they must not include a secret.
    pub summary: String,
}

/// What a call does to the world outside its task.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Nothing leaves the task.
    Wait,
    /// It reads from outside, and is safe to repeat.
    Read,
    /// It is safe to repeat but costs money or comes in pieces, so the task does not end before its reply is recorded.
    AwaitedRead,
    MemoryRead,
    MemoryWrite,
    /// It may change something. If its outcome is lost, the task pauses and a person decides.
    Unsafe {
        /// Names the call in the question that the person is asked.
        description: String,
        reply_form: ReplyForm,
    },
}

/// What the answers to a call's questions made of it.
pub enum Review {
    Unchanged,
    /// The request was changed. The journal still knows the call by the digest of the guest's own.
    Edited,
    /// The call is not made, and this is its reply.
    Replied(CallReply),
}

pub enum CallOutcome {
    Replied(CallReply),
    /// A write to the shared memory, which is committed together with its journal entry, and what embedding it cost.
    WroteMemory(MemoryWrite, Option<Usage>),
    /// An unsafe call was made, and its result was lost. The task pauses.
    Unknown,
    /// As `Unknown`, with a description of the call that says more than the one in its [`Effect`].
    UnknownAs(String),
    /// The call needs an answer before it can go on. The task pauses.
    Paused(Unanswered),
    /// The guest has ended, and the call is safe to repeat. Nothing is recorded.
    Abandoned,
}

/// The digest of a request. Journals store it, so its input must stay the same between releases.
pub fn request_digest(capability: &str, request: impl Serialize) -> Digest {
    Digest::of(Json::of(&(capability, request)).text())
}
