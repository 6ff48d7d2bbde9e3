//! What a task stores before it ends: its journal, and the code that the journal ties it to.

use std::sync::Arc;

use osier_graph::{Digest, Failure, FailureKind, Json, Name};
use osier_sandbox::JournalEntry;
use osier_store::{Op, TaskEvent};

use super::TaskHost;
use crate::run::pin::Chosen;

#[derive(Default)]
pub(super) struct Journal {
    pub entries: Vec<JournalEntry>,
    /// What the current attempt runs.
    chosen: Option<Arc<Chosen>>,
    is_pinned: bool,
}

impl Journal {
    pub fn read(stored: &[Json]) -> Result<Self, Failure> {
        let damaged = |error| FailureKind::Store.because(format!("a journal cannot be read: {error}"));
        let mut journal = Self::default();
        for note in stored {
            journal.entries.extend(note.to::<Vec<JournalEntry>>().map_err(damaged)?);
        }
        Ok(journal)
    }
}

impl TaskHost {
    pub fn begin_attempt(&self, chosen: Arc<Chosen>) {
        let journal = &mut *self.journal.lock();
        (journal.chosen, journal.is_pinned) = (Some(chosen), false);
    }

    pub fn plugin_digest(&self) -> Option<Digest> {
        Some(self.journal.lock().chosen.as_ref()?.plugin.digest())
    }

    pub fn is_trial(&self) -> bool {
        self.journal.lock().chosen.as_ref().is_some_and(|chosen| chosen.is_trial)
    }

    /// False if the task began in an earlier run, on a graph that did not let it read `key`.
    pub(super) fn could_read_earlier(&self, key: &Name) -> bool {
        let journal = self.journal.lock();
        journal.chosen.as_ref().and_then(|chosen| chosen.earlier.as_ref()).is_none_or(|it| it.reads.contains(key))
    }

    pub fn note(&self, note: TaskEvent) {
        self.frame.run.lease.write(self.pinning(note));
    }

    /// Marks the failure in the journal and unpins the task, if it has stored anything.
    pub(super) fn record_failure(&self) {
        let mut journal = self.journal.lock();
        if !journal.entries.is_empty() || journal.chosen.as_ref().is_some_and(|chosen| chosen.earlier.is_some()) {
            journal.is_pinned = true;
            drop(journal);
            let unpin = Op::TaskEvent(self.frame.address(self.id), TaskEvent::Pinned(None));
            self.frame.run.lease.write(self.journal_ops(vec![JournalEntry::failed()]).chain([unpin]));
        }
    }

    pub(super) fn journal_ops(&self, entries: Vec<JournalEntry>) -> impl Iterator<Item = Op> {
        let note = TaskEvent::Journal(Json::of(&entries));
        self.journal.lock().entries.extend(entries);
        self.pinning(note)
    }

    /// The first note of an attempt also pins the task to its code.
    fn pinning(&self, note: TaskEvent) -> impl Iterator<Item = Op> + use<> {
        let journal = &mut *self.journal.lock();
        let unpinned = journal.chosen.as_ref().filter(|_| !std::mem::replace(&mut journal.is_pinned, true));
        let pin = unpinned.map_or(Vec::new(), |chosen| chosen.pin(self));
        pin.into_iter().chain([Op::TaskEvent(self.frame.address(self.id), note)])
    }
}
