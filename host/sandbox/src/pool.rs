//! Shares out instance slots and guest memory. Work that does not fit waits its turn.
//!
//! Memory is charged as it grows, so tasks that each hold some could all be waiting for more. To rule
//! that out, one task at a time may overdraw, up to its own limit, and so always reaches its end.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use osier_graph::Failure;
use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore, SemaphorePermit};
use wasmtime::ResourceLimiterAsync;

use crate::limits::{self, passed, passed_own, size};
use crate::session::Session;
use crate::spares;

/// For loading plugins, which must not wait behind tasks.
const LOADING_SLOTS: u32 = 16;
/// Reducers cannot wait at all.
const REDUCER_SLOTS: u32 = 80;
pub const RESERVED_SLOTS: u32 = LOADING_SLOTS + REDUCER_SLOTS + spares::SLOTS;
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

enum Granted {
    Pages(OwnedSemaphorePermit),
    Overdraft(OwnedSemaphorePermit),
}

impl Pool {
    pub fn new() -> Self {
        Self { pages: Arc::new(Semaphore::new(TOTAL_PAGES)), overdraft: Arc::new(Semaphore::new(1)) }
    }

    async fn wait_for(&self, pages: u32) -> Result<Granted, AcquireError> {
        tokio::select! {
            biased;
            pages = self.pages.clone().acquire_many_owned(pages) => pages.map(Granted::Pages),
            overdraft = self.overdraft.clone().acquire_owned() => overdraft.map(Granted::Overdraft),
        }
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

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub async fn grow(&mut self, bytes: usize) -> wasmtime::Result<()> {
        self.bytes = self.bytes.saturating_add(bytes);
        self.check()?;
        let count = self.bytes.saturating_sub(self.covered).div_ceil(PAGE_BYTES);
        let Some(pool) = self.pool.as_ref().filter(|_| count > 0) else { return Ok(()) };
        self.covered = self.covered.saturating_add(count.saturating_mul(PAGE_BYTES));
        let count = u32::try_from(count)?;
        let granted = match pool.pages.clone().try_acquire_many_owned(count) {
            Ok(pages) => Granted::Pages(pages),
            Err(_) => {
                self.session.queued.store(true, Relaxed);
                let granted = Box::pin(pool.wait_for(count)).await?;
                self.session.queued.store(false, Relaxed);
                granted
            }
        };
        match (granted, &mut self.pages) {
            (Granted::Pages(pages), Some(held)) => held.merge(pages),
            (Granted::Pages(pages), None) => self.pages = Some(pages),
            (Granted::Overdraft(overdraft), _) => (self.overdraft, self.pool) = (Some(overdraft), None),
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
