//! The child tasks that a guest has called, and the writes that they hand up to it.
//!
//! A child sees the writes of those whose replies its caller had received when it called. That follows from the
//! guest's code and the journal, and so is the same on a replay.

use futures::future::BoxFuture;
use osier_graph::state::{Write, find_conflict};
use osier_graph::{Failure, FailureKind, Json};

use crate::journal::{CallId, CallReply, JournalEntry};
use crate::text::clip;

/// A child task for the host to run.
pub struct ChildCall {
    /// The same each time that its caller makes this call.
    pub id: CallId,
    pub node: String,
    pub input: Json,
    /// Names the call in a question.
    pub description: String,
    /// What the caller's earlier children wrote.
    pub earlier_writes: Vec<Write>,
}

/// Ends when the child does, with `None` if it paused or was cancelled.
pub type ChildFuture = BoxFuture<'static, Option<ChildReturn>>;

/// How a child task returned or failed.
pub struct ChildReturn {
    pub reply: CallReply,
    /// Adds the reply's entries to the caller's journal, in one transaction with the child's end.
    pub record: Box<dyn FnOnce(Vec<JournalEntry>) + Send>,
}

#[derive(Default)]
pub struct Children {
    /// In the order in which they were called.
    called: Vec<Child>,
    pub running: usize,
}

struct Child {
    node: String,
    writes: Vec<Write>,
    /// How many children had been called when the guest received this one's reply.
    received_at: Option<usize>,
}

impl Children {
    /// Returns the child's place.
    pub fn add(&mut self, node: &str) -> usize {
        self.called.push(Child { node: clip(node, 100).into(), writes: Vec::new(), received_at: None });
        self.called.len() - 1
    }

    pub fn set_writes(&mut self, place: usize, writes: Vec<Write>) {
        self.called[place].writes = writes;
    }

    pub fn mark_received(&mut self, place: usize) {
        self.called[place].received_at = Some(self.called.len());
    }

    pub fn received_writes(&self) -> Vec<Write> {
        let received = self.called.iter().filter(|child| child.received_at.is_some());
        received.flat_map(|child| child.writes.iter().cloned()).collect()
    }

    /// All the children's writes, in the order of the calls. Fails if one replaces what another wrote unseen.
    pub fn take_writes(&mut self) -> Result<Vec<Write>, Failure> {
        let writers: Vec<_> = self.called.iter().enumerate().filter(|(_, child)| !child.writes.is_empty()).collect();
        for (index, &(place, later)) in writers.iter().enumerate() {
            for (_, earlier) in &writers[..index] {
                let was_seen = earlier.received_at.is_some_and(|called| called <= place);
                if !was_seen && let Some(key) = find_conflict(&earlier.writes, &later.writes) {
                    return Err(FailureKind::Conflict.because(format!(
                        "conflict on `{key}`: overlapping calls to `{}` and `{}` both set it. \
                         Wait for one before making the other, or give the key a reducer such as `append`",
                        earlier.node, later.node
                    )));
                }
            }
        }
        Ok(self.called.drain(..).flat_map(|child| child.writes).collect())
    }
}
