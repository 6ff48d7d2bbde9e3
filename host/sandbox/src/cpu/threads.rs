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
