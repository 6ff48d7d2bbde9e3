//! What a task stores before it ends: its journal, and the code that the journal ties it to.

use std::sync::Arc;

use osier_graph::{Digest, Failure, Json, Name, Node, StoredGrants};
use osier_sandbox::JournalEntry;
use osier_store::{Op, Store, TaskEvent};

use super::TaskHost;
use crate::run::code::TaskCode;
use crate::run::stored_journal;
use crate::thread::TaskRecord;

#[derive(Default)]
pub(super) struct TaskJournal {
    pub entries: Vec<JournalEntry>,
    /// What the current attempt runs.
    code: Option<Arc<TaskCode>>,
    /// Whether the attempt has yet to store its first event, which also pins the task to `code`.
    needs_pin: bool,
}

impl TaskJournal {
    pub fn read(stored: &[Json], store: &Store) -> Result<Self, Failure> {
        Ok(Self { entries: stored_journal::read(stored, store)?, ..Self::default() })
    }

    fn pinned_grants(&self) -> Option<&StoredGrants> {
        self.code.as_ref()?.pinned_grants.as_ref()
    }
}

impl TaskHost {
    pub fn begin_attempt(&self, code: Arc<TaskCode>) {
        let mut journal = self.journal.lock();
        journal.code = Some(code);
        journal.needs_pin = true;
    }

    pub fn plugin_digest(&self) -> Option<Digest> {
        Some(self.journal.lock().code.as_ref()?.plugin.digest())
    }

    /// False if the task was pinned in an earlier run, on a graph that did not let it read `key`.
    pub(super) fn could_read_when_pinned(&self, key: &Name) -> bool {
        self.node().is_subgraph() || self.journal.lock().pinned_grants().is_none_or(|grants| grants.reads.contains(key))
    }

    /// The same for calling `node`.
    pub(super) fn could_call_when_pinned(&self, node: &Node) -> bool {
        let is_named = |name: &Name| *name == node.name || node.renamed_from.as_ref() == Some(name);
        self.journal.lock().pinned_grants().is_none_or(|grants| grants.calls.iter().any(is_named))
    }

    pub fn journal_entries(&self) -> Vec<JournalEntry> {
        self.journal.lock().entries.clone()
    }

    /// Keeps what a child has stored, for when its caller makes the same call again in this run.
    pub fn keep_record(&self) {
        let journal = vec![Json::of(&self.journal.lock().entries)];
        self.frame
            .records
            .lock()
            .insert(self.id, TaskRecord { journal, pin: None, has_entered: self.node().is_subgraph() });
    }

    pub fn store_event(&self, event: TaskEvent) {
        self.run().lease.write(self.with_pin(event));
    }

    /// The ops that end the attempt in the journal, as a failure does, and unpin the task. None if it has stored nothing.
    pub fn close_journal(&self) -> Vec<Op> {
        let mut journal = self.journal.lock();
        if journal.entries.is_empty() && journal.pinned_grants().is_none() {
            return Vec::new();
        }
        journal.needs_pin = false;
        drop(journal);
        let unpin = Op::TaskEvent(self.scoped_id(), TaskEvent::Pinned(None));
        self.journal_ops(vec![JournalEntry::failed()]).chain([unpin]).collect()
    }

    /// Adds `entries` to the journal in memory, and returns the ops that store them.
    pub fn journal_ops(&self, mut entries: Vec<JournalEntry>) -> impl Iterator<Item = Op> {
        self.journal.lock().entries.extend_from_slice(&entries);
        let replies = stored_journal::take_shared_replies(&mut entries);
        replies.into_iter().chain(self.with_pin(TaskEvent::Journal(Json::of(&entries))))
    }

    /// The ops that store `event`, after those that pin the task if this is the attempt's first.
    fn with_pin(&self, event: TaskEvent) -> impl Iterator<Item = Op> + use<> {
        let mut journal = self.journal.lock();
        let pin_ops = match &journal.code {
            Some(code) if journal.needs_pin => code.pin_ops(self),
            _ => Vec::new(),
        };
        journal.needs_pin = false;
        pin_ops.into_iter().chain([Op::TaskEvent(self.scoped_id(), event)])
    }
}
