//! Threads without their state.

use osier_graph::{Failure, FailureKind, Json};
use osier_store::{Listing, RunEnd, Status, Store, Thread, ThreadKey};
use serde::Serialize;

use super::Interrupt;
use crate::{Error, Runtime};

/// How much of the threads' metadata and questions [`Runtime::threads`] reads at a time.
const PAGE_BYTES: usize = 4 << 20;

/// A thread without its state. As JSON it is an item of what `osier threads --json` prints.
#[derive(Clone, Debug, Serialize)]
pub struct ThreadSummary {
    pub thread: String,
    pub status: Status,
    pub checkpoint: String,
    /// Milliseconds since 1970.
    pub created: i64,
    pub updated: i64,
    pub interrupts: Vec<Interrupt>,
    pub error: Option<Failure>,
    /// The graph that it belongs to or, before it has begun, is meant for.
    #[serde(skip)]
    pub graph: Option<String>,
    #[serde(skip)]
    pub metadata: Json,
    #[serde(skip)]
    pub(crate) row: Thread,
}

impl Runtime {
    /// The graph's threads, oldest first.
    pub fn threads(&self) -> Result<Vec<ThreadSummary>, Error> {
        let threads = self.threads_view();
        let Some(store) = threads.store.existing()? else { return Ok(Vec::new()) };
        let keys = store.read(|reader| reader.thread_keys(&self.graph().name))?;
        let mut summaries = Vec::new();
        let mut rest = &keys[..];
        while !rest.is_empty() {
            let (listings, used) = store.read(|reader| reader.listings_by_key(rest, PAGE_BYTES))?;
            summaries.extend(listings.into_iter().map(|listing| ThreadSummary::new(store, listing)));
            rest = &rest[used..];
        }
        Ok(summaries)
    }
}

impl ThreadSummary {
    pub(crate) fn new(store: &Store, listing: Listing) -> Self {
        let Listing { thread, graph, metadata } = listing;
        let end = if has_begun(&thread) { run_end(store, &thread) } else { RunEnd::default() };
        Self {
            thread: thread.name.clone(),
            status: end.status,
            checkpoint: thread.key.label(thread.head),
            created: thread.created,
            updated: thread.updated,
            interrupts: end.pending.iter().map(Interrupt::from).collect(),
            error: end.error,
            graph,
            metadata,
            row: thread,
        }
    }

    /// The user whose thread it is. The operator's threads have none.
    pub fn user(&self) -> Option<&str> {
        self.row.user.as_deref()
    }

    pub fn key(&self) -> ThreadKey {
        self.row.key
    }

    /// Whether it has a checkpoint. A server can create a thread ahead of its first run.
    pub fn has_begun(&self) -> bool {
        has_begun(&self.row)
    }

    /// Whether it reads as failed only because its last run was cancelled or cut short.
    pub fn is_cancelled(&self) -> bool {
        self.error.as_ref().is_some_and(|error| error.kind == FailureKind::Cancelled)
    }
}

fn has_begun(thread: &Thread) -> bool {
    !thread.graph.is_empty()
}

/// How the thread's last run ended, or that it is still running.
pub(super) fn run_end(store: &Store, thread: &Thread) -> RunEnd {
    match &thread.end {
        Some(end) => end.clone(),
        None if store.is_busy(thread) => {
            RunEnd { status: Status::Running, pending: thread.asking.clone(), ..RunEnd::default() }
        }
        None => cut_short(thread),
    }
}

/// The end of a run whose process died before it could write one.
pub(crate) fn cut_short(thread: &Thread) -> RunEnd {
    let error =
        FailureKind::Cancelled.because("the run was cut short before it could finish; resume the thread to go on");
    RunEnd { status: Status::Failed, error: Some(error), pending: thread.asking.clone(), ..RunEnd::default() }
}
