//! Counts the instances that one engine has room for. Work that does not fit waits.

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::engine::LOADING_SLOTS;

pub struct InstanceSlots {
    tasks: Semaphore,
    loading: Semaphore,
}

impl InstanceSlots {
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
