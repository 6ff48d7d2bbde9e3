//! Webhooks that have yet to be delivered.
//!
//! One is stored, with a timer, in the commit that ends its run. It has a copy of all that it reports, since the run
//! and its thread may be deleted first.

use osier_graph::Json;

use crate::{Op, RunRecord};

/// The kind of a webhook's timer, whose id is its run's.
pub const WEBHOOK_TIMER: &str = "webhook";

/// What can be known of a webhook without loading its report.
#[derive(Clone, Debug)]
pub struct Webhook {
    pub run: String,
    pub graph: String,
    pub user: Option<String>,
    pub url: String,
    /// When its run ended, in milliseconds since 1970.
    pub ended: i64,
    /// How many attempts to deliver it have begun.
    pub attempts: i64,
    pub report_bytes: usize,
}

/// A run as it ended.
pub struct WebhookReport {
    pub record: RunRecord,
    /// When it last began or woke, in milliseconds since 1970.
    pub started: i64,
    /// `None` if it ended without running.
    pub values: Option<Json>,
}

/// One change to the webhook of `run`.
pub enum WebhookOp {
    /// Follows the run's end, in the same commit.
    KeepValues {
        run: String,
        values: Json,
    },
    /// Begins the attempt after `attempts`, and moves the timer. Refused as `busy` if another has begun it.
    Claim {
        run: String,
        attempts: i64,
        due: i64,
    },
    /// Moves the timer, unless more than `attempts` have begun.
    Postpone {
        run: String,
        attempts: i64,
        due: i64,
    },
    Delete {
        run: String,
    },
}

impl WebhookOp {
    pub(crate) fn run(&self) -> &str {
        match self {
            Self::KeepValues { run, .. }
            | Self::Claim { run, .. }
            | Self::Postpone { run, .. }
            | Self::Delete { run } => run,
        }
    }
}

impl From<WebhookOp> for Op {
    fn from(op: WebhookOp) -> Self {
        Self::Webhook(op)
    }
}
