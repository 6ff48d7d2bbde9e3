//! Discards used instances and makes new ones on another core, while a run takes one short step after another.
//!
//! That is half the cost of such a step. A task hands in its instance, and a helper thread puts a fresh one
//! of the same plugin in its place: a *spare*. A spare has met no task and made no call to the host, so it
//! is the very instance that the next task would have made. With none ready, the task makes its own.
//!
//! Spares are few and go stale in milliseconds, and the helper ends with the last, so an idle process holds nothing.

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

use crate::guest::Guest;
use crate::instance::Instance;
use crate::plugin::Linked;
use crate::session::Session;

/// The most instances that are held at once, used or spare.
pub const SLOTS: u32 = 8;
/// Waking the helper costs a good part of a step, so it is woken for this many at a time.
const BATCH: usize = SLOTS as usize / 2;
const SHELF_LIFE: Duration = Duration::from_millis(20);
/// Instances are handed in after a streak of this many tasks, each of which ended alone and within `PACE` of
/// the one before. The pace also bounds the work that a spare does as it starts, and the memory that a used one holds.
const STREAK: u32 = 8;
const PACE: Duration = Duration::from_millis(2);

static HAS_OTHER_CORES: LazyLock<bool> = LazyLock::new(|| thread::available_parallelism().is_ok_and(|n| n.get() > 1));

pub struct Spares {
    shelf: Mutex<Shelf>,
    /// How many instances are on the shelf or in the helper's hands. It rises only under the shelf's lock.
    held: AtomicU32,
    has_work: Condvar,
    /// What an instance is attached to while no task has it.
    nobody: Arc<Session>,
}

#[derive(Default)]
struct Shelf {
    used: VecDeque<(Arc<Linked>, Instance)>,
    /// Oldest first.
    ready: VecDeque<Spare>,
    has_helper: bool,
}

struct Spare {
    instance: Instance,
    of: Arc<Linked>,
    made: Instant,
}

impl Spares {
    pub fn new() -> Arc<Self> {
        let (shelf, held, has_work) = Default::default();
        Arc::new(Self { shelf, held, has_work, nobody: Session::isolated() })
    }

    pub fn take(&self, linked: &Arc<Linked>) -> Option<Instance> {
        if self.held.load(Relaxed) == 0 {
            return None;
        }
        let ready = &mut self.shelf.lock().ready;
        let spare = ready.remove(ready.iter().position(|spare| Arc::ptr_eq(&spare.of, linked))?)?;
        self.held.fetch_sub(1, Relaxed);
        Some(spare.instance)
    }

    /// Discards an instance whose call has returned: on the helper if that pays, or else here and now.
    ///
    /// `is_alone` says that no other guest is running, and so that another core is likely to be free.
    pub fn discard(self: &Arc<Self>, linked: &Arc<Linked>, instance: Instance, is_alone: bool) {
        if extend_streak(is_alone) && *HAS_OTHER_CORES {
            self.hand_in(linked, instance);
        }
    }

    fn hand_in(self: &Arc<Self>, linked: &Arc<Linked>, mut instance: Instance) {
        if !instance.is_self_contained || linked.needs.slots > 1 {
            return;
        }
        // Nothing of the task may outlive it: its session holds the whole run.
        instance.replace_guest(Guest::uncharged(&self.nobody));
        let mut shelf = self.shelf.lock();
        if !shelf.has_helper {
            let spares = self.clone();
            shelf.has_helper = thread::Builder::new().name("osier-spares".into()).spawn(move || spares.help()).is_ok();
        }
        if !shelf.has_helper || self.held.load(Relaxed) == SLOTS {
            return;
        }
        self.held.fetch_add(1, Relaxed);
        shelf.used.push_back((linked.clone(), instance));
        let is_due = shelf.used.len() >= BATCH;
        drop(shelf);
        if is_due {
            self.has_work.notify_one();
        }
    }

    fn help(&self) {
        let mut shelf = self.shelf.lock();
        loop {
            if let Some(stale) = shelf.ready.pop_front_if(|spare| spare.made.elapsed() > SHELF_LIFE) {
                MutexGuard::unlocked(&mut shelf, || drop(stale));
                self.held.fetch_sub(1, Relaxed);
            } else if let Some((linked, used)) = shelf.used.pop_front() {
                match MutexGuard::unlocked(&mut shelf, || self.replace(linked, used)) {
                    Some(spare) => shelf.ready.push_back(spare),
                    None => _ = self.held.fetch_sub(1, Relaxed),
                }
            } else if self.has_work.wait_for(&mut shelf, SHELF_LIFE).timed_out() && self.held.load(Relaxed) == 0 {
                shelf.has_helper = false;
                return;
            }
        }
    }

    /// Gives up on an instance that yields as it starts.
    fn replace(&self, linked: Arc<Linked>, used: Instance) -> Option<Spare> {
        drop(used);
        let instance = Instance::new(&linked, Guest::uncharged(&self.nobody)).now_or_never()?.ok()?;
        instance.is_self_contained.then(|| Spare { instance, of: linked, made: Instant::now() })
    }
}

/// Notes that a task has ended on this thread, and says whether the thread is on a streak.
fn extend_streak(is_alone: bool) -> bool {
    thread_local! {
        /// Its length, and when its last task ended.
        static CURRENT: Cell<Option<(u32, Instant)>> = const { Cell::new(None) };
    }
    let streak = is_alone.then(Instant::now).map(|now| match CURRENT.get() {
        Some((length, last)) if now - last < PACE => (STREAK.min(length + 1), now),
        _ => (0, now),
    });
    CURRENT.set(streak);
    streak.is_some_and(|(length, _)| length == STREAK)
}
