//! Takes the instance from a guest that is only waiting, when instances or memory are short.
//!
//! The task and its calls go on. When a reply comes, the guest runs again in a new instance, where it is given the same
//! clock readings, random numbers and replies, and so comes to the same point. The run sees nothing of this.
//!
//! A guest that cannot be run again in this way keeps its instance, unless it is waiting for children, which may need
//! it. It then ends as `Suspended`, and the run starts it again from its stored journal once they have ended.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures::future::{BoxFuture, select_all};
use osier_graph::Tenant;

use crate::resources::{MemoryBound, Pool};
use crate::task::{Abort, RunningTask, Wait};

/// A guest keeps its instance for this long, and for twice the processor time that it would take to run again.
const SHORTEST_WAIT: Duration = Duration::from_millis(10);
/// How often a guest that holds less than others looks whether that is still so.
const RECHECK_INTERVAL: Duration = Duration::from_millis(100);
/// Past this many instances in the overflow pool, a waiting guest gives its own up although none is queued.
const CROWD: usize = 256;
/// A task that was without its instance for less than this, as in a stream or a loop of short sleeps, gained little by
/// giving it up. The next time it waits this long first, unless another task is queued.
const WORTHWHILE_WAIT: Duration = Duration::from_secs(1);

/// All that an instance takes.
pub struct Shortage {
    pub memory: Arc<MemoryBound>,
    pub first_slots: Arc<Pool>,
    pub overflow_slots: Arc<Pool>,
    /// How many instances have been given up.
    pub given_up: AtomicU64,
}

pub enum InstanceEnd<T> {
    Returned(T),
    /// The guest is to run again after this wait.
    GivenUp(Wait),
}

/// How a guest would give up its instance now.
#[derive(Clone, Copy, PartialEq)]
enum Release {
    Restart { waiting_since: Instant },
    Suspend,
}

impl Shortage {
    /// Polls `guest` until it returns, or should give up its instance. `last_wait` is how long the wait lasted in which
    /// it last did so.
    pub async fn run_until_needed<T>(
        &self,
        task: &RunningTask,
        last_wait: Option<Duration>,
        mut guest: Pin<&mut impl Future<Output = Result<T, Abort>>>,
    ) -> Result<InstanceEnd<T>, Abort> {
        let mut watched: Option<(Release, BoxFuture<'_, ()>)> = None;
        poll_fn(|cx| {
            if let Poll::Ready(returned) = guest.as_mut().poll(cx) {
                return Poll::Ready(returned.map(InstanceEnd::Returned));
            }
            let Some(release) = possible_release(task) else {
                watched = None;
                return Poll::Pending;
            };
            watched.take_if(|(earlier, _)| *earlier != release);
            let (_, needed) = watched.get_or_insert_with(|| (release, Box::pin(self.needed(task, release, last_wait))));
            std::task::ready!(needed.as_mut().poll(cx));
            self.given_up.fetch_add(1, Relaxed);
            let wait = task.calls.lock().wait.take().filter(|_| release != Release::Suspend);
            Poll::Ready(wait.map(InstanceEnd::GivenUp).ok_or(Abort::Suspended))
        })
        .await
    }

    /// Ends when the task's instance is put to better use elsewhere.
    async fn needed(&self, task: &RunningTask, release: Release, last_wait: Option<Duration>) {
        let tenant = &task.spec.tenant;
        if let Release::Restart { waiting_since } = release {
            tokio::time::sleep_until((waiting_since + SHORTEST_WAIT).into()).await;
            let spent = task.cpu.lock().spent();
            tokio::time::sleep_until((waiting_since + SHORTEST_WAIT + 2 * spent).into()).await;
            if last_wait.is_some_and(|wait| wait < WORTHWHILE_WAIT) {
                let patience = (waiting_since + WORTHWHILE_WAIT).into();
                if tokio::time::timeout_at(patience, self.wanted_from(tenant)).await.is_ok() {
                    return;
                }
            }
            if self.overflow_slots.held() > CROWD && self.overflow_slots.holding(tenant).user > 1 {
                return;
            }
        }
        self.wanted_from(tenant).await;
    }

    /// Ends when a task is queued that `tenant` should make room for.
    async fn wanted_from(&self, tenant: &Tenant) {
        loop {
            let next_waiter = select_all(self.pools().map(|pool| Box::pin(pool.next_waiter())));
            if self.is_wanted_from(tenant) {
                return;
            }
            // With none queued, only a new waiter can change the answer. Otherwise any change of the shares can.
            if self.pools().iter().all(|pool| pool.queued() == 0) {
                next_waiter.await;
            } else {
                tokio::time::sleep(RECHECK_INTERVAL).await;
            }
        }
    }

    fn is_wanted_from(&self, tenant: &Tenant) -> bool {
        self.pools().iter().any(|pool| pool.is_wanted_from(tenant))
    }

    fn pools(&self) -> [&Arc<Pool>; 4] {
        [&self.memory.guests, &self.memory.overdraft, &self.first_slots, &self.overflow_slots]
    }
}

fn possible_release(task: &RunningTask) -> Option<Release> {
    if task.can_restart() {
        let waiting_since = task.calls.lock().wait.as_ref()?.since;
        return Some(Release::Restart { waiting_since });
    }
    (task.children.lock().running > 0).then_some(Release::Suspend)
}
