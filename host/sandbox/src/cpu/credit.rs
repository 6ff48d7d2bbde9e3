//! How much of the async workers' time a graph may take: a token bucket.
//!
//! It is the graph's and not the user's, since any number of users could otherwise each take a first slice.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use osier_graph::{Name, Tenant};
use parking_lot::RwLock;

/// For how long a graph may use the workers faster than it earns credit.
const BURST: Duration = Duration::from_millis(4);
/// The longest that one slice keeps its graph off the workers.
const MAX_DEBT: Duration = Duration::from_secs(1);

static START: LazyLock<Instant> = LazyLock::new(Instant::now);
static GRAPHS: RwLock<BTreeMap<Name, Arc<Credit>>> = RwLock::new(BTreeMap::new());

/// Whom a future's slices are charged to.
pub struct Account {
    pub tenant: Tenant,
    pub credit: Arc<Credit>,
}

#[derive(Default)]
pub struct Credit {
    /// When the graph will have earned all that it has used, in nanoseconds from [`START`].
    paid_at: AtomicU64,
    /// How many of its futures and threads are waiting for a turn, or going on without one. Nothing overtakes those.
    pub backlog: AtomicUsize,
}

impl Account {
    pub fn of(tenant: &Tenant) -> Arc<Self> {
        let known = GRAPHS.read().get(&tenant.graph).cloned();
        let credit = known.unwrap_or_else(|| {
            let now = Instant::now();
            let mut graphs = GRAPHS.write();
            graphs.retain(|_, credit| Arc::strong_count(credit) > 1 || !credit.allows(now));
            graphs.entry(tenant.graph.clone()).or_default().clone()
        });
        Arc::new(Self { tenant: tenant.clone(), credit })
    }
}

impl Credit {
    /// Whether a slice may run inline.
    pub fn allows(&self, now: Instant) -> bool {
        self.backlog.load(Relaxed) == 0 && self.paid_at.load(Relaxed) <= nanoseconds(now + BURST)
    }

    /// Counts a slice that began at `began`, and that the graph takes `time_to_earn` to pay for.
    pub fn spend(&self, began: Instant, time_to_earn: Duration) {
        self.paid_at.fetch_max(nanoseconds(began), Relaxed);
        self.paid_at.fetch_add(time_to_earn.min(MAX_DEBT).as_nanos() as u64, Relaxed);
    }
}

/// Whether a graph has run inline since `since`, and has nothing waiting for the pool or, by `has_turn`, in it.
pub fn has_light_graph(since: Instant, has_turn: impl Fn(&Arc<Credit>) -> bool) -> bool {
    let since = nanoseconds(since);
    let is_light = |credit: &Arc<Credit>| {
        credit.paid_at.load(Relaxed) > since && credit.backlog.load(Relaxed) == 0 && !has_turn(credit)
    };
    GRAPHS.read().values().any(is_light)
}

fn nanoseconds(time: Instant) -> u64 {
    time.saturating_duration_since(*START).as_nanos() as u64
}
