//! Decides whether there is room for another run. Graphs, and then their users, share the room by [`Shares`].
//!
//! A run that has woken cannot be refused, and any number may be due at once. So it leaves less room only for its own
//! graph and user, and never keeps anyone else out.

use std::sync::Arc;
use std::time::Duration;

use osier::Failure;
use osier::graph::{Holding, Shares, Tenant};
use osier::resources::MemoryPressure;
use osier_store::QueuedRun;
use parking_lot::Mutex;

use crate::RunError;
use crate::error::Lack;
use crate::records::RunRecords;

/// The most that the requests of all runs in flight may add up to, or an eighth of the memory bound if that is less.
const MAX_REQUEST_BYTES: usize = 256 << 20;
const MEMORY_RECHECK_INTERVAL: Duration = Duration::from_millis(100);

/// The runs in flight, and the bytes of their requests.
#[derive(Default)]
pub(crate) struct Admission {
    runs: Shares,
    /// The part of `runs` that has not woken.
    new_runs: Shares,
    request_bytes: Shares,
    has_several_graphs: bool,
}

/// The memory of the process that is to carry out a run.
#[derive(Clone, Copy)]
pub(crate) struct MemoryRoom {
    bound: usize,
    pressure: MemoryPressure,
}

/// The runs that a worker is carrying out. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct WorkerRuns(Arc<Mutex<Shares>>);

pub(crate) struct WorkerRun {
    runs: WorkerRuns,
    tenant: Tenant,
}

impl MemoryRoom {
    /// For a server that leaves its runs to workers.
    pub const ELSEWHERE: Self = Self { bound: usize::MAX, pressure: MemoryPressure::Low };

    pub fn of(records: &RunRecords, run: &QueuedRun) -> Result<Self, Failure> {
        let Some(runtime) = records.graphs.get(&run.graph) else { return Ok(Self::ELSEWHERE) };
        let memory = runtime.memory_bound()?;
        Ok(Self { bound: memory.bytes(), pressure: memory.pressure() })
    }

    /// With no run in flight, nothing would free memory, so waiting would not help.
    fn is_lacking_for(self, tenant: &Tenant, runs: &Shares) -> bool {
        match self.pressure {
            MemoryPressure::Low => false,
            MemoryPressure::High => runs.is_among_largest(tenant),
            MemoryPressure::Critical => runs.total() > 0,
        }
    }
}

impl Admission {
    pub fn new(max_runs: usize, records: &RunRecords) -> Self {
        Self { new_runs: Shares::new(max_runs), has_several_graphs: records.graphs.len() > 1, ..Self::default() }
    }

    pub fn in_flight(&self) -> usize {
        self.runs.total()
    }

    pub fn check(&mut self, run: &QueuedRun, request_bytes: usize, memory: MemoryRoom) -> Result<(), RunError> {
        let tenant = tenant(run);
        self.request_bytes.capacity = MAX_REQUEST_BYTES.min(memory.bound / 8).max(request_bytes);
        let own_woken = self.runs.holding(&tenant).user - self.new_runs.holding(&tenant).user;
        let wanted = [(&self.new_runs, own_woken + 1), (&self.request_bytes, request_bytes)];
        let lack = if !wanted.iter().all(|(shares, amount)| shares.allows(Holding::default(), *amount)) {
            Lack::Room
        } else if !wanted.iter().all(|(shares, amount)| shares.allows(self.contested(shares, &tenant), *amount)) {
            Lack::Share
        } else if memory.is_lacking_for(&tenant, &self.runs) {
            Lack::Memory
        } else {
            return Ok(());
        };
        Err(RunError::Full { in_flight: self.in_flight(), lack })
    }

    /// Counts a run, whether or not there is room for it.
    pub fn add(&mut self, run: &QueuedRun, request_bytes: usize, has_woken: bool) {
        let tenant = tenant(run);
        self.runs.add(&tenant, 1);
        if !has_woken {
            self.new_runs.add(&tenant, 1);
            self.request_bytes.add(&tenant, request_bytes);
        }
    }

    /// Counts runs whose requests are not in this process's memory. `woken` of them have woken.
    pub fn add_stored(&mut self, tenant: &Tenant, runs: usize, woken: usize) {
        self.runs.add(tenant, runs);
        self.new_runs.add(tenant, runs - woken);
    }

    pub fn remove(&mut self, run: &QueuedRun, request_bytes: usize, has_woken: bool) {
        let tenant = tenant(run);
        self.runs.remove(&tenant, 1);
        if !has_woken {
            self.new_runs.remove(&tenant, 1);
            self.request_bytes.remove(&tenant, request_bytes);
        }
    }

    /// Room is kept only for those who can come. With one graph and no users, that is nobody.
    fn contested(&self, shares: &Shares, tenant: &Tenant) -> Holding {
        let holding = shares.holding(tenant);
        match (self.has_several_graphs, &tenant.user) {
            (true, _) => holding,
            (false, Some(_)) => Holding { graph: holding.user, ..holding },
            (false, None) => Holding::default(),
        }
    }
}

impl WorkerRuns {
    /// Waits while this process has no memory for `run`. It then counts until the result is dropped.
    pub async fn begin(&self, records: &RunRecords, run: &QueuedRun) -> Result<WorkerRun, Failure> {
        let tenant = tenant(run);
        loop {
            let memory = MemoryRoom::of(records, run)?;
            {
                let mut runs = self.0.lock();
                if !memory.is_lacking_for(&tenant, &runs) {
                    runs.add(&tenant, 1);
                    return Ok(WorkerRun { runs: self.clone(), tenant });
                }
            }
            tokio::time::sleep(MEMORY_RECHECK_INTERVAL).await;
        }
    }
}

impl Drop for WorkerRun {
    fn drop(&mut self) {
        self.runs.0.lock().remove(&self.tenant, 1);
    }
}

fn tenant(run: &QueuedRun) -> Tenant {
    Tenant::new(&run.graph, run.user.as_deref())
}
