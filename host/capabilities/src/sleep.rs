//! `sleep`: a wait that continues after a restart instead of starting again.

use std::time::Duration;

use osier_graph::{Failure, Json};
use osier_sandbox::ReadError;
use osier_sandbox::capability::{
    CallContext, CallInfo, CallOutcome, CallReply, Capability, Effect, GrantCheck, Retention, TaskContext,
    request_digest,
};

use crate::parse::bad_request;

pub struct Sleep;

impl Capability for Sleep {
    type Request = Duration;
    type Permit = ();

    const GRANT: GrantCheck = GrantCheck::Unrestricted;

    fn parse(&self, request: &Json, _: &TaskContext) -> Result<Duration, ReadError> {
        if let Ok(millis) = request.to::<f64>()
            && let Ok(duration) = Duration::try_from_secs_f64(millis / 1000.0)
        {
            return Ok(duration);
        }
        Err(bad_request("sleep", &format!("expected milliseconds, from 0 up, and got {}", request.preview(40))).into())
    }

    fn describe(&self, duration: &Duration) -> CallInfo {
        CallInfo {
            digest: request_digest("sleep", duration),
            effect: Effect::Wait,
            summary: format!("sleep {duration:?}"),
        }
    }

    fn authorize(&self, _: &Duration, _: &TaskContext) -> Result<(), Failure> {
        Ok(())
    }

    async fn perform(&self, duration: Duration, (): (), call: &CallContext) -> Result<CallOutcome, Failure> {
        call.durable_sleep(duration).await;
        Ok(CallOutcome::Replied(CallReply::new(Json::null(), Retention::Never)))
    }
}
