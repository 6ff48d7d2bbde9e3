//! The guest's end of a call, from which it takes the reply.

use std::task::{Context, Poll};

use osier_graph::{Failure, Json};

use crate::journal::{CallId, Position};
pub(super) use crate::task::ReplyPiece;
use crate::task::{Abort, Replies, ReplySender, RunningTask, is_fatal};

/// A call that the guest has started.
pub struct CallHandle {
    pub replies: Replies,
    /// `None` if the journal has no call for it.
    id: Option<CallId>,
    /// Its place among the task's children, if it runs one.
    pub child: Option<usize>,
}

impl CallHandle {
    /// A call that is about to be made, and where to send its reply.
    pub(super) fn live(task: &RunningTask, id: CallId) -> (ReplySender, Self) {
        let (sender, replies) = Replies::open();
        (sender, Self::added(task, id, replies))
    }

    pub(super) fn finished(task: &RunningTask, id: CallId, pieces: impl IntoIterator<Item = ReplyPiece>) -> Self {
        Self::added(task, id, Replies::finished(pieces))
    }

    /// The call `id`, if the guest started it before it gave up its last instance.
    pub(super) fn repeated(task: &RunningTask, id: CallId) -> Option<Self> {
        Some(Self { replies: task.calls.lock().repeat(id)?, id: Some(id), child: None })
    }

    fn added(task: &RunningTask, id: CallId, replies: Replies) -> Self {
        task.calls.lock().add(id, replies.clone());
        Self { replies, id: Some(id), child: None }
    }

    pub(super) fn of_child(self, place: usize) -> Self {
        Self { child: Some(place), ..self }
    }

    /// A call that was not made. The journal has no position for it, so it is always reported first.
    pub(super) fn refused(failure: Failure) -> Result<Self, Abort> {
        if is_fatal(&failure) {
            return Err(failure.into());
        }
        Ok(Self::at_once(Err(failure)))
    }

    /// A reply that needed no call, and that the guest would get again whenever it asked.
    pub(super) fn at_once(value: Result<Json, Failure>) -> Self {
        let reply = ReplyPiece { position: Position::default(), value, is_last: true };
        Self { replies: Replies::finished([reply]), id: None, child: None }
    }

    /// The position of the next piece, once that has come. For a call that aborted the task, it never does.
    pub fn poll_position(&mut self, cx: &mut Context<'_>) -> Option<Position> {
        self.replies.poll_position(cx)
    }

    pub fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<ReplyPiece> {
        self.replies.poll_piece(cx)
    }

    /// Whether it is a child that has stopped without a reply, as by pausing.
    pub fn is_stopped_child(&self) -> bool {
        self.child.is_some() && self.replies.is_exhausted()
    }

    /// Its id, if it is still under way.
    pub fn live_id(&self) -> Option<CallId> {
        self.id.filter(|_| !self.replies.is_closed())
    }
}
