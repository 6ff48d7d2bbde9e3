//! How long a graph's threads and checkpoints are kept.

use std::num::NonZeroUsize;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// By default everything is kept.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Retention {
    /// For the threads that have none of their own.
    pub ttl: Option<Ttl>,
    /// How many checkpoints of each branch stay.
    pub checkpoints: Option<NonZeroUsize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ttl {
    /// From the thread's last change.
    pub after: Duration,
    pub expiry: Expiry,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Expiry {
    /// The thread is deleted. This is the default.
    #[default]
    Delete,
    /// The thread keeps its latest state, and loses its history.
    KeepLatest,
}

impl Ttl {
    pub fn milliseconds(self) -> i64 {
        self.after.as_millis().try_into().unwrap_or(i64::MAX)
    }

    /// When a thread that last changed at `updated` expires. Both are milliseconds since 1970.
    pub fn deadline(self, updated: i64) -> i64 {
        updated.saturating_add(self.milliseconds())
    }
}
