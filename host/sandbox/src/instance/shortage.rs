//! Tells whether any task is queued for an instance or for memory.
//!
//! A task that is waiting for its children gives up its instance then, since they may be among those that are queued.

use tokio::sync::watch;

#[derive(Default)]
pub struct Shortage {
    queued: watch::Sender<usize>,
}

struct Queued<'a>(&'a Shortage);

impl Shortage {
    /// Counts as a shortage for as long as `wait` is pending.
    pub async fn during<T>(&self, wait: impl Future<Output = T>) -> T {
        let mut wait = std::pin::pin!(wait);
        if let std::task::Poll::Ready(value) = futures::poll!(&mut wait) {
            return value;
        }
        self.queued.send_modify(|queued| *queued += 1);
        let _queued = Queued(self);
        wait.await
    }

    pub async fn begins(&self) {
        self.queued.subscribe().wait_for(|&queued| queued > 0).await.expect("the sender is in `self`");
    }
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.0.queued.send_modify(|queued| *queued -= 1);
    }
}
