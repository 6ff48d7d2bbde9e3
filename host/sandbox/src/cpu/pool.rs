//! The process's guest threads, and the turns that they take: one at a time for each core.
//!
//! A thread that is in the middle of a slice and has no turn is *held*. It waits for its next turn or for a lock, or it
//! kept its turn too long and lost it. Another thread is started in its place, so a held thread holds up nobody. A
//! tenant with many held threads starts no more slices, which bounds their number.
//!
//! While another graph has only short work, the pool leaves it one core. A short run wakes several threads in turn, and
//! on a busy core each of them would wait for the kernel's next tick. A lower priority for guest threads would do as
//! much, but would starve them on a busy machine, with the locks that they hold, and pass to each thread that they start.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use osier_graph::Tenant;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::credit::{Account, has_light_graph};
use super::fair_queue::{FairQueue, Lane};
use super::threads;

/// A turn is taken away after this long, if others are waiting.
const MAX_TURN: Duration = Duration::from_millis(10);
/// A thread with nothing to do ends after this long.
const MAX_IDLE: Duration = Duration::from_secs(10);
/// For how long after its last short slice a graph is left a core, and how often the pool looks for such a graph.
const LIGHT_FOR: Duration = Duration::from_secs(1);
const LOOK_INTERVAL: Duration = Duration::from_millis(5);
const MAX_HELD_BY_USER: usize = 4;
const MAX_HELD_BY_GRAPH: usize = 16;
/// Past this, only graphs that hold no thread start slices. It is less than the engine's slots for reducers.
const MAX_HELD: usize = 48;

pub static POOL: LazyLock<Pool> = LazyLock::new(|| Pool::new(thread::available_parallelism().map_or(1, usize::from)));

/// A future that waits for a turn.
pub trait Job: Send + Sync {
    /// Runs one slice in `turn`.
    fn run(self: Arc<Self>, turn: Turn) -> SliceEnd;
}

pub struct SliceEnd {
    /// The turn that the thread had last, and has not yet given back.
    pub turn: Turn,
    /// The job again, if it is ready for another slice.
    pub again: Option<Arc<dyn Job>>,
}

/// The right to use a core. It is given back to the pool even if the pool has taken it away meanwhile.
pub struct Turn {
    id: u64,
    account: Arc<Account>,
    lane: Lane,
    /// When its thread began to use it. `None` for a thread that is held, and so is charged nothing.
    began: Option<Instant>,
}

pub struct Pool {
    cores: usize,
    state: Mutex<PoolState>,
    /// How many graphs are waiting for a turn.
    waiting_graphs: AtomicUsize,
    has_job: Condvar,
    has_queue: Condvar,
}

struct PoolState {
    queue: FairQueue<Waiter>,
    /// The turns that are out, by id, which is also by age.
    turns: BTreeMap<u64, (Instant, Arc<Account>)>,
    last_id: u64,
    /// Jobs that have a turn and no thread yet.
    starting: VecDeque<(Arc<dyn Job>, Turn)>,
    /// The tenant of each held thread.
    held: Vec<Tenant>,
    has_watchdog: bool,
    leaves_a_core: bool,
    next_look: Instant,
}

struct Waiter {
    account: Arc<Account>,
    lane: Lane,
    work: Work,
}

enum Work {
    Job(Arc<dyn Job>),
    Thread(mpsc::SyncSender<Turn>),
}

/// How busy the guest threads are.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub running: usize,
    /// Slices that wait for a core.
    pub queued: usize,
    /// Threads that are tied up by work that cannot yield, such as a long reducer.
    pub held: usize,
}

pub fn load() -> Load {
    POOL.load()
}

impl Pool {
    pub fn new(cores: usize) -> Self {
        let state = PoolState {
            queue: FairQueue::new(),
            turns: BTreeMap::new(),
            last_id: 0,
            starting: VecDeque::new(),
            held: Vec::new(),
            has_watchdog: false,
            leaves_a_core: false,
            next_look: Instant::now(),
        };
        Self {
            cores,
            state: Mutex::new(state),
            waiting_graphs: AtomicUsize::new(0),
            has_job: Condvar::new(),
            has_queue: Condvar::new(),
        }
    }

    pub fn load(&self) -> Load {
        let state = self.state.lock();
        Load { running: state.turns.len(), queued: state.queue.len(), held: state.held.len() }
    }

    /// How long a graph takes to earn `cost` of the workers' time. It earns its share of the cores, and at most half.
    pub fn time_to_earn(&self, cost: Duration) -> Duration {
        let sharers = (self.waiting_graphs.load(Relaxed) + 1).max(2);
        cost * sharers as u32 / self.cores as u32
    }

    pub fn submit(&'static self, account: &Arc<Account>, lane: Lane, job: Arc<dyn Job>) {
        let mut state = self.state.lock();
        state.push(Waiter { account: account.clone(), lane, work: Work::Job(job) });
        self.dispatch(&mut state, 0);
    }

    /// Counts the calling thread as held, and gives back its turn if it has one. The result stands in for a turn.
    pub fn hold(&'static self, account: &Arc<Account>, turn: Option<Turn>) -> Turn {
        let mut state = self.state.lock();
        if let Some(turn) = turn {
            state.end(&turn);
        }
        state.hold(account);
        self.dispatch(&mut state, 0);
        Turn { id: 0, account: account.clone(), lane: Lane::Parked, began: None }
    }

    /// Gives back the calling thread's turn if it has one, and blocks until its next.
    pub fn next_turn(&'static self, account: &Arc<Account>, turn: Option<Turn>) -> Turn {
        let (sender, receiver) = mpsc::sync_channel(1);
        let mut state = self.state.lock();
        if let Some(turn) = turn {
            state.end(&turn);
        }
        state.hold(account);
        state.push(Waiter { account: account.clone(), lane: Lane::Parked, work: Work::Thread(sender) });
        self.dispatch(&mut state, 0);
        drop(state);
        receiver.recv().expect("the queue drops no waiter").begin()
    }

