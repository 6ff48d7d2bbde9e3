//! Shares out instance slots and guest memory. Work that does not fit waits its turn.
//!
//! Memory is charged as it grows, so tasks that each hold some could all be waiting for more. To rule
//! that out, one task at a time may overdraw, up to its own limit, and so always reaches its end.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use osier_graph::Failure;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};
use wasmtime::ResourceLimiterAsync;

use crate::limits::{self, passed, passed_own, size};
use crate::session::Session;

/// For loading plugins, which must not wait behind tasks.
const LOADING_SLOTS: u32 = 16;
/// The rest of these are for reducers, which cannot wait at all.
pub const RESERVED_SLOTS: u32 = LOADING_SLOTS + 80;
/// A slot also holds one memory.
pub const TABLES_PER_SLOT: u32 = 3;

const PAGE_BYTES: usize = 64 << 10;
/// 4 GiB, over all tasks.
const TOTAL_PAGES: usize = 1 << 16;

/// The instances that one engine has room for.
pub struct Slots {
    tasks: Semaphore,
    loading: Semaphore,
}

impl Slots {
    pub fn new(tasks: u32) -> Self {
        Self { tasks: Semaphore::new(tasks as usize), loading: Semaphore::new(LOADING_SLOTS as usize) }
    }

    pub fn try_for_task(&self, count: u32) -> Option<SemaphorePermit<'_>> {
        self.tasks.try_acquire_many(count).ok()
    }

    pub async fn for_task(&self, count: u32) -> SemaphorePermit<'_> {
        self.tasks.acquire_many(count).await.expect("slots are never closed")
    }

    pub async fn for_loading(&self, count: u32) -> SemaphorePermit<'_> {
        self.loading.acquire_many(count).await.expect("slots are never closed")
    }
}

/// The memory that all tasks share.
pub struct Pool {
    pages: Arc<Semaphore>,
    overdraft: Arc<Semaphore>,
}

impl Pool {
    pub fn new() -> Self {
        Self { pages: Arc::new(Semaphore::new(TOTAL_PAGES)), overdraft: Arc::new(Semaphore::new(1)) }
    }
}

/// One instance's memories and tables, held to the node's limit and charged to the pool.
pub struct Footprint {
    session: Arc<Session>,
    /// `None` once the instance no longer has to ask.
    pool: Option<Arc<Pool>>,
    bytes: usize,
    /// How far `bytes` can go before the pool is charged again.
    covered: usize,
    pages: Option<OwnedSemaphorePermit>,
    overdraft: Option<OwnedSemaphorePermit>,
}

impl Footprint {
    /// `shared` bytes are free, being mapped from an image that all instances of the plugin use.
    pub fn new(session: Arc<Session>, pool: Option<Arc<Pool>>, shared: usize) -> Self {
        Self { session, pool, bytes: 0, covered: shared, pages: None, overdraft: None }
    }

    /// Fails once the instance has asked for more than its limit.
    pub fn check(&self) -> Result<(), Failure> {
        let limit = usize::try_from(self.session.task.limits.memory).unwrap_or(usize::MAX);
        if self.bytes > limit { Err(passed_own("memory", size(limit))) } else { Ok(()) }
    }

    async fn grow(&mut self, bytes: usize) -> wasmtime::Result<()> {
        self.bytes = self.bytes.saturating_add(bytes);
        self.check()?;
        let count = self.bytes.saturating_sub(self.covered).div_ceil(PAGE_BYTES);
        let Some(pool) = self.pool.as_ref().filter(|_| count > 0) else { return Ok(()) };
        self.covered = self.covered.saturating_add(count.saturating_mul(PAGE_BYTES));
        let count = u32::try_from(count)?;
        let pages = match pool.pages.clone().try_acquire_many_owned(count) {
            Ok(pages) => Some(pages),
            Err(_) => {
                self.session.queued.store(true, Relaxed);
                let pages = tokio::select! {
                    biased;
                    pages = pool.pages.clone().acquire_many_owned(count) => Some(pages?),
                    overdraft = pool.overdraft.clone().acquire_owned() => {
                        self.overdraft = Some(overdraft?);
                        None
                    }
                };
                self.session.queued.store(false, Relaxed);
                pages
            }
        };
        match (pages, &mut self.pages) {
            (Some(pages), Some(held)) => held.merge(pages),
            (Some(pages), None) => self.pages = Some(pages),
            (None, _) => self.pool = None,
        }
        Ok(())
    }
}

#[async_trait]
impl ResourceLimiterAsync for Footprint {
    async fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.grow(desired.saturating_sub(current)).await?;
        Ok(true)
    }

    async fn table_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        if desired > limits::TABLE_ELEMENTS {
            return Err(passed("table", format_args!("{} elements", limits::TABLE_ELEMENTS)).into());
        }
        self.grow(desired.saturating_sub(current) * size_of::<usize>()).await?;
        Ok(true)
    }
}
