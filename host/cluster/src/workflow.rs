//! The workflow of a run, and its one activity.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow};
use osier::Failure;
use osier_runs::Worker;
use temporalio_common::RetryPolicy;
use temporalio_macros::{activities, workflow, workflow_methods};
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use temporalio_sdk::{ActivityOptions, WorkflowContext, WorkflowResult};

/// Temporal needs some limit. An attempt that reached it would be followed by the next.
const LONGEST_ATTEMPT: Duration = Duration::from_secs(365 * 24 * 3600);
const LONGEST_BACKOFF: Duration = Duration::from_secs(15);
/// After this attempt, a run that the store keeps failing is given up, on the assumption that the store is damaged.
const LAST_PATIENT_ATTEMPT: u32 = 10;
/// How often a heartbeat is offered to the SDK. It sends one in each 80% of the timeout, if one has been offered.
const BEATS_PER_TIMEOUT: u32 = 4;

#[workflow]
pub struct RunWorkflow {
    pub heartbeat: Duration,
}

#[workflow_methods(factory_only)]
impl RunWorkflow {
    #[run(name = "OsierRun")]
    pub async fn run(context: &mut WorkflowContext<Self>, run: String) -> WorkflowResult<()> {
        let options = activity_options(context.state(|workflow| workflow.heartbeat));
        Ok(context.execute_activity(RunActivities::attempt, run, options).await?)
    }
}

pub struct RunActivities(pub Worker);

#[activities]
impl RunActivities {
    #[activity(name = "OsierAttempt")]
    pub async fn attempt(self: Arc<Self>, context: ActivityContext, run: String) -> Result<(), ActivityError> {
        let info = context.info();
        // The start time numbers the attempt. Temporal's own count starts again if it loses the workflow.
        let number = info.started_time.context("the activity has no start")?.duration_since(SystemTime::UNIX_EPOCH)?;
        let may_give_up = info.attempt > LAST_PATIENT_ATTEMPT;
        let worker = self.0.clone();
        with_heartbeats(&context, async move { worker.attempt(&run, number.as_millis() as i64, may_give_up).await })
            .await
    }
}

pub fn activity_options(heartbeat: Duration) -> ActivityOptions {
    ActivityOptions::with_start_to_close_timeout(LONGEST_ATTEMPT)
        .heartbeat_timeout(heartbeat)
        .retry_policy(RetryPolicy::builder().maximum_interval(LONGEST_BACKOFF).build())
        .build()
}

/// Does an activity's `work`, and meanwhile tells Temporal that the worker is alive.
pub async fn with_heartbeats<T: Send + 'static>(
    context: &ActivityContext,
    work: impl Future<Output = Result<T, Failure>> + Send + 'static,
) -> Result<T, ActivityError> {
    // A separate task, so that heartbeats go on while it blocks on the store. Dropping the set aborts it.
    let mut task = tokio::task::JoinSet::new();
    task.spawn(work);
    let pause = context.info().heartbeat_timeout.context("the activity has no heartbeat")? / BEATS_PER_TIMEOUT;
    loop {
        tokio::select! {
            // A failure's message may quote state, so it goes to the worker's log and only its kind to Temporal.
            Some(outcome) = task.join_next() => {
                let outcome = outcome.map_err(|_| anyhow!("the attempt crashed; see the worker's log"))?;
                return Ok(outcome.map_err(|failure| anyhow!("the attempt failed ({}); see the worker's log", failure.kind))?);
            }
            // Temporal has given the run to another worker, or this one is stopping.
            () = context.cancelled() => return Err(anyhow!("the worker let go of the run").into()),
            () = tokio::time::sleep(pause) => context.record_heartbeat(()).await?,
        }
    }
}
