//! The calls that a task has made, and what has come of each.
//!
//! They belong to the task and not to its instance. So a guest that gives up its instance finds its calls again in the
//! next one, finished or still under way, and reads their replies from the start.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use osier_graph::{Failure, FailureKind, Json};
use parking_lot::Mutex;

use crate::journal::{CallId, Position};

/// A whole reply, or one piece of it.
#[derive(Clone)]
pub struct ReplyPiece {
    pub position: Position,
    pub value: Result<Json, Failure>,
    pub is_last: bool,
}

/// The pieces of one call's reply. Clones share them.
#[derive(Clone, Default)]
pub struct Replies(Arc<Mutex<RepliesState>>);

#[derive(Default)]
struct RepliesState {
    pieces: Vec<ReplyPiece>,
    /// How many the guest has read in its current instance.
    taken: usize,
    is_closed: bool,
    /// Set when the guest finds nothing to read, and taken when there is news.
    waker: Option<Waker>,
}

/// The end of [`Replies`] that the call writes to. Dropping it closes them.
pub struct ReplySender(Replies);

#[derive(Default)]
pub struct Calls {
    made: HashMap<CallId, Replies>,
    /// How many of `made` the guest has yet to make again in its current instance.
    to_repeat: usize,
    /// Set while the guest is blocked in `wait`.
    pub wait: Option<Wait>,
    /// The same, and stays set while it waits without an instance.
    pub is_blocked: bool,
}

pub struct Wait {
    pub since: Instant,
    pub awaited: Vec<Replies>,
}

impl Replies {
    pub fn open() -> (ReplySender, Self) {
        let replies = Self::default();
        (ReplySender(replies.clone()), replies)
    }

    pub fn finished(pieces: impl IntoIterator<Item = ReplyPiece>) -> Self {
        let state = RepliesState { pieces: pieces.into_iter().collect(), is_closed: true, ..RepliesState::default() };
        Self(Arc::new(Mutex::new(state)))
    }

    /// The position of the next piece, once that has come.
    pub fn poll_position(&self, cx: &mut Context<'_>) -> Option<Position> {
        let mut state = self.0.lock();
        let position = state.pieces.get(state.taken).map(|piece| piece.position);
        if position.is_none() {
            state.waker = Some(cx.waker().clone());
        }
        position
    }

    pub fn poll_piece(&self, cx: &mut Context<'_>) -> Poll<ReplyPiece> {
        if self.poll_position(cx).is_none() {
            return Poll::Pending;
        }
        let mut state = self.0.lock();
        state.taken += 1;
        Poll::Ready(state.pieces[state.taken - 1].clone())
    }

    pub fn is_closed(&self) -> bool {
        self.0.lock().is_closed
    }

    /// Whether all has been read, and no more will come.
    pub fn is_exhausted(&self) -> bool {
        let state = self.0.lock();
        state.is_closed && state.taken == state.pieces.len()
    }

    /// Whether a piece has come, or the call has ended, since the guest last found nothing to read.
    fn poll_news(&self, cx: &Context<'_>) -> bool {
        self.0.lock().waker.as_mut().map(|waker| waker.clone_from(cx.waker())).is_none()
    }

    fn announce(&self, change: impl FnOnce(&mut RepliesState)) {
        let mut state = self.0.lock();
        change(&mut state);
        let waker = state.waker.take();
        drop(state);
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}

impl ReplySender {
    pub fn send(&self, piece: ReplyPiece) {
        self.0.announce(|state| state.pieces.push(piece));
    }
}

impl Drop for ReplySender {
    fn drop(&mut self) {
        self.0.announce(|state| state.is_closed = true);
    }
}

impl Calls {
    pub fn add(&mut self, id: CallId, replies: Replies) {
        self.made.insert(id, replies);
    }

    /// The replies of `id`, if the guest made that call in an earlier instance.
    pub fn repeat(&mut self, id: CallId) -> Option<Replies> {
        let replies = self.made.get(&id)?.clone();
        replies.0.lock().taken = 0;
        self.to_repeat = self.to_repeat.saturating_sub(1);
        Some(replies)
    }

    /// A guest sees the same in each instance, and so makes the same calls. If it did not, a new one might be an old
    /// one in other words, and must not be sent.
    pub fn check_caught_up(&self) -> Result<(), Failure> {
        if self.to_repeat == 0 {
            return Ok(());
        }
        Err(FailureKind::Limit
            .because("it gave up its instance while the host was short, and made other calls when it ran again")
            .under("instances"))
    }

    pub fn rewind(&mut self) {
        self.to_repeat = self.made.len();
    }
}

impl Wait {
    /// Ends when the guest would have been woken. Returns how long it has waited.
    pub async fn ended(self) -> Duration {
        poll_fn(
            |cx| if self.awaited.iter().any(|replies| replies.poll_news(cx)) { Poll::Ready(()) } else { Poll::Pending },
        )
        .await;
        self.since.elapsed()
    }
}
