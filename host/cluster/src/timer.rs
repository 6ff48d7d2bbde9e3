//! The workflow of a timer. It holds no activity while it sleeps.

use std::sync::Arc;
use std::time::Duration;

use osier_runs::Worker;
use temporalio_macros::{activities, workflow, workflow_methods};
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use temporalio_sdk::{WorkflowContext, WorkflowResult};

use crate::workflow::{activity_options, with_heartbeats};

/// Temporal refuses a timer of centuries. A longer wait is made of several.
const LONGEST_SLEEP: Duration = Duration::from_secs(365 * 24 * 3600);

#[workflow]
pub struct TimerWorkflow {
    pub heartbeat: Duration,
}

#[workflow_methods(factory_only)]
impl TimerWorkflow {
    /// The input is the timer's job, and the milliseconds until it is due.
    #[run(name = "OsierTimer")]
    pub async fn run(context: &mut WorkflowContext<Self>, input: (String, u64)) -> WorkflowResult<()> {
        let (job, mut left) = input;
        loop {
            if left > 0 {
                context.timer(Duration::from_millis(left).min(LONGEST_SLEEP)).await;
            }
            let options = activity_options(context.state(|workflow| workflow.heartbeat));
            left = context.execute_activity(TimerActivities::fire, job.clone(), options).await?;
            if left == 0 {
                return Ok(());
            }
        }
    }
}

pub struct TimerActivities(pub Worker);

#[activities]
impl TimerActivities {
    /// Returns the milliseconds that are left by the worker's clock, or 0 once the timer needs nothing more.
    #[activity(name = "OsierFire")]
    pub async fn fire(self: Arc<Self>, context: ActivityContext, job: String) -> Result<u64, ActivityError> {
        let worker = self.0.clone();
        let left = with_heartbeats(&context, async move { worker.fire(&job).await }).await?;
        Ok(left.unwrap_or_default().as_millis() as u64)
    }
}
