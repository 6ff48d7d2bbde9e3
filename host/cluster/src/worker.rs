//! Taking runs from Temporal.

use std::time::Duration;

use osier::{CancellationToken, Failure, FailureKind};
use osier_runs::Worker;
use temporalio_sdk::runtime::worker_tuner::{FixedSizeSlotSupplier, TunerHolder};
use temporalio_sdk::{Runtime, WorkerOptions};

use crate::Temporal;
use crate::timer::{TimerActivities, TimerWorkflow};
use crate::workflow::{RunActivities, RunWorkflow};

const WORKFLOW_SLOTS: usize = 32;

pub struct Settings {
    /// The most runs of each graph that are carried out at once.
    pub max_runs: usize,
    /// How long a worker may be silent before its runs go to another.
    pub heartbeat: Duration,
    /// How long runs get to finish, once the worker is told to stop, before they go to another.
    pub drain: Duration,
}

impl Temporal {
    /// Carries out runs until `stop` is cancelled.
    pub async fn work(&self, worker: Worker, settings: Settings, stop: CancellationToken) -> Result<(), Failure> {
        let outcome = self.poll(worker, settings, stop).await;
        outcome.map_err(|error| FailureKind::Store.because(format!("runs cannot be taken from Temporal: {error:#}")))
    }

    async fn poll(&self, worker: Worker, settings: Settings, stop: CancellationToken) -> anyhow::Result<()> {
        let Settings { max_runs, heartbeat, drain } = settings;
        let runtime = Runtime::from_current_tokio(Default::default())?;
        let mut pollers = Vec::new();
        for queue in worker.queues() {
            let slots = TunerHolder::builder()
                .workflow_task_slot_supplier(FixedSizeSlotSupplier::new(WORKFLOW_SLOTS))
                .activity_task_slot_supplier(FixedSizeSlotSupplier::new(max_runs))
                .local_activity_task_slot_supplier(FixedSizeSlotSupplier::new(1))
                .nexus_task_slot_supplier(FixedSizeSlotSupplier::new(1));
            let options = WorkerOptions::new(queue)
                .register_workflow_with_factory(move || RunWorkflow { heartbeat })?
                .register_activities(RunActivities(worker.clone()))
                .register_workflow_with_factory(move || TimerWorkflow { heartbeat })?
                .register_activities(TimerActivities(worker.clone()))
                .tuner(slots.build())
                // A cached workflow's next task is sent to the same worker, and would wait for it if it died.
                .max_cached_workflows(0)
                .graceful_shutdown_period(drain);
            pollers.push(temporalio_sdk::Worker::new(&runtime, self.client.clone(), options.build())?);
        }
        let shutdowns: Vec<_> = pollers.iter().map(temporalio_sdk::Worker::shutdown_handle).collect();
        let shut_down = async {
            stop.cancelled().await;
            for shut_down in &shutdowns {
                shut_down();
            }
            std::future::pending().await
        };
        let polling = futures::future::try_join_all(pollers.iter_mut().map(temporalio_sdk::Worker::run));
        tokio::select! {
            outcome = polling => Ok(outcome.map(drop)?),
            never = shut_down => never,
        }
    }
}
