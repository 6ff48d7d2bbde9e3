//! Keeps the whole process within a bound on its memory.
//!
//! Guests are charged before they grow, and wait if there is no room. They get half of the bound, or less while the
//! rest of the process takes more. That rest is measured, so nothing escapes it. What the host keeps for tasks and
//! runs cannot wait, so it is charged only to tell whose work must fail if the rest passes half of the bound.
//!
//! Guests that each hold some memory could deadlock waiting for more. To prevent that, one at a time may overdraw, up
//! to its own limit, and so always gets on.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Instant;

use osier_graph::{Failure, FailureKind, Shares, Tenant};
use parking_lot::Mutex;

use super::container;
use super::pool::{Permit, Pool};
use crate::limits::MIB;

const SMALLEST_BOUND: usize = 64 * MIB;
/// The room that is kept for the overdraft, which is a node's default limit, or a quarter of the bound if that is less.
const OVERDRAFT_BYTES: usize = 256 * MIB;
const MILLISECONDS_PER_MEASUREMENT: u64 = 10;
/// What the host keeps is charged in whole steps, so most tasks and runs are never charged.
const HOST_STEP_BYTES: usize = 64 << 10;
/// A tenant that holds less than this part of the bound is never the one to fail.
const BLAMELESS_DIVISOR: usize = 64;

pub struct MemoryBound {
    bytes: usize,
    pub(crate) guests: Arc<Pool>,
    pub(crate) overdraft: Arc<Pool>,
    overdrawn: AtomicUsize,
    host: Mutex<Shares>,
    began: Instant,
    /// In milliseconds from `began`.
    next_measurement: AtomicU64,
    /// As last measured: all that the process uses, and the part that no guest is charged for.
    in_use: AtomicUsize,
    outside_guests: AtomicUsize,
}

/// How near the process is to its bound, which decides whose new runs are taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryPressure {
    Low,
    /// Those that have the most in flight should add nothing.
    High,
    /// Nobody should.
    Critical,
}

/// The right to grow past the guests' capacity.
pub struct Overdraft {
    bound: Arc<MemoryBound>,
    bytes: usize,
    _turn: Permit,
}

/// Memory that the host keeps for one task or run. It counts for its tenant until this is dropped.
#[derive(Default)]
pub struct HostBytes {
    charged: usize,
    account: Option<(Arc<MemoryBound>, Tenant)>,
}

