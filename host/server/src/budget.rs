//! A bound on the bytes that many requests hold at once.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

#[derive(Clone)]
pub struct ByteBudget {
    free: Arc<Semaphore>,
    total: usize,
}

/// Bytes that go back to their budget when this is dropped.
pub struct Charge {
    permit: OwnedSemaphorePermit,
}

impl Charge {
    /// Gives back all but `bytes`.
    pub fn shrink_to(&mut self, bytes: usize) {
        drop(self.permit.split(self.permit.num_permits().saturating_sub(bytes)));
    }
}

impl ByteBudget {
    pub fn new(total: usize) -> Self {
        Self { free: Arc::new(Semaphore::new(total)), total }
    }

    /// Waits in order of arrival for `bytes`. A charge larger than the budget takes all of it.
    pub async fn charge(&self, bytes: usize) -> Charge {
        let bytes = u32::try_from(bytes.min(self.total)).unwrap_or(u32::MAX);
        Charge { permit: self.free.clone().acquire_many_owned(bytes).await.expect("the semaphore is never closed") }
    }
}
