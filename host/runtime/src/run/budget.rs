//! What a run may still spend.

use std::sync::atomic::{AtomicU64, Ordering};

use osier_graph::{Failure, FailureKind};

/// One part of a run's budget.
pub(super) struct Allowance {
    name: &'static str,
    limit: Option<u64>,
    used: AtomicU64,
}

impl Allowance {
    pub fn new(name: &'static str, limit: Option<u64>, used: u64) -> Self {
        Self { name, limit, used: used.into() }
    }

    pub fn charge(&self, amount: u64) -> Result<(), Failure> {
        let within = |used: u64| Some(used + amount).filter(|&used| self.limit.is_none_or(|limit| used <= limit));
        self.used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, within).map(drop).map_err(|_| {
            let (name, limit) = (self.name, self.limit.unwrap_or_default());
            FailureKind::Limit.because(format!(
                "the run would pass its budget of {limit} {} (`budget.{name}`)",
                name.replace('_', " ")
            ))
        })
    }

    pub fn refund(&self, amount: u64) {
        self.used.fetch_sub(amount, Ordering::Relaxed);
    }

    pub fn used(&self) -> u64 {
        self.used.load(Ordering::Relaxed)
    }
}
