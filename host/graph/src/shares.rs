//! The rule by which tenants share something scarce, such as memory or places in a queue.
//!
//! A tenant may take more as long as it leaves free an eighth of what its graph holds, and a sixteenth of what it holds
//! itself. So one that is alone can use most of the capacity, and a newcomer still finds room at once. Among tenants
//! that all want more, the one that holds most is stopped first, which evens out their shares as they give some back.

use std::collections::BTreeMap;

use crate::{Name, Tenant};

const GRAPH_RESERVE_DIVISOR: usize = 8;
const USER_RESERVE_DIVISOR: usize = 16;

/// How much of one resource each tenant holds.
#[derive(Debug, Default)]
pub struct Shares {
    pub capacity: usize,
    total: usize,
    graphs: BTreeMap<Name, GraphShare>,
}

#[derive(Debug, Default)]
struct GraphShare {
    held: usize,
    users: BTreeMap<Option<Name>, usize>,
}

/// What a tenant's graph holds, and the part of that which is the tenant's own. The lesser is served first.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub struct Holding {
    pub graph: usize,
    pub user: usize,
}

impl Shares {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, ..Self::default() }
    }

    pub fn total(&self) -> usize {
        self.total
    }

    pub fn holding(&self, tenant: &Tenant) -> Holding {
        let Some(graph) = self.graphs.get(&tenant.graph) else { return Holding::default() };
        Holding { graph: graph.held, user: graph.users.get(&tenant.user).copied().unwrap_or(0) }
    }

    /// Whether a tenant that has `holding` may take `amount` more.
    pub fn allows(&self, holding: Holding, amount: usize) -> bool {
        let reserve = holding.graph / GRAPH_RESERVE_DIVISOR + holding.user / USER_RESERVE_DIVISOR;
        self.total.saturating_add(amount).saturating_add(reserve) <= self.capacity
    }

    /// Whether `tenant` holds something, and at least an equal part of all that is held.
    pub fn is_among_largest(&self, tenant: &Tenant) -> bool {
        let Some(graph) = self.graphs.get(&tenant.graph) else { return false };
        let Some(held) = graph.users.get(&tenant.user) else { return false };
        graph.held >= self.total / self.graphs.len() && *held >= graph.held / graph.users.len()
    }

    /// Counts `amount` for `tenant`, whether or not the rule allows it.
    pub fn add(&mut self, tenant: &Tenant, amount: usize) {
        if amount == 0 {
            return;
        }
        let graph = self.graphs.entry(tenant.graph.clone()).or_default();
        *graph.users.entry(tenant.user.clone()).or_default() += amount;
        graph.held += amount;
        self.total += amount;
    }

    /// Takes back `amount`, or all that `tenant` holds if that is less.
    pub fn remove(&mut self, tenant: &Tenant, amount: usize) {
        let Some(graph) = self.graphs.get_mut(&tenant.graph) else { return };
        let Some(held) = graph.users.get_mut(&tenant.user) else { return };
        let amount = amount.min(*held);
        *held -= amount;
        graph.held -= amount;
        self.total -= amount;
        if graph.held == 0 {
            self.graphs.remove(&tenant.graph);
        } else if *held == 0 {
            graph.users.remove(&tenant.user);
        }
    }
}
