//! `task`: the names of the calling task's thread, run and node.
//!
//! They are journalled, so a task that a later run resumes sees those that it first saw, and makes the same requests.

use osier_graph::{Failure, Json};
use osier_sandbox::ReadError;
use osier_sandbox::capability::{
    CallContext, CallInfo, CallOutcome, CallReply, Capability, Effect, GrantCheck, Retention, TaskContext,
    request_digest,
};

pub struct TaskNames;

impl Capability for TaskNames {
    /// The reply, which is known at once.
    type Request = Json;
    type Permit = ();

    const GRANT: GrantCheck = GrantCheck::Unrestricted;

    fn parse(&self, _: &Json, task: &TaskContext) -> Result<Json, ReadError> {
        Ok(Json::of(&task.names()))
    }

    fn describe(&self, _: &Json) -> CallInfo {
        CallInfo { digest: request_digest("task", ()), effect: Effect::Wait, summary: "task names".to_owned() }
    }

    fn authorize(&self, _: &Json, _: &TaskContext) -> Result<(), Failure> {
        Ok(())
    }

    async fn perform(&self, names: Json, (): (), _: &CallContext) -> Result<CallOutcome, Failure> {
        Ok(CallOutcome::Replied(CallReply::new(names, Retention::BeforeEffect)))
    }
}
