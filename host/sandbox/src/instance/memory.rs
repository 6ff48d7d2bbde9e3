//! Holds each instance to its node's memory limit, and all instances together to the pool's.
//!
//! Memory is charged as it grows, so tasks that each hold some could deadlock waiting for more. To
//! prevent that, one task at a time may overdraw the pool, up to its own limit, and so always finishes.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use osier_graph::Failure;
use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore};
use wasmtime::ResourceLimiterAsync;

use super::Shortage;
use crate::limits::{self, passed, passed_node_limit, size};
use crate::task::RunningTask;

const PAGE_BYTES: usize = 64 << 10;
/// 4 GiB, over all tasks.
const TOTAL_PAGES: usize = 1 << 16;

/// The memory that all tasks share.
pub struct MemoryPool {
    pages: Arc<Semaphore>,
    overdraft: Arc<Semaphore>,
    /// Of this memory, or of any engine's instances.
    pub shortage: Shortage,
}

enum PoolPermit {
    Pages(OwnedSemaphorePermit),
    Overdraft(OwnedSemaphorePermit),
}

impl MemoryPool {
    pub fn new() -> Self {
        Self {
            pages: Arc::new(Semaphore::new(TOTAL_PAGES)),
            overdraft: Arc::new(Semaphore::new(1)),
            shortage: Shortage::default(),
        }
    }

    async fn wait_for(&self, pages: u32) -> Result<PoolPermit, AcquireError> {
        tokio::select! {
            biased;
            pages = self.pages.clone().acquire_many_owned(pages) => pages.map(PoolPermit::Pages),
            overdraft = self.overdraft.clone().acquire_owned() => overdraft.map(PoolPermit::Overdraft),
        }
    }
}

/// One instance's memories and tables, held to the node's limit and charged to the pool.
pub struct MemoryLimiter {
    task: Arc<RunningTask>,
    /// `None` if the instance is not charged to the pool, or holds the overdraft.
    pool: Option<Arc<MemoryPool>>,
    bytes: usize,
    /// How far `bytes` can go before the pool is charged again.
    covered: usize,
    pages: Option<OwnedSemaphorePermit>,
    overdraft: Option<OwnedSemaphorePermit>,
}

impl MemoryLimiter {
    /// The first `shared` bytes are not charged, because all instances of the plugin map them from one image.
    pub fn new(task: Arc<RunningTask>, pool: Option<Arc<MemoryPool>>, shared: usize) -> Self {
        Self { task, pool, bytes: 0, covered: shared, pages: None, overdraft: None }
    }

    /// Fails once the instance has asked for more than its limit.
    pub fn check(&self) -> Result<(), Failure> {
        let limit = usize::try_from(self.task.spec.limits.memory).unwrap_or(usize::MAX);
        if self.bytes > limit { Err(passed_node_limit("memory", size(limit))) } else { Ok(()) }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub async fn grow(&mut self, bytes: usize) -> wasmtime::Result<()> {
        self.bytes = self.bytes.saturating_add(bytes);
        self.check()?;
        let count = self.bytes.saturating_sub(self.covered).div_ceil(PAGE_BYTES);
        let Some(pool) = &self.pool else { return Ok(()) };
        if count == 0 {
            return Ok(());
        }
        self.covered = self.covered.saturating_add(count.saturating_mul(PAGE_BYTES));
        let count = u32::try_from(count)?;
        let granted = match pool.pages.clone().try_acquire_many_owned(count) {
            Ok(pages) => PoolPermit::Pages(pages),
            Err(_) => {
                self.task.is_queued.store(true, Relaxed);
                let granted = Box::pin(pool.shortage.during(pool.wait_for(count))).await?;
                self.task.is_queued.store(false, Relaxed);
                granted
            }
        };
        match (granted, &mut self.pages) {
            (PoolPermit::Pages(pages), Some(held)) => held.merge(pages),
            (PoolPermit::Pages(pages), None) => self.pages = Some(pages),
            (PoolPermit::Overdraft(overdraft), _) => {
                self.overdraft = Some(overdraft);
                self.pool = None;
            }
        }
        Ok(())
    }
}

#[async_trait]
impl ResourceLimiterAsync for MemoryLimiter {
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
