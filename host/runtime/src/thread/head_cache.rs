//! The heads of recently run threads, so that a new run costs its delta and not a rebuild of the state.

use indexmap::IndexMap;
use osier_store::{Thread, ThreadKey};
use parking_lot::Mutex;

use super::LoadedCheckpoint;

const MAX_THREADS: usize = 1_024;
const MAX_BYTES: usize = 128 << 20;

/// A checkpoint's state never changes and its id is never used again, so an entry is right while it is the head.
#[derive(Default)]
pub(crate) struct HeadCache(Mutex<CachedHeads>);

#[derive(Default)]
struct CachedHeads {
    by_thread: IndexMap<ThreadKey, LoadedCheckpoint>,
    bytes: usize,
}

impl HeadCache {
    pub fn contains(&self, thread: &Thread) -> bool {
        self.0.lock().head_of(thread).is_some()
    }

    pub fn get(&self, thread: &Thread) -> Option<LoadedCheckpoint> {
        self.0.lock().head_of(thread).cloned()
    }

    /// Keeps a checkpoint that is on disk. Entries are evicted at random, which needs no bookkeeping on a hit.
    pub fn insert(&self, thread: ThreadKey, head: LoadedCheckpoint) {
        let cached = &mut *self.0.lock();
        if let Some(old) = cached.by_thread.swap_remove(&thread) {
            cached.bytes -= weight(&old);
        }
        cached.bytes += weight(&head);
        while !cached.by_thread.is_empty() && (cached.by_thread.len() >= MAX_THREADS || cached.bytes > MAX_BYTES) {
            let index = rand::random_range(..cached.by_thread.len());
            if let Some((_, evicted)) = cached.by_thread.swap_remove_index(index) {
                cached.bytes -= weight(&evicted);
            }
        }
        cached.by_thread.insert(thread, head);
    }
}

impl CachedHeads {
    fn head_of(&self, thread: &Thread) -> Option<&LoadedCheckpoint> {
        self.by_thread.get(&thread.key).filter(|head| head.header.id == Some(thread.head))
    }
}

/// A context and a paused fan-out's items can be as large as the state, so they count too.
fn weight(head: &LoadedCheckpoint) -> usize {
    let items = head.plan.tasks.iter().filter_map(|task| task.sent.as_ref());
    let item_bytes: usize = items.map(|(_, item)| item.text().len()).sum();
    head.state.bytes() + head.header.context.text().len() + size_of_val(&head.plan.tasks[..]) + item_bytes
}
