//! Telling when all that is left of a run, or of a child task, is asleep.
//!
//! A task in a long sleep waits in memory, so that no sibling delays its waking. An [`Activity`] counts the futures
//! that are doing anything else. When none is, it *releases* the sleepers, which then stop as paused tasks do. A run
//! that stops in this way parks. A child is started again by its caller, who may by then be asleep too.

use std::collections::BTreeMap;

use osier_store::now_ms;
use parking_lot::Mutex;
use tokio::sync::Notify;

/// Stopping is not worth it if a sleeper wakes sooner than this.
const SHORTEST_STOP_MS: i64 = 2_000;

#[derive(Default)]
pub(super) struct Activity {
    state: Mutex<ActivityState>,
    released: Notify,
}

#[derive(Default)]
struct ActivityState {
    /// The futures that have been spawned and not joined. There is one more, which spawned them.
    spawned: usize,
    /// How many of those wait for another, or sleep.
    idle: usize,
    /// How many wait for an earlier step, and have looked since it last made progress.
    blocked: usize,
    progress: u64,
    /// How many sleep until each time.
    sleepers: BTreeMap<i64, usize>,
    may_release: bool,
    releases: u64,
    /// The earliest time until which a released task slept.
    first_due: Option<i64>,
}

/// Counts a future as waiting until it is dropped.
pub(super) struct Waiting<'a> {
    activity: &'a Activity,
    reason: WaitReason,
}

enum WaitReason {
    Join,
    Blocked { progress: u64 },
    Sleep { until: i64, releases: u64 },
}

impl Activity {
    /// Without this, its sleepers are never released.
    pub fn releasing(may_release: bool) -> Self {
        Self { state: Mutex::new(ActivityState { may_release, ..ActivityState::default() }), ..Self::default() }
    }

    pub fn spawned(&self) {
        self.state.lock().spawned += 1;
    }

    /// A future counts as active until it is joined, since its end gives its parent something to do.
    pub fn joined(&self) {
        self.state.lock().spawned -= 1;
    }

    pub fn joining(&self) -> Waiting<'_> {
        self.wait(|state| {
            state.idle += 1;
            WaitReason::Join
        })
    }

    /// Taken before looking whether an earlier step still blocks the task, and given to [`Activity::blocked`].
    pub fn progress(&self) -> u64 {
        self.state.lock().progress
    }

    pub fn blocked(&self, progress: u64) -> Waiting<'_> {
        self.wait(|state| {
            state.blocked += usize::from(state.progress == progress);
            WaitReason::Blocked { progress }
        })
    }

    /// Counts the blocked tasks as active from now on, although they have yet to be polled.
    pub fn unblock(&self) {
        let mut state = self.state.lock();
        state.progress += 1;
        state.blocked = 0;
    }

    /// Counts a task as asleep, and returns once it is released.
    pub async fn sleep(&self, until: i64) {
        let mut releases = 0;
        let _waiting = self.wait(|state| {
            releases = state.releases;
            state.idle += 1;
            *state.sleepers.entry(until).or_default() += 1;
            WaitReason::Sleep { until, releases }
        });
        loop {
            let released = self.released.notified();
            if self.state.lock().releases != releases {
                return;
            }
            released.await;
        }
    }

    /// When the first of the released tasks is due. It may be one that began early, which no step's result names.
    pub fn take_first_due(&self) -> Option<i64> {
        self.state.lock().first_due.take()
    }

    fn wait(&self, begin: impl FnOnce(&mut ActivityState) -> WaitReason) -> Waiting<'_> {
        let mut state = self.state.lock();
        let reason = begin(&mut state);
        if state.may_release
            && state.idle + state.blocked > state.spawned
            && let Some((&due, _)) = state.sleepers.first_key_value()
            && due.saturating_sub(now_ms()) >= SHORTEST_STOP_MS
        {
            state.idle -= std::mem::take(&mut state.sleepers).values().sum::<usize>();
            state.first_due = earliest(state.first_due, Some(due));
            state.releases += 1;
            self.released.notify_waiters();
        }
        Waiting { activity: self, reason }
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let mut state = self.activity.state.lock();
        match self.reason {
            WaitReason::Join => state.idle -= 1,
            WaitReason::Blocked { progress } if progress == state.progress => state.blocked -= 1,
            WaitReason::Sleep { until, releases } if releases == state.releases => {
                state.idle -= 1;
                if let Some(count @ 2..) = state.sleepers.remove(&until) {
                    state.sleepers.insert(until, count - 1);
                }
            }
            WaitReason::Blocked { .. } | WaitReason::Sleep { .. } => {}
        }
    }
}

pub(super) fn earliest(one: Option<i64>, other: Option<i64>) -> Option<i64> {
    one.into_iter().chain(other).min()
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::FutureExt;

    use super::*;

    #[test]
    fn sleepers_are_released_only_when_nothing_else_is_active() {
        let activity = Activity::releasing(true);
        let tomorrow = now_ms() + 86_400_000;
        activity.spawned();
        activity.spawned();
        let mut sleeper = pin!(activity.sleep(tomorrow));
        assert!(sleeper.as_mut().now_or_never().is_none());

        let stale = activity.blocked(activity.progress());
        activity.unblock();
        let _joining = activity.joining();
        assert!(sleeper.as_mut().now_or_never().is_none(), "the other task may be able to go on");

        drop(stale);
        let _blocked = activity.blocked(activity.progress());
        assert!(sleeper.now_or_never().is_some());
        assert_eq!(activity.take_first_due(), Some(tomorrow));
    }

    #[test]
    fn a_sleeper_that_is_nearly_due_or_may_not_stop_is_kept() {
        for (may_release, left, is_released) in [(true, 500, false), (false, 60_000, false), (true, 60_000, true)] {
            let activity = Activity::releasing(may_release);
            assert_eq!(activity.sleep(now_ms() + left).now_or_never().is_some(), is_released);
        }
    }
}
