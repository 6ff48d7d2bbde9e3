//! Which code a task runs on.
//!
//! A task that has recorded anything is *pinned*: it finishes on the code that it began with, since other code might
//! not make the calls that its journal holds.

use std::sync::Arc;

use osier_graph::{Failure, Function, Grants, Name, StoredGrants};
use osier_sandbox::Plugin;
use osier_store::{Op, Pin, TaskEvent};

use super::host::TaskHost;

/// What one attempt of a task runs.
pub(super) struct TaskCode {
    pub plugin: Plugin,
    pub function: Name,
    pub grants: Arc<Grants>,
    /// What the task was allowed when it began, if an earlier run pinned it.
    pub pinned_grants: Option<StoredGrants>,
}

impl TaskCode {
    /// The code of `pin` unless that is revoked, and otherwise the code that the node has now.
    pub async fn choose(host: &TaskHost, function: &Function, pin: Option<Box<Pin>>) -> Result<Self, Failure> {
        let run = host.run();
        let node = host.node();
        let current = match &run.dry_run_plugin {
            Some(plugin) => Ok(plugin.clone()),
            None => run.plugins.for_task(&host.frame.path, &node.name, function),
        };
        let sandbox = run.plugins.loader.sandbox()?;
        let Some(pin) = pin.filter(|pin| !run.plugins.is_revoked(pin.code.digest)) else {
            let plugin = sandbox.in_environment(&current?, &function.top_level).await?;
            let function = function.name.clone();
            return Ok(Self { plugin, function, grants: node.grants.clone(), pinned_grants: None });
        };
        let grants = Arc::new(pin.stored_grants.narrow(&node.grants));
        let top_level = Arc::new(function.top_level.with_files(grants.environment.files().clone()));
        let plugin = match current {
            Ok(current) if current.digest() == pin.code.digest => sandbox.in_environment(&current, &top_level).await?,
            _ => Box::pin(run.plugins.loader.load_stored(&run.store, &pin.code, &top_level)).await?,
        };
        Ok(Self { plugin, function: pin.function, grants, pinned_grants: Some(pin.stored_grants) })
    }

    /// The writes that pin the task to this code, unless an earlier run has made them.
    pub fn pin_ops(&self, host: &TaskHost) -> Vec<Op> {
        if self.pinned_grants.is_some() {
            return Vec::new();
        }
        let code = self.plugin.code();
        let stored_grants = StoredGrants::of(&host.frame.graph, host.node());
        let pin = Pin { code: code.into(), function: self.function.clone(), stored_grants };
        vec![Op::Keep(code.clone()), Op::TaskEvent(host.scoped_id(), TaskEvent::Pinned(Some(Box::new(pin))))]
    }
}
