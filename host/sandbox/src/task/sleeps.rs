//! The calls of a task that are in a long sleep: its own sleeps, and its children that are asleep.
//!
//! A guest that waits for nothing else ends as `Suspended`, and runs again from its journal when the first is over.

use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

/// A shorter sleep costs less than running the guest again would.
pub const LONG_SLEEP: Duration = Duration::from_secs(5);
/// How soon a sleep notices that the wall clock has jumped, or that the machine was suspended.
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// A guest that only polls never blocks.
const MAX_WAIT_FOR_GUEST: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Sleeps(Mutex<Vec<Sleep>>);

#[derive(Clone, Copy, PartialEq)]
pub struct Sleep {
    /// Milliseconds since 1970.
    pub until: i64,
    pub is_child: bool,
}

/// Counts a call as asleep until it is dropped.
pub struct Asleep<'a> {
    sleeps: &'a Sleeps,
    sleep: Sleep,
}

impl Sleeps {
    pub fn add(&self, sleep: Sleep) -> Asleep<'_> {
        self.0.lock().push(sleep);
        Asleep { sleeps: self, sleep }
    }

    /// Sleeps until `until`. Of several that are overdue, as after a restart, the earliest ends first.
    ///
    /// A guest that is not blocked yet may be about to start an earlier one, so an overdue sleep waits for it.
    pub async fn sleep(&self, until: i64, is_guest_blocked: impl Fn() -> bool) {
        let _asleep = self.add(Sleep { until, is_child: false });
        let began = Instant::now();
        while until <= now_ms() && !is_guest_blocked() && began.elapsed() < MAX_WAIT_FOR_GUEST {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        sleep_until(until).await;
        tokio::task::yield_now().await;
        while self.0.lock().iter().any(|other| other.until < until && !other.is_child) {
            tokio::task::yield_now().await;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    pub fn has_child(&self) -> bool {
        self.0.lock().iter().any(|sleep| sleep.is_child)
    }

    /// When the first of them ends, if they are all of the task's `calls` and none is over.
    pub fn all_until(&self, calls: usize) -> Option<i64> {
        let sleeps = self.0.lock();
        sleeps.iter().map(|sleep| sleep.until).min().filter(|&until| sleeps.len() == calls && until > now_ms())
    }
}

impl Drop for Asleep<'_> {
    fn drop(&mut self) {
        let mut sleeps = self.sleeps.0.lock();
        if let Some(index) = sleeps.iter().position(|sleep| *sleep == self.sleep) {
            sleeps.swap_remove(index);
        }
    }
}

/// Waits until the wall clock reads `time`, in milliseconds since 1970.
pub async fn sleep_until(time: i64) {
    while let Ok(left @ 1..) = u64::try_from(time.saturating_sub(now_ms())) {
        tokio::time::sleep(Duration::from_millis(left).min(CLOCK_CHECK_INTERVAL)).await;
    }
}

fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}
