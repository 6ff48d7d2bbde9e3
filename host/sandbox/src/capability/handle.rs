//! The guest's end of a call, from which it takes the reply.

use std::collections::VecDeque;
use std::task::{Context, Poll};

use futures::StreamExt as _;
use futures::channel::mpsc::UnboundedReceiver;
use futures::stream::FusedStream as _;
use osier_graph::{Failure, Json};

use crate::journal::{CallId, Position};
use crate::task::{Abort, is_fatal};

/// A call that the guest has started.
pub struct CallHandle {
    arrived: VecDeque<ReplyPiece>,
    /// Set if the call is being made, as opposed to replayed or refused.
    live: Option<(CallId, UnboundedReceiver<ReplyPiece>)>,
    /// Its place among the task's children, if it runs one.
    pub child: Option<usize>,
}

/// A whole reply, or one piece of it.
pub struct ReplyPiece {
    pub position: Position,
    pub value: Result<Json, Failure>,
    pub is_last: bool,
}

impl CallHandle {
    pub(super) fn live(id: CallId, pieces: UnboundedReceiver<ReplyPiece>) -> Self {
        Self { arrived: VecDeque::new(), live: Some((id, pieces)), child: None }
    }

    pub(super) fn finished(pieces: impl IntoIterator<Item = ReplyPiece>) -> Self {
        Self { arrived: pieces.into_iter().collect(), live: None, child: None }
    }

    pub(super) fn of_child(self, place: usize) -> Self {
        Self { child: Some(place), ..self }
    }

    /// A call that was not made. The journal has no position for it, so it is always reported first.
    pub(super) fn refused(failure: Failure) -> Result<Self, Abort> {
        if is_fatal(&failure) {
            return Err(failure.into());
        }
        Ok(Self::finished([ReplyPiece { position: Position::default(), value: Err(failure), is_last: true }]))
    }

    /// The position of the next piece, once that has come. For a call that aborted the task, it never does.
    pub fn poll_position(&mut self, cx: &mut Context<'_>) -> Option<Position> {
        if self.arrived.is_empty()
            && let Some((_, pieces)) = &mut self.live
            && let Poll::Ready(Some(piece)) = pieces.poll_next_unpin(cx)
        {
            self.arrived.push_back(piece);
        }
        self.arrived.front().map(|piece| piece.position)
    }

    pub fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<ReplyPiece> {
        self.poll_position(cx);
        self.arrived.pop_front().map_or(Poll::Pending, Poll::Ready)
    }

    /// Whether it is a child that was polled and found to have stopped without a reply, as by pausing.
    pub fn is_stopped_child(&self) -> bool {
        self.child.is_some() && self.arrived.is_empty() && self.live.as_ref().is_some_and(|(_, it)| it.is_terminated())
    }

    pub fn live_id(&self) -> Option<CallId> {
        self.live.as_ref().map(|(id, _)| *id)
    }
}
