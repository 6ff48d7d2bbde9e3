//! What a server needs of a store beyond any one graph: finding threads, and memory.

use osier_capabilities::MemoryEmbedder;
use osier_graph::{Embeddings, Failure, HostVariables, Json, MemoryIndex, MemoryItem, MemoryQuery, MemoryWrite, Ttl};
use osier_store::{CatalogOp, Listing, Op, ServerLock, Store};
pub use osier_store::{
    MemoryPage, NamespaceQuery, Order, ReadLimits, Role, RowsSize, Search, StoreStats, ThreadKey, ThreadSize, now_ms,
};

pub use crate::sweep::{Sweeper, Swept};
pub use crate::thread::check_name;
use crate::{Runtime, ThreadSummary};

/// Only one server or one cluster holds a store's lock at a time, so that no accepted run is carried out twice.
///
/// The methods that are not `async` wait for the store.
pub struct Catalog {
    store: Store,
    embedder: MemoryEmbedder,
    lock: Option<ServerLock>,
}

impl Runtime {
    pub fn catalog(&self, role: Role) -> Result<Catalog, Failure> {
        Ok(Catalog { lock: Some(self.store()?.lock_server(role)?), ..self.unlocked_catalog()? })
    }

    /// For a process that shares the store with others, and so may neither take up nor leave unfinished runs.
    pub fn unlocked_catalog(&self) -> Result<Catalog, Failure> {
        self.threads_view().store.is_served.store(true, std::sync::atomic::Ordering::Relaxed);
        Ok(Catalog { store: self.store()?.clone(), embedder: MemoryEmbedder::default(), lock: None })
    }
}

impl Catalog {
    pub fn has_lock(&self) -> bool {
        self.lock.is_some()
    }

    /// For the run queue, which keeps its own records there.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The threads of this name: one for each graph that has one.
    pub fn threads_named(&self, name: &str) -> Result<Vec<ThreadSummary>, Failure> {
        Ok(self.summaries(self.store.read(|reader| reader.listings(name))?))
    }

    /// Whether there is a thread of this name, and it is `user`'s.
    pub fn is_owner(&self, user: &str, name: &str) -> Result<bool, Failure> {
        let owner = self.store.read(|reader| reader.owner_of(name))?;
        Ok(owner.is_some_and(|owner| owner.user.as_deref() == Some(user)))
    }

    /// The keys of the threads that match, for [`Catalog::threads`] to load a few at a time.
    pub fn search(&self, search: &Search) -> Result<Vec<ThreadKey>, Failure> {
        self.store.read(|reader| reader.search(search))
    }

    /// The threads of as many of the first `keys` as fit in `max_bytes`, and how many keys that used.
    pub fn threads(&self, keys: &[ThreadKey], max_bytes: usize) -> Result<(Vec<ThreadSummary>, usize), Failure> {
        let (listings, used) = self.store.read(|reader| reader.listings_by_key(keys, max_bytes))?;
        Ok((self.summaries(listings), used))
    }

    pub fn count(&self, search: &Search) -> Result<i64, Failure> {
        self.store.read(|reader| reader.count(search))
    }

    /// Makes a thread ahead of its first run. Fails as `input` if the name is taken.
    pub async fn create(
        &self,
        name: &str,
        user: Option<&str>,
        graph: Option<String>,
        metadata: Json,
        ttl: Option<Ttl>,
    ) -> Result<(), Failure> {
        check_name(name)?;
        self.change_with_ttl(
            CatalogOp::Create { name: name.to_owned(), user: user.map(str::to_owned), graph, metadata },
            ttl,
        )
        .await
    }

    /// Sets entries of a thread's metadata and, if it has not begun, the graph that it is meant for.
    pub async fn label(
        &self,
        thread: &ThreadSummary,
        graph: Option<String>,
        metadata: Json,
        ttl: Option<Ttl>,
    ) -> Result<(), Failure> {
        self.change_with_ttl(CatalogOp::Label { name: thread.thread.clone(), graph, metadata }, ttl).await
    }

    /// Copies a thread with its history and journals, under a name that is new.
    pub async fn copy(&self, thread: &ThreadSummary, to: &str) -> Result<(), Failure> {
        self.change_with_ttl(CatalogOp::Copy { from: Box::new(thread.row.clone()), to: to.to_owned() }, None).await
    }

    /// Removes a thread with its runs. Unlike [`Runtime::delete`], it keeps the space for later writes.
    pub async fn delete(&self, thread: &ThreadSummary) -> Result<(), Failure> {
        self.store.lease(&thread.row)?.release(vec![Op::Delete], None).await?;
        self.store.sweep().await
    }

    pub fn size(&self, thread: &ThreadSummary) -> Result<ThreadSize, Failure> {
        self.store.read(|reader| reader.thread_size(thread.key()))
    }

    /// The TTL that a thread has in place of its graph's.
    pub fn own_ttl(&self, name: &str) -> Result<Option<Ttl>, Failure> {
        self.store.read(|reader| reader.own_ttl(name))
    }

    pub fn sweeper(&self) -> Sweeper {
        Sweeper::new(self.store.clone())
    }

    /// The results of `query` that come `after` a namespace and key, and that fit in `max_bytes`.
    pub fn recall(
        &self,
        query: &MemoryQuery,
        after: Option<(&str, &str)>,
        max_bytes: usize,
    ) -> Result<MemoryPage, Failure> {
        self.store.read(|reader| reader.recall_page(query, after, max_bytes))
    }

    /// All the results of `query`, which may be a search by meaning.
    pub fn recall_all(&self, query: &MemoryQuery) -> Result<Vec<MemoryItem>, Failure> {
        self.store.read(|reader| reader.recall(query))
    }

    /// The vectors for a write or a search, from the model of a graph's index.
    pub async fn embed(
        &self,
        index: &MemoryIndex,
        variables: &HostVariables,
        texts: &[String],
    ) -> Result<Embeddings, Failure> {
        self.embedder.embed(index, variables, texts).await
    }

    pub async fn remember(&self, write: MemoryWrite) -> Result<(), Failure> {
        self.store.commit(vec![Op::Remember(write)]).await
    }

    /// Starts the TTLs of the values with these namespaces and keys again.
    pub async fn refresh_memory(&self, names: Vec<(String, String)>) -> Result<(), Failure> {
        self.store
            .commit(names.into_iter().map(|(namespace, key)| Op::RefreshMemory { namespace, key }).collect())
            .await
    }

    /// The namespaces of memory that hold a value, in order.
    pub fn namespaces(&self, query: &NamespaceQuery) -> Result<Vec<String>, Failure> {
        self.store.read(|reader| reader.namespaces(query))
    }

    async fn change_with_ttl(&self, change: CatalogOp, ttl: Option<Ttl>) -> Result<(), Failure> {
        let set_ttl = ttl.map(|ttl| CatalogOp::SetTtl { name: change.thread().to_owned(), ttl });
        self.store.commit([change].into_iter().chain(set_ttl).map(Op::from).collect()).await
    }

    fn summaries(&self, listings: Vec<Listing>) -> Vec<ThreadSummary> {
        listings.into_iter().map(|listing| ThreadSummary::new(&self.store, listing)).collect()
    }
}
