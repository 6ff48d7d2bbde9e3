//! What the pool asks of the operating system and of tokio.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use tokio::runtime::{Handle, RuntimeFlavor};

/// As much as a main thread has, since a run may have begun on one.
const STACK_BYTES: usize = 8 << 20;

/// Returns whether the thread started.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> bool {
    let spawned = thread::Builder::new().name(name.into()).stack_size(STACK_BYTES).spawn(work);
    spawned.inspect_err(|error| tracing::warn!(%error, name, "a thread cannot be started")).is_ok()
}

/// Runs `work`, which blocks. If this thread is one of tokio's workers, another thread takes over its tasks.
pub fn off_worker<T>(work: impl FnOnce() -> T) -> T {
    if !Handle::try_current().is_ok_and(|runtime| runtime.runtime_flavor() == RuntimeFlavor::MultiThread) {
        return work();
    }
    // Within a `LocalSet` tokio refuses by panicking, and there is no way to ask first.
    let mut work = Some(work);
    let handed_over = catch_unwind(AssertUnwindSafe(|| tokio::task::block_in_place(|| work.take().map(|it| it()))));
    match (handed_over, work) {
        (Ok(Some(value)), _) => value,
        (_, Some(work)) => work(),
        (Err(panic), None) => std::panic::resume_unwind(panic),
        (Ok(None), None) => unreachable!("only the closure takes the work"),
    }
}

/// Lets a thread that wakes up, such as one with a request to serve, take this thread's core at once.
///
/// Linux does that for a thread whose time slice is shorter than the running one's, since 6.12, so this asks for a long
/// one. A lower priority would starve guests on a busy machine, and would pass to every thread that this one starts.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "no library wraps this system call")]
pub fn give_way_to_others() {
    const TIME_SLICE_NANOSECONDS: u64 = 5_000_000;
    // SAFETY: the call takes no pointer.
    if unsafe { libc::sched_getscheduler(0) } != libc::SCHED_OTHER {
        return;
    }
    let Ok(nice) = rustix::process::getpriority_process(None) else { return };
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: libc::SCHED_OTHER as u32,
        sched_flags: libc::SCHED_FLAG_RESET_ON_FORK as u64,
        sched_nice: nice,
        sched_priority: 0,
        sched_runtime: TIME_SLICE_NANOSECONDS,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the kernel only reads `attributes`, which outlives the call and states its own size.
    if unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) } != 0 {
        tracing::debug!(error = %std::io::Error::last_os_error(), "a guest thread keeps the usual time slice");
    }
}

#[cfg(not(target_os = "linux"))]
pub fn give_way_to_others() {}
