//! Makes instances in advance, on another core, while a run takes one short step after another.
//!
//! Dropping a used instance and making a new one is half the cost of such a step. So a task queues its
//! used instance, and a helper thread replaces it with a fresh one of the same plugin: a *spare*. A
//! spare has never run a task or called the host, so it is identical to the instance that the next task
//! would have made. If no spare is ready, the task makes its own.
//!
//! Spares expire within milliseconds and the helper then exits, so an idle process holds none.

#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::{Duration, Instant};

use futures::FutureExt as _;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::guest::Guest;
use super::linked::LinkedPlugin;
use super::store::Instance;
use crate::engine::SPARE_SLOTS as SLOTS;
use crate::task::RunningTask;

/// Waking the helper costs a good part of a step, so it is woken for this many at a time.
const BATCH: usize = SLOTS as usize / 2;
const MAX_AGE: Duration = Duration::from_millis(20);
/// Used instances are queued after a streak of this many tasks, each of which ended alone and within `PACE` of
/// the one before. The pace also bounds the work that a spare does as it starts, and the memory that a used one holds.
const STREAK: u32 = 8;
const PACE: Duration = Duration::from_millis(2);
/// Resetting an image of this size takes long enough that it is worth waking the helper for one instance.
const LARGE_IMAGE_BYTES: usize = 64 << 20;

static HAS_OTHER_CORES: LazyLock<bool> = LazyLock::new(|| thread::available_parallelism().is_ok_and(|n| n.get() > 1));

pub struct Spares {
    queues: Mutex<SpareQueues>,
    /// How many instances are queued or being replaced by the helper. It rises only under the queues' lock.
    held: AtomicU32,
    has_work: Condvar,
    /// The task that an instance refers to while no real task has it.
    placeholder_task: Arc<RunningTask>,
}

#[derive(Default)]
struct SpareQueues {
    used: VecDeque<(Arc<LinkedPlugin>, Instance)>,
    /// Oldest first.
    ready: VecDeque<Spare>,
    has_helper: bool,
}

struct Spare {
    instance: Instance,
    plugin: Arc<LinkedPlugin>,
    made: Instant,
}

impl Spares {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            queues: Mutex::default(),
            held: AtomicU32::new(0),
            has_work: Condvar::new(),
            placeholder_task: RunningTask::isolated(),
        })
    }

    pub fn take(&self, linked: &Arc<LinkedPlugin>) -> Option<Instance> {
        if self.held.load(Relaxed) == 0 {
            return None;
        }
        let ready = &mut self.queues.lock().ready;
        let spare = ready.remove(ready.iter().position(|spare| Arc::ptr_eq(&spare.plugin, linked))?)?;
        self.held.fetch_sub(1, Relaxed);
        Some(spare.instance)
    }

    /// Discards an instance whose call has returned: on the helper if that pays, or else here and now.
    ///
    /// `is_alone` says that no other guest is running, and so that another core is likely to be free.
    pub fn discard(self: &Arc<Self>, linked: &Arc<LinkedPlugin>, instance: Instance, is_alone: bool) {
        // There is no streak to bound the memory of large instances, so at most two are held.
        let is_large = linked.needs.image_bytes >= LARGE_IMAGE_BYTES;
        let pays = if is_large { is_alone && self.held.load(Relaxed) < 2 } else { extend_streak(is_alone) };
        if pays && *HAS_OTHER_CORES {
            self.recycle(linked, instance);
        }
    }

    fn recycle(self: &Arc<Self>, linked: &Arc<LinkedPlugin>, mut instance: Instance) {
        if !instance.is_self_contained || linked.needs.slots > 1 {
            return;
        }
        // Drop the reference to the real task now, because it keeps the whole run alive.
        instance.replace_guest(Guest::uncharged(&self.placeholder_task));
        let mut queues = self.queues.lock();
        if !queues.has_helper {
            let spares = self.clone();
            match thread::Builder::new().name("osier-spares".into()).spawn(move || spares.run_helper()) {
                Ok(_) => queues.has_helper = true,
                Err(error) => tracing::debug!(%error, "the thread that makes spare instances could not start"),
            }
        }
        if !queues.has_helper || self.held.load(Relaxed) == SLOTS {
            return;
        }
        self.held.fetch_add(1, Relaxed);
        queues.used.push_back((linked.clone(), instance));
        let is_due = queues.used.len() >= BATCH || linked.needs.image_bytes >= LARGE_IMAGE_BYTES;
        drop(queues);
        if is_due {
            self.has_work.notify_one();
        }
    }

    fn run_helper(&self) {
        let mut queues = self.queues.lock();
        loop {
            if let Some(stale) = queues.ready.pop_front_if(|spare| spare.made.elapsed() > MAX_AGE) {
                MutexGuard::unlocked(&mut queues, || drop(stale));
                self.held.fetch_sub(1, Relaxed);
            } else if let Some((linked, used)) = queues.used.pop_front() {
                match MutexGuard::unlocked(&mut queues, || self.replace(linked, used)) {
                    Some(spare) => queues.ready.push_back(spare),
                    None => _ = self.held.fetch_sub(1, Relaxed),
                }
            } else if self.has_work.wait_for(&mut queues, MAX_AGE).timed_out() && self.held.load(Relaxed) == 0 {
                queues.has_helper = false;
                return;
            }
        }
    }

    /// Returns `None` if the new instance yields or calls the host as it starts.
    fn replace(&self, linked: Arc<LinkedPlugin>, used: Instance) -> Option<Spare> {
        drop(used);
        let instance = Instance::new(&linked, Guest::uncharged(&self.placeholder_task)).now_or_never()?.ok()?;
        instance.is_self_contained.then(|| Spare { instance, plugin: linked, made: Instant::now() })
    }
}

/// Notes that a task has ended on this thread, and says whether the thread is on a streak.
fn extend_streak(is_alone: bool) -> bool {
    thread_local! {
        /// Its length, and when its last task ended.
        static CURRENT: Cell<Option<(u32, Instant)>> = const { Cell::new(None) };
    }
    if !is_alone {
        CURRENT.set(None);
        return false;
    }
    let now = Instant::now();
    let length = match CURRENT.get() {
        Some((length, last)) if now - last < PACE => STREAK.min(length + 1),
        _ => 0,
    };
    CURRENT.set(Some((length, now)));
    length == STREAK
}
