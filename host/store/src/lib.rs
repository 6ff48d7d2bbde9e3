//! Osier's durable log: threads, their checkpoints, what their unfinished tasks have done, and memory.
//!
//! A run writes through a [`Lease`] and does not wait: one thread commits what every run has queued, many steps to a
//! transaction. A run waits, with [`Lease::flush`], only before something leaves the host. It reads through
//! [`Store::read`], which gives one consistent snapshot.
//!
//! | Module | Has |
//! |---|---|
//! | `lease`, `claims` | The right to write a thread |
//! | `writer` | The queue of writes, and the thread that commits them |
//! | `log` | The statements that write, and in `fence` the check that a lease may |
//! | `reader` | The statements that read |
//! | `health` | Counts of commits and errors, and the checks of a readiness probe |
//! | `copy` | Backups, and copies from one store to another |
//! | `backend` | Connections, locks and schemas, which differ between SQLite and Postgres |

mod assistant;
mod backend;
mod catalog;
mod claims;
mod code;
mod copy;
mod cron;
mod dispatch;
mod health;
mod lease;
mod listing;
mod location;
mod log;
mod op;
mod question;
mod reader;
mod record;
mod run;
#[cfg(test)]
mod tests;
mod timer;
mod vectors;
mod webhook;
mod write_connection;
mod writer;

use std::sync::{Arc, OnceLock};

pub use assistant::{Assistant, AssistantFilter, AssistantOp, AssistantOrder, AssistantVersion};
use backend::Backend;
pub use backend::{Role, Signals, Topic};
pub use catalog::*;
use claims::Claims;
pub use code::{NodeSwaps, Pin, StoredCode, Swaps};
pub use copy::{Copied, back_up, copy};
pub use cron::{CRON_TIMER, Cron, CronFilter, CronOp, CronOrder, Firing};
pub use dispatch::*;
pub use health::StoreStats;
pub use lease::{Lease, Receipt};
pub use listing::*;
pub use location::{Location, is_store_file};
pub use op::*;
use osier_graph::{Code, Failure, FailureKind};
pub use question::{QuestionOp, TimedOutQuestion};
pub use reader::{
    IdleThreads, MAX_RECALL_BYTES, MemoryPage, NamespaceQuery, ReadLimits, Reader, RowsSize, ThreadSize, spawn_reads,
};
pub use record::*;
pub use run::{AttemptCount, QueuedRun, RunOp, RunOutcome, RunPlace, RunProgress, RunRecord, Stage, ThreadBefore};
pub use timer::{DEADLINE_TIMER, DormantRun, RUN_TIMER, Timer, TimerOp};
pub use webhook::{WEBHOOK_TIMER, Webhook, WebhookOp, WebhookReport};
use write_connection::WriteConnection;
use writer::Writer;

/// An open store. Clones share it, and dropping the last one commits all that is queued.
#[derive(Clone)]
pub struct Store(Arc<StoreParts>);

struct StoreParts {
    backend: Arc<dyn Backend>,
    write_connection: Arc<WriteConnection>,
    /// Started by the first lease, so that inspecting a store never writes to it.
    writer: OnceLock<Result<Writer, Failure>>,
    claims: Arc<Claims>,
}

/// This process's [`Role`] in carrying out a store's accepted runs. It lasts until this is dropped.
pub struct ServerLock(Arc<WriteConnection>);

/// A store's reserve of disk space, in use. Dropping this sets it aside again, so that runs cannot use it up after a
/// deletion that failed.
pub struct RoomToDelete(Arc<dyn Backend>);

impl Store {
    /// Opens a store, making it if there is none.
    pub fn open(location: &Location) -> Result<Self, Failure> {
        Ok(Self::on(backend::open(location)?))
    }

    fn on(backend: Arc<dyn Backend>) -> Self {
        let write_connection = Arc::new(WriteConnection::new(backend.clone()));
        Self(Arc::new(StoreParts { backend, write_connection, writer: OnceLock::new(), claims: Arc::default() }))
    }

    /// Runs `query` on one consistent view of what has been committed, within this thread's [`ReadLimits`].
    ///
    /// `query` may be run again, as when the connection is lost. It must not call `read` itself, since it could wait
    /// for the pool while it holds the last connection.
    pub fn read<T>(&self, query: impl Fn(&Reader) -> Result<T, Failure>) -> Result<T, Failure> {
        let StoreParts { backend, write_connection, claims, .. } = &*self.0;
        let outcome = backend.blocking(|| reader::read(&**backend, write_connection.owner, claims, query));
        outcome.inspect_err(|failure| write_connection.health.read_failed(failure))
    }

