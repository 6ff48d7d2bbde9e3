//! `sleep` and `timer`: two waits, which differ in what a resume does to one that has not ended.

use std::time::Duration;

use osier_graph::{Failure, Json};
use osier_sandbox::ReadError;
use osier_sandbox::capability::{
    CallContext, CallInfo, CallOutcome, CallReply, Capability, Effect, GrantCheck, Retention, TaskContext,
    request_digest,
};

use crate::parse::bad_request;

pub enum Sleep {
    /// It continues, so the time for which the task was stopped counts.
    Durable,
    /// It starts again. A timeout must, since the request that it limits is sent again too.
    Timer,
}

impl Sleep {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Durable => "sleep",
            Self::Timer => "timer",
        }
    }
}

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
        Err(bad_request(self.name(), &format!("expected milliseconds, from 0 up, and got {}", request.preview(40)))
            .into())
    }

    fn describe(&self, duration: &Duration) -> CallInfo {
        CallInfo {
            digest: request_digest(self.name(), duration),
            effect: Effect::Wait,
            summary: format!("{} {duration:?}", self.name()),
        }
    }

    fn authorize(&self, _: &Duration, _: &TaskContext) -> Result<(), Failure> {
        Ok(())
    }

    async fn perform(&self, duration: Duration, (): (), call: &CallContext) -> Result<CallOutcome, Failure> {
        match self {
            Self::Durable => call.durable_sleep(duration).await,
            Self::Timer => tokio::time::sleep(duration).await,
        }
        Ok(CallOutcome::Replied(CallReply::new(Json::null(), Retention::Never)))
    }
}
