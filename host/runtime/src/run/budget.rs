//! What a run may still spend.

use std::sync::atomic::{AtomicU64, Ordering};

use osier_graph::{Failure, FailureKind};

/// Counts one part of a run's budget.
pub(super) struct BudgetCounter {
    /// Its key in the graph file's `budget`.
    name: &'static str,
    limit: u64,
    used: AtomicU64,
}

impl BudgetCounter {
    pub fn new(name: &'static str, limit: Option<u64>, used: u64) -> Self {
        Self { name, limit: limit.unwrap_or(u64::MAX), used: used.into() }
    }

    /// Charges all of `amount`, or fails and charges nothing.
    pub fn charge(&self, amount: u64) -> Result<(), Failure> {
        let add = |used: u64| used.checked_add(amount).filter(|total| *total <= self.limit);
        if self.used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).is_ok() {
            return Ok(());
        }
        let Self { name, limit, .. } = self;
        let units = name.replace('_', " ");
        Err(FailureKind::Limit
            .because(format!("the run would pass its budget of {limit} {units} (`budget.{name}`)"))
            .under(name))
    }

    pub fn refund(&self, amount: u64) {
        self.used.fetch_sub(amount, Ordering::Relaxed);
    }

    pub fn used(&self) -> u64 {
        self.used.load(Ordering::Relaxed)
    }
}
