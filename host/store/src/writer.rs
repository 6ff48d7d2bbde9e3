//! Group commit: one thread that writes whatever every run has queued, in one transaction at a time.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;
use std::time::Duration;

use osier_graph::{Failure, FailureKind};
use parking_lot::{Condvar, Mutex};

use crate::lease::Tenancy;
use crate::sqlite::Log;
use crate::{Op, Stop};

/// How long writes that nobody waits for gather before they commit. A short run thus syncs the disk once.
const LINGER: Duration = Duration::from_millis(5);

#[expect(clippy::large_enum_variant, reason = "nearly every job is an op, and boxing each would cost every step")]
pub(crate) enum Job {
    Claim,
    Op(Op),
    Release(Option<Box<Stop>>),
}

/// Jobs that one lease queued in a row.
pub(crate) struct Batch {
    pub tenancy: Arc<Tenancy>,
    pub jobs: Vec<Job>,
    place: u64,
}

#[derive(Default)]
pub(crate) struct Queue {
    waiting: Mutex<Waiting>,
    changed: Condvar,
}

#[derive(Default)]
struct Waiting {
    batches: Vec<Batch>,
    awaited: bool,
    closed: bool,
}

pub(crate) struct Writer {
    pub queue: Arc<Queue>,
    thread: Option<JoinHandle<()>>,
}

impl Queue {
    pub fn push(&self, tenancy: &Arc<Tenancy>, jobs: impl IntoIterator<Item = Job>) {
        let mut waiting = self.waiting.lock();
        if waiting.batches.is_empty() {
            self.changed.notify_one();
        }
        if waiting.batches.last().is_none_or(|batch| !Arc::ptr_eq(&batch.tenancy, tenancy)) {
            let place = tenancy.queued.load(Ordering::Acquire);
            waiting.batches.push(Batch { tenancy: tenancy.clone(), jobs: Vec::new(), place });
        }
        let Some(batch) = waiting.batches.last_mut() else { return };
        for job in jobs {
            batch.place += if let Job::Op(op) = &job { op.weight() as u64 + 1 } else { 1 };
            batch.jobs.push(job);
        }
        tenancy.queued.store(batch.place, Ordering::Release);
    }

    /// Has what is queued committed without lingering.
    pub fn hurry(&self) {
        let mut waiting = self.waiting.lock();
        waiting.awaited = !waiting.batches.is_empty();
        self.changed.notify_one();
    }

    fn take(&self) -> Option<Vec<Batch>> {
        let mut waiting = self.waiting.lock();
        self.changed.wait_while(&mut waiting, |waiting| waiting.batches.is_empty() && !waiting.closed);
        self.changed.wait_while_for(&mut waiting, |waiting| !waiting.awaited && !waiting.closed, LINGER);
        waiting.awaited = false;
        Some(std::mem::take(&mut waiting.batches)).filter(|batches| !batches.is_empty())
    }
}

impl Writer {
    pub fn start(path: &Path) -> Result<Self, Failure> {
        let (mut log, queue) = (Log::open(path)?, Arc::new(Queue::default()));
        let taker = queue.clone();
        let work = move || {
            while let Some(batches) = taker.take() {
                let outcome = log.commit(&batches);
                batches.iter().for_each(|batch| batch.report(&outcome));
            }
        };
        let thread = std::thread::Builder::new().name("osier-store".into()).spawn(work);
        Ok(Self { queue, thread: Some(thread.map_err(|error| FailureKind::Store.because(error))?) })
    }
}

impl Batch {
    pub fn has_failed(&self) -> bool {
        self.tenancy.written.borrow().is_err()
    }

    pub fn fail(&self, failure: Failure) {
        self.report(&Err(failure));
    }

    fn report(&self, outcome: &Result<(), Failure>) {
        if matches!(self.jobs.last(), Some(Job::Release(_))) {
            self.tenancy.hold.lock().take();
        }
        if !self.has_failed() {
            self.tenancy.written.send_modify(|written| *written = outcome.clone().map(|()| self.place));
        }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.queue.waiting.lock().closed = true;
        self.queue.changed.notify_one();
        if let Some(thread) = self.thread.take() {
            thread.join().ok();
        }
    }
}
