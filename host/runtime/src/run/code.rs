//! Which code a task runs on.
//!
//! A task that has recorded anything is *pinned*: it finishes on the code and files that it began with, since others
//! might not make the calls that its journal holds.

use std::path::Path;
use std::sync::Arc;

use osier_graph::{Digest, Failure, Function, GrantedFiles, Grants, Name, StoredGrants, unpack_files};
use osier_sandbox::Plugin;
use osier_store::{Op, Pin, Store, TaskEvent};

use super::host::TaskHost;
use crate::blocking::off_worker;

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
        let mut grants = pin.stored_grants.narrow(&node.grants);
        let mut top_level = function.top_level.clone();
        if pin.files != grants.environment.archive_digest() {
            let files = Arc::new(pinned_files(&run.store, pin.files, node.grants.clone()).await?);
            top_level = Arc::new(top_level.with_files(files.clone()));
            grants.environment = Arc::new(grants.environment.with_files(files));
        }
        let plugin = match current {
            Ok(current) if current.digest() == pin.code.digest => sandbox.in_environment(&current, &top_level).await?,
            _ => Box::pin(run.plugins.loader.load_stored(&run.store, &pin.code, &top_level)).await?,
        };
        Ok(Self { plugin, function: pin.function, grants: Arc::new(grants), pinned_grants: Some(pin.stored_grants) })
    }

    /// The writes that pin the task to this code, unless an earlier run has made them.
    pub fn pin_ops(&self, host: &TaskHost) -> Vec<Op> {
        if self.pinned_grants.is_some() {
            return Vec::new();
        }
        let code = self.plugin.code();
        let stored_grants = StoredGrants::of(&host.frame.graph, host.node());
        let files = self.grants.environment.archive_digest();
        let pin = Pin { code: code.into(), function: self.function.clone(), stored_grants, files };
        let mut ops = vec![Op::Keep(code.clone())];
        if files.is_some() {
            ops.push(Op::KeepFiles(self.grants.environment.clone()));
        }
        ops.push(Op::TaskEvent(host.scoped_id(), TaskEvent::Pinned(Some(Box::new(pin)))));
        ops
    }
}

/// The files that a task began with, less any whose grant has since been withdrawn.
async fn pinned_files(store: &Store, archive: Option<Digest>, current: Arc<Grants>) -> Result<GrantedFiles, Failure> {
    let Some(digest) = archive else { return Ok(GrantedFiles::new()) };
    let store = store.clone();
    off_worker(move || {
        store.read(|reader| {
            let files = unpack_files(&reader.file(digest)?);
            let mut files = files.ok_or_else(|| reader.damaged(&format!("the files {digest} cannot be read")))?;
            files.retain(|path, _| current.files.iter().any(|granted| Path::new(path).starts_with(granted)));
            Ok(files)
        })
    })
    .await
}