    /// Gives back the turn of a thread that is not the pool's.
    pub fn end(&'static self, turn: &Turn) {
        let mut state = self.state.lock();
        state.end(turn);
        self.dispatch(&mut state, 0);
    }

    /// Gives out the free turns. `free_threads` will look for a job without being woken.
    fn dispatch(&'static self, state: &mut PoolState, mut free_threads: usize) {
        let max_turns = if self.cores > 1 && state.should_leave_a_core() { self.cores - 1 } else { self.cores };
        while state.turns.len() < max_turns
            && let Some(Waiter { account, lane, work }) = state.pop()
        {
            state.last_id += 1;
            state.turns.insert(state.last_id, (Instant::now(), account.clone()));
            let turn = Turn { id: state.last_id, account, lane, began: None };
            match work {
                Work::Thread(thread) => {
                    state.release(&turn.account);
                    thread.send(turn).expect("a parked thread waits for its turn");
                }
                Work::Job(job) => {
                    state.starting.push_back((job, turn));
                    match free_threads {
                        0 => self.wake_thread(),
                        _ => free_threads -= 1,
                    }
                }
            }
        }
        self.waiting_graphs.store(state.queue.graphs(), Relaxed);
        if !state.queue.is_empty() {
            state.has_watchdog = state.has_watchdog || threads::spawn("osier-turns", || self.watch());
            self.has_queue.notify_one();
        }
    }

    fn wake_thread(&'static self) {
        if !self.has_job.notify_one() {
            threads::spawn("osier-guest", || self.work());
        }
    }

    fn work(&'static self) {
        let mut state = self.state.lock();
        loop {
            let Some((job, turn)) = state.starting.pop_front() else {
                if self.has_job.wait_for(&mut state, MAX_IDLE).timed_out() && state.starting.is_empty() {
                    return;
                }
                continue;
            };
            let SliceEnd { turn, again } = MutexGuard::unlocked(&mut state, || job.run(turn.begin()));
            state.end(&turn);
            if let Some(job) = again {
                state.push(Waiter { account: turn.account, lane: Lane::Yielded, work: Work::Job(job) });
            }
            self.dispatch(&mut state, 1);
        }
    }

    /// Takes turns away from slices that neither end nor call `pace`, such as one in a long route or schema check.
    fn watch(&'static self) {
        let mut state = self.state.lock();
        loop {
            if state.queue.is_empty()
                && self.has_queue.wait_for(&mut state, MAX_IDLE).timed_out()
                && state.queue.is_empty()
            {
                state.has_watchdog = false;
                return;
            }
            MutexGuard::unlocked(&mut state, || thread::sleep(MAX_TURN / 2));
            while !state.queue.is_empty()
                && let Some(oldest) = state.turns.first_entry()
                && oldest.get().0.elapsed() > MAX_TURN
            {
                let (_, account) = oldest.remove();
                state.hold(&account);
            }
            self.dispatch(&mut state, 0);
        }
    }
}

impl PoolState {
    fn should_leave_a_core(&mut self) -> bool {
        let now = Instant::now();
        // With nothing queued, a busy graph may be between two slices, and would be taken for a light one.
        if now >= self.next_look && !self.queue.is_empty() {
            let has_turn = |credit: &_| self.turns.values().any(|(_, account)| Arc::ptr_eq(&account.credit, credit));
            self.leaves_a_core = has_light_graph(now.checked_sub(LIGHT_FOR).unwrap_or(now), has_turn);
            self.next_look = now + LOOK_INTERVAL;
        }
        self.leaves_a_core
    }

    fn push(&mut self, waiter: Waiter) {
        let account = waiter.account.clone();
        account.credit.backlog.fetch_add(1, Relaxed);
        self.queue.push(&account.tenant, waiter.lane, waiter);
    }

    fn pop(&mut self) -> Option<Waiter> {
        let may_start = |waiter: &Waiter| waiter.lane == Lane::Parked || may_hold(&self.held, &waiter.account.tenant);
        let waiter = self.queue.pop(may_start)?;
        waiter.account.credit.backlog.fetch_sub(1, Relaxed);
        Some(waiter)
    }

    fn end(&mut self, turn: &Turn) {
        if self.turns.remove(&turn.id).is_none() {
            self.release(&turn.account);
        }
        if let Some(began) = turn.began {
            self.queue.charge(&turn.account.tenant, turn.lane, began.elapsed());
        }
    }

    fn hold(&mut self, account: &Account) {
        account.credit.backlog.fetch_add(1, Relaxed);
        self.held.push(account.tenant.clone());
    }

    fn release(&mut self, account: &Account) {
        account.credit.backlog.fetch_sub(1, Relaxed);
        if let Some(index) = self.held.iter().position(|tenant| *tenant == account.tenant) {
            self.held.swap_remove(index);
        }
    }
}

impl Turn {
    fn begin(self) -> Self {
        Self { began: Some(Instant::now()), ..self }
    }
}

/// Whether `tenant` may start a slice, which could come to hold one more thread.
fn may_hold(held: &[Tenant], tenant: &Tenant) -> bool {
    let by_graph = held.iter().filter(|holder| holder.graph == tenant.graph).count();
    let by_user = held.iter().filter(|holder| *holder == tenant).count();
    by_graph == 0 || (by_user < MAX_HELD_BY_USER && by_graph < MAX_HELD_BY_GRAPH && held.len() < MAX_HELD)
}
