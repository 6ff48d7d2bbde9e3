//! The child tasks that a guest has called, and the writes that they hand up to it.
//!
//! A child sees the writes of those whose replies its caller had received when it called. That follows from the
//! guest's code and the journal, and so is the same on a replay.

use std::task::{Context, Poll, Waker};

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

pub type ChildFuture = BoxFuture<'static, ChildEnd>;

pub enum ChildEnd {
    Returned(ChildReturn),
    /// It waits for an answer. The future starts it again once it has one, and dropping that leaves it paused.
    Paused(BoxFuture<'static, Result<ChildFuture, Failure>>),
    /// All that is left of it is asleep until this time. The future starts it again, as for one that is paused.
    Asleep(i64, BoxFuture<'static, Result<ChildFuture, Failure>>),
    /// It cannot go on in this run.
    Stopped,
}

/// Which of its children the guest is blocked on.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Awaited {
    #[default]
    None,
    Any,
    Place(usize),
}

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
    /// How many of them the guest has called in its current instance.
    count: usize,
    /// Those that are paused do not count.
    pub running: usize,
    awaited: Awaited,
    /// Of the calls whose children are paused.
    paused: Vec<Waker>,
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
        if self.count == self.called.len() {
            self.called.push(Child { node: clip(node, 100).into(), writes: Vec::new(), received_at: None });
        }
        self.count += 1;
        self.count - 1
    }

    /// For a guest that runs again, and so calls the same children and receives the same replies.
    pub fn rewind(&mut self) {
        self.count = 0;
        self.awaited = Awaited::None;
    }

    pub fn set_awaited(&mut self, awaited: Awaited) {
        if std::mem::replace(&mut self.awaited, awaited) != awaited {
            self.wake_paused();
        }
    }

    /// Notes that the child at `place` is no longer running.
    pub fn end(&mut self, place: usize, has_reply: bool) {
        self.running -= 1;
        if has_reply && [Awaited::Any, Awaited::Place(place)].contains(&self.awaited) {
            self.awaited = Awaited::None;
        }
        self.wake_paused();
    }

    /// Ready once no child is running, and the guest has ended or is blocked on one.
    pub fn poll_stuck(&mut self, has_guest_ended: bool, cx: &Context<'_>) -> Poll<()> {
        if self.running == 0 && (has_guest_ended || self.awaited != Awaited::None) {
            return Poll::Ready(());
        }
        self.paused.push(cx.waker().clone());
        Poll::Pending
    }

    fn wake_paused(&mut self) {
        if self.running == 0 {
            self.paused.drain(..).for_each(Waker::wake);
        }
    }

    pub fn set_writes(&mut self, place: usize, writes: Vec<Write>) {
        self.called[place].writes = writes;
    }

    pub fn mark_received(&mut self, place: usize) {
        self.called[place].received_at = Some(self.count);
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
