//! Which code a task runs on. One that has recorded anything finishes on the code that it began with.

use std::sync::Arc;

use osier_graph::{Failure, Function, Grants, Name, StoredGrants};
use osier_sandbox::Plugin;
use osier_store::{Op, Pin, TaskEvent};

use super::host::TaskHost;
use super::task::Past;

/// What one attempt of a task runs.
pub(super) struct Chosen {
    pub plugin: Plugin,
    pub function: Name,
    pub grants: Arc<Grants>,
    /// What the task was allowed when it began, if it began in an earlier run.
    pub earlier: Option<StoredGrants>,
    /// Whether this is a dry run, which makes no call that the journal lacks and tries nothing twice.
    pub is_trial: bool,
}

pub(super) async fn choose(host: &TaskHost, function: &Function, past: &mut Past) -> Result<Chosen, Failure> {
    let (frame, node) = (&host.frame, host.node());
    let plugins = &frame.runtime.0.plugins;
    let serving = plugins.serving(&frame.path, &node.name, function);
    let Some(pin) = past.pin.take().filter(|pin| !plugins.is_revoked(pin.code.digest)) else {
        return Ok(Chosen {
            plugin: past.trial.clone().map_or(serving, Ok)?,
            function: function.name.clone(),
            grants: node.grants.clone(),
            earlier: None,
            is_trial: past.trial.is_some(),
        });
    };
    let plugin = match serving {
        Ok(serving) if serving.digest() == pin.code.digest => serving,
        _ => Box::pin(plugins.load_stored(&frame.run.store, &pin.code)).await?,
    };
    let Pin { function, stored_grants, .. } = *pin;
    Ok(Chosen {
        plugin,
        function,
        grants: Arc::new(stored_grants.narrow(&node.grants)),
        earlier: Some(stored_grants),
        is_trial: false,
    })
}

impl Chosen {
    /// The writes that tie the task to this code, unless an earlier run has made them.
    pub fn pin(&self, host: &TaskHost) -> Vec<Op> {
        if self.earlier.is_some() {
            return Vec::new();
        }
        let (code, stored_grants) = (self.plugin.code(), StoredGrants::of(&host.frame.graph, host.node()));
        let pin = Pin { code: code.into(), function: self.function.clone(), stored_grants };
        vec![Op::Keep(code.clone()), Op::TaskEvent(host.frame.address(host.id), TaskEvent::Pinned(Some(Box::new(pin))))]
    }
}
