//! A semaphore that is fair between tenants.
//!
//! [`Shares`] says who may take more. Those that may not are queued, each tenant's in order of arrival. What comes
//! free goes to the graph that holds least, and within it to the user that holds least. Equals take turns.

use std::collections::BTreeMap;
use std::sync::Arc;

use indexmap::IndexMap;
use osier_graph::{Holding, Name, Shares, Tenant};
use parking_lot::Mutex;
use tokio::sync::futures::Notified;
use tokio::sync::{Notify, oneshot};

pub struct Pool {
    state: Mutex<PoolState>,
    joined: Notify,
}

/// An amount that goes back to its pool when this is dropped.
pub struct Permit {
    pool: Arc<Pool>,
    tenant: Tenant,
    amount: usize,
}

#[derive(Default)]
struct PoolState {
    shares: Shares,
    /// By graph and then by user, each in the order of their turns. None is empty.
    queues: IndexMap<Name, IndexMap<Tenant, Queue>>,
    queued: usize,
    last_ticket: u64,
}

/// One tenant's waiters, by their tickets.
type Queue = BTreeMap<u64, Waiter>;

struct Waiter {
    amount: usize,
    granted: oneshot::Sender<Permit>,
}

/// Takes a waiter out of its queue if it stops waiting.
struct QueuePlace<'a> {
    pool: &'a Arc<Pool>,
    tenant: &'a Tenant,
    ticket: u64,
}

impl Pool {
    pub fn new(capacity: usize) -> Arc<Self> {
        let state = PoolState { shares: Shares::new(capacity), ..PoolState::default() };
        Arc::new(Self { state: Mutex::new(state), joined: Notify::new() })
    }

    pub fn try_take(self: &Arc<Self>, tenant: &Tenant, amount: usize) -> Option<Permit> {
        let is_taken = self.state.lock().try_take(tenant, amount);
        is_taken.then(|| self.permit(tenant.clone(), amount))
    }

    pub async fn take(self: &Arc<Self>, tenant: &Tenant, amount: usize) -> Permit {
        let (ticket, granted) = {
            let mut state = self.state.lock();
            if state.try_take(tenant, amount) {
                return self.permit(tenant.clone(), amount);
            }
            state.enqueue(tenant, amount)
        };
        let _place = QueuePlace { pool: self, tenant, ticket };
        self.joined.notify_waiters();
        granted.await.expect("a waiter leaves its queue only with a permit")
    }

    /// What is held beyond a lower capacity stays held until it is given back.
    pub fn set_capacity(self: &Arc<Self>, capacity: usize) {
        self.change(|state| state.shares.capacity = capacity);
    }

    pub fn capacity(&self) -> usize {
        self.state.lock().shares.capacity
    }

    pub fn held(&self) -> usize {
        self.state.lock().shares.total()
    }

    pub(crate) fn holding(&self, tenant: &Tenant) -> Holding {
        self.state.lock().shares.holding(tenant)
    }

    /// How many are waiting.
    pub fn queued(&self) -> usize {
        self.state.lock().queued
    }

    /// Whether `tenant` should give back what it can: it is waiting itself, or one that holds less is.
    pub(crate) fn is_wanted_from(&self, tenant: &Tenant) -> bool {
        let PoolState { shares, queues, .. } = &*self.state.lock();
        let own = shares.holding(tenant);
        queues.iter().any(|(graph, users)| {
            if *graph == tenant.graph {
                users.contains_key(tenant) || users.keys().any(|user| shares.holding(user).user < own.user)
            } else {
                users.keys().next().is_some_and(|user| shares.holding(user).graph < own.graph)
            }
        })
    }

    /// Ends when anyone next has to wait.
    pub(crate) fn next_waiter(&self) -> Notified<'_> {
        self.joined.notified()
    }

    /// Applies `change`, and then serves the waiters that it lets in.
    fn change(self: &Arc<Self>, change: impl FnOnce(&mut PoolState)) {
        let mut state = self.state.lock();
        change(&mut state);
        let served: Vec<_> = std::iter::from_fn(|| state.serve_next()).collect();
        drop(state);
        for (tenant, Waiter { amount, granted }) in served {
            // If the waiter has just left, its permit is dropped here and goes to the next.
            _ = granted.send(self.permit(tenant, amount));
        }
    }

    fn permit(self: &Arc<Self>, tenant: Tenant, amount: usize) -> Permit {
        Permit { pool: self.clone(), tenant, amount }
    }
}

impl PoolState {
    fn try_take(&mut self, tenant: &Tenant, amount: usize) -> bool {
        let is_queued = self.queues.get(&tenant.graph).is_some_and(|users| users.contains_key(tenant));
        let is_allowed = !is_queued && self.shares.allows(self.shares.holding(tenant), amount);
        if is_allowed {
            self.shares.add(tenant, amount);
        }
        is_allowed
    }

    fn enqueue(&mut self, tenant: &Tenant, amount: usize) -> (u64, oneshot::Receiver<Permit>) {
        let (granted, receiver) = oneshot::channel();
        self.last_ticket += 1;
        self.queued += 1;
        let queue = self.queues.entry(tenant.graph.clone()).or_default().entry(tenant.clone()).or_default();
        queue.insert(self.last_ticket, Waiter { amount, granted });
        (self.last_ticket, receiver)
    }

    fn dequeue(&mut self, tenant: &Tenant, ticket: u64) -> Option<Waiter> {
        let users = self.queues.get_mut(&tenant.graph)?;
        let queue = users.get_mut(tenant)?;
        let waiter = queue.remove(&ticket)?;
        self.queued -= 1;
        if queue.is_empty() {
            users.shift_remove(tenant);
        }
        if users.is_empty() {
            self.queues.shift_remove(&tenant.graph);
        }
        Some(waiter)
    }