    /// Whether a run was writing `thread` in the snapshot that it was read from, or one of this process is now.
    ///
    /// If not, and the thread has no record of how its last run ended, that run was cut short.
    pub fn is_busy(&self, thread: &Thread) -> bool {
        thread.is_held_elsewhere || self.0.claims.contains(thread)
    }

    /// Fails as `busy` if the thread [is busy](Self::is_busy).
    pub fn check_free(&self, thread: &Thread) -> Result<(), Failure> {
        if self.is_busy(thread) { Err(claims::busy(&thread.name)) } else { Ok(()) }
    }

    /// Fails as `busy` if a server that is up has a dormant run of the thread. Such a run holds no lease.
    pub fn check_no_dormant_run(&self, thread: &str) -> Result<(), Failure> {
        if self.read(|reader| reader.dormant_runs(thread))?.is_empty() {
            return Ok(());
        }
        match self.lock_server(Role::Sole) {
            Err(failure) if failure.kind == FailureKind::Busy => Err(FailureKind::Busy.because(format!(
                "thread `{thread}` is busy: a server has a run of it that is asleep or scheduled. Cancel that run first"
            ))),
            locked => locked.map(drop),
        }
    }

    /// Takes the sole right to write `thread`, as it was read or as [`Thread::new`] made it.
    ///
    /// The claim commits with the lease's first writes. If another process got there first, those
    /// writes are dropped and the next flush fails as `busy`, so the loser has no effect on anything.
    pub fn lease(&self, thread: &Thread) -> Result<Lease, Failure> {
        Lease::new(self, Some(self.0.claims.take(thread)?))
    }

    /// A lease on no thread, for a series of ops that each name the rows they change.
    pub fn threadless_lease(&self) -> Result<Lease, Failure> {
        Lease::new(self, None)
    }

    /// Commits `ops`, which need no lease.
    pub async fn commit(&self, ops: Vec<Op>) -> Result<(), Failure> {
        self.threadless_lease()?.release(ops, None).await
    }

    /// Changes what is swapped in `graph`, and stores `upload` with the change.
    pub fn edit_swaps(
        &self,
        graph: &str,
        upload: Option<&Code>,
        edit: impl FnOnce(&mut Swaps) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let StoreParts { backend, write_connection, .. } = &*self.0;
        Ok(backend.blocking(|| write_connection.with(|connection| log::edit_swaps(connection, graph, upload, edit)))?)
    }

    /// Deletes, a piece at a time, expired memory and cached results, unused plugins, and the rest of deleted threads.
    pub async fn sweep(&self) -> Result<(), Failure> {
        while self.read(Reader::has_garbage)? {
            self.commit(vec![Op::Sweep]).await?;
        }
        Ok(())
    }

    /// Gives free space back. `thorough` takes longer.
    pub fn shrink(&self, thorough: bool) -> Result<(), Failure> {
        Ok(self.0.backend.blocking(|| self.0.backend.shrink(thorough))?)
    }

    /// Makes room to delete. `None` unless the disk is nearly full. Call [`Store::shrink`] before dropping the result.
    #[must_use]
    pub fn make_room(&self) -> Option<RoomToDelete> {
        self.0.backend.release_reserve().then(|| RoomToDelete(self.0.backend.clone()))
    }

    /// Fails as `busy` if another process has a role that rules this one out.
    pub fn lock_server(&self, role: Role) -> Result<ServerLock, Failure> {
        self.0.backend.blocking(|| self.0.write_connection.take_role(role))?;
        Ok(ServerLock(self.0.write_connection.clone()))
    }

    /// Whether other machines may be using this store too.
    pub fn is_shared(&self) -> bool {
        self.0.backend.is_shared()
    }

    /// How the processes that share this store wake each other. `None` if it has no way to.
    pub fn signals(&self) -> Option<Signals> {
        self.0.backend.signals()
    }

    fn writer(&self) -> Result<&Writer, Failure> {
        self.0.writer.get_or_init(|| Writer::start(self.0.write_connection.clone())).as_ref().map_err(Clone::clone)
    }
}

impl Drop for RoomToDelete {
    fn drop(&mut self) {
        self.0.restore_reserve();
    }
}

impl Drop for ServerLock {
    fn drop(&mut self) {
        self.0.give_up_role();
    }
}
