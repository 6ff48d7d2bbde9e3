//! Osier's durable log: threads, their checkpoints, what their unfinished tasks have done, and memory.
//!
//! A run writes through a [`Lease`] and does not wait: one thread commits what every run has queued, many
//! steps to a transaction. A run waits, with [`Lease::flush`], only before something leaves the host.
//!
//! `log` has the statements that write and `reader` those that read. Each is written once, in the SQL that
//! SQLite and Postgres share; `engine` has the little in which they differ.

mod catalog;
mod code;
mod dispatch;
mod engine;
mod hold;
mod lease;
mod listing;
mod location;
mod log;
mod op;
mod reader;
mod record;
mod session;
#[cfg(test)]
mod tests;
mod writer;

use std::sync::{Arc, OnceLock};

pub use catalog::*;
pub use code::{NodeSwaps, Pin, StoredCode, Swaps};
pub use dispatch::*;
use engine::Engine;
pub use engine::{Role, Signals, Topic};
use hold::Holds;
pub use lease::{Lease, Receipt};
pub use listing::*;
pub use location::Location;
pub use op::*;
use osier_graph::{Code, Failure};
pub use reader::{DatedMemory, MAX_RECALL_BYTES, MemoryPage, NamespaceQuery, ReadLimits, Reader};
pub use record::*;
use session::Session;
use writer::Writer;

/// An open store. Clones share it, and dropping the last one commits all that is queued.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    engine: Arc<dyn Engine>,
    session: Arc<Session>,
    /// Started by the first lease, so that inspecting a store never writes to it.
    writer: OnceLock<Result<Writer, Failure>>,
    holds: Arc<Holds>,
}

/// This process's part in carrying out a store's accepted runs, which lasts until it is dropped.
pub struct ServerLock(Arc<Session>);

impl Store {
    /// Opens a store, making it if there is none.
    pub fn open(location: &Location) -> Result<Self, Failure> {
        Ok(Self::on(engine::open(location)?))
    }

    fn on(engine: Arc<dyn Engine>) -> Self {
        let session = Arc::new(Session::new(engine.clone()));
        Self(Arc::new(Shared { engine, session, writer: OnceLock::new(), holds: Arc::default() }))
    }

    /// Runs `query` on one consistent view of what has been committed, within this thread's [`ReadLimits`].
    ///
    /// `query` may be run again, as when the connection is lost. It must not call `read` itself, since it could wait
    /// for the pool while it holds the last connection.
    pub fn read<T>(&self, query: impl Fn(&Reader) -> Result<T, Failure>) -> Result<T, Failure> {
        let Shared { engine, session, holds, .. } = &*self.0;
        engine.blocking(|| reader::read(&**engine, session.owner, holds, query))
    }

    /// Whether a living process was writing `thread` when it was read, or this one is now.
    pub fn is_busy(&self, thread: &Thread) -> bool {
        self.0.holds.is_held(thread)
    }

    /// Fails as `busy` if one is.
    pub fn check_free(&self, thread: &Thread) -> Result<(), Failure> {
        if self.is_busy(thread) { Err(hold::busy(&thread.name)) } else { Ok(()) }
    }

    /// Takes the sole right to write `thread`, as it was read or as [`Thread::new`] made it.
    ///
    /// The claim commits with the lease's first writes. If another process got there first, those
    /// writes are dropped and the next flush fails as `busy`, so the loser has no effect on anything.
    pub fn lease(&self, thread: &Thread) -> Result<Lease, Failure> {
        Lease::new(self, Some(self.0.holds.take(thread)?))
    }

    /// A lease on no thread, for ops that name their own.
    pub fn ledger(&self) -> Result<Lease, Failure> {
        Lease::new(self, None)
    }

    /// Commits `ops`, which need no lease.
    pub async fn commit(&self, ops: Vec<Op>) -> Result<(), Failure> {
        self.ledger()?.release(ops, None).await
    }

    /// Changes what is swapped in `graph`, and stores `upload` with the change.
    pub fn edit_swaps(
        &self,
        graph: &str,
        upload: Option<&Code>,
        edit: impl FnOnce(&mut Swaps) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        Ok(self
            .0
            .engine
            .blocking(|| self.0.session.with(|connection| log::edit_swaps(connection, graph, upload, edit)))?)
    }

    /// Gives free space back. `thorough` first drops all that nothing uses, which takes longer.
    pub async fn shrink(&self, thorough: bool) -> Result<(), Failure> {
        if thorough {
            self.commit(vec![Op::Sweep]).await?;
        }
        Ok(self.0.engine.blocking(|| self.0.engine.shrink(thorough))?)
    }

    /// Fails as `busy` if another process has a role that rules this one out.
    pub fn lock_server(&self, role: Role) -> Result<ServerLock, Failure> {
        self.0.engine.blocking(|| self.0.session.take_role(role))?;
        Ok(ServerLock(self.0.session.clone()))
    }

    /// Whether other machines may be using this store too.
    pub fn is_shared(&self) -> bool {
        self.0.engine.is_shared()
    }

    /// How the processes that share this store wake each other. `None` if it has no way to.
    pub fn signals(&self) -> Option<Signals> {
        self.0.engine.signals()
    }

    fn writer(&self) -> Result<&Writer, Failure> {
        self.0.writer.get_or_init(|| Writer::start(self.0.session.clone())).as_ref().map_err(Clone::clone)
    }
}

impl Drop for ServerLock {
    fn drop(&mut self) {
        self.0.resign();
    }
}
