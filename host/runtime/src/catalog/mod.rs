//! What a server needs of a store beyond any one graph: finding threads, and memory.

use osier_graph::{Failure, Json, MemoryQuery, MemoryWrite};
use osier_store::{CatalogOp, Listing, Op, ServerLock, Store, Thread};
pub use osier_store::{DatedMemory, Order, Role, Search, Standing, now_ms};

use crate::inspect::cut_short;
pub use crate::thread::check_name;
use crate::{Interrupt, Runtime};

/// A store's catalog is one server's or one cluster's, so that no accepted run is carried out twice.
pub struct Catalog {
    store: Store,
    _office: ServerLock,
}

/// A thread, without its state.
pub struct Listed {
    pub name: String,
    /// The graph that it belongs to or, before it has begun, is meant for.
    pub graph: Option<String>,
    /// Whether it has a checkpoint.
    pub has_begun: bool,
    pub metadata: Json,
    pub standing: Standing,
    pub interrupts: Vec<Interrupt>,
    pub error: Option<Failure>,
    /// Milliseconds since 1970.
    pub created: i64,
    pub updated: i64,
    thread: Thread,
}

impl Runtime {
    pub fn catalog(&self, role: Role) -> Result<Catalog, Failure> {
        let store = self.store()?.clone();
        Ok(Catalog { _office: store.lock_server(role)?, store })
    }
}

impl Catalog {
    /// For the run queue, which keeps its own records there.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The threads of this name: one for each graph that has one.
    pub fn threads_named(&self, name: &str) -> Result<Vec<Listed>, Failure> {
        Ok(self.listed(self.store.read(|reader| reader.listings(name))?))
    }

    pub fn search(&self, search: &Search) -> Result<Vec<Listed>, Failure> {
        Ok(self.listed(self.store.read(|reader| reader.search(search))?))
    }

    pub fn count(&self, search: &Search) -> Result<i64, Failure> {
        self.store.read(|reader| reader.count(search))
    }

    /// Makes a thread ahead of its first run. Fails as `input` if the name is taken.
    pub async fn create(&self, name: &str, graph: Option<String>, metadata: Json) -> Result<(), Failure> {
        check_name(name)?;
        self.change(CatalogOp::Create { name: name.to_owned(), graph, metadata }).await
    }

    /// Sets entries of a thread's metadata and, if it has not begun, the graph that it is meant for.
    pub async fn label(&self, thread: &Listed, graph: Option<String>, metadata: Json) -> Result<(), Failure> {
        self.change(CatalogOp::Label { name: thread.name.clone(), graph, metadata }).await
    }

    /// Copies a thread with its history and journals, under a name that is new.
    pub async fn copy(&self, thread: &Listed, to: &str) -> Result<(), Failure> {
        self.change(CatalogOp::Copy { from: Box::new(thread.thread.clone()), to: to.to_owned() }).await
    }

    /// Removes a thread with its runs. Unlike [`Runtime::delete`], it keeps the space for later writes.
    pub async fn delete(&self, thread: &Listed) -> Result<(), Failure> {
        self.store.lease(&thread.thread)?.release(vec![Op::Delete], None).await
    }

    pub fn recall(&self, query: &MemoryQuery) -> Result<Vec<DatedMemory>, Failure> {
        self.store.read(|reader| reader.recall_dated(query))
    }

    pub async fn remember(&self, write: MemoryWrite) -> Result<(), Failure> {
        self.store.commit(vec![Op::Remember(write)]).await
    }

    /// The namespaces of memory that hold a value, in order.
    pub fn namespaces(&self) -> Result<Vec<String>, Failure> {
        self.store.read(osier_store::Reader::namespaces)
    }

    async fn change(&self, change: CatalogOp) -> Result<(), Failure> {
        self.store.commit(vec![change.into()]).await
    }

    fn listed(&self, listings: Vec<Listing>) -> Vec<Listed> {
        let listed = |Listing { thread, graph, metadata }: Listing| {
            let has_begun = !thread.graph.is_empty();
            let is_cut_short = thread.stop.is_none() && has_begun && !self.store.is_busy(&thread);
            let cut_short = is_cut_short.then(cut_short);
            let stop = thread.stop.as_ref().or(cut_short.as_ref());
            Listed {
                name: thread.name.clone(),
                graph,
                has_begun,
                metadata,
                standing: if has_begun { Standing::of(stop) } else { Standing::Done },
                interrupts: stop.iter().flat_map(|stop| &stop.pending).map(Into::into).collect(),
                error: stop.and_then(|stop| stop.error.clone()),
                created: thread.created,
                updated: thread.updated,
                thread,
            }
        };
        listings.into_iter().map(listed).collect()
    }
}
