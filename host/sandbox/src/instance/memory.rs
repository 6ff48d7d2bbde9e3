//! Holds each instance to its node's memory limit, and charges its tenant for what it takes.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use osier_graph::{Failure, Tenant};
use wasmtime::ResourceLimiterAsync;

use crate::limits::{self, MIB, passed, passed_node_limit, size};
use crate::resources::{HostBytes, MemoryBound, Overdraft, Permit};
use crate::task::RunningTask;

/// About what an instance takes beside its memories: its stack, and what it writes of a shared image.
const INSTANCE_BYTES: usize = MIB / 2;
/// Charging in steps spares most tasks a second visit to the pool.
const STEP_BYTES: usize = MIB;

/// One instance's memories and tables.
pub struct MemoryLimiter {
    task: Arc<RunningTask>,
    bytes: usize,
    shared: usize,
    charged: usize,
    permit: Option<Permit>,
    overdraft: Option<Overdraft>,
    host_charge: Option<Box<HostCharge>>,
}

struct HostCharge {
    bound: Arc<MemoryBound>,
    tenant: Tenant,
    bytes: HostBytes,
}

impl MemoryLimiter {
    /// The first `shared` bytes are not charged, because all instances of the plugin map them from one image.
    pub fn new(task: Arc<RunningTask>, shared: usize) -> Self {
        Self { task, bytes: 0, shared, charged: 0, permit: None, overdraft: None, host_charge: None }
    }

    /// For a reducer. It cannot queue for memory, since it holds a lock that the tasks which have memory may need. So it
    /// counts as memory that the host keeps for `tenant`, and fails if that is short.
    pub fn without_waiting(self, bound: Arc<MemoryBound>, tenant: Tenant) -> Self {
        Self { host_charge: Some(Box::new(HostCharge { bound, tenant, bytes: HostBytes::default() })), ..self }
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
        if let Some(HostCharge { bound, tenant, bytes }) = self.host_charge.as_deref_mut() {
            bytes.set(bound, tenant, self.bytes.saturating_sub(self.shared) / STEP_BYTES * STEP_BYTES)?;
        }
        let Some(memory) = &self.task.memory else { return Ok(()) };
        let needed = (self.bytes.saturating_sub(self.shared) + INSTANCE_BYTES).next_multiple_of(STEP_BYTES);
        let more = needed - std::mem::replace(&mut self.charged, needed);
        if more == 0 {
            return Ok(());
        }
        if self.overdraft.is_none() {
            match memory.try_take(&self.task.spec.tenant, more) {
                Some(permit) => self.keep(permit),
                None => Box::pin(self.wait_for(memory.clone(), more)).await,
            }
        }
        if let Some(overdraft) = &mut self.overdraft {
            overdraft.add(more);
        }
        Ok(())
    }

    /// Takes `bytes` or the overdraft, whichever is free first.
    async fn wait_for(&mut self, memory: Arc<MemoryBound>, bytes: usize) {
        let task = self.task.clone();
        task.is_queued.store(true, Relaxed);
        tokio::select! {
            biased;
            permit = memory.guests.take(&task.spec.tenant, bytes) => self.keep(permit),
            overdraft = memory.overdraw(&task.spec.tenant) => self.overdraft = Some(overdraft),
        }
        task.is_queued.store(false, Relaxed);
    }

    fn keep(&mut self, permit: Permit) {
        match &mut self.permit {
            Some(held) => held.merge(permit),
            None => self.permit = Some(permit),
        }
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
