//! Streaming a run.
//!
//! Events wait in one queue, in order. An update carries the receipt for its writes, and the *reader*
//! waits for that, so the run never stops for the disk and nobody sees an update that a crash could undo.

use std::sync::Arc;

use osier_graph::message::ToolCallPiece;
use osier_graph::{Json, Name};
use osier_store::Receipt;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, watch};

use crate::{TaskKey, ThreadState};

/// With this much unread, the run starts no more tasks until the reader catches up.
const MAX_UNREAD_BYTES: usize = 4 << 20;

#[derive(Clone, Debug, Serialize)]
pub struct Event {
    #[serde(rename = "event")]
    pub kind: EventKind,
    pub node: Name,
    /// The subgraph nodes and callers that lead to `node`, outermost first.
    pub path: Vec<Name>,
    pub step: u64,
    pub data: Json,
    /// In a [`EventKind::Token`] or [`EventKind::Reply`], which of the task's streamed replies it is part of, from 0.
    #[serde(skip_serializing_if = "is_first")]
    pub reply: usize,
    #[serde(skip)]
    pub task: TaskKey,
    /// The task of each node in `path`.
    #[serde(skip)]
    pub within: Vec<TaskKey>,
    /// Set in a [`EventKind::Checkpoint`], which has no node, task or data.
    #[serde(skip)]
    pub state: Option<Box<ThreadState>>,
    /// Set in a [`EventKind::Token`] from a model that the node called through a library, and in a
    /// [`EventKind::Library`], which has no data.
    #[serde(skip)]
    pub chunk: Option<Box<MessageChunk>>,
    /// Set in a [`EventKind::Reply`] or [`EventKind::Tool`], which have no data.
    #[serde(skip)]
    pub detail: Option<Box<EventDetail>>,
}

#[derive(Clone, Debug)]
pub enum EventDetail {
    ToolCall(ToolCallPiece),
    /// The message that the task is given, or `None` if the reply was refused or broke off and another may follow.
    ReplyEnded(Option<Json>),
    Tool(ToolEvent),
}

/// How a call of a tool is going. The host reports the tools that are nodes, and a node may report its library's.
#[derive(Clone, Debug, Deserialize)]
pub struct ToolEvent {
    pub call_id: String,
    pub name: String,
    pub stage: ToolStage,
    pub value: Json,
    /// What the node's library says of the call.
    #[serde(skip)]
    pub metadata: Option<Json>,
}

/// What a [`ToolEvent`]'s value is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ToolStage {
    /// The arguments. A tool that pauses starts again when it goes on.
    Started,
    /// A part of the result.
    Output,
    /// The result, which is usually a tool message.
    Ended,
    /// The reason.
    Failed,
}

fn is_first(reply: &usize) -> bool {
    *reply == 0
}

/// A piece of a reply, as the node's library gave it.
#[derive(Clone, Debug)]
pub struct MessageChunk {
    pub message: Json,
    pub metadata: Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum EventKind {
    /// A task's delta or a child task's result, once it is on disk.
    Update,
    /// A value from `ctx.emit`.
    Custom,
    /// A piece of a model's reply.
    Token,
    /// A line that a node printed.
    Log,
    /// An [`Interrupt`](crate::Interrupt) that waits while other tasks work, once it is on disk.
    Interrupt,
    /// Where a graph stands as it starts and after each step, once that is on disk. Sent only if asked for by name.
    Checkpoint,
    /// What a reply from the `chat` capability has besides tokens: its tool calls, and its end. Sent only if asked for.
    Reply,
    /// A [`ToolEvent`]. Sent only if asked for.
    Tool,
    /// An event of a node's library, in that library's own form. Sent only if asked for.
    Library,
}

pub struct EventSender {
    queue: mpsc::UnboundedSender<(Event, Option<Receipt>)>,
    unread: Arc<watch::Sender<usize>>,
    only: Option<Vec<EventKind>>,
}

/// Dropping it discards all further events, and the run goes on.
pub struct EventReader {
    queue: mpsc::UnboundedReceiver<(Event, Option<Receipt>)>,
    /// Taken from the queue but not yet on disk. Kept here so that [`EventReader::next`] can be cancelled.
    next: Option<(Event, Option<Receipt>)>,
    unread: Arc<watch::Sender<usize>>,
}

/// Makes the two ends of a stream. Read it while the run goes on, since a full stream holds the run back.
pub fn events() -> (EventSender, EventReader) {
    let (sender, queue) = mpsc::unbounded_channel();
    let unread = Arc::new(watch::Sender::new(0));
    (EventSender { queue: sender, unread: unread.clone(), only: None }, EventReader { queue, next: None, unread })
}

impl EventSender {
    /// Leaves out events of every other kind, at no cost to the run.
    #[must_use]
    pub fn only(self, kind: EventKind) -> Self {
        self.only_these(vec![kind])
    }

    /// As [`EventSender::only`], for several kinds.
    #[must_use]
    pub fn only_these(self, kinds: Vec<EventKind>) -> Self {
        Self { only: Some(kinds), ..self }
    }

    pub(crate) fn wants(&self, kind: EventKind) -> bool {
        let is_usual = !matches!(kind, EventKind::Checkpoint | EventKind::Reply | EventKind::Tool | EventKind::Library);
        self.only.as_ref().map_or(is_usual, |only| only.contains(&kind)) && !self.queue.is_closed()
    }

    pub(crate) fn send(&self, event: Event, after: Option<Receipt>) {
        self.unread.send_modify(|unread| *unread += event.weight());
        // A reader may leave at any time, and the run goes on without it.
        _ = self.queue.send((event, after));
    }

    pub(crate) async fn wait_for_reader(&self) {
        if *self.unread.borrow() > MAX_UNREAD_BYTES {
            let mut unread = self.unread.subscribe();
            tokio::select! {
                _ = unread.wait_for(|&unread| unread <= MAX_UNREAD_BYTES / 2) => {}
                () = self.queue.closed() => {}
            }
        }
    }
}

impl EventReader {
    /// The next event, or `None` once the run has ended.
    pub async fn next(&mut self) -> Option<Event> {
        loop {
            if self.next.is_none() {
                self.next = Some(self.queue.recv().await?);
            }
            let is_kept = match &self.next {
                Some((_, Some(receipt))) => receipt.on_disk().await.is_ok(),
                _ => true,
            };
            let (event, _) = self.next.take()?;
            self.unread.send_modify(|unread| *unread -= event.weight());
            if is_kept {
                return Some(event);
            }
        }
    }
}

impl Event {
    fn weight(&self) -> usize {
        let state = self.state.as_ref().map_or(0, |it| it.state.state.bytes() + size_of_val(&it.tasks[..]));
        let chunk = self.chunk.as_ref().map_or(0, |it| it.message.text().len() + it.metadata.text().len());
        let detail = match self.detail.as_deref() {
            Some(EventDetail::ToolCall(piece)) => piece.arguments.len(),
            Some(EventDetail::ReplyEnded(Some(value)) | EventDetail::Tool(ToolEvent { value, .. })) => {
                value.text().len()
            }
            Some(EventDetail::ReplyEnded(None)) | None => 0,
        };
        size_of::<Self>() + self.data.text().len() + state + chunk + detail
    }
}
