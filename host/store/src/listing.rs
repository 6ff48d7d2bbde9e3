//! Thread statuses, and searching for threads.

use std::fmt;

use osier_graph::{Digest, FailureKind, Json, Name};
use serde::{Deserialize, Serialize};

use crate::{RunEnd, Thread};

/// What the `status` column has in place of `failed` if the run was cancelled, so that a search can tell them apart.
pub(crate) const CANCELLED: &str = "cancelled";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    #[default]
    Done,
    Paused,
    Failed,
    Running,
}

/// A thread as a search finds it.
pub struct Listing {
    /// Its `graph` is empty until it has a checkpoint.
    pub thread: Thread,
    /// The graph that it belongs to or is meant for.
    pub graph: Option<String>,
    pub metadata: Json,
}

/// Whose the threads of one name are.
pub struct ThreadOwner {
    /// `None` for the operator.
    pub user: Option<Name>,
}

#[derive(Clone, Debug, Default)]
pub struct Search {
    /// With one, only that user's threads are found.
    pub user: Option<String>,
    /// The threads of other graphs are left out.
    pub graphs: Vec<String>,
    /// Whether threads that are not yet meant for any graph are found too.
    pub unassigned: bool,
    pub names: Option<Vec<String>>,
    pub status: Option<Status>,
    /// The `status` that finds a thread whose last run was cancelled.
    pub cancelled_as: Status,
    /// Whether `status` also finds a thread whose run has an open question and has not ended.
    pub or_asking: bool,
    /// Entries that a thread's metadata must all have.
    pub metadata: Vec<(String, Json)>,
    pub order: Order,
    pub ascending: bool,
    pub limit: u32,
    pub offset: u32,
}

#[derive(Clone, Copy, Debug, Default)]
pub enum Order {
    #[default]
    Created,
    Updated,
    Name,
    Status,
}

/// The `status` column of a thread, from how its last run ended.
pub(crate) fn status_column(end: Option<&RunEnd>) -> &'static str {
    let Some(end) = end else { return "running" };
    match end.status {
        Status::Done => "done",
        Status::Paused => "paused",
        Status::Running => "running",
        Status::Failed if end.error.as_ref().is_some_and(|error| error.kind == FailureKind::Cancelled) => CANCELLED,
        Status::Failed => "failed",
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What an entry of a thread's metadata is indexed by.
pub(crate) fn entry_digest(label: &str, value: &Json) -> Digest {
    Digest::of(format!("{}:{}", Json::of(label), value.canonical()))
}

/// The `labels` column of a cron or an assistant.
pub(crate) fn labels_of(metadata: &Json) -> String {
    let entries = metadata.entries().unwrap_or_default();
    entries.iter().map(|(label, value)| format!("{} ", entry_digest(label, value))).collect()
}

/// What such a column is `LIKE` if it has this entry.
pub(crate) fn label_pattern(label: &str, value: &Json) -> String {
    format!("%{} %", entry_digest(label, value))
}