    fn serve_next(&mut self) -> Option<(Tenant, Waiter)> {
        let candidates = self.queues.values().filter_map(|users| self.next_of_graph(users));
        let (_, tenant, ticket) = candidates.min_by_key(|(holding, ..)| holding.graph)?;
        let tenant = tenant.clone();
        let waiter = self.dequeue(&tenant, ticket)?;
        self.shares.add(&tenant, waiter.amount);
        if let Some(mut users) = self.queues.shift_remove(&tenant.graph) {
            if let Some(queue) = users.shift_remove(&tenant) {
                users.insert(tenant.clone(), queue);
            }
            self.queues.insert(tenant.graph.clone(), users);
        }
        Some((tenant, waiter))
    }

    /// The first waiter of the user that holds least, among those that may take what they wait for.
    fn next_of_graph<'a>(&self, users: &'a IndexMap<Tenant, Queue>) -> Option<(Holding, &'a Tenant, u64)> {
        let mut best: Option<(Holding, &Tenant, u64)> = None;
        for (tenant, queue) in users {
            let holding = self.shares.holding(tenant);
            // Thousands of users may be waiting, so the search ends as soon as its result is certain.
            if !self.shares.allows(Holding { user: 0, ..holding }, 1) {
                return None;
            }
            let (ticket, waiter) = queue.first_key_value()?;
            if self.shares.allows(holding, waiter.amount) && best.is_none_or(|(least, ..)| holding < least) {
                best = Some((holding, tenant, *ticket));
                if holding.user == 0 {
                    break;
                }
            }
        }
        best
    }
}

impl Permit {
    /// Adds `other`, which must be of the same pool and tenant.
    pub(crate) fn merge(&mut self, mut other: Self) {
        self.amount += std::mem::take(&mut other.amount);
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if self.amount > 0 {
            self.pool.change(|state| state.shares.remove(&self.tenant, self.amount));
        }
    }
}

impl Drop for QueuePlace<'_> {
    fn drop(&mut self) {
        self.pool.change(|state| drop(state.dequeue(self.tenant, self.ticket)));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use futures::FutureExt as _;
    use futures::future::BoxFuture;
    use rand::{RngExt as _, SeedableRng as _};

    use super::*;

    /// A tenant that always wants one more.
    struct Greedy {
        tenant: Tenant,
        held: VecDeque<Permit>,
        waiting: Option<BoxFuture<'static, Permit>>,
    }

    impl Greedy {
        fn new(graph: &str, user: &str) -> Self {
            Self { tenant: Tenant::new(graph, Some(user)), held: VecDeque::new(), waiting: None }
        }

        fn take_all(&mut self, pool: &Arc<Pool>) {
            loop {
                let (pool, tenant) = (pool.clone(), self.tenant.clone());
                let waiting = self.waiting.get_or_insert_with(|| async move { pool.take(&tenant, 1).await }.boxed());
                let Some(permit) = waiting.now_or_never() else { return };
                self.held.push_back(permit);
                self.waiting = None;
            }
        }
    }

    #[test]
    fn shares_even_out_between_graphs_and_then_users_and_leave_room_for_a_newcomer() {
        for seed in 0..8 {
            let mut random = chacha20::ChaCha12Rng::seed_from_u64(seed);
            let pool = Pool::new(2000);
            let mut tenants =
                [("a", "x"), ("a", "y"), ("b", "x"), ("b", "y"), ("b", "z")].map(|(g, u)| Greedy::new(g, u));
            for _ in 0..6000 {
                let mut place = random.random_range(0..pool.held().max(1));
                for tenant in &mut tenants {
                    if place < tenant.held.len() {
                        tenant.held.pop_front();
                        break;
                    }
                    place -= tenant.held.len();
                }
                tenants.iter_mut().for_each(|tenant| tenant.take_all(&pool));
                assert!(pool.held() <= 2000);
                assert!(pool.try_take(&Tenant::new("new", None), 1).is_some());
            }
            let [ax, ay, bx, by, bz] = tenants.each_ref().map(|tenant| tenant.held.len());
            let is_close = |left: usize, right: usize| left.abs_diff(right) * 5 <= left.max(right);
            let all = (seed, ax, ay, bx, by, bz);
            assert!(is_close(ax + ay, bx + by + bz) && is_close(ax, ay) && is_close(bx, bz), "{all:?}");
            assert!(pool.try_take(&Tenant::new("a", Some("new")), 1).is_some(), "{all:?}");
            drop(tenants);
            assert_eq!((pool.held(), pool.queued()), (0, 0));
        }
    }

    #[test]
    fn only_those_that_hold_more_than_a_waiter_are_asked_to_give_back() {
        let pool = Pool::new(100);
        let (mut light, mut heavy) = (Greedy::new("a", "light"), Greedy::new("a", "heavy"));
        let other = Tenant::new("b", None);
        let _held = [pool.try_take(&light.tenant, 1), pool.try_take(&other, 1)];
        assert!(!pool.is_wanted_from(&light.tenant));
        heavy.take_all(&pool);
        assert!(
            pool.is_wanted_from(&heavy.tenant) && !pool.is_wanted_from(&light.tenant) && !pool.is_wanted_from(&other)
        );
        heavy.waiting = None;
        assert!(!pool.is_wanted_from(&heavy.tenant));
        light.take_all(&pool);
        assert!(pool.is_wanted_from(&heavy.tenant) && !pool.is_wanted_from(&other));
    }
}
