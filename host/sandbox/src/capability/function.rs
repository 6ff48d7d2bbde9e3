//! A capability that is one async function from JSON to JSON.

use std::fmt::Display;
use std::panic::AssertUnwindSafe;

use futures::FutureExt as _;
use osier_graph::{Failure, FailureKind, Json};

use super::context::{CallContext, TaskContext};
use super::definition::{CallInfo, CallOutcome, Capability, Effect, request_digest};
use crate::journal::{CallReply, ReplyForm, Retention};
use crate::task::{ReadError, bad_json};
use crate::text::clip;

/// Whether a capability's calls may be repeated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repeat {
    /// Like an HTTP `GET`. A call is made again if its reply was lost, or if its task failed and is retried.
    Safe,
    /// Like an HTTP `POST`. A call is never repeated unless a person says so: if its reply was lost in a
    /// crash, or it returned an error and its task is retried, the thread pauses and asks.
    Unsafe,
}

/// What a capability's function is given.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CapabilityCall {
    /// What the node sent. Treat it as untrusted.
    pub request: Json,
    /// The node's `allow.capabilities.NAME` table, or `{}` if the name was only listed.
    pub grant: Json,
    /// The run's context.
    pub context: Json,
    /// The same each time an unsafe call is repeated, and different for every other call.
    pub idempotency_key: String,
}

/// Any error. The node gets its message and may handle it, and the journal stores the message.
pub type CapabilityError = Box<dyn std::error::Error + Send + Sync>;

/// The error of a call that certainly changed nothing, so that a retry may repeat it without asking.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct NoEffect {
    kind: FailureKind,
    message: String,
}

impl NoEffect {
    pub fn new(message: impl Display) -> Self {
        Self { kind: FailureKind::Node, message: message.to_string() }
    }

    /// For a request that the grant's settings do not allow. The failure's kind is `denied`.
    pub fn denied(message: impl Display) -> Self {
        Self { kind: FailureKind::Denied, message: message.to_string() }
    }
}

pub(super) struct FnCapability<F> {
    pub name: String,
    pub repeat: Repeat,
    pub function: F,
}

impl<F> FnCapability<F> {
    fn description(&self, request: &Json) -> String {
        format!("`{}` {}", self.name, request.preview(300))
    }

    fn failure(&self, kind: FailureKind, error: &dyn Display) -> Failure {
        kind.because(format_args!("capability `{}`: {}", self.name, clip(&error.to_string(), 4000)))
    }
}

impl<F, Fut> Capability for FnCapability<F>
where
    F: Fn(CapabilityCall) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<Json, CapabilityError>> + Send,
{
    type Request = Json;
    /// The grant's settings.
    type Permit = Json;

    fn parse(&self, request: &Json, _: &TaskContext) -> Result<Json, ReadError> {
        Ok(request.clone())
    }

    fn describe(&self, request: &Json) -> CallInfo {
        let effect = match self.repeat {
            Repeat::Safe => Effect::Read,
            Repeat::Unsafe => Effect::Unsafe { description: self.description(request), reply_form: ReplyForm::Json },
        };
        let digest = request_digest("capability", (&self.name, request.canonical()));
        CallInfo { digest, effect, summary: format!("capability {}", self.name) }
    }

    fn authorize(&self, _: &Json, task: &TaskContext) -> Result<Json, Failure> {
        // The host has already checked that the name is granted.
        Ok(task.grants().capabilities[&self.name].clone())
    }

    async fn perform(&self, request: Json, grant: Json, call: &CallContext) -> Result<CallOutcome, Failure> {
        let is_unsafe = self.repeat == Repeat::Unsafe;
        let description = self.description(&request);
        let context = call.task().run_context().clone();
        let arguments = CapabilityCall { request, grant, context, idempotency_key: call.idempotency_key() };
        match AssertUnwindSafe(async { (self.function)(arguments).await }).catch_unwind().await {
            Ok(Ok(reply)) => {
                let what = format!("the reply of the capability `{}`", self.name);
                reply.check_limits().map_err(|error| bad_json(&what, &error, FailureKind::Node))?;
                let retention = if is_unsafe { Retention::Always } else { Retention::Never };
                Ok(CallOutcome::Replied(CallReply::new(reply, retention)))
            }
            Ok(Err(error)) => {
                if let Some(no_effect) = error.downcast_ref::<NoEffect>() {
                    return Err(self.failure(no_effect.kind, no_effect));
                }
                if is_unsafe {
                    call.mark_in_doubt(&description);
                }
                Err(self.failure(FailureKind::Node, &error))
            }
            Err(_) if is_unsafe => Ok(CallOutcome::Unknown),
            Err(_) => Err(self.failure(FailureKind::Node, &"it panicked")),
        }
    }
}
