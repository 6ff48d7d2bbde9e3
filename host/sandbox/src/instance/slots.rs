//! Counts the instances that one engine has room for. Work that does not fit waits.

use std::sync::Arc;

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::engine::LOADING_SLOTS;
use crate::resources::Pool;

pub struct InstanceSlots {
    pub tasks: Arc<Pool>,
    loading: Semaphore,
}

impl InstanceSlots {
    pub fn new(tasks: Arc<Pool>) -> Self {
        Self { tasks, loading: Semaphore::new(LOADING_SLOTS as usize) }
    }

    pub async fn for_loading(&self, count: u32) -> SemaphorePermit<'_> {
        self.loading.acquire_many(count).await.expect("slots are never closed")
    }
}
