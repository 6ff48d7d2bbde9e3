//! Group commit: one thread that writes whatever every run has queued, in one transaction at a time.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;
use std::time::Duration;

use osier_graph::{Failure, FailureKind};
use parking_lot::{Condvar, Mutex};

use crate::lease::Tenancy;
use crate::sqlite::Log;
use crate::{Note, Op, Stop};

/// How long writes that nobody waits for gather before they commit. A short run thus syncs the disk once.
const LINGER: Duration = Duration::from_millis(5);
/// The same for tasks' results alone. If their step closes meanwhile, they need never be written.
const RESULTS_LINGER: Duration = Duration::from_millis(50);

#[expect(clippy::large_enum_variant, reason = "nearly every job is an op, and boxing each would cost every step")]
pub(crate) enum Job {
    Claim,
    Op(Op),
    Release(Option<Box<Stop>>),
}

/// Jobs that one lease queued in a row.
pub(crate) struct Batch {
    pub tenancy: Arc<Tenancy>,
    jobs: Vec<Job>,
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
    has_more_than_results: bool,
    awaited: bool,
    closed: bool,
}

pub(crate) struct Writer {
    pub queue: Arc<Queue>,
    thread: Option<JoinHandle<()>>,
}

impl Queue {
    pub fn push(&self, tenancy: &Arc<Tenancy>, jobs: impl IntoIterator<Item = Job>) {
        let waiting = &mut *self.waiting.lock();
        let before = (waiting.batches.is_empty(), waiting.has_more_than_results);
        if waiting.batches.last().is_none_or(|batch| !Arc::ptr_eq(&batch.tenancy, tenancy)) {
            let place = tenancy.queued.load(Ordering::Acquire);
            waiting.batches.push(Batch { tenancy: tenancy.clone(), jobs: Vec::new(), place });
        }
        let Some(batch) = waiting.batches.last_mut() else { return };
        for job in jobs {
            batch.place += if let Job::Op(op) = &job { op.weight() as u64 + 1 } else { 1 };
            waiting.has_more_than_results |= !matches!(job, Job::Op(Op::Note(_, Note::Finished(_))));
            batch.jobs.push(job);
        }
        tenancy.queued.store(batch.place, Ordering::Release);
        if before != (false, waiting.has_more_than_results) {
            self.changed.notify_one();
        }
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
        let can_wait = |waiting: &mut Waiting| !waiting.awaited && !waiting.closed;
        self.changed.wait_while_for(&mut waiting, |it| can_wait(it) && !it.has_more_than_results, RESULTS_LINGER);
        self.changed.wait_while_for(&mut waiting, can_wait, LINGER);
        (waiting.awaited, waiting.has_more_than_results) = (false, false);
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
    /// The jobs, without the results of steps that close within the batch.
    pub fn needed(&self) -> impl Iterator<Item = &Job> {
        let closing = |(place, job): (usize, &Job)| match job {
            Job::Op(Op::DropResults { leg, turn, task: None }) => Some(((*leg, *turn), place)),
            _ => None,
        };
        let closed: HashMap<_, _> = self.jobs.iter().enumerate().filter_map(closing).collect();
        self.jobs.iter().enumerate().filter_map(move |(place, job)| match job {
            Job::Op(Op::Note(at, Note::Finished(_))) if closed.get(&(at.leg, at.task.turn)) > Some(&place) => None,
            _ => Some(job),
        })
    }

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
