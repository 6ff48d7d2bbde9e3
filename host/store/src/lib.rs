//! Osier's durable log: threads, their checkpoints, what their unfinished tasks have done, and memory.
//!
//! A run writes through a [`Lease`] and does not wait: one thread commits what every run has queued, many
//! steps to a transaction. A run waits, with [`Lease::flush`], only before something leaves the host.

mod catalog;
mod code;
mod lease;
mod owner;
mod record;
mod sqlite;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

pub use catalog::*;
pub use code::{NodeSwaps, Pin, StoredCode, Swaps};
pub use lease::{Lease, Receipt};
use osier_graph::{Code, Failure, FailureKind};
use owner::Owners;
use parking_lot::Mutex;
pub use record::*;
pub use sqlite::Reader;
use writer::Writer;

/// An open store. Clones share it, and dropping the last one commits all that is queued.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    path: PathBuf,
    idle_readers: Mutex<Vec<Reader>>,
    /// Started by the first lease, so that inspecting a store never writes to it.
    writer: OnceLock<Result<Writer, Failure>>,
    owners: Arc<Owners>,
}

impl Store {
    /// Opens the store at `path`, making it if there is none.
    pub fn open(path: &Path) -> Result<Self, Failure> {
        let unusable = |error: std::io::Error| {
            FailureKind::Store.because(format!("the store {} cannot be opened: {error}", path.display()))
        };
        std::fs::create_dir_all(path.parent().unwrap_or(path)).map_err(unusable)?;
        let reader = Reader::open(path)?;
        // Every process must find the same lock files, by whatever path it came.
        let path = path.canonicalize().map_err(unusable)?;
        let owners = Arc::new(Owners::beside(&path));
        Ok(Self(Arc::new(Shared { path, idle_readers: Mutex::new(vec![reader]), writer: OnceLock::new(), owners })))
    }

    /// Runs `query` on one consistent view of what has been committed.
    pub fn read<T>(&self, query: impl FnOnce(&Reader) -> Result<T, Failure>) -> Result<T, Failure> {
        let idle = self.0.idle_readers.lock().pop();
        let reader = idle.map_or_else(|| Reader::open(&self.0.path), Ok)?;
        let result = reader.consistently(query);
        self.0.idle_readers.lock().push(reader);
        result
    }

    /// Whether a living process is writing `thread`.
    pub fn is_busy(&self, thread: &Thread) -> bool {
        self.0.owners.is_held(thread)
    }

    /// Fails as `busy` if one is.
    pub fn check_free(&self, thread: &Thread) -> Result<(), Failure> {
        if self.is_busy(thread) { Err(owner::busy(&thread.name)) } else { Ok(()) }
    }

    /// Takes the sole right to write `thread`, as it was read or as [`Thread::new`] made it.
    ///
    /// The claim commits with the lease's first writes. If another process got there first, those
    /// writes are dropped and the next flush fails as `busy`, so the loser has no effect on anything.
    pub fn lease(&self, thread: &Thread) -> Result<Lease, Failure> {
        let writer = self.writer()?;
        let hold = self.0.owners.hold(thread)?;
        Ok(Lease::new(self.clone(), writer.queue.clone(), thread, hold))
    }

    /// Changes what is swapped in `graph`, and stores `upload` with the change.
    pub fn edit_swaps(
        &self,
        graph: &str,
        upload: Option<&Code>,
        edit: impl FnOnce(&mut Swaps) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        sqlite::edit_swaps(&self.0.path, graph, upload, edit)
    }

    /// Gives free space back to the file system. `thorough` also sweeps and repacks it, which takes longer.
    pub fn shrink(&self, thorough: bool) -> Result<(), Failure> {
        sqlite::shrink(&self.0.path, thorough)
    }

    fn writer(&self) -> Result<&Writer, Failure> {
        self.0.writer.get_or_init(|| Writer::start(&self.0.path)).as_ref().map_err(Clone::clone)
    }
}