impl MemoryBound {
    /// Without `bytes`, the bound is the limit of the process's container, or else the machine's memory.
    pub(crate) fn new(bytes: Option<u64>) -> Result<Arc<Self>, Failure> {
        let bytes = bytes.map(|bytes| usize::try_from(bytes).unwrap_or(usize::MAX));
        if let Some(bytes @ ..SMALLEST_BOUND) = bytes {
            return Err(
                FailureKind::Input.because(format!("a memory bound of {bytes} bytes is below the least, 64 MiB"))
            );
        }
        let bytes = bytes.unwrap_or_else(container::memory_limit);
        Ok(Arc::new(Self {
            bytes,
            guests: Pool::new(bytes / 2),
            overdraft: Pool::new(1),
            overdrawn: AtomicUsize::new(0),
            host: Mutex::default(),
            began: Instant::now(),
            next_measurement: AtomicU64::new(0),
            in_use: AtomicUsize::new(0),
            outside_guests: AtomicUsize::new(0),
        }))
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// What the process uses. Where that cannot be measured, it is what guests, tasks and runs are charged for.
    pub fn in_use(&self) -> usize {
        self.measure();
        self.in_use.load(Relaxed)
    }

    /// What guests are charged for.
    pub fn guest_bytes(&self) -> usize {
        self.guests.held() + self.overdrawn.load(Relaxed)
    }

    pub fn pressure(&self) -> MemoryPressure {
        let in_use = self.in_use();
        if in_use >= self.usable() {
            MemoryPressure::Critical
        } else if self.is_host_full() {
            MemoryPressure::High
        } else {
            MemoryPressure::Low
        }
    }

    pub(crate) fn try_take(&self, tenant: &Tenant, bytes: usize) -> Option<Permit> {
        self.measure();
        self.guests.try_take(tenant, bytes)
    }

    pub(crate) async fn overdraw(self: &Arc<Self>, tenant: &Tenant) -> Overdraft {
        Overdraft { _turn: self.overdraft.take(tenant, 1).await, bound: self.clone(), bytes: 0 }
    }

    /// An eighth is left for what is allocated between two measurements, and for the kernel.
    fn usable(&self) -> usize {
        self.bytes - self.bytes / 8
    }

    fn is_host_full(&self) -> bool {
        self.outside_guests.load(Relaxed) >= self.bytes / 2
    }

    /// Fits the guests' capacity to what the rest of the process leaves, unless that was done a moment ago.
    fn measure(&self) {
        let now = self.began.elapsed().as_millis() as u64;
        let next = self.next_measurement.load(Relaxed);
        let later = now + MILLISECONDS_PER_MEASUREMENT;
        if now < next || self.next_measurement.compare_exchange(next, later, Relaxed, Relaxed).is_err() {
            return;
        }
        let (guests, host) = (self.guest_bytes(), self.host.lock().total());
        let in_use = container::memory_in_use().unwrap_or(guests + host);
        // A guest may not yet have written to all that it is charged for.
        let outside_guests = in_use.saturating_sub(guests).max(host);
        self.in_use.store(in_use, Relaxed);
        self.outside_guests.store(outside_guests, Relaxed);
        let overdraft = OVERDRAFT_BYTES.min(self.bytes / 4).max(self.overdrawn.load(Relaxed));
        self.guests.set_capacity(self.usable().saturating_sub(outside_guests + overdraft).min(self.bytes / 2));
    }

    fn check_host_share(&self, tenant: &Tenant) -> Result<(), Failure> {
        self.measure();
        let host = self.host.lock();
        let held = host.holding(tenant).user;
        // The measurement does not yet include what is being asked for.
        let is_full = self.is_host_full() || host.total() >= self.bytes / 2;
        if !is_full || held < self.bytes / BLAMELESS_DIVISOR || !host.is_among_largest(tenant) {
            return Ok(());
        }
        drop(host);
        tracing::warn!(
            graph = &*tenant.graph,
            user = tenant.user.as_deref(),
            held,
            "memory is short; a task or run fails"
        );
        Err(FailureKind::Limit.because(format!(
            "the host is near its memory bound of {} MiB, and keeps {} MiB of state, journals, requests and reducers \
             for this graph and user; run less at once, or raise `--max-memory`",
            self.bytes / MIB,
            held / MIB
        )).under("--max-memory"))
    }
}

impl Overdraft {
    pub fn add(&mut self, bytes: usize) {
        self.bytes += bytes;
        self.bound.overdrawn.fetch_add(bytes, Relaxed);
    }
}

impl Drop for Overdraft {
    fn drop(&mut self) {
        self.bound.overdrawn.fetch_sub(self.bytes, Relaxed);
    }
}

impl HostBytes {
    /// Whether [`HostBytes::set`] would do anything.
    pub fn differs_from(&self, bytes: usize) -> bool {
        self.charged != bytes - bytes % HOST_STEP_BYTES
    }

    /// Counts `bytes` in place of the last amount. Growing fails if memory is short and `tenant` is to blame.
    pub fn set(&mut self, bound: &Arc<MemoryBound>, tenant: &Tenant, bytes: usize) -> Result<(), Failure> {
        if !self.differs_from(bytes) {
            return Ok(());
        }
        let earlier = std::mem::replace(&mut self.charged, bytes - bytes % HOST_STEP_BYTES);
        let (bound, tenant) = self.account.get_or_insert_with(|| (bound.clone(), tenant.clone()));
        if self.charged < earlier {
            bound.host.lock().remove(tenant, earlier - self.charged);
            return Ok(());
        }
        bound.host.lock().add(tenant, self.charged - earlier);
        bound.check_host_share(tenant).inspect_err(|_| {
            bound.host.lock().remove(tenant, std::mem::replace(&mut self.charged, earlier) - earlier);
        })
    }
}

impl Drop for HostBytes {
    fn drop(&mut self) {
        if let Some((bound, tenant)) = &self.account {
            bound.host.lock().remove(tenant, self.charged);
        }
    }
}
