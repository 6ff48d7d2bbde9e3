//! What every frame and task of one run shares.

use std::sync::{Arc, OnceLock};

use osier_graph::{Failure, Json, Tenant};
use osier_sandbox::Plugin;
use osier_store::{BudgetUsed, Lease, Receipt, Store, Thread, ThreadKey};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::activity::Activity;
use super::budget::BudgetCounter;
use super::questions::OpenQuestions;
use super::sleep::Sleepers;
use crate::plugins::PluginRegistry;
use crate::thread::StartedStep;
use crate::{EventKind, EventSender, RunOptions};

pub(super) struct RunContext {
    pub store: Store,
    pub lease: Lease,
    pub thread: ThreadKey,
    pub thread_name: String,
    pub tenant: Tenant,
    pub plugins: Arc<PluginRegistry>,
    /// The caller's context, which nodes and routes can read.
    pub context: Json,
    pub events: Option<EventSender>,
    pub options: RunOptions,
    /// Of the top graph, from which the `max_steps` of `options` counts.
    pub first_step_index: u64,
    pub questions: OpenQuestions,
    /// Of all its tasks but the children, each of which has its own.
    pub activity: Activity,
    pub sleepers: Sleepers,
    /// In a dry run, the plugin to try. A dry run makes no call that the journal lacks, and retries nothing.
    pub dry_run_plugin: Option<Plugin>,
    pub tasks: BudgetCounter,
    pub model_calls: BudgetCounter,
    /// Wakes the tasks that wait for an earlier step.
    pub progress: Notify,
    /// For the latest result that was put in the cache. A lookup sees it only once it is on disk.
    pub last_cache_write: Mutex<Option<Receipt>>,
    own_id: OnceLock<String>,
}

impl RunContext {
    /// Takes the thread's lease.
    pub fn new(
        store: &Store,
        thread: &Thread,
        plugins: Arc<PluginRegistry>,
        first_step: &StartedStep,
        used: BudgetUsed,
    ) -> Result<Self, Failure> {
        let budget = first_step.scheduler.graph().budget;
        Ok(Self {
            lease: store.lease(thread)?,
            store: store.clone(),
            thread: thread.key,
            thread_name: thread.name.clone(),
            tenant: plugins.tenant(None),
            plugins,
            context: first_step.header.context.clone(),
            events: None,
            options: RunOptions::default(),
            first_step_index: first_step.scheduler.step_index(),
            questions: OpenQuestions::default(),
            activity: Activity::default(),
            sleepers: Sleepers::default(),
            dry_run_plugin: None,
            tasks: BudgetCounter::new("tasks", budget.tasks, used.tasks),
            model_calls: BudgetCounter::new("model_calls", budget.model_calls, used.model_calls),
            progress: Notify::new(),
            last_cache_write: Mutex::default(),
            own_id: OnceLock::new(),
        })
    }

    /// The id that a server gave the run, or else a new one.
    pub fn id(&self) -> &str {
        self.options.run_id().unwrap_or_else(|| self.own_id.get_or_init(|| uuid::Uuid::now_v7().to_string()))
    }

    pub fn is_dry_run(&self) -> bool {
        self.dry_run_plugin.is_some()
    }

    pub fn has_listener(&self, kind: EventKind) -> bool {
        self.events.as_ref().is_some_and(|events| events.wants(kind))
    }

    /// Waits while the run is far ahead of the reader of its events, or of the disk.
    pub async fn wait_for_backlog(&self) -> Result<(), Failure> {
        if let Some(events) = &self.events {
            events.wait_for_reader().await;
        }
        self.lease.pace().await
    }
}
