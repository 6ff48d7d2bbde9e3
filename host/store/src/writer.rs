//! Group commit: one thread that writes whatever every run has queued, in one transaction at a time.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;
use std::time::Duration;

use osier_graph::{Failure, FailureKind};
use parking_lot::{Condvar, Mutex};

use crate::engine::{MAX_TRIES, Trouble};
use crate::lease::LeaseState;
use crate::log::{Commit, disown};
use crate::session::Session;
use crate::{Op, RunEnd, TaskEvent};

/// How long writes that nobody waits for gather before they commit. A short run thus syncs the disk once.
const LINGER: Duration = Duration::from_millis(5);
/// The same for tasks' results alone. If their step closes meanwhile, they need never be written.
const RESULTS_LINGER: Duration = Duration::from_millis(50);
/// How often an idle writer makes sure that its connection, which shows that the process lives, is still there.
const IDLE_CHECK: Duration = Duration::from_secs(1);
/// Each takes a lock, of which a Postgres server has only so many.
const MAX_BATCHES: usize = 128;

#[expect(clippy::large_enum_variant, reason = "nearly every job is an op, and boxing each would cost every step")]
pub(crate) enum Job {
    Op(Op),
    /// Writes nothing but the thread's version.
    Confirm,
    Release(Option<Box<RunEnd>>),
}

/// All that one lease has queued since the last commit.
pub(crate) struct Batch {
    pub lease_state: Arc<LeaseState>,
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
    /// The index of each tenancy's batch, by its address.
    places: foldhash::HashMap<usize, usize>,
    has_more_than_results: bool,
    awaited: bool,
    closed: bool,
}

pub(crate) struct Writer {
    pub queue: Arc<Queue>,
    thread: Option<JoinHandle<()>>,
}

impl Queue {
    pub fn push(&self, lease_state: &Arc<LeaseState>, jobs: impl IntoIterator<Item = Job>) {
        let waiting = &mut *self.waiting.lock();
        let before = (waiting.batches.is_empty(), waiting.has_more_than_results);
        for job in jobs {
            let index = *waiting.places.entry(Arc::as_ptr(lease_state).addr()).or_insert_with(|| {
                let place = lease_state.queued.load(Ordering::Acquire);
                waiting.batches.push(Batch { lease_state: lease_state.clone(), jobs: Vec::new(), place });
                waiting.batches.len() - 1
            });
            let batch = &mut waiting.batches[index];
            batch.place += job.weight();
            lease_state.queued.store(batch.place, Ordering::Release);
            waiting.has_more_than_results |= !job.is_result();
            batch.jobs.push(job);
        }
        if before != (waiting.batches.is_empty(), waiting.has_more_than_results) {
            self.changed.notify_one();
        }
    }

    /// Has what is queued committed without lingering.
    pub fn hurry(&self) {
        let mut waiting = self.waiting.lock();
        waiting.awaited = !waiting.batches.is_empty();
        self.changed.notify_one();
    }

    /// Empty if nothing came for a while, and `None` once the store is closed.
    fn take(&self) -> Option<Vec<Batch>> {
        let mut waiting = self.waiting.lock();
        self.changed.wait_while_for(&mut waiting, |it| it.batches.is_empty() && !it.closed, IDLE_CHECK);
        if waiting.batches.is_empty() {
            return (!waiting.closed).then(Vec::new);
        }
        let can_wait = |waiting: &mut Waiting| !waiting.awaited && !waiting.closed;
        self.changed.wait_while_for(&mut waiting, |it| can_wait(it) && !it.has_more_than_results, RESULTS_LINGER);
        self.changed.wait_while_for(&mut waiting, can_wait, LINGER);
        let mut taken = std::mem::take(&mut waiting.batches);
        if can_wait(&mut waiting) {
            waiting.batches.extend(taken.iter_mut().filter_map(Batch::split_off_last_results));
        }
        waiting.places = waiting.batches.iter().map(|batch| Arc::as_ptr(&batch.lease_state).addr()).zip(0..).collect();
        (waiting.awaited, waiting.has_more_than_results) = (false, false);
        Some(taken)
    }
}

impl Writer {
    pub fn start(session: Arc<Session>) -> Result<Self, Failure> {
        let queue = Arc::new(Queue::default());
        let taker = queue.clone();
        let work = move || write_until_closed(&taker, &session);
        let thread = std::thread::Builder::new().name("osier-store".into()).spawn(work);
        Ok(Self { queue, thread: Some(thread.map_err(|error| FailureKind::Store.because(error))?) })
    }
}

