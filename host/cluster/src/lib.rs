//! Hands runs to workers through [Temporal](https://temporal.io), which queues them, notices a lost worker and retries.
//!
//! A run is a workflow of one heartbeating activity. Its steps go straight to the store, and all that Temporal is
//! told of it is its id. A timer is a workflow of its own, which sleeps on one of Temporal's.

mod timer;
mod worker;
mod workflow;

use std::time::Duration;

use async_trait::async_trait;
use osier::{Failure, FailureKind};
use osier_runs::Dispatcher;
use temporalio_client::{
    Client, ClientOptions, Connection, ConnectionOptions, WorkflowIdConflictPolicy, WorkflowStartOptions,
};
use temporalio_common::envconfig::{LoadClientConfigProfileOptions, load_client_config_profile};
use timer::TimerWorkflow;
pub use worker::Settings;
use workflow::RunWorkflow;

const CHECK_TIMEOUT: Duration = Duration::from_secs(2);
const DEFAULT_ADDRESS: &str = "127.0.0.1:7233";

/// A connection to Temporal.
#[derive(Clone)]
pub struct Temporal {
    client: Client,
}

impl Temporal {
    /// The namespace, TLS and the API key come from Temporal's own `TEMPORAL_*` variables or `temporal.toml`. So does
    /// the address, if none is given.
    pub async fn connect(address: Option<&str>) -> Result<Self, Failure> {
        let mut profile =
            load_client_config_profile(LoadClientConfigProfileOptions::default(), None).map_err(unusable)?;
        let address = address.or(profile.address.as_deref()).unwrap_or(DEFAULT_ADDRESS).to_owned();
        profile.address = Some(address.clone());
        let client_options = ClientOptions::new(profile.namespace.as_deref().unwrap_or("default")).build();
        let connection_options = ConnectionOptions::try_from(profile).map_err(unusable)?;
        let connection = Connection::connect(connection_options).await.map_err(|error| {
            let error = anyhow::Error::from(error);
            FailureKind::Input.because(format!("Temporal cannot be reached at {address}: {error:#}"))
        })?;
        Ok(Self { client: Client::new(connection, client_options).map_err(unusable)? })
    }
}

fn unusable(error: impl std::fmt::Display) -> Failure {
    FailureKind::Input.because(format!("Temporal's settings cannot be used: {error}"))
}

#[async_trait]
impl Dispatcher for Temporal {
    async fn check(&self) -> Result<(), Failure> {
        // The bare service, since the client would retry.
        let mut service = self.client.connection().workflow_service();
        let mut request = temporalio_client::tonic::Request::new(Default::default());
        request.set_timeout(CHECK_TIMEOUT);
        match service.get_system_info(request).await {
            Ok(_) => Ok(()),
            Err(status) => Err(FailureKind::Store.because(format!("Temporal cannot be reached: {}", status.message()))),
        }
    }

    async fn dispatch(&self, queue: &str, run: &str) -> Result<(), Failure> {
        let options = WorkflowStartOptions::new(queue, run).id_conflict_policy(WorkflowIdConflictPolicy::UseExisting);
        match self.client.start_workflow(RunWorkflow::run, run.to_owned(), options.build()).await {
            Ok(_) => Ok(()),
            Err(error) => Err(FailureKind::Store.because(format!("Temporal did not take run {run}: {error}"))),
        }
    }

    async fn dispatch_timer(&self, queue: &str, job: &str, delay: Duration) -> Result<(), Failure> {
        let options = WorkflowStartOptions::new(queue, format!("{queue}/{job}"))
            .id_conflict_policy(WorkflowIdConflictPolicy::UseExisting);
        let input = (job.to_owned(), delay.as_millis() as u64);
        match self.client.start_workflow(TimerWorkflow::run, input, options.build()).await {
            Ok(_) => Ok(()),
            Err(error) => Err(FailureKind::Store.because(format!("Temporal did not take {job}: {error}"))),
        }
    }
}
