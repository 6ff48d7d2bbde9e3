//! Hands runs to workers through [Temporal](https://temporal.io), which queues them, notices a lost worker and retries.
//!
//! A run is a workflow of one heartbeating activity. Its steps go straight to the store, and all that Temporal is
//! told of it is its id.

mod worker;
mod workflow;

use async_trait::async_trait;
use osier::{Failure, FailureKind};
use osier_server::Dispatcher;
use temporalio_client::{
    Client, ClientOptions, Connection, ConnectionOptions, WorkflowIdConflictPolicy, WorkflowStartOptions,
};
use temporalio_common::envconfig::{LoadClientConfigProfileOptions, load_client_config_profile};
pub use worker::Settings;
use workflow::RunWorkflow;

#[derive(Clone)]
pub struct Temporal {
    client: Client,
}

impl Temporal {
    /// The namespace, TLS and the API key come from Temporal's own `TEMPORAL_*` variables or `temporal.toml`.
    pub async fn connect(address: &str) -> Result<Self, Failure> {
        let invalid = |error: &dyn std::fmt::Display| {
            FailureKind::Input.because(format!("Temporal's settings cannot be used: {error}"))
        };
        let unreachable = |error: anyhow::Error| {
            FailureKind::Input.because(format!("Temporal cannot be reached at {address}: {error:#}"))
        };
        let mut profile =
            load_client_config_profile(LoadClientConfigProfileOptions::default(), None).map_err(|it| invalid(&it))?;
        profile.address = Some(address.to_owned());
        let client = ClientOptions::new(profile.namespace.clone().unwrap_or_else(|| "default".to_owned())).build();
        let options = ConnectionOptions::try_from(profile).map_err(|it| invalid(&it))?;
        let connection = Connection::connect(options).await.map_err(|it| unreachable(it.into()))?;
        Ok(Self { client: Client::new(connection, client).map_err(|it| invalid(&it))? })
    }
}

#[async_trait]
impl Dispatcher for Temporal {
    async fn dispatch(&self, queue: &str, run: &str) -> Result<(), Failure> {
        let options = WorkflowStartOptions::new(queue, run).id_conflict_policy(WorkflowIdConflictPolicy::UseExisting);
        let started = self.client.start_workflow(RunWorkflow::run, run.to_owned(), options.build()).await;
        started
            .map(drop)
            .map_err(|error| FailureKind::Store.because(format!("Temporal did not take run {run}: {error}")))
    }
}
