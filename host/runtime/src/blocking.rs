//! Keeping long reads off tokio's worker threads, where they would hold up other runs.

use osier_graph::{Failure, FailureKind};
use tokio::runtime::{Handle, RuntimeFlavor};

/// Runs `work` on tokio's pool of blocking threads. Its reads stop if this future is dropped.
pub(crate) async fn off_worker<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    match osier_store::spawn_reads(work).await {
        Ok(outcome) => outcome,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        Err(_) => Err(FailureKind::Cancelled.because("the process is stopping")),
    }
}

/// Runs `work`, which borrows and so cannot move to another thread. Tokio moves this thread's other tasks instead.
pub(crate) fn in_place<T>(work: impl FnOnce() -> T) -> T {
    match Handle::current().runtime_flavor() {
        RuntimeFlavor::MultiThread => tokio::task::block_in_place(work),
        _ => work(),
    }
}

/// Waits for `work` in code that is not async. It gets a thread and a runtime of its own, since the caller may be in one.
pub(crate) fn block_on<T: Send>(work: impl Future<Output = Result<T, Failure>> + Send) -> Result<T, Failure> {
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.map_err(|error| FailureKind::Limit.because(format!("cannot start a thread: {error}")))?.block_on(work)
    };
    std::thread::scope(|scope| scope.spawn(run).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