fn write_until_closed(queue: &Queue, session: &Session) {
    // Leases that ended after a failure, and whose threads still name this process as their holder.
    let mut failed: Vec<Arc<LeaseState>> = Vec::new();
    while let Some(mut batches) = queue.take() {
        // Each lease's thread moves on before any batch is written. What reads threads, such as a copy, must come after.
        batches.sort_by_key(|batch| batch.lease_state.thread.is_none());
        batches.chunks(MAX_BATCHES).for_each(|batches| commit(session, batches, false));
        let is_idle = batches.is_empty();
        batches.retain(|batch| batch.release().is_some() && batch.failure().is_some());
        failed.extend(batches.into_iter().map(|batch| batch.lease_state));
        if is_idle || !failed.is_empty() {
            let disown_all = |connection: &_| {
                failed.retain(|lease_state| disown(connection, lease_state).is_err());
                Ok(())
            };
            session.with(disown_all).ok();
        }
    }
}

/// `is_in_doubt` says that an earlier try may have committed, though its answer was lost.
fn commit(session: &Session, batches: &[Batch], mut is_in_doubt: bool) {
    for tries in 1.. {
        let write = |connection: &_| Commit::new(connection, session.owner, is_in_doubt).write(batches);
        let fault = match session.with(write) {
            Ok(outcomes) => return batches.iter().zip(outcomes).for_each(|(batch, outcome)| batch.report(outcome)),
            Err(fault) => fault,
        };
        is_in_doubt |= fault.kind == Trouble::ConnectionLost;
        match fault.kind {
            Trouble::ConnectionLost | Trouble::Conflict if tries < MAX_TRIES => {}
            // One lease's bad write must not fail the others.
            Trouble::Rejected | Trouble::Conflict if batches.len() > 1 => {
                return batches.chunks(1).for_each(|batch| commit(session, batch, is_in_doubt));
            }
            _ => return batches.iter().for_each(|batch| batch.report(Err(fault.failure.clone()))),
        }
    }
}

impl Job {
    fn weight(&self) -> u64 {
        if let Self::Op(op) = self { op.weight() as u64 + 1 } else { 1 }
    }

    fn is_result(&self) -> bool {
        matches!(self, Self::Op(Op::TaskEvent(_, TaskEvent::Finished(_))))
    }
}

impl Batch {
    /// The results that come after all else, which need not commit as soon as that does.
    fn split_off_last_results(&mut self) -> Option<Self> {
        let first = self.jobs.iter().rposition(|job| !job.is_result())? + 1;
        let rest = Self { lease_state: self.lease_state.clone(), jobs: self.jobs.split_off(first), place: self.place };
        self.place -= rest.jobs.iter().map(Job::weight).sum::<u64>();
        Some(rest).filter(|rest| !rest.jobs.is_empty())
    }

    pub fn ops(&self) -> impl Iterator<Item = &Op> {
        self.jobs.iter().filter_map(|job| if let Job::Op(op) = job { Some(op) } else { None })
    }

    /// The ops, without the results of steps that close within the batch.
    pub fn needed(&self) -> impl Iterator<Item = &Op> {
        let closing = |(place, op): (usize, &Op)| match op {
            Op::DropResults { scope, step_index, task: None } => Some(((*scope, *step_index), place)),
            _ => None,
        };
        let closed: HashMap<_, _, foldhash::fast::RandomState> = self.ops().enumerate().filter_map(closing).collect();
        self.ops().enumerate().filter_map(move |(place, op)| match op {
            Op::TaskEvent(at, TaskEvent::Finished(_)) if closed.get(&(at.scope, at.task.step_index)) > Some(&place) => {
                None
            }
            _ => Some(op),
        })
    }

    /// How the run ended, if this is the lease's last batch.
    pub fn release(&self) -> Option<Option<&RunEnd>> {
        self.jobs.iter().rev().find_map(|job| if let Job::Release(stop) = job { Some(stop.as_deref()) } else { None })
    }

    pub fn failure(&self) -> Option<Failure> {
        self.lease_state.written.borrow().clone().err()
    }

    fn report(&self, outcome: Result<(), Failure>) {
        self.lease_state.commits.fetch_add(outcome.is_ok().into(), Ordering::Relaxed);
        if self.release().is_some() {
            self.lease_state.hold.lock().take();
        }
        if self.failure().is_none() {
            self.lease_state.written.send_modify(|written| *written = outcome.map(|()| self.place));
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
